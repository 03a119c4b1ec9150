"""The operations that change a pool's scaling, or try a formula."""

import time

from starlette.responses import Response

from ..arm.kinds import POOL
from ..arm.pool_rules import check_formula, check_scaling
from ..wire import ApiError, Json, missing_property
from . import scaling, schema
from .call import ENTITIES, Call
from .model import Pool

_ENABLE_GAP = 30


def evaluate_formula(call: Call) -> Response:
    """A formula that fails is answered with 200, and so is one with an undefined variable."""
    formula = call.body(schema.FORMULA)["autoScaleFormula"]
    if call.pool.auto_scale is None:
        raise ApiError(409, "AutoScalingNotEnabled", "The specified pool does not have autoscaling enabled.")
    try:
        check_formula(formula)
    except ApiError as error:
        if error.code == "AutoScalingFormulaSyntaxError":
            raise
    run, _ = scaling.try_formula(call.pool, formula)
    return call.answer(f"{ENTITIES}.AutoScaleRun", run, {"DataServiceId": call.url})


def enable_autoscale(call: Call) -> Response:
    pool, body = _steady(call), call.body(schema.AUTOSCALE)
    names = {"autoScaleFormula": "formula", "autoScaleEvaluationInterval": "evaluationInterval"}
    auto = (pool.auto_scale or {}) | {names[name]: value for name, value in body.items()}
    if "formula" not in auto:
        raise missing_property("autoScaleFormula")
    if time.monotonic() - pool.enabled_at < pool.account.machine.real_seconds(_ENABLE_GAP):
        raise ApiError(
            503, "TooManyEnableAutoScaleRequests", "Autoscale was enabled less than 30 seconds ago."
        )
    _store(pool, {"autoScale": auto})
    pool.enabled_at = time.monotonic()
    scaling.evaluate_soon(pool)
    return call.done(200, pool)


def disable_autoscale(call: Call) -> Response:
    pool = _active(call)
    targets = {name: pool.doc[name] for name in ("targetDedicatedNodes", "targetLowPriorityNodes")}
    pool.doc.pop("autoScaleRun", None)
    _store(pool, {"fixedScale": targets})
    return call.done(200, pool)


def resize(call: Call) -> Response:
    pool, body = _steady(call), call.body(schema.RESIZE)
    if pool.auto_scale:
        raise ApiError(409, "OperationInvalidForCurrentState", "A pool with autoscaling cannot be resized.")
    _store(pool, {"fixedScale": body})
    scaling.apply_scale_settings(pool)
    return call.done(202, pool)


def stop_resize(call: Call) -> Response:
    pool = _active(call)
    if pool.doc["allocationState"] != "resizing":
        raise ApiError(409, "OperationInvalidForCurrentState", "The pool is not being resized.")
    scaling.stop_resize(pool)
    return call.done(202, pool)


def _active(call: Call) -> Pool:
    if call.pool.state == "deleting":
        raise ApiError(409, "PoolBeingDeleted", "The specified pool has been marked for deletion.")
    return call.pool


def _steady(call: Call) -> Pool:
    if _active(call).doc["allocationState"] != "steady":
        raise ApiError(409, "PoolBeingResized", "The specified pool has an ongoing resize operation.")
    return call.pool


def _store(pool: Pool, settings: Json) -> None:
    """Keep new scale settings, in the resource manager too: it and Batch show one and the same pool."""
    check_scaling(settings)
    pool.doc["_definition"] = pool.definition | {"scaleSettings": settings}
    pool.touch()
    registry = pool.account.machine.registry
    if resource := registry.get(POOL.resource_id(pool.definition)):
        resource.inputs["scaleSettings"] = settings
        registry.save(resource)
