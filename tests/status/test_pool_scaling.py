"""What we conclude from a pool as the real service describes it."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from batchyard.api.pools.machines import Machines
from batchyard.api.pools.waiting import why_waiting
from batchyard.cloud.connection import PoolLink
from batchyard.cloud.jobs.scaling import drift_of
from batchyard.cloud.services.batch_json import time_of
from batchyard.local.autoscale.formula import Situation, evaluate
from batchyard.local.autoscale.samples import Samples
from batchyard.local.autoscale.values import FormulaError
from batchyard.plan.autoscale import Scaling, formula
from batchyard.plan.quota import Quota, pool_shortfall, shortfalls, unlisted_families
from batchyard.spec.stack import PoolSpec

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
RECENT, OLD, LONG_AGO = "2030-01-01T11:58:00.0618231Z", "2030-01-01T11:00:00.59011Z", "2020-01-01T00:00:00Z"
SPEC = PoolSpec.model_validate({"vm_size": "Standard_D4ds_v5", "max_nodes": 2})
# Batch leaves out `resizeErrors` and `autoScaleRun` when it has none.
FIXED = {
    "id": "p-cpu",
    "state": "active",
    "allocationState": "steady",
    "allocationStateTransitionTime": OLD,
    "enableAutoScale": False,
    "targetDedicatedNodes": 2,
    "currentDedicatedNodes": 2,
}
AUTO = FIXED | {
    "enableAutoScale": True,
    "autoScaleFormula": "a = 1;\r\n",
    "autoScaleEvaluationInterval": "PT5M",
}
STOPPED = {"currentDedicatedNodes": 0, "resizeErrors": [{"code": "ResizeStopped", "message": "stopped"}]}
NO_CAPACITY = {"currentDedicatedNodes": 0, "resizeErrors": [{"code": "AllocationFailed"}]}
FORMULA, TWO = Scaling("a = 1;"), Scaling(dedicated=2)


@pytest.mark.parametrize(
    ("pool", "wanted", "words"),
    [
        (AUTO, FORMULA, None),
        (AUTO | {"autoScaleRun": {"timestamp": RECENT}}, FORMULA, None),
        (AUTO, Scaling("a = 2;"), "formula is not the stack's"),
        (AUTO | {"autoScaleEvaluationInterval": "P7D"}, FORMULA, "formula is not the stack's"),
        (FIXED, FORMULA, "formula is not the stack's"),
        (AUTO | {"autoScaleRun": {"timestamp": RECENT, "results": "a=1", "error": {"code": "X"}}}, FORMULA, "failed"),
        (AUTO | {"autoScaleRun": {"timestamp": OLD}}, FORMULA, "has not evaluated"),
        (AUTO | {"autoScaleRun": {"timestamp": OLD}, "allocationState": "resizing"}, FORMULA, None),
        (AUTO | {"autoScaleRun": {"timestamp": OLD}, "allocationStateTransitionTime": RECENT}, FORMULA, None),
        (AUTO | {"targetDedicatedNodes": 0}, FORMULA, "2 billed node(s) above its target"),
        (FIXED, TWO, None),
        (AUTO, TWO, "size is not the stack's"),
        (FIXED, Scaling(spot=2), "size is not the stack's"),
        (FIXED | STOPPED, TWO, "did not finish"),
        (FIXED | {"currentDedicatedNodes": 3}, TWO, "did not finish"),
        (FIXED | {"currentDedicatedNodes": 3, "allocationState": "resizing"}, TWO, None),
        (FIXED | {"resizeErrors": STOPPED["resizeErrors"]}, TWO, None),
        (FIXED | {"state": "deleting", "targetDedicatedNodes": 0}, TWO, None),
    ],
)  # fmt: skip
def test_when_scaling_is_sent_again(pool, wanted, words):
    found = drift_of(pool, wanted, NOW)
    assert found is None if words is None else words in found


@pytest.mark.parametrize(
    ("pool", "cause", "words"),
    [
        (FIXED | STOPPED, "resize_stopped", "pulumi up"),
        (FIXED | NO_CAPACITY, "no_capacity", "Run `pulumi up` to try again"),
        (AUTO | NO_CAPACITY, "no_capacity", "Batch keeps trying"),
        (AUTO | {"autoScaleRun": {"timestamp": LONG_AGO}}, "formula_error", "sends the formula again"),
        (AUTO | {"currentDedicatedNodes": 0, "allocationState": "resizing"}, "scaling_up", "Wait"),
        (FIXED | {"state": "deleting", "allocationState": "resizing"}, "pool_missing", "pulumi refresh"),
    ],
)
def test_why_a_run_waits(pool, cause, words):
    pool = pool | {"allocationStateTransitionTime": LONG_AGO}
    clients = SimpleNamespace(
        batch=SimpleNamespace(pools=lambda _: [pool], nodes=lambda _: []),
        connection=SimpleNamespace(
            pools={"cpu": PoolLink.of("p-cpu", SPEC)}, endpoints=SimpleNamespace(prefix="p")
        ),
        refresh=lambda: None,
    )
    found = why_waiting(Machines(clients).look()["cpu"], 1)
    assert (found.cause, words in found.next_step) == (cause, True)


@pytest.mark.parametrize(("fraction", "micro"), [("", 0), (".59011", 590110), (".0618231", 61823)])
def test_times_with_any_number_of_decimals(fraction, micro):
    assert time_of(f"2030-01-01T12:00:00{fraction}Z") == NOW.replace(microsecond=micro)


@pytest.mark.parametrize("keys", [{}, {"idle": 0}, {"slots": 2}, {"multi_node": True}, {"min_nodes": 1}])
def test_an_expiry_holds_when_samples_cannot_be_read(keys):
    text = formula(SPEC.model_copy(update=keys), NOW)

    def decide(seconds, lost):
        moment = (NOW + timedelta(seconds=seconds)).timestamp()
        return evaluate(text, Situation(Samples(), wall_time=moment, target_dedicated=2, samples_lost=lost))

    assert (decide(1, lost=True).dedicated, decide(1, lost=True).deallocation) == (0, "taskcompletion")
    assert decide(-1, lost=False).dedicated == keys.get("min_nodes", 0)
    with pytest.raises(FormulaError):
        decide(-1, lost=True)


def test_a_family_that_is_not_listed_is_unknown_and_not_zero():
    pools, quota = {"cpu": SPEC}, Quota(100, 0, {"standardDFamily": 8})
    assert list(shortfalls(pools, quota, "account")) == []
    (doubt,) = unlisted_families(pools, quota, "account")
    assert "does not list the family 'standardDDSv5Family'" in doubt


@pytest.mark.parametrize(
    ("present", "new", "limit", "short"),
    [
        (0, 2, 2, False),
        (0, 3, 2, True),
        (2, 1, 2, True),
        (3, 0, 2, False),
        (9, 9, None, False),
        (0, 1, 0, True),
    ],
)
def test_room_for_pools(present, new, limit, short):
    assert bool(pool_shortfall(present, new, limit, "account")) == short
