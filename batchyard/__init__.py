"""Batchyard: a GPU training environment on Azure Batch, and the jobs that run in it."""

from typing import TYPE_CHECKING, Any

from batchyard.errors import BatchyardError, InputError

if TYPE_CHECKING:
    from batchyard.api.doctor.examination import doctor
    from batchyard.api.run import Run
    from batchyard.api.workspace import Workspace

__all__ = ["BatchyardError", "InputError", "Run", "Workspace", "doctor"]
_HOMES = {"Run": "run", "Workspace": "workspace", "doctor": "doctor.examination"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `batchyard --help` does not wait for the Azure SDKs.
    if name in _HOMES:
        from importlib import import_module

        return getattr(import_module(f"batchyard.api.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'batchyard' has no attribute {name!r}")
