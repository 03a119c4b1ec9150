"""A resumed run starts from the earlier outputs, or fails. It never starts afresh in silence."""

import shutil

import pytest

ON_A_VOLUME = {"outputs": {"model": "blobs/models"}}
SAVE = {"command": "echo 1 > outputs/step; echo 2 > ${{ outputs.model }}/weights", **ON_A_VOLUME}
LOAD = {"command": "echo ran; find outputs/ ${{ outputs.model }} -type f | wc -l | tr -d ' '", **ON_A_VOLUME}


def resume_after(node, spec):
    (node.root / "mounts/blobs").mkdir()
    assert node.run(spec).returncode == 0
    earlier = node.folder
    node.next_run(resume=True)
    return earlier, next((node.root / "mounts/blobs/models/job").iterdir())


@pytest.mark.parametrize(
    "lose",
    [
        lambda run, _: shutil.rmtree(run),
        lambda run, _: run.with_name(f"{run.name}.deleted").touch(),
        lambda run, _: (run / "run.json").unlink(),
        lambda run, _: shutil.rmtree(run / "outputs"),
        lambda _, model: shutil.rmtree(model),
        lambda _, model: (model / "weights").unlink(),
    ],
)
def test_outputs_that_are_gone_fail_the_run(node, lose):
    lose(*resume_after(node, SAVE))
    assert node.run(LOAD).returncode == 1
    assert node.attempts()[0]["cause"] == "input"
    assert "to resume from" in node.log()
    assert "ran\n" not in node.log()


def test_outputs_that_are_there_are_copied(node):
    resume_after(node, SAVE)
    node.run(LOAD)
    assert node.log() == "ran\n2\n"


@pytest.mark.parametrize("started", [True, False])
def test_a_task_that_wrote_nothing_or_never_ran_needs_no_folder(node, started):
    run, model = resume_after(node, {"command": "true", **ON_A_VOLUME})
    model.rmdir()  # as on a blob volume
    for name in () if started else ("tasks", "outputs"):
        shutil.rmtree(run / name)
    node.run(LOAD)
    assert node.log() == "ran\n0\n"
