"""Build a job's virtual environment.

The requirements are installed once per node, in a cached environment. Each task gets an empty environment on top,
which sees the cached packages and those of the base Python, pip among them, except any that the job's break. The
folders are made by hand because the node's Python may lack `ensurepip`.
"""

import hashlib
import json
import os
import pwd
import shlex
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .conflicts import hide_conflicts, link_all_but, modules_in
from .files import locked, remove
from .machine import User, hand_over, node_setting
from .steering import Steering, Unshareable

# The file that adds the layers below an environment to its import path.
_LAYERS = "batchyard.pth"
# In a task's environment, the folders of links that stand in for the base Python's packages when some are hidden.
_VIEWS = "node-packages"
# Prints an Interpreter's fields, in an image's own Python.
DESCRIBE = (
    "import json, os, site, sys; "
    "print(json.dumps([os.path.realpath(sys.executable), '%d.%d' % sys.version_info[:2], site.getsitepackages()]))"
)


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    sites: list[str]

    @staticmethod
    def of_host() -> "Interpreter":
        executable = os.path.realpath(sys.executable)
        return Interpreter(executable, "{}.{}".format(*sys.version_info), site.getsitepackages())


@dataclass(frozen=True)
class Builder:
    base: Interpreter
    cache: Path
    steering: Steering
    owner: User | None
    pip_options: list[str]
    run: Callable[[list[str]], None]
    """Runs a command where the job's commands run, into the setup log."""
    check: Callable[[], None]

    def prepare(self, folder: Path, requirements: str | list[str] | None, extra: list[str]) -> list[str]:
        """Make `folder` the task's environment, so that `pip install` in a job alters no other job's.

        Returns the folders that hold the job's packages.
        """
        listed = [*(requirements if isinstance(requirements, list) else []), *extra]
        files = [self.steering.code / requirements] if isinstance(requirements, str) else []
        if listed:
            files.append(self.steering.code / ".batchyard-requirements.txt")
            files[-1].write_text("\n".join(listed) + "\n")
        try:
            key = self.steering.of_pip(files) if files else None
        except Unshareable:
            key = None
        shared = self._cached(key, files) if key else None
        if shared:
            # It needed the base Python's packages only for pip. Each task's own layer now decides which are seen.
            (shared / self._packages / _LAYERS).unlink(missing_ok=True)
        self._create(folder, over=shared)
        if files and not shared:
            self._install(folder, files)
        if listed:
            files[-1].unlink()
        return [str(layer / self._packages) for layer in (folder, shared) if layer]

    def hide_conflicts(self, folder: Path, layers: list[str], note: Callable[[str], None]) -> None:
        """Hide from the environment `folder` those of the node's packages that the job's, in `layers`, break."""
        own, node = set(modules_in(layers)), modules_in(self.base.sites)
        was_hiding = (folder / _VIEWS).exists()
        if not own & node.keys():
            return

        def hide(names: set[str]) -> None:
            self._link_sites(folder, layers[1:], names)

        def find(result: Path) -> None:
            hide(set())
            names = hide_conflicts(folder / "bin/python", own, node, hide, self.owner, self.check)
            result.mkdir()
            (result / "hidden.json").write_text(json.dumps(sorted(names)))

        # The names in a folder of packages include their versions.
        contents = [sorted(path.name for path in Path(s).glob("*-info")) for s in (*layers, *self.base.sites)]
        key = ["conflicts", layers[1:], sorted(own), sorted(node), contents]
        hidden = json.loads((built_once(self.cache, key, find, self.check) / "hidden.json").read_text())
        hide(set(hidden))
        if hidden and not was_hiding:
            note(
                f"these modules of the node do not work with the job's packages, and are hidden: {', '.join(hidden)}. "
                "If the job needs one, add its package to the requirements"
            )

    def _link_sites(self, folder: Path, layers: list[str], hidden: set[str]) -> None:
        """Let the environment see `layers`, and below them the base Python's modules that are not `hidden`."""
        sites, settings = self.base.sites, f"home = {Path(self.base.executable).parent}\n"
        remove(folder / _VIEWS)
        if hidden:
            views = {Path(s): folder / _VIEWS / str(n) for n, s in enumerate(sites) if Path(s).is_dir()}
            for source, view in views.items():
                link_all_but(hidden, source, view)
            sites = [str(view) for view in views.values()]
            settings += "include-system-site-packages = false\n"
        (folder / "pyvenv.cfg").write_text(settings)
        lines = "".join(f"import site; site.addsitedir({path!a})\n" for path in (*layers, *sites))
        (folder / self._packages / _LAYERS).write_text(lines)

    @property
    def _packages(self) -> str:
        return f"lib/python{self.base.version}/site-packages"

    def _cached(self, key: list[object], files: list[Path]) -> Path:
        """The cached environment for these requirements, built if need be.

        A package built from source may depend on any environment variable. So an environment that may hold one is
        shared only between jobs with the same variables.
        """
        variables = digest(self.steering.constants)

        def build(folder: Path) -> None:
            self._create(folder)
            self._install(folder, files)
            if self._may_hold_builds(folder):
                (folder / "built-with").write_text(variables)

        key = [key, vars(self.base), self.owner and self.owner.uid]
        folder = built_once(self.cache, key, build, self.check)
        if (mark := folder / "built-with").exists() and mark.read_text() != variables:
            return built_once(self.cache, [key, variables], build, self.check)
        return folder

    def _may_hold_builds(self, folder: Path) -> bool:
        """Whether pip may have built a package from source: it then leaves a wheel in its cache, or an .egg-info."""
        if not (cache := pip_cache(self.cache, self.steering, self.owner)):
            return True
        return any((cache / "wheels").rglob("*.whl")) or any((folder / self._packages).glob("*.egg-info"))

    def _install(self, folder: Path, files: list[Path]) -> None:
        options = ["--no-input", "--no-compile", "--disable-pip-version-check", "--progress-bar=off"]
        if cache := pip_cache(self.cache, self.steering, self.owner):
            options.append(f"--cache-dir={cache}")
        sources = [f"--requirement={file}" for file in files]
        self.run([str(folder / "bin/python"), "-m", "pip", "install", *options, *self.pip_options, *sources])

    def _create(self, folder: Path, over: Path | None = None) -> None:
        packages = self._packages
        (folder / packages).mkdir(parents=True)
        (folder / "lib64").symlink_to("lib")
        (folder / "bin").mkdir()
        for name in ("python", "python3", f"python{self.base.version}"):
            (folder / "bin" / name).symlink_to(self.base.executable)
        for name in ("pip", "pip3"):
            write_launcher(folder / "bin" / name, [str(folder / "bin/python"), "-m", "pip"])
        self._link_sites(folder, [str(over / packages)] if over else [], hidden=set())
        if over:
            _borrow_programs(over, folder)
        hand_over(folder, self.owner)


def built_once(
    cache: Path, content: object, build: Callable[[Path], None], check: Callable[[], None]
) -> Path:
    """The folder for `content`. One task builds it while the node's others wait; a failed build is redone."""
    folder = cache / digest(content)
    with locked(folder.with_suffix(".lock"), check):
        if not folder.with_suffix(".complete").exists():
            remove(folder)
            build(folder)
            folder.with_suffix(".complete").touch()
    return folder


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def pip_cache(root: Path, steering: Steering, owner: User | None) -> Path | None:
    """A cache that shares downloads with other jobs, but no wheel that was built under other variables.

    None if the job has chosen its own.
    """
    if steering.env.keys() & {"PIP_CACHE_DIR", "PIP_NO_CACHE_DIR"}:
        return None
    home = root / f"pip-{owner.uid if owner else os.geteuid()}"
    folder = home / digest([steering.constants, steering.build_variables])
    # A local stack's nodes are short-lived, so downloads go to the user's own pip cache.
    if node_setting("USER", "") == "self":
        home = steering.on_node(Path(pwd.getpwuid(os.geteuid()).pw_dir, ".cache/pip")) or home
    for name in ("http", "http-v2"):
        for path in (home / name, folder):
            path.mkdir(parents=True, exist_ok=True)
            if owner:
                os.chown(path, owner.uid, owner.gid, follow_symlinks=False)
        with suppress(FileExistsError):
            (folder / name).symlink_to(home / name)
    return folder


def _borrow_programs(source: Path, folder: Path) -> None:
    for program in (source / "bin").iterdir():
        if os.path.lexists(folder / "bin" / program.name):
            continue
        if program.is_file() and os.fsencode(source / "bin/python") in _head(program):
            write_launcher(folder / "bin" / program.name, [str(folder / "bin/python"), str(program)])
        else:
            (folder / "bin" / program.name).symlink_to(program)
    for name in ("etc", "include", "share"):
        if (source / name).is_dir():
            (folder / name).symlink_to(source / name)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2048)


def write_launcher(path: Path, argv: list[str]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    path.chmod(0o755)
