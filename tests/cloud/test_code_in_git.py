"""Which files of a repository reach the node."""

import io
import json
import random
import subprocess
import tarfile

import pytest

from batchyard import InputError
from batchyard.cloud.code import scan
from batchyard.cloud.code.snapshot import Snapshot
from batchyard.cloud.code.source import open_code
from batchyard.spec.job import JobSpec

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{0:064}\nsize 1048576\n"
PYTHON = {"name": "python3", "language": "python", "display_name": "Python 3 (ipykernel)"}
R = {"name": "ir", "language": "R", "display_name": "R"}


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return folder


def git(folder, *arguments):
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.invalid", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode()


def make(folder, files):
    for path, text in (files if isinstance(files, dict) else {name: name for name in files}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def commit(folder, files):
    git(make(folder, files), "init", "-q")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-qm", "files")
    return folder


def sent(folder):
    return [file.path for file in Snapshot.of(folder).files]


def packed(snapshot):
    snapshot._pack(archive := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as members:
        return {m.name: members.extractfile(m).read() if m.isfile() else None for m in members}


def notebook(**metadata):
    cell = {"cell_type": "code", "source": ["1"], "metadata": {}, "outputs": [], "execution_count": 3}
    return json.dumps({"cells": [cell], "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})


def test_committed_files_are_sent_and_ignored_ones_stay_home(tmp_path):
    commit(tmp_path, {".gitignore": "lib/\n*.csv\n", "job/lib/a.py": "", "job/a.csv": "", "job/deleted": ""})
    make(tmp_path, ["job/lib/built.py", "job/b.csv", "job/new.py", "job/token"])
    make(tmp_path, {".git/info/exclude": "token\n"})
    (tmp_path / "job/deleted").unlink()
    assert sent(tmp_path / "job") == ["a.csv", "lib/a.py", "new.py"]
    git(tmp_path, "add", "--force", "job/b.csv")
    make(tmp_path, {".git/info/exclude": "new.py\n"})
    assert sent(tmp_path / "job") == ["a.csv", "b.csv", "lib/a.py", "token"]


def test_the_users_own_git_settings_change_nothing(tmp_path, home, monkeypatch):
    repo = make(commit(tmp_path / "repo", {".gitignore": "*.csv\n", "a.csv": ""}), ["b.py", "c.txt", "D.CSV"])
    other = commit(tmp_path / "other", ["x"])
    make(home, {".config/git/ignore": "*.py\n", "listed": "*.txt\n"})
    assert sent(repo) == ["D.CSV", "a.csv", "b.py", "c.txt"]
    make(home, {".gitconfig": f"[core]\nexcludesFile = {home}/listed\nignoreCase = true\n"})
    make(repo, {".git/touched": ""})
    monkeypatch.setenv("GIT_DIR", f"{other}/.git")
    monkeypatch.setenv("GIT_INDEX_FILE", f"{other}/.git/index")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert sent(repo) == ["D.CSV", "a.csv", "b.py", "c.txt"]


def test_batchyardignore_hides_committed_files_and_brings_back_ignored_ones(tmp_path):
    rules = {".gitignore": "data/\n*.bin\n", ".batchyardignore": "big*\n!data/\n!keep.bin\n"}
    commit(tmp_path, rules | {"big.py": "", "a.bin": ""})
    make(tmp_path, ["keep.bin", "other.bin", "data/x", "data/big", "data/sub/y", "data/sub/local"])
    make(tmp_path, {"data/sub/.gitignore": "local"})
    assert sent(tmp_path) == ["a.bin", "data/sub/y", "data/x", "keep.bin"]


def test_submodules_inner_repositories_and_worktrees_have_their_own_rules(tmp_path, caplog):
    library = commit(tmp_path / "library", {".gitignore": "*.o\n", "lib/a.py": "", "kept.o": ""})
    repo = commit(tmp_path / "repo", {".gitignore": "lib/\nhidden/\n", "lib/own.py": ""})
    git(repo, "submodule", "add", "-q", str(library), "module")
    git(repo, "commit", "-qm", "module")
    make(repo, ["module/built.o", "module/new.py"])
    make(commit(repo / "inner", ["lib/b.py"]), {".git/info/exclude": "token", "token": ""})
    commit(repo / "hidden", ["c.py"])
    assert sent(repo) == [
        ".gitmodules",
        "inner/lib/b.py",
        "lib/own.py",
        "module/kept.o",
        "module/lib/a.py",
        "module/new.py",
    ]
    assert not caplog.text
    git(repo, "worktree", "add", "-q", str(tree := tmp_path / "tree"))
    make(repo, {".git/info/exclude": "token"})
    assert sent(make(tree, ["token"])) == [".gitmodules", "lib/own.py"]
    assert "module. These submodules are not checked out" in caplog.text


def test_links_lead_to_the_rules_of_their_targets(tmp_path, caplog):
    repo = make(
        tmp_path / "repo", {".gitignore": "lib/\ndata/\nstore/\n", "common/lib/a.py": "", "job/x": ""}
    )
    (repo / "job/lib").symlink_to("../common")
    (repo / "job/data").symlink_to("../data")
    commit(repo, {})
    make(repo, ["common/lib/built.py", "data/private"])
    (repo / "job/store").symlink_to(make(tmp_path / "store", ["huge"]))
    (repo / "job/outside").symlink_to(
        make(tmp_path / "outside", {".gitignore": "*.o", "b.py": "", "b.o": ""})
    )
    assert sent(repo / "job") == ["lib/lib/a.py", "outside/b.py", "x"]
    assert "not sent to nodes: data. " in caplog.text
    (tmp_path / "plain").mkdir()
    (tmp_path / "plain/into").symlink_to(repo / "common")
    assert sent(tmp_path / "plain") == ["into/lib/a.py"]


def test_a_sparse_checkout_says_what_it_lacks(tmp_path, caplog):
    git(commit(tmp_path, ["a/x", "b/y", "top"]), "sparse-checkout", "set", "--sparse-index", "a")
    assert sent(tmp_path) == ["a/x", "top"]
    assert "not sent to nodes: b. The sparse checkout lacks them" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"), [("absent", "git could not run"), ("index", "index file"), ("HEAD", "not a git repo")]
)
def test_a_repository_that_git_cannot_read_is_refused(tmp_path, monkeypatch, fault, words):
    commit(tmp_path, ["a"])
    monkeypatch.setenv("PATH", "/absent") if fault == "absent" else make(tmp_path, {f".git/{fault}": "?"})
    with pytest.raises(InputError, match=f"only git can say.*{words}"):
        sent(tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "outputs/a",
        ".cache/a",
        "jobs/b/job.yaml",
        "Pulumi.dev.yaml",
        ".env",
        "notes~",
        "env/pyvenv.cfg",
        "a.pyc",
    ],
)
def test_a_committed_file_on_the_built_in_list_is_named(tmp_path, caplog, path):
    assert sent(commit(tmp_path, ["train.py", path])) == ["train.py"]
    assert f"not sent to nodes: {path.split('/')[0]}" in caplog.text


def test_only_its_own_name_brings_back_a_leftover_and_nothing_brings_back_a_secret(tmp_path, caplog):
    rules = {".batchyardignore": "!*\n!.cache/\n!.env\nPulumi.*\n"}
    make(commit(tmp_path, rules | {".cache/a": "", "Pulumi.dev.yaml": ""}), [".env", "notes~"])
    assert (sent(tmp_path), caplog.text) == ([".cache/a"], "")


def test_a_folder_that_a_clone_has_reaches_the_node_though_empty(tmp_path):
    before = Snapshot.of(commit(tmp_path, ["train.py"]))
    commit(tmp_path, {"logs/.gitignore": "*\n!.gitignore\n"})
    (make(tmp_path, ["logs/old"]) / "made/by hand").mkdir(parents=True)
    after = Snapshot.of(tmp_path)
    assert packed(after) == {"logs": None, "made/by hand": None, "train.py": b"train.py"}
    assert after.hash == before.hash
    assert after.path != before.path


def test_snapshots_that_were_right_keep_their_hashes(tmp_path, caplog):
    """The values are those of the first release. A changed one would run users' jobs again."""
    files = {".gitignore": "*.log\nscratch/\n", ".batchyardignore": "big\n!keep.log\n", "a/job.yaml": ""}
    files |= {"a/.vscode/x": "", "a/.gitignore": "", "a/outputs/.gitkeep": "", "a/big": "", "a/src/é.py": "1"}
    commit(tmp_path / "repo", files | {"b/x.ipynb": notebook(kernelspec=PYTHON), "b/y.ipynb": notebook()})
    make(tmp_path / "repo", ["a/new", "a/x.log", "a/keep.log", "a/.env", "scratch/c/x", "scratch/c/x.log"])
    make(tmp_path / "repo/scratch/c", {".gitignore": "local", "local": ""})
    make(tmp_path / "plain", files | {"a/x.log": "", "run.sh": "echo\r\n"})
    found = {
        name: Snapshot.of(tmp_path / name).hash for name in ("repo/a", "repo/b", "repo/scratch/c", "plain")
    }
    assert found == {
        "repo/a": "15318af19a2a548419bee386cb0b4dea",
        "repo/b": "e1018050d0a6c98ce9f576e5cef59aaf",
        "repo/scratch/c": "3a16029706397ad01de35fd6ca601ffc",
        "plain": "90ec874ec8c8c5c367829b54abfc3569",
    }
    assert not caplog.text


@pytest.mark.parametrize("seed", range(25))
def test_the_snapshot_is_what_git_lists(tmp_path, seed):
    dice = random.Random(seed)
    folders = ["", "a/", "a/b/", "a.b/", "lib/", "lib/a/", "é [x]/"]
    names = ["x.py", "y.log", "a0", ":(top)z", "*", "new\nline", "-v"]
    patterns = [
        "*.log",
        "lib/",
        "/a",
        "a/*",
        "!x.py",
        "!*.log",
        "**/b",
        "*",
        "!*/",
        "a?",
        "\\*",
        "!",
        "[",
        "x\\",
    ]
    paths = sorted({"job/" + dice.choice(folders) + dice.choice(names) for _ in range(25)})
    git(make(tmp_path, [*paths, "job/main"]), "init", "-q")
    git(tmp_path, "--literal-pathspecs", "add", "job/main", *dice.sample(paths, 6))
    for place in (
        ".gitignore",
        ".git/info/exclude",
        *(f"job/{f}.gitignore" for f in dice.sample(folders, 3)),
    ):
        make(tmp_path, {place: "\n".join(dice.sample(patterns, 2))})
    listed = git(tmp_path / "job", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    assert sent(tmp_path / "job") == sorted(path for path in listed[:-1] if not path.endswith(".gitignore"))


def test_many_committed_jobs_share_one_reading_of_the_index(tmp_path, monkeypatch):
    commit(tmp_path, [f"{n}/{name}" for n in range(50) for name in ("job.yaml", "src/train.py")])
    monkeypatch.setenv("GIT_TRACE", str(trace := tmp_path / "trace"))
    assert [sent(tmp_path / str(n)) for n in range(50)] == [["src/train.py"]] * 50
    assert trace.read_text().count("built-in: git") == 3


def test_counting_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILES", 10)
    git(make(tmp_path, [f"data/{n}" for n in range(1500)]), "init", "-q")
    with pytest.raises(InputError, match=r"at least 11 files.*stopped at data/"):
        sent(tmp_path)


@pytest.mark.parametrize("fetched", [False, True])
def test_lfs_pointers_are_refused(tmp_path, fetched):
    commit(tmp_path, {"weights.bin": POINTER, "about.md": f"Pointers look like this:\n{POINTER}"})
    job = JobSpec.model_validate(
        {"command": "true"} | ({"code": {"git": f"file://{tmp_path}"}} if fetched else {})
    )
    place = r"job: code\.git" if fetched else ""
    refused = pytest.raises(InputError, match=rf"{place}: these are Git LFS pointers.*: weights\.bin\. Run")
    with refused, open_code("job", job, tmp_path):
        pass


def test_a_notebook_keeps_its_kernel(tmp_path):
    def save(**metadata):
        snapshot = Snapshot.of(make(tmp_path, {"x.ipynb": notebook(**metadata)}))
        return snapshot, json.loads(packed(snapshot)["x.ipynb"])["metadata"]

    default, metadata = save(kernelspec=PYTHON, language_info={"name": "python", "version": "3.12.1"})
    assert metadata == {"kernelspec": PYTHON | {"display_name": "Python 3"}}
    assert default.path != f".batchyard/code/{default.hash}.tar.gz"  # That archive may lack the kernel.
    assert (save()[0].hash, save()[1]) == (default.hash, metadata)
    for kept in (
        {"kernelspec": R},
        {"kernelspec": PYTHON | {"name": "torch"}},
        {"execution": {"timeout": 9}},
    ):
        snapshot, metadata = save(**kept)
        assert snapshot.hash != default.hash
        assert kept.items() <= metadata.items()


def test_the_notebook_key_refuses_another_language(tmp_path):
    make(tmp_path, {"x.ipynb": notebook(kernelspec=R)})
    job = JobSpec.model_validate({"notebook": "x.ipynb"})
    with pytest.raises(InputError, match=r"x\.ipynb is written in R"), open_code("job", job, tmp_path):
        pass
