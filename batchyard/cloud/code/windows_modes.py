"""Work out which files are executable on Windows, whose file systems have no execute bit.

A file that git tracks has the mode that is in git's index, as it would in a clone on Linux. Any other file
is executable if it begins with `#!`, or is a Linux program.
"""

import codecs
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from batchyard.cloud.code.folders import LocalFile
from batchyard.cloud.code.repository import EXECUTABLE_MODE, LINK_MODE, Repository
from batchyard.errors import InputError
from batchyard.text import some_of


def with_execute_bits(files: list[LocalFile], where: str) -> list[LocalFile]:
    """Also refuses links that git has checked out as text files, since a job would get only the link's text."""
    repository_of = cache(Repository.holding)

    def mode_in_git(file: LocalFile) -> bytes | None:
        real = os.path.realpath(file.source)
        repository = repository_of(str(Path(real).parent))
        return repository.mode_of(repository.path_of(real)) if repository else None

    modes = {file: mode_in_git(file) for file in files}
    if links := [file.path for file, mode in modes.items() if mode == LINK_MODE]:
        raise InputError(
            f"{where}: git has checked out these symbolic links as plain files: {some_of(links)}. Turn on "
            "Developer Mode and clone again with `git clone -c core.symlinks=true`, "
            "or list them in .batchyardignore."
        )
    return [
        replace(file, executable=mode == EXECUTABLE_MODE if mode else _is_program(file.source))
        for file, mode in modes.items()
    ]


def _is_program(source: str) -> bool:
    with suppress(OSError), Path(source).open("rb") as file:
        return file.read(8).removeprefix(codecs.BOM_UTF8).startswith((b"#!", b"\x7fELF"))
    return False  # Hashing reports a file that cannot be read.
