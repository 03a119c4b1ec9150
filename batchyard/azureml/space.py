"""Convert `search_space`, from Azure ML's ten kinds of distribution to Batchyard's four."""

import json
import math
from statistics import NormalDist
from typing import Any

from batchyard.azureml.data import literal
from batchyard.azureml.section import Section
from batchyard.errors import suggest

_RANGES = ("uniform", "loguniform", "quniform", "qloguniform")
_NORMALS = ("normal", "lognormal", "qnormal", "qlognormal")
_QUANTILES = 20


def convert_dimension(dimension: Section) -> list[Any] | dict[str, list[Any]]:
    dimension.require("type")
    kind = dimension.word("type")
    try:
        if kind == "choice":
            return _choices(dimension)
        if kind == "randint":
            dimension.require("upper")
            return {"randint": [0, dimension.whole("upper") - 1]}  # theirs excludes the bound
        if kind in _RANGES:
            return _range(dimension, kind)
        if kind in _NORMALS:
            return _normal(dimension, kind)
    except OverflowError:
        raise dimension.error(
            None, "is out of range. Check its numbers: those of a log type are exponents."
        ) from None
    kinds = ("choice", "randint", *_RANGES, *_NORMALS)
    raise dimension.error("type", f"'{kind}' is unknown. {suggest(kind, kinds, 'types')}")


def _choices(dimension: Section) -> list[Any]:
    if not isinstance(values := dimension.get("values"), list) or not values:
        raise dimension.error("values", "must be a list of one or more values.")
    if any(isinstance(value, dict | list | None) for value in values):
        dimension.edit("values", "choices are single values, so nested ones became JSON text. Flatten them.")
    return [
        json.dumps(value) if isinstance(value, dict | list | None) else literal(dimension, "values", value)
        for value in values
    ]


def _range(dimension: Section, kind: str) -> list[Any] | dict[str, list[Any]]:
    low, high = dimension.number("min_value"), dimension.number("max_value")
    if low > high:
        raise dimension.error("min_value", "is above max_value. Swap them.")
    if kind.startswith("q"):
        return _stand_in(dimension, kind, [low + (high - low) * share for share in _shares()])
    if kind == "uniform":
        return {"uniform": [low, high]}
    bounds = [math.exp(low), math.exp(high)]
    dimension.note(None, f"its bounds are exponents, so it runs from {bounds[0]:.4g} to {bounds[1]:.4g}.")
    return {"loguniform": bounds}


def _normal(dimension: Section, kind: str) -> list[Any]:
    if (sigma := dimension.number("sigma")) <= 0:
        raise dimension.error("sigma", "must be more than 0.")
    normal = NormalDist(dimension.number("mu"), sigma)
    return _stand_in(dimension, kind, [normal.inv_cdf(share) for share in _shares()])


def _shares() -> list[float]:
    return [(index + 0.5) / _QUANTILES for index in range(_QUANTILES)]


def _stand_in(dimension: Section, kind: str, points: list[float]) -> list[Any]:
    """Approximate a distribution by a list of equally likely quantiles. Repeats stay, so they are drawn more often."""
    dimension.edit(
        None,
        f"there is no {kind} distribution. A list of {_QUANTILES} of its quantiles stands in for it. "
        "Keep that, or give a list, uniform, loguniform or randint of your own.",
    )
    values = [math.exp(point) for point in points] if "log" in kind else points
    if not kind.startswith("q"):
        return [float(f"{value:.6g}") for value in values]
    if (step := dimension.number("q") if dimension.get("q") is not None else 1.0) <= 0:
        raise dimension.error("q", "must be more than 0.")
    steps = [round(value / step) for value in values]
    return [count * int(step) if step.is_integer() else float(f"{count * step:.12g}") for count in steps]
