"""Bad input names the file, the line and the remedy, and exits 2 with no traceback."""

import pytest

from batchyard import InputError
from batchyard.api.project.validation import check_stack
from batchyard.spec.stack_file import StackFile

STACK = """\
config:
  batchyard:target: local
  batchyard:volumes:
    data: {type: blob}
    unmounted: {type: share}
  batchyard:pools:
    cpu:
      vm_size: Standard_D4ds_v5
      max_nodes: 2
      mounts: [data]
  batchyard:jobs: [train]
"""
BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{new}: &{new} [{','.join(['*' + old] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def write(offline, job="command: echo hi\n", stack=STACK):
    for path in [*offline.root.glob("stacks/*"), *offline.root.glob("jobs/*/job.yaml")]:
        path.unlink()
    offline.stack_file.write_text(stack)
    (offline.root / "jobs/train").mkdir(exist_ok=True)
    (offline.root / "jobs/train/job.yaml").write_bytes(job if isinstance(job, bytes) else job.encode())


@pytest.fixture
def load(offline, monkeypatch):
    monkeypatch.chdir(offline.root)

    def run(*args, **files):
        write(offline, *args, **files)
        return check_stack(offline.project, StackFile.read(offline.project, "local"), every_job=True)

    return run


@pytest.mark.parametrize(
    ("job", "line", "words"),
    [
        ("command: x\nretrys: 1", 2, "retrys: unknown key. Did you mean 'retries'?"),
        ("command: x\nenvironment_variables: {}", 2, "Did you mean 'env'?"),
        ("command: x\npool: cpus", 2, "no pool 'cpus'. Did you mean 'cpu'?"),
        ("command: x\ninputs:\n  a: unmounted/x", 3, "does not mount the volume 'unmounted'. Add it to"),
        ("command: x\noutputs:\n  a: dat/x", 3, "no volume 'dat'. Did you mean 'data'?"),
        ("command: x\ninputs:\n  a: data/../runs", 3, "with no '..'"),
        ("command: x\ninputs:\n  a: {pth: data}", 3, "Did you mean 'path'?"),
        ("retries: 1", 1, "command: is required"),
        ("", 1, "command: is required"),
        ("- a", 1, "must be a mapping"),
        ("command: 'x\nretries: 1", 1, "broken YAML"),
        ("command: x\nenv:\n\tA: b", 3, "Use spaces, not tabs."),
        ("command: x\nenv: {A: ${{ params.a }}}", 2, "put quotes around a value that holds ${{ }}"),
        ("command: x\ncommand: y", 2, "duplicate key 'command', first on line 1"),
        ("params: {lr: 1}\ncommand: x ${{ params.rl }}", 2, "unknown name 'params.rl'"),
        ("command: x ${{ params.a", 1, "is not closed"),
        ("params: {a: b}\ncommand: echo $((${{ params.a }}))", 2, "must be a whole number"),
        ("command: x\nparams: {a-b: 1, A_B: 2}", 2, "differ only in case or punctuation"),
        ("command: x\nparams:\n  a: [1]", 3, "must be one value, not a list"),
        ("command: x\nmax_duration: 90", 2, "Give a unit"),
        ("command: x\nretries: true", 2, "must be a whole number, not true"),
        ("command: x\nretries: -1", 2, "must be at least 0, not -1"),
        ("command: x\nenv:\n  BATCHYARD_RUN: x", 3, "Choose another name"),
        ("command: x\ncode: nowhere", 2, "there is no folder"),
        ("command: x\nrequirements: numpy", 2, "write a list: [numpy]"),
        (b"command: x\ntags: {a: caf\xe9}", 2, "Save the file as UTF-8"),
        ("command: x\nenv: &a {A: *a}", 2, "refers to itself"),
        ("command: x\nenv:\n  A:\xa0b\n  C: d", 3, "a no-break space"),
        ("```yaml\ncommand: x\n```", 1, "Remove the Markdown fence"),
        (BOMB, 1, "aliases expand"),
        ("command: x\nnum_nodes: 2", 2, "Did you mean 'nodes'?"),
        ("command: x\nnodes: 2", 2, "2 nodes need a `distribution`"),
        ("command: x\ndistribution: mpi\nnodes: 3", 3, "needs 3 node(s), but pool 'cpu' has max_nodes: 2"),
        ("command: x\ndistribution: mpi\nnodes: 2", 3, "needs 2 nodes, but pool 'cpu' gives a job 1"),
        ("command: x\ngpus: 1", 2, "needs 1 GPU(s), but a node of pool 'cpu' has 0"),
        ("distribution: pytorch\ncommand: A=1 torchrun x.py", 2, "use `distribution: {type: custom}`"),
        ("command: x\noutputs:\n  logs: {mount: /logs}", 3, "needs an `image`"),
        ("roles:\n  a: {command: x}", 1, "exactly one role must have `primary: true`"),
        ("command: x\nnotebook: a.ipynb", 2, "does not combine with `command`"),
        ("notebook: a.ipynb", 1, "there is no file 'a.ipynb'"),
        ("command: x\ncode: {git: 'https://me:pw@example.com/r'}", 2, "holds a password"),
        ("command: x\nmetrics: {loss: 'loss=.*'}", 2, "must have one group"),
        ("command: x\nsecrets: [TOKEN]", 2, "the stack has no secret 'TOKEN'"),
        (
            "steps:\n  a: {command: x, after: b}\n  b:\n    command: y ${{ steps.a.outputs.default }}",
            2,
            "a -> b -> a",
        ),
        ("steps:\n  a: {command: x}\n  b: {command: x, after: c}", 3, "there is no step 'c'"),
        ("command: x\nsweep:\n  space:\n    a: {uniform: [0, 1]}", 4, "a grid takes lists only"),
        ("command: x\nsweep:\n  space:\n    a: {loguniform: [-4, -1]}", 4, "values, not exponents"),
        (
            f"command: x\nsweep: {{space: {{a: &v {list(range(100))}, b: *v, c: *v, d: *v, e: *v}}}}",
            2,
            "10,000,000,000 trials",
        ),
    ],
)
def test_a_bad_job(load, job, line, words):
    with pytest.raises(InputError) as raised:
        load(job)
    assert [
        p
        for p in raised.value.problems
        if words in str(p) and (p.file, p.line) == ("jobs/train/job.yaml", line)
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("Standard_D4ds_v5", "STANDARD_NC6S_V3", 8, "Its successor is Standard_NC24ads_A100_v4."),
        ("max_nodes: 2", "max_instances: 2", 9, "Did you mean 'max_nodes'?"),
        ("max_nodes: 2", "max_nodes: 2\n      min_nodes: 3", 10, "3 is more than max_nodes, 2"),
        ("mounts: [data]", "mounts: [date]", 10, "Did you mean 'data'?"),
        ("Standard_D4ds_v5", "Standard_NV36ads_A10_v5", 8, "does not work on this size's A10"),
        (
            "Standard_D4ds_v5",
            "Standard_NC4as_T4_v3\n      slots: 2",
            9,
            "2 tasks cannot each have their own of 1 GPU",
        ),
        ("max_nodes: 2", "max_nodes: 2\n      multi_node: true\n      slots: 2", 11, "only with one slot"),
        ("[train]", "[trian]", 11, "Did you mean 'train'?"),
        ("batchyard:jobs", "batchyard:job", 11, "Did you mean 'jobs'?"),
        ("    unmounted:", "    Not_OK:", 5, "lower-case letters"),
        ("    unmounted:", "    runs:", 5, "Choose another name"),
        ("{type: blob}", "{type: blob, seed: absent}", 4, "there is no folder 'absent'"),
        (
            "[train]",
            "[train]\n  batchyard:overrides:\n    train: {params: {n: 1}}",
            13,
            "declares no such param",
        ),
        ("[train]", "[train]\n  batchyard:overrides:\n    train: {pool: x}", 13, "the stack has no pool 'x'"),
        ("target: local", "target: azure", 1, "batchyard:location: is required"),
        ("target: local", "target: azure", 1, "batchyard:deployers: is required"),
        (
            "target: local",
            "target: azure\n  azure-native:clientSecret: {secure: x}",
            3,
            "Set ARM_CLIENT_SECRET",
        ),
    ],
)
def test_a_bad_stack(load, monkeypatch, old, new, line, words):
    monkeypatch.delenv("ARM_CLIENT_SECRET", raising=False)
    with pytest.raises(InputError) as raised:
        load(stack=STACK.replace(old, new))
    place = ("stacks/Pulumi.local.yaml", line)
    assert [p for p in raised.value.problems if words in str(p) and (p.file, p.line) == place]


def test_more_processes_than_gpus_is_refused_with_both_numbers(load):
    with pytest.raises(InputError, match=r"2 processes are more than the task's 1 GPU"):
        load(
            "command: x\ndistribution: {type: pytorch, processes_per_node: 2}",
            STACK.replace("D4ds_v5", "NC4as_T4_v3"),
        )


def test_validate_reports_every_fault_at_once(offline):
    write(offline, "command: x\nretrys: 1\ndeadline: soon", STACK.replace("[data]", "[date]"))
    done = offline.batchyard("validate", code=2)
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == [
        "stacks/Pulumi.local.yaml:10",
        "jobs/train/job.yaml:3",
        "jobs/train/job.yaml:2",
    ]
    assert not offline.project.work_folder.exists()


def test_an_unknown_size_and_a_short_idle_time_are_warnings(load):
    stack = load(stack=STACK.replace("D4ds_v5", "NC24ads_A100_v9\n      idle: 1m"))
    assert "Did you mean 'Standard_NC24ads_A100_v4'?" in stack.warnings[0].message
    assert "1m to 6m" in stack.warnings[1].message


def test_a_param_that_looks_like_a_version_is_a_warning(load):
    (warning,) = load("command: x\nparams:\n  python: 3.10\n  lr: 0.10\n  scale: 2.0").warnings
    assert (
        str(warning)
        == "jobs/train/job.yaml:3: params.python: 3.10 is the number 3.1. If it is text, quote it."
    )


def test_logs_on_a_blob_volume_are_a_warning(load):
    (warning,) = load("command: x\noutputs:\n  model: data\n  tensorboard: data").warnings
    assert (warning.line, "an open file is invisible" in warning.message) == (4, True)


def test_validate_refuses_code_that_a_preview_would(offline):
    write(offline)
    (offline.root / "jobs/train/data").symlink_to("absent")
    assert "jobs/train/data: No such file" in offline.batchyard("validate", code=2).stderr


CLEAN = (
    "command: |\n  a\n  b\nparams: {lr: 0.0001, answer: 'no'}\nenv: {V: '1.10', ON: 'true'}\ndeadline: 90m\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("'", ""),
        CLEAN.replace("90m", "1h30m"),
        CLEAN.replace("90m", "PT90M"),
        CLEAN.replace("{V: '1.10',", "{<<: &shared {V: '1.10', ON: overridden},"),
        "---\n" + CLEAN + "tags:\nretries: 0\n...\n",
    ],
)
def test_a_file_as_people_save_it_means_what_the_clean_one_does(load, saved):
    job = load(saved).jobs[0].spec
    assert job == load(CLEAN).jobs[0].spec
    assert (job.command, job.deadline, job.env) == ("a\nb\n", 5400, {"V": "1.10", "ON": "true"})
    assert job.params == {"lr": 0.0001, "answer": "no"}
