"""A pool as Resource Manager returns it: with defaults filled in, and with its present state."""

from ..batch.model import Pool
from ..wire import Json
from .registry import Resource

_SCALE_DEFAULTS = {
    "autoScale": {"evaluationInterval": "PT15M"},
    "fixedScale": {"targetDedicatedNodes": 0, "targetLowPriorityNodes": 0, "resizeTimeout": "PT15M"},
}


def pool_outputs(resource: Resource, pool: Pool | None) -> Json:
    """What differs from the pool's inputs. `pool` is the same pool in the Batch service."""
    inputs = resource.inputs
    scaling = (pool.definition if pool else inputs).get("scaleSettings") or {"fixedScale": {}}
    outputs = {
        "creationTime": resource.generated["created"],
        "provisioningState": "Succeeded",
        "vmSize": inputs["vmSize"].upper(),
        "scaleSettings": {kind: _SCALE_DEFAULTS[kind] | given for kind, given in scaling.items()},
    }
    if task := inputs.get("startTask"):
        outputs["startTask"] = _start_task(task)
    return outputs | (_state(pool) if pool else {})


def _start_task(task: Json) -> Json:
    user = task.get("userIdentity", {})
    if "userName" not in user:
        user = {"autoUser": {"scope": "Pool", "elevationLevel": "NonAdmin"} | user.get("autoUser", {})}
    return {"waitForSuccess": True, "maxTaskRetryCount": 0} | task | {"userIdentity": user}


def _state(pool: Pool) -> Json:
    doc = pool.doc
    dedicated = sum(node.doc["isDedicated"] for node in pool.nodes.values())
    resize = {key: doc[key] for key in ("targetDedicatedNodes", "targetLowPriorityNodes")}
    if errors := doc.get("resizeErrors"):
        resize["errors"] = [{key: error[key] for key in ("code", "message")} for error in errors]
    return {
        "etag": f'W/"{doc["eTag"]}"',
        "lastModified": doc["lastModified"],
        "allocationState": doc["allocationState"].capitalize(),
        "currentDedicatedNodes": dedicated,
        "currentLowPriorityNodes": len(pool.nodes) - dedicated,
        "resizeOperationStatus": resize,
    }
