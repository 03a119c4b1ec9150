"""The nodes that each pool has had over time, so that an old run is priced by the nodes that it ran on.

An era is a period in which a pool kept the same kind of node.
"""

from datetime import UTC, datetime

from batchyard.cloud.clients import Clients
from batchyard.cloud.connection import Stored
from batchyard.spec.stack import PoolSpec

_FILE = ".batchyard/pool-history.json"


class Era(Stored):
    since: datetime
    vm_size: str
    spot: bool
    price_per_hour: float | None = None

    @property
    def spec(self) -> PoolSpec:
        # Not validated: Azure may have retired the size since.
        return PoolSpec.model_construct(
            vm_size=self.vm_size, spot=self.spot, price_per_hour=self.price_per_hour
        )


class PoolHistory(Stored):
    pools: dict[str, list[Era]] = {}

    def era(self, pool: str, moment: datetime) -> Era | None:
        """The first era also covers whatever came before it, since clocks differ."""
        eras = self.pools.get(pool, [])
        return next((era for era in reversed(eras) if era.since <= moment or era is eras[0]), None)


def read_history(clients: Clients) -> PoolHistory:
    """With the connection's pools as the latest era. A corrected price_per_hour covers the whole of it."""
    history = PoolHistory.model_validate_json(b"".join(clients.records.share.chunks(_FILE)) or "{}")
    for name, link in clients.connection.pools.items():
        pool, eras = link.spec, history.pools.setdefault(name, [])
        if not eras or (eras[-1].vm_size, eras[-1].spot) != (pool.vm_size, pool.spot):
            eras.append(Era(since=datetime.now(UTC), vm_size=pool.vm_size, spot=pool.spot))
        eras[-1].price_per_hour = pool.price_per_hour
    return history


def record_pools(clients: Clients) -> None:
    clients.records.share.write(_FILE, read_history(clients).model_dump_json().encode())
