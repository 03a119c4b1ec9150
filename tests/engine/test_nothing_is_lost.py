"""Random edits, Pulumi commands and interruptions, with a model of the files and runs that must survive them.

By default one seed goes once through every command. For a longer search:

    BATCHYARD_MODEL_SEEDS="1 2 3" BATCHYARD_MODEL_ROUNDS=5 pytest tests/engine/test_nothing_is_lost.py -s
"""

import json
import os
import random
import re
import subprocess
from contextlib import suppress

import psutil
import pytest
from harness import CPU, PATIENCE, gated

SEEDS = os.environ.get("BATCHYARD_MODEL_SEEDS", "81").split()
ROUNDS = int(os.environ.get("BATCHYARD_MODEL_ROUNDS", 1))
UP = ("up", "--yes", "--skip-preview")
COMMANDS = ["up", "target", "target and dependents", "refresh", "rename", "preview", "killed up"]
TARGETS = ["**batchyard-archive", "**Storage$**", "**ResourceGroup::**", "**Pool**", "**Guard::**"]
UNRECORDED = re.compile(r"(azure-native:\S+) (\S+) \*\*.*cannot create already existing resource '(.*?)'")


def other(value, one, two):
    return two if value == one else one


def with_pool(config, **changes):
    return {"pools": {"cpu": config["pools"]["cpu"] | changes}}


def retyped(config):
    kind = other(config["volumes"]["archive"]["type"], "blob", "share")
    return {"volumes": config["volumes"] | {"archive": {"type": kind}}}


# Each edit maps the stack's settings and the step's number to the settings that change.
HARMLESS = {
    "rescale": lambda c, n: with_pool(c, max_nodes=2 + n),
    "replace the pool": lambda c, n: with_pool(c, revision=n),
    "add a volume": lambda c, n: {"volumes": c["volumes"] | {f"extra-{n}": {"type": "blob"}}},
    "tag": lambda c, n: {"tags": {"step": f"s{n}"}},
    "leave a discard": lambda c, n: {"discard": ["team", "location"]},
    "clear discard": lambda c, n: {"discard": []},
}
# These delete data, which the name in `discard` allows.
DELETING = {
    "archive": lambda c, n: retyped(c),
    "team": lambda c, n: {"team": f"team{n}"},
    "location": lambda c, n: {"location": other(c["location"], "westus2", "eastus")},
}
# These would stop the unfinished run, which nothing allows.
STOPPING = {
    "remove the pool": lambda c, n: {"pools": {"other": c["pools"]["cpu"]}},
    "unmount": lambda c, n: with_pool(c, mounts=[]),
    "expire": lambda c, n: {"expires": "2020-01-01"},
}


class Model:
    """What must be there. It looks at the local cloud's disk, so it does not rest on Pulumi's state."""

    def __init__(self, site, chance):
        self.site, self.random, self.step = site, chance, 0
        self.files, self.runs, self.unfinished = {}, set(), None

    def stock(self):
        """Put a new file in every volume, and see that a run is under way."""
        workspace, file = self.site.workspace(), self.site.root / f"file-{self.step}"
        file.write_text(f"written at step {self.step}")
        for volume in self.site.config["volumes"]:
            workspace.upload(file, f"{volume}/")
            self.files[volume, file.name] = file.read_text()
        if self.unfinished is None:
            self.unfinished = self.site.submit("long", gated("end")).id
            self.site.started(self.unfinished)
            self.runs.add(self.unfinished)

    def on_disk(self, pattern):
        return list(self.site.project.cloud_folder.glob(f"storage/*/*/{pattern}"))

    def check(self):
        for (volume, name), text in self.files.items():
            assert [path.read_text() for path in self.on_disk(f"{volume}/{name}")] == [text], (volume, name)
        assert self.runs <= {path.parent.name for path in self.on_disk("runs/*/*/run.json")}
        if self.unfinished:
            assert not self.site.workspace().run(self.unfinished).info().finished

    def allow(self, key):
        self.site.configure(discard=sorted({*self.site.config["discard"], key}))
        self.files = {place: text for place, text in self.files.items() if key == "archive" != place[0]}
        if key != "archive":
            self.runs, self.unfinished = set(), None

    def take_step(self, command):
        """Make an edit and run the command."""
        self.step += 1
        before = dict(self.site.config)
        edits = self.random.choice([HARMLESS, DELETING, DELETING, STOPPING])
        if command in ("rename", "killed up"):  # these matter most when the update goes ahead
            edits = self.random.choice([HARMLESS, HARMLESS, HARMLESS, edits])
        name = self.random.choice(list(edits))
        allowed = edits is DELETING and (name in before["discard"] or self.random.random() < 0.2)
        if allowed and name != "archive" and command.startswith("target"):
            command = "up"  # all may go anyway, and Pulumi can corrupt its state if it replaces only a part
        print(f"step {self.step}: {name}{', allowed' * allowed}; {command}", flush=True)
        self.site.configure(**edits[name](before, self.step))
        if allowed:
            self.allow(name)

        done = self.run(command)
        self.check()
        if edits is not HARMLESS and not allowed:
            if command not in ("refresh", "killed up"):  # these give no verdict on the edit
                assert (done.returncode != 0, " would " in done.stdout) == (True, True), done.stdout
            self.site.config = before
            self.site.configure()
        elif command in ("up", "rename"):
            self.settle(done)
        elif allowed:
            self.settle(self.run("up"))

    def run(self, command):
        """The result of a command that ran the program to its end."""
        site, target = self.site, ("--target", self.random.choice(TARGETS))
        match command:
            case "refresh":
                site.pulumi("refresh", "--yes", "--skip-preview")
                return None
            case "killed up":
                self.kill_up(after=self.random.randint(1, 4))
                return None
            case "rename":
                site.pulumi("stack", "rename", name := f"renamed-{self.step}")
                site.stack = name
        arguments = {
            "preview": ("preview",),
            "target": (*UP, *target),
            "target and dependents": (*UP, *target, "--target-dependents"),
        }
        # Not `site.pulumi`, which allows no traceback: Pulumi's SDK prints one when a target leaves out a new pool.
        line = ["pulumi", *arguments.get(command, UP), "--non-interactive"]
        return subprocess.run(line, **self.options, stderr=subprocess.STDOUT, timeout=PATIENCE * 2)

    @property
    def options(self):
        return {"cwd": self.site.root, "env": self.site.env, "stdout": subprocess.PIPE, "text": True}

    def kill_up(self, after):
        """Kill Pulumi and all that it started, once it has reported so many changes as begun or done."""
        with psutil.Popen(["pulumi", *UP, "--non-interactive"], **self.options) as process:
            changes = (line for line in process.stdout if line.lstrip().startswith(("+", "-", "~")))
            if sum(1 for _ in zip(range(after), changes, strict=False)) == after:
                for victim in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
        self.site.unlock_after_kill()

    def settle(self, done):
        """A whole `up` with nothing to refuse succeeds, shows every run, and repeats none."""
        self.check()
        if UNRECORDED.search(done.stdout):
            done = self.adopt_leftovers(done)
            self.check()
        assert done.returncode == 0, done.stdout
        assert set(self.site.run_ids()) == self.runs
        self.stock()

    def adopt_leftovers(self, done):
        """Record what a killed `up` made, as docs/troubleshooting.md says. Returns the last `up`'s result."""
        site, file = self.site, self.site.root / "repaired.json"
        killed = json.loads(site.pulumi("stack", "export").stdout)["deployment"]
        pending = {
            (entry["resource"]["type"], entry["resource"]["urn"].split("::")[3]): entry["resource"]
            for entry in killed["pending_operations"]
        }
        while found := set(UNRECORDED.findall(done.stdout)):
            state = json.loads(site.pulumi("stack", "export").stdout)
            resources = state["deployment"]["resources"]
            for kind, name, id_ in found:
                print(f"adopting {kind} {name}", flush=True)
                new = pending.pop((kind, name)) | {"id": id_}
                # Halfway through a replacement, the state still lists the old resource, which is gone.
                urns = [resource["urn"] for resource in resources]
                place = urns.index(new["urn"]) if new["urn"] in urns else len(urns)
                resources[place : place + 1] = [new]
            file.write_text(json.dumps(state))
            site.pulumi("stack", "import", "--file", file)
            self.run("refresh")
            done = self.run("up")
        return done


@pytest.mark.parametrize("seed", SEEDS)
def test_every_file_and_run_survives_unless_its_loss_was_allowed(site, seed):
    chance = random.Random(seed)
    commands = [command for _ in range(ROUNDS) for command in chance.sample(COMMANDS, len(COMMANDS))]
    volumes = {"scratch": {"type": "share"}, "archive": {"type": "blob"}}
    site.configure(volumes=volumes, pools={"cpu": CPU}, location="westus2", discard=[])
    site.job("declared", {"command": "true"})
    site.up()
    model = Model(site, chance)
    model.runs = set(site.run_ids())
    site.workspace().run("declared").wait(PATIENCE)
    model.stock()

    for command in commands:
        model.take_step(command)
    model.settle(model.run("up"))
    site.open_gate("end")
    assert site.workspace().run(model.unfinished).wait(PATIENCE).state == "succeeded"
