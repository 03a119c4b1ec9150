"""Download many small files and one large one, beside a sequential loop over the Files SDK."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from batchyard import Workspace
from benchmarks.stacks import cloud_of, counted, runs_client, runs_folder, set_latency, warm_site
from benchmarks.timing import Row, Sample, faster, in_new_process, side_by_side, timed
from tests.harness import Site

LATENCY = 0.02
FILES, FILE_BYTES = 2_000, 4_000
LARGE_MB = 2_000
LOOP_SHARE = 0.05


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    with warm_site(folder / "project") as site:
        output = site.workspace().run("first").record.outputs["main"]["model"].removeprefix("runs/")
        _write_outputs(runs_folder(site) / output)
        set_latency(site, LATENCY)
        target = folder / "downloads"

        def afresh(function: Callable[..., Sample], *arguments: object) -> Sample:
            shutil.rmtree(target, ignore_errors=True)
            return counted(site, lambda: in_new_process(function, site.root, target, *arguments))

        part = round(FILES * LOOP_SHARE)
        loop, small = side_by_side(
            repeats,
            lambda: afresh(_sdk_loop, f"{output}/sample", part).scaled(FILES / part),
            lambda: afresh(_download, "model/small", FILES),
        )
        yield faster(f"`download`, {FILES:,} small files", small, "SDK loop, scaled", loop, 4)
        yield _repeat(site, target, "model/small")
        loop, large = side_by_side(
            repeats,
            lambda: afresh(_sdk_loop, f"{output}/large", 1),
            lambda: afresh(_download, "model/large", 1),
        )
        yield faster(f"`download`, one {LARGE_MB / 1000:g} GB file", large, "SDK", loop, 1).in_little_memory()
        yield _repeat(site, target, "model/large")


def _write_outputs(output: Path) -> None:
    for name, count in {"small": FILES, "sample": round(FILES * LOOP_SHARE)}.items():
        (output / name).mkdir(parents=True)
        for number in range(count):
            (output / name / f"{number}.bin").write_bytes(os.urandom(FILE_BYTES))
    (output / "large").mkdir()
    with (output / "large/weights.bin").open("wb") as file:
        file.writelines([os.urandom(10**6)] * LARGE_MB)


def _repeat(site: Site, target: Path, path: str) -> Row:
    def stamps() -> set[tuple[str, int]]:
        return {(file.name, file.stat().st_ctime_ns) for file in target.glob("*.bin")}

    before = stamps()
    sample = counted(site, lambda: in_new_process(_download, site.root, target, path, len(before)))
    written, answers = len(stamps() - before), cloud_of(site).requests()["bytes_out"]
    result = f"{written} files written, {answers / 1000:,.0f} kB of answers"
    return Row("The same again, timed once", sample, "", result, "moves nothing", not written)


def _download(root: Path, target: Path, path: str, expected: int) -> Sample:
    workspace = Workspace.open("local", project=root)
    sample = timed(lambda: workspace.run("first").download(path, target))
    assert len(list(target.glob("*.bin"))) == expected
    return sample


def _sdk_loop(root: Path, target: Path, path: str, expected: int) -> Sample:
    directory = runs_client(Workspace.open("local", project=root).clients.route).get_directory_client(path)
    target.mkdir()

    def loop() -> None:
        for item in directory.list_directories_and_files():
            with (target / item.name).open("wb") as file:
                directory.get_file_client(item.name).download_file().readinto(file)

    sample = timed(loop)
    assert len(list(target.iterdir())) == expected
    return sample
