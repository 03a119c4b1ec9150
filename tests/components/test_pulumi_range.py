"""The two ends of the range of `pulumi` SDK versions. Every other test runs on the locked one."""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import requires, version
from pathlib import Path

from harness import REPOSITORY
from packaging.requirements import Requirement

from batchyard.cloud.cache import cache_folder

PROGRAM = """
import json, pathlib, pulumi
from batchyard.components import TrainingEnvironment
from batchyard.spec.stack import StackSpec

pulumi.export("sdk", pulumi.__file__)
for name, volumes in json.loads(pathlib.Path("environments.json").read_text()).items():
    pools = {"cpu": {"vm_size": "Standard_D4ds_v5", "max_nodes": 1}}
    TrainingEnvironment(name, StackSpec.model_validate({"target": "local", "pools": pools, "volumes": volumes}))
"""


def pulumi_range(requirements):
    return next(r.specifier for r in map(Requirement, requirements) if r.name == "pulumi")


ACCEPTED = pulumi_range(tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"])
LOWEST = next(bound.version for bound in ACCEPTED if bound.operator == ">=")


def lowest_sdk():
    """A folder for PYTHONPATH that holds the lowest version. It is installed once, and kept."""
    folder = cache_folder() / "test-tools" / f"pulumi-{LOWEST}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "sdk"
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", draft]
            subprocess.run([*install, f"pulumi=={LOWEST}"], check=True)
            draft.rename(folder)
    return folder


def test_the_range_is_azure_natives_and_the_suite_runs_on_the_locked_version():
    assert pulumi_range(requires("pulumi-azure-native")) == ACCEPTED
    (locked,) = re.findall(r"^pulumi==(\S+)$", (REPOSITORY / "requirements.lock").read_text(), re.MULTILINE)
    assert version("pulumi") == locked
    assert locked in ACCEPTED
    assert f"tested with {LOWEST} and {locked}" in (REPOSITORY / "pyproject.toml").read_text()


def test_the_lowest_version_deploys_guards_data_and_destroys(site):
    def declare(**environments):
        (site.root / "environments.json").write_text(json.dumps(environments))

    site.env["PYTHONPATH"] = str(sdk := lowest_sdk())
    (site.root / "__main__.py").write_text(PROGRAM)
    volumes = {"scratch": {"type": "share"}}
    declare(one=volumes)
    site.up()
    assert Path(site.pulumi("stack", "output", "sdk").stdout.strip()).is_relative_to(sdk)
    site.pulumi("preview", "--expect-no-changes")
    deployed = {resource["urn"] for resource in site.state()}

    declare(one={})
    assert "would delete the volume 'scratch'" in site.refused()
    # This refusal relies on when the SDK reads a program's exports.
    declare(renamed=volumes)
    assert "no longer declares the environment 'one'" in site.refused()
    assert deployed <= {resource["urn"] for resource in site.state()}

    site.pulumi("destroy", "--yes", "--skip-preview")
    assert site.state() == []
