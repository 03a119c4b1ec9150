"""Copy a local folder into a volume."""

from contextlib import suppress
from pathlib import Path

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from batchyard.cloud.cache import cache_file, write_atomically
from batchyard.cloud.code.scan import data_hash
from batchyard.host import relative_path

from .dynamic import Props, Provider, clients_for, moved, plain_errors


class Seed(Resource, module="batchyard", name="Seed"):
    """Syncs when the folder's content changes. Deleting it leaves the data."""

    def __init__(
        self,
        name: str,
        *,
        volume: str,
        volume_id: pulumi.Input[str],
        folder: Path,
        connection: pulumi.Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {
            "volume": volume,
            "volume_id": volume_id,
            "folder": relative_path(folder),
            "content": data_hash(folder.resolve()),
            "connection": connection,
        }
        super().__init__(SeedProvider(), name, props, opts)


class SeedProvider(Provider):
    def refusals(self, olds: Props, news: Props) -> list[str]:
        if olds["content"] == news["content"] or _is_elsewhere(olds, news):
            return []
        from batchyard.cloud.data.seed import seed_refusals

        return seed_refusals(clients_for(olds["connection"]), news["volume"], Path(news["folder"]).resolve())

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        edited = _olds["content"] != _news["content"]
        return DiffResult(changes=edited or _is_elsewhere(_olds, _news) or _unfinished(_olds).exists())

    def create(self, props: Props) -> CreateResult:
        return CreateResult(props["volume"], _sync(props, first=True))

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        return UpdateResult(_sync(_news, first=_is_elsewhere(_olds, _news)))


def _is_elsewhere(olds: Props, news: Props) -> bool:
    return olds["volume_id"] != news["volume_id"] or moved(olds, news)


def _unfinished(props: Props) -> Path:
    """A file that exists while a sync is unfinished.

    After a failed sync Pulumi keeps the old state. If the user then undid the edit, only this file would show
    that the volume still needs repair.
    """
    return cache_file("unfinished-seeds", (Path.cwd(), props["volume_id"]))


@plain_errors
def _sync(props: Props, first: bool) -> Props:
    from batchyard.cloud.data.seed import sync_seed

    with suppress(OSError):
        write_atomically(_unfinished(props), b"")
    sync_seed(clients_for(props["connection"]), props["volume"], Path(props["folder"]).resolve(), first)
    with suppress(OSError):
        _unfinished(props).unlink()
    return props
