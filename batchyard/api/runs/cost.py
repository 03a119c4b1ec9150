"""Estimate spend from the node time that runs have recorded."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from batchyard.api.run import Run
from batchyard.cloud.clients import Clients
from batchyard.cloud.parallel import each
from batchyard.cloud.prices.list_prices import node_prices
from batchyard.cloud.prices.pool_history import read_history


@dataclass(frozen=True)
class RunCost:
    id: str
    job: str
    pool: str
    experiment: str | None
    node_hours: float
    price_per_hour: float | None
    cost: float | None
    """In US dollars; None when the price is unknown."""


@dataclass(frozen=True)
class Total:
    name: str | None
    runs: int
    node_hours: float
    cost: float | None
    """None when the price of any of the runs is unknown."""


@dataclass(frozen=True)
class Spend:
    """Nodes that start, idle or leave are billed too, and are not counted."""

    runs: list[RunCost]
    experiments: list[Total]
    pools: list[Total]
    total: Total
    currency: str = "USD"


def estimate(clients: Clients, runs: list[Run]) -> Spend:
    infos, history, connection = each(Run.info, runs), read_history(clients), clients.connection
    eras = {info.id: history.era(info.pool, info.started_at or info.submitted_at) for info in infos}
    specs = {run: era.spec for run, era in eras.items() if era}
    prices = dict(zip(specs, node_prices(list(specs.values()), connection.price_region, 15), strict=True))
    costs = []
    for info in infos:
        hours, price = info.node_seconds / 3600, prices.get(info.id)
        cost = None if price is None and hours else hours * (price or 0)
        costs.append(RunCost(info.id, info.job, info.pool, info.experiment, hours, price, cost))
    return Spend(
        costs, _by(costs, lambda run: run.experiment), _by(costs, lambda run: run.pool), _sum(None, costs)
    )


def _by(runs: list[RunCost], key: Callable[[RunCost], str | None]) -> list[Total]:
    groups: dict[str | None, list[RunCost]] = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return sorted((_sum(name, group) for name, group in groups.items()), key=lambda total: -total.node_hours)


def _sum(name: str | None, runs: list[RunCost]) -> Total:
    known = [run.cost for run in runs if run.cost is not None]
    return Total(
        name, len(runs), sum(run.node_hours for run in runs), sum(known) if len(known) == len(runs) else None
    )
