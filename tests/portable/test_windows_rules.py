"""What the client does differently on Windows, checked on any system."""

import ntpath
import os
import posixpath
import subprocess
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from batchyard import host
from batchyard.api.uploading import upload_to_volume
from batchyard.cloud.code.git import check_out
from batchyard.cloud.code.repository import git_path
from batchyard.cloud.code.snapshot import Snapshot
from batchyard.cloud.data.transfer import IncompleteDownload, RemoteFile, download
from batchyard.cloud.services.store import CHUNK, Entry, Store
from batchyard.errors import InputError
from batchyard.spec.job_file import load_job


@pytest.fixture
def to_windows(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: monkeypatch.setattr(host, "sys", SimpleNamespace(platform="win32"))


def git(folder, *arguments):
    user = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *user, *arguments], cwd=folder, check=True, capture_output=True)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def remote(files):
    store = Mock(Store)
    store.name_problem.return_value = None
    store.read = lambda path, offset: files[path][offset : offset + CHUNK]
    store.stat = lambda path: Entry(path, len(files[path]), "1")
    return [RemoteFile(path, store, store.stat(path)) for path in files]


@pytest.mark.parametrize(
    ("path", "start", "expected"),
    [
        (r"C:\p\jobs\train", r"C:\p", "jobs/train"),
        (r"c:\P\src", r"C:\p\infra", "../src"),
        (r"D:\data\set", r"C:\p", "D:/data/set"),
        (r"\\server\team\set", r"C:\p", "//server/team/set"),
    ],
)
def test_a_path_for_pulumi_has_no_backslash(path, start, expected):
    assert host.relative_path(PureWindowsPath(path), start, ntpath) == expected


def test_a_backslash_in_a_linux_name_stays():
    assert host.relative_path(PurePosixPath("/p/a\\b"), "/p", posixpath) == "a\\b"


@pytest.mark.parametrize(
    ("path", "root", "expected"),
    [
        (r"C:\r\a\b", r"C:\r", "a/b"),
        (r"C:\r", r"c:\R", ""),
        (r"C:\a", "C:\\", "a"),
        (r"C:\r\a/b", r"C:\r", "a/b"),
    ],
)
def test_git_is_asked_with_slashes(path, root, expected):
    assert git_path(PureWindowsPath(path), PureWindowsPath(root)) == expected


@pytest.mark.parametrize(
    "path",
    [
        r"..\..\x",
        r"m/\x",
        "C:/x",
        "C:x",
        "a:stream",
        "12:30.log",
        "a?",
        "a\n",
        "NUL",
        "m/aux.tar.gz",
        "com1/x",
        "con .txt",
        "a.",
        "a /b",
        ".. /x",
    ],
)
def test_names_that_windows_cannot_hold(path, to_windows):
    assert host.unwritable_paths([path]) == {}
    to_windows()
    assert list(host.unwritable_paths([path, "console.txt", "com10", ".a/é b.pt"])) == [path]


def test_case_twins_include_a_file_and_a_folder(to_windows):
    to_windows()
    paths = ["a/X", "A/x", "a/y", "Logs", "logs/1"]
    assert sorted(host.unwritable_paths(paths)) == ["A/x", "Logs", "a/X"]


def test_a_download_reports_those_names_and_fetches_the_rest(to_windows, tmp_path, monkeypatch):
    to_windows()
    monkeypatch.delattr(os, "pwrite")
    large, bad = b"a" * CHUNK + b"b" * CHUNK + b"c", [r"..\x", "C:/x", "nul", "a", "A"]
    with pytest.raises(IncompleteDownload) as caught:
        download(remote({"m/large": large} | dict.fromkeys(bad, b"x")), tmp_path / "to")
    assert sorted(caught.value.failed) == sorted(bad)
    assert (tmp_path / "to/m/large").read_bytes() == large
    assert sorted(path.name for path in (tmp_path / "to").iterdir()) == [".batchyard-download", "m"]


def test_a_snapshot_has_the_hash_that_it_has_on_linux(to_windows, tmp_path):
    tracked = {"bin/tool": b"no first line", "lib.py": b"#!/usr/bin/python\n", "run.sh": b"a\nb\n"}
    code = write(tmp_path / "repository/code", tracked)
    (code / "bin/tool").chmod(0o755)
    git(code.parent, "init")
    git(code.parent, "add", ".")
    write(code, {"new": b"#!/bin/sh\nls\n", "notes.txt": b"hello"})
    (code / "new").chmod(0o755)
    on_linux = Snapshot.of(code)
    write(code, {"new": b"#!/bin/sh\r\nls\r\n", "run.sh": b"a\r\nb\r\n"})
    for file in on_linux.files:
        Path(file.source).chmod(0o644 if file.executable else 0o755)
    to_windows()
    on_windows = Snapshot.of(code)
    assert [file.path for file in on_windows.files if file.executable] == ["bin/tool", "new"]
    assert on_windows.hash == on_linux.hash


def test_an_edit_that_keeps_size_and_time_changes_the_hash(to_windows, tmp_path):
    to_windows()
    hashes = set()
    for content in (b"1", b"2"):
        os.utime(write(tmp_path / "code", {"a": content}) / "a", (1e9, 1e9))
        hashes.add(Snapshot.of(tmp_path / "code").hash)
    assert len(hashes) == 2


def test_a_link_checked_out_as_text_is_refused(to_windows, tmp_path):
    code = write(tmp_path / "code", {"a.py": b"pass"})
    (code / "link.py").symlink_to("a.py")
    git(code, "init")
    git(code, "add", ".")
    to_windows()
    assert len(Snapshot.of(code).files) == 2
    (code / "link.py").unlink()
    git(code, "-c", "core.symlinks=false", "checkout", "link.py")
    with pytest.raises(InputError, match=r"as plain files: link\.py"):
        Snapshot.of(code)


def test_code_in_git_is_fetched_with_unix_line_ends(to_windows, tmp_path, monkeypatch):
    origin = write(tmp_path / "origin", {"a.py": b"pass\n", ".gitattributes": b"* text=auto\n"})
    for command in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(origin, *command)
    write(tmp_path, {"gitconfig": b"[core]\nautocrlf = true\neol = crlf\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    to_windows()
    (clone := tmp_path / "clone").mkdir()
    check_out(str(origin), "HEAD", clone)
    assert (clone / "a.py").read_bytes() == b"pass\n"


@pytest.mark.parametrize(
    "text",
    [
        b"command: ls\nrequirements: env\\pip.txt",
        b"notebook: work\\a.ipynb",
        b"command: ls\ncode: {git: 'https://example.com/r.git', ref: main, path: a\\b}",
    ],
)
def test_a_backslash_in_a_path_that_is_stored_with_the_job_is_refused(text, to_windows, tmp_path):
    to_windows()
    with pytest.raises(InputError, match="does not separate folders"):
        load_job(write(tmp_path / "train", {"job.yaml": text}))


def test_a_backslash_in_an_uploads_destination_is_refused(to_windows, tmp_path):
    to_windows()
    with pytest.raises(InputError, match="Write it with /"):
        upload_to_volume(Mock(), tmp_path, r"data/a\b", force=False)


def test_output_in_a_legacy_encoding_escapes_what_it_cannot_show():
    script = (
        "from batchyard.cli.output import prepare_console, say; from batchyard.notices import warn; "
        "prepare_console(); print('é\\u2713'); say('\\u28ff'); warn('\\u2713')"
    )
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
    assert (done.stdout, done.stderr) == (b"\xe9\\u2713\n\\u28ff\n", b"warning: \\u2713\n")
