"""A project in a temporary folder, driven as a user would: by `pulumi` and `batchyard`.

With BATCHYARD_LIVE=1 the tests marked `live` deploy to the Azure subscription that you are signed in to.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from batchyard import Workspace
from batchyard.api.project.local_backend import LocalBackend
from batchyard.api.project.scaffold import init_project
from batchyard.spec.project import Project

REPOSITORY = Path(__file__).parents[1]
LIVE = os.environ.get("BATCHYARD_LIVE") == "1"
PATIENCE = int(os.environ.get("BATCHYARD_TEST_PATIENCE", 2400 if LIVE else 300))
CPU = {"vm_size": "Standard_D4ds_v5", "max_nodes": 2, "mounts": ["scratch"]}


def gated(gate, before="echo started", after="echo finished"):
    """A job that runs until `Site.open_gate(gate)`."""
    wait = f'until [ -e "${{{{ inputs.gates }}}}/{gate}" ]; do sleep 0.1; done'
    return {"command": f"{before}\n{wait}\n{after}", "inputs": {"gates": "scratch"}}


def eventually(check, seconds=PATIENCE):
    limit = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < limit, "the condition never held"
        time.sleep(0.15)
    return result


def write_yaml(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    YAML(typ="safe", pure=True).dump(data, path)


def processes_under(folder):
    """Processes that work in `folder`, even if it has been deleted."""
    found = psutil.process_iter(["cwd", "cmdline", "status"])
    return [
        p.info
        for p in found
        if (p.info["cwd"] or "").startswith(str(folder)) and p.info["status"] != "zombie"
    ]


class Site:
    program = (sys.executable, "-P", "-m", "batchyard")

    def __init__(self, root, *, live=False):
        self.root, self.live = root, live
        self.stack = "demo" if live else "local"
        self.project = Project(root)
        self.cloud = LocalBackend(self.project).cloud
        init_project(root)
        self.config = {
            "target": "local",
            "volumes": {"scratch": {"type": "share"}},
            "pools": {"cpu": dict(CPU)},
        }
        if live:
            location = os.environ.get("BATCHYARD_LIVE_LOCATION", "westus2")
            self.config |= {"target": "azure", "location": location, "team": f"test-{uuid.uuid4().hex[:6]}"}
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PULUMI_")}
        self.env.setdefault("BATCHYARD_LOCAL_CLOCK", "600")
        self._connected = False
        self.stack_file.unlink()
        self.configure()

    @property
    def stack_file(self):
        return self.root / "stacks" / f"Pulumi.{self.stack}.yaml"

    def configure(self, **settings):
        self.config |= settings
        content = YAML(typ="safe", pure=True).load(self.stack_file) if self.stack_file.exists() else {}
        config = {f"batchyard:{key}": value for key, value in self.config.items() if value is not None}
        write_yaml(self.stack_file, content | {"config": config})

    def job(self, name, spec, files=None, *, declare=True):
        folder = self.root / "jobs" / name
        write_yaml(folder / "job.yaml", spec)
        for path, text in (files or {}).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        if declare and name not in self.config.get("jobs", []):
            self.configure(jobs=[*self.config.get("jobs", []), name])
        return folder

    def run(self, *command, code=0, **options):
        done = subprocess.run(
            command,
            cwd=self.root,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 2,
            **options,
        )
        done.output = done.stdout + done.stderr
        assert code is None or done.returncode == code, done.output
        assert "Traceback" not in done.output or "wait" in command or "logs" in command, done.output
        return done

    def batchyard(self, *arguments, **options):
        return self.run(*self.program, *map(str, arguments), **options)

    def json(self, *arguments, **options):
        return json.loads(self.batchyard(*arguments, "--json", **options).stdout)

    def connect(self):
        if self._connected:
            return
        self._connected = True
        if not self.live:
            self.env |= self.json("local", "env", "--stack", self.stack)
            return
        (self.root / "state").mkdir()
        self.env |= {
            "PULUMI_BACKEND_URL": f"file://{self.root / 'state'}",
            "PULUMI_PYTHON_CMD": sys.executable,
        }
        self.env["PULUMI_CONFIG_PASSPHRASE"] = uuid.uuid4().hex
        self.run("pulumi", "stack", "init", self.stack)

    def pulumi(self, *arguments, **options):
        self.connect()
        return self.run("pulumi", *arguments, "--non-interactive", **options)

    def up(self, *arguments):
        return self.pulumi("up", "--yes", "--skip-preview", *arguments).output

    def refused(self, *arguments):
        done = self.pulumi(*(arguments or ("up", "--yes", "--skip-preview")), code=None)
        assert done.returncode != 0, done.output
        return " ".join(done.output.split())

    def planned(self):
        """What `preview` would do, as {(operation, type, name)}."""
        steps = json.loads(self.pulumi("preview", "--json").stdout)["steps"]
        named = ((step["op"], *step["urn"].split("::")[2:]) for step in steps if step["op"] != "same")
        return {(op, kind.rpartition(":")[2], name) for op, kind, name in named}

    def state(self):
        return json.loads(self.pulumi("stack", "export").stdout)["deployment"].get("resources", [])

    def workspace(self):
        if self.live:
            os.environ["PULUMI_BACKEND_URL"] = self.env["PULUMI_BACKEND_URL"]
        return Workspace.open(self.stack, project=self.root)

    def submit(self, name, spec, files=None, **options):
        self.job(name, spec, files, declare=False)
        return self.workspace().submit(name, **options)

    def finish(self, name, spec=None, files=None, state="succeeded", **options):
        """Submit a job, by default one that is there already, and check how it ends."""
        run = self.submit(name, spec, files, **options) if spec else self.workspace().submit(name, **options)
        info = run.wait(PATIENCE * 2)
        assert info.state == state, f"{info}\n{run.log_tail(40)}"
        return run

    def run_ids(self):
        return sorted(run.id for run in self.workspace().runs(None))

    def started(self, name, text="started"):
        run = self.workspace().run(name)
        eventually(lambda: text in run.logs() or run.info().finished)
        assert text in run.logs(), run.info()
        return run

    def runners(self):
        """The runner processes of this project's tasks."""
        found = psutil.process_iter(["cmdline"])
        own = (
            p
            for p in found
            if any(str(self.project.cloud_folder) in word for word in p.info["cmdline"] or [])
        )
        return [process for process in own if process.info["cmdline"][-1] == "run"]

    def open_gate(self, gate):
        (file := self.root / ".gate").touch()
        self.workspace().upload(file, f"scratch/{gate}")

    def close(self):
        if self.live and self._connected:
            self.pulumi("destroy", "--yes", "--skip-preview")
        self.cloud.stop()
