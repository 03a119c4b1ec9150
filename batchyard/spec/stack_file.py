"""Load a stack's settings, from its file or from what the Pulumi engine hands over."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from batchyard.errors import InputError, Problem
from batchyard.spec.document import Document, KeyPath, read_document
from batchyard.spec.project import Project
from batchyard.spec.stack import StackSpec
from batchyard.spec.wording import parse

NAMESPACE = "batchyard:"
_SECRETS = NAMESPACE + "secrets"
_HIDDEN = {"secure": "hidden"}


@dataclass(frozen=True)
class StackFile:
    name: str
    document: Document
    config: dict[str, Any]
    """Every key, by its full name. Secrets are as the file has them: {secure: ...}."""
    secret_values: dict[str, str] = field(default_factory=dict, repr=False)
    """Known only to the Pulumi program."""

    @staticmethod
    def read(project: Project, stack: str) -> "StackFile":
        document = read_document(project.stack_file(stack), like_pulumi=True)
        config = document.data.get("config") if isinstance(document.data, dict) else None
        if not isinstance(config, dict):
            raise InputError(document.problem(("config",), "is required: put the batchyard: keys under it."))
        named = {key if ":" in key else f"{project.name}:{key}": value for key, value in config.items()}
        return StackFile(stack.rpartition("/")[2], document, named)

    @staticmethod
    def from_engine(
        project: Project, stack: str, config: Mapping[str, str], secret_keys: Collection[str] = ()
    ) -> "StackFile":
        """Load the settings that Pulumi passes to the program, which include `--config` and ESC.

        The stack file is read for the line numbers in errors.
        """
        try:
            written = StackFile.read(project, stack)
        except InputError:
            written = StackFile(stack, Document(f"Pulumi.{stack}.yaml"), {})
        # The engine hands secrets over decrypted. They are hidden again, so that no message can repeat one.
        hidden: dict[str, Any] = {
            key: written.config[key] if any(_secure_paths(written.config.get(key), (key,))) else _HIDDEN
            for key in secret_keys
            if key.startswith(NAMESPACE) and key in config
        }
        values: dict[str, str] = {}
        if _SECRETS in hidden and isinstance(given := _unpack(config[_SECRETS]), dict):
            values = _secret_values(given, written.config.get(_SECRETS))
            hidden[_SECRETS] = given | dict.fromkeys(values, _HIDDEN)
        return StackFile(stack, written.document, {**config, **hidden}, values)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            key.removeprefix(NAMESPACE): _unpack(value)
            for key, value in self.config.items()
            if key.startswith(NAMESPACE)
        }

    def parse(self) -> StackSpec:
        settings = self.settings
        elsewhere = {key: value for key, value in settings.items() if key != "secrets"}
        if stray := [path for key, value in elsewhere.items() for path in _secure_paths(value, (key,))]:
            message = (
                "is a Pulumi secret, but this setting is stored and shown as plain text. Set it without "
                "--secret, or put the value in batchyard:secrets and name it in the job's `secrets:`."
            )
            raise InputError(*(self.problem(path, message) for path in stray))
        return parse(StackSpec, settings, self.problem)

    def problem(self, path: KeyPath, message: str) -> Problem:
        full: KeyPath = (f"{NAMESPACE}{path[0]}", *path[1:]) if path else ()
        spelled = path if ("config", *path[:1]) in self.document.lines else full
        found = self.document.problem(("config", *spelled), message)
        return Problem(message, found.file, found.line, ".".join(map(str, full)))

    def foreign_problem(self, key: str, message: str) -> Problem:
        """An error at a key outside `batchyard:`, such as one of azure-native's."""
        return replace(self.document.problem(("config", key), message), key=key)


def _secure_paths(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict) and value.keys() == {"secure"} and isinstance(value["secure"], str):
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _secure_paths(item, (*path, key))


def _secret_values(given: dict[str, Any], written: Any) -> dict[str, str]:
    """The values under `secrets`, without any that the stack file has in plain text.

    Pulumi marks the whole mapping secret if one value is, so only the file can show a plain value beside it.
    """
    in_file = written if isinstance(written, dict) else {}
    plain = {name for name, value in in_file.items() if not isinstance(value, dict)}
    return {n: value for n, value in given.items() if value and isinstance(value, str) and n not in plain}


def _unpack(value: Any) -> Any:
    """The engine passes mappings and lists as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except ValueError:
            pass
    return None if value == "" else value
