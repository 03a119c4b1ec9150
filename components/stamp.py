"""The moment at which something was first deployed."""

from datetime import UTC, datetime, timedelta

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource

from .dynamic import Props, Provider


class Stamp(Resource, module="batchyard", name="Stamp"):
    at: pulumi.Output[str]
    """In ISO 8601."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(StampProvider(), name, {"at": None}, opts)


class StampProvider(Provider):
    def create(self, props: Props) -> CreateResult:
        return CreateResult("stamp", props | {"at": datetime.now(UTC).isoformat(timespec="seconds")})

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        return DiffResult(changes=False)


def after_stamp(at: str, seconds: int) -> datetime:
    return datetime.fromisoformat(at).astimezone(UTC) + timedelta(seconds=seconds)
