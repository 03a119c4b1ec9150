"""Which files a path selects in a run's outputs, and what they are called in a listing and in a download."""

from types import SimpleNamespace

import pytest
from memory_store import Memory

from batchyard.api.runs.outputs import Outputs
from batchyard.cloud.records.models import RunRecord
from batchyard.errors import InputError
from batchyard.plan.run import EACH_TRIAL


def outputs(folders, files, **record):
    """The outputs of a run whose files all lie on the runs share, each holding its own path."""
    share = Memory({path: path.encode() for path in files.split()})
    volumes = {"nfs": SimpleNamespace(type="nfs")}
    clients = SimpleNamespace(volume={"runs": share}.get, connection=SimpleNamespace(volumes=volumes))
    record = {"id": "run-1", "definition": {}, "inputs": {}, "outputs": folders} | record
    return Outputs(clients, RunRecord.model_construct(**record))


SINGLE = outputs(
    {"main": {"model": "runs/m", "logs": "runs/l", "far": "nfs/x", "lost": "gone/x"}},
    "m/w m/deep/a m/deeper l/out",
)
STEPS = outputs(
    {"a": {"data": "runs/a/data", "logs": "runs/a/logs"}, "b": {"logs": "runs/b/logs"}},
    "a/data/f a/logs/out b/logs/out",
    definition={"steps": {"a": {}, "b": {}}},
)
SWEEP = outputs(
    {"main": {"model": f"runs/m{EACH_TRIAL}", "cache": "runs/c"}},
    "m/trial-0/w m/trial-1/w m/trial-1/deep/a c/hf",
    trials=2,
)


@pytest.mark.parametrize(
    ("run", "path", "task", "listed", "downloaded"),
    [
        (SINGLE, "", None, "logs/out model/deep/a model/deeper model/w", "logs/out model/deep/a model/deeper model/w"),
        (SINGLE, "model", None, "model/deep/a model/deeper model/w", "deep/a deeper w"),
        (SINGLE, "./model//deep/", None, "model/deep/a", "a"),
        (SINGLE, "model/deep/a", None, "model/deep/a", "a"),
        (STEPS, "", None, "a/data/f a/logs/out b/logs/out", "a/data/f a/logs/out b/logs/out"),
        (STEPS, "b/logs", None, "b/logs/out", "out"),
        (SWEEP, "trial-1/model", None, "trial-1/model/deep/a trial-1/model/w", "deep/a w"),
        (STEPS, "data", None, "a/data/f", "f"),
        (STEPS, "logs", None, "a/logs/out b/logs/out", "a/out b/out"),
        (STEPS, "logs", "b", "b/logs/out", "out"),
        (STEPS, "", "a", "a/data/f a/logs/out", "data/f logs/out"),
        (SWEEP, "model/w", None, "trial-0/model/w trial-1/model/w", "trial-0/w trial-1/w"),
        (SWEEP, "model", "trial-1", "trial-1/model/deep/a trial-1/model/w", "deep/a w"),
        (SWEEP, "", "trial-0", "cache/hf trial-0/model/w", "cache/hf model/w"),
        (SWEEP, "cache", None, "cache/hf", "hf"),
    ],
)  # fmt: skip
def test_a_path_selects_files_and_a_download_drops_the_folders_that_it_names(
    run, path, task, listed, downloaded
):
    shown, fetched = run.files(path, task), run.for_download(path, task)
    assert [file.path for file in shown] == listed.split()
    assert [file.path for file in fetched] == downloaded.split()
    assert [file.entry for file in fetched] == [file.entry for file in shown]


@pytest.mark.parametrize(
    ("run", "path", "words"),
    [
        (SINGLE, "modle", "run-1 has no output 'modle'. Did you mean 'model'?"),
        (SINGLE, "model/dee", "run-1 has nothing at 'model/dee'"),
        (SINGLE, "model/../logs", "leaves the output"),
        (STEPS, "b/data", "has no output 'data'"),
        (SWEEP, "trial-0/model/deep", "has nothing at"),
    ],
)
def test_a_path_that_selects_nothing_is_refused(run, path, words):
    with pytest.raises(InputError) as raised:
        run.files(path)
    assert words in str(raised.value)


def test_the_summary_names_each_outputs_folder():
    assert STEPS.summary() == {"a/data": "runs/a/data", "a/logs": "runs/a/logs", "b/logs": "runs/b/logs"}
    assert SWEEP.summary() == {"model": "runs/m", "cache": "runs/c"}
