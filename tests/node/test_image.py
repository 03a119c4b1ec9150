"""What a job gets from the node's image: Python packages, limits, CUDA's programs and NCCL's topology."""

import resource
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from batchyard.contract.facts import PoolFacts
from batchyard.local.batch.image import _build_python
from batchyard.node import container, host, limits

SHOW = """\
import importlib.metadata, importlib.util, node_client, node_other, pip
print(bool(importlib.util.find_spec("node_tls")), bool(importlib.util.find_spec("node_tls_user")),
      sorted(d.name for d in importlib.metadata.distributions() if d.name.startswith("Node")))
"""


@pytest.fixture
def python(node):
    """A local node's Python, with more packages such as a start task might install."""
    programs = _build_python(node.root / "image")
    [site] = (node.root / "image").glob("lib/*/site-packages")
    modules = {"node_other": "import node_crypto", "node_tls_user": "from node_tls import NAME"}
    for name, source in (modules | {"node_broken": "import node_crypto, absent"}).items():
        (site / name).mkdir()
        (site / name / "__init__.py").write_text(source)
    for name, module in {"NodeTLS": "node_tls", "NodeOther": "node_other"}.items():
        (info := site / f"{name}-1.egg-info").mkdir()
        (info / "PKG-INFO").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "top_level.txt").write_text(f"{module}\n")
    with zipfile.ZipFile(node.root / "node_crypto-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("node_crypto.py", "NEW_NAME = 2")
        info = "node_crypto-2.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: node_crypto\nVersion: 2\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    node.put_code({"show.py": SHOW})
    return programs / "python3"


@pytest.mark.parametrize("keys", [{"requirements": ["node_crypto"]}, {"setup": "pip install node_crypto"}])
def test_only_the_node_packages_that_the_jobs_break_are_hidden(node, python, keys):
    spec = {"command": "python show.py", "env": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(node.root)}}
    node.run(spec | keys, python=python)
    assert node.log() == "False False ['NodeOther']\n"
    assert node.log("setup-0").count("are hidden: node_tls, node_tls_user.") == 1
    node.next_run()
    node.run(spec, python=python)
    assert node.log() == "True True ['NodeOther', 'NodeTLS']\n"


def test_a_command_gets_higher_limits_than_the_runner_was_given(node):
    (low := node.root / "python").write_text('#!/bin/sh\nulimit -Sn 256; ulimit -Sl 0; exec python3 "$@"\n')
    low.chmod(0o755)
    node.run({"command": "ulimit -Sn; ulimit -Sl"}, python=low)
    files, memory = node.log().split()
    assert int(files) > 256
    assert memory == "unlimited" or int(memory) > 0


@pytest.mark.parametrize(
    ("files", "memory", "options"),
    [
        (1 << 30, resource.RLIM_INFINITY, ["--ulimit=nofile=1048576", "--ulimit=memlock=-1"]),
        (4096, 1 << 23, ["--ulimit=nofile=4096"]),
    ],
)
def test_a_container_asks_for_no_more_than_the_runner_has(monkeypatch, files, memory, options):
    own = {resource.RLIMIT_NOFILE: files, resource.RLIMIT_MEMLOCK: memory}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (own[kind], own[kind]))
    assert limits.container_limits() == options


def test_nvcc_is_found_on_the_host(tmp_path, monkeypatch):
    (nvcc := tmp_path / "nvcc").write_text("#!/bin/sh\necho compiled\n")
    nvcc.chmod(0o755)
    monkeypatch.setattr(host, "CUDA_PROGRAMS", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "other"))
    machine = SimpleNamespace(folder=lambda _: tmp_path)
    launch = host.Host(machine, [], as_root=True).launch(["nvcc"], {}, {}, tmp_path)
    assert subprocess.check_output(launch.argv, env=launch.env) == b"compiled\n"


@pytest.mark.parametrize(
    ("gpus", "infiniband", "mounted"),
    [("0123", False, True), ("01", False, False), ("", False, False), ("0", True, True)],
)
def test_a_container_gets_the_topology_with_all_gpus_or_infiniband(
    tmp_path, monkeypatch, gpus, infiniband, mounted
):
    monkeypatch.setattr(container, "INFINIBAND", tmp_path)
    monkeypatch.setattr(container, "_NCCL_FILES", (str(tmp_path), str(tmp_path / "absent")))
    options = container.device_options(
        "docker", list(gpus), SimpleNamespace(pool=PoolFacts(4, 1, infiniband))
    )
    mounts = [option for option in options if option.startswith("type=bind")]
    assert mounts == [f"type=bind,source={tmp_path.resolve()},target={tmp_path},readonly"] * mounted
