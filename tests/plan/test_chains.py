import pytest

from batchyard.plan.chains import chain_errors
from batchyard.spec.job import JobSpec


def reading(*runs):
    return JobSpec.model_validate(
        {"command": "x", "inputs": {f"i{n}": {"run": r} for n, r in enumerate(runs)}}
    )


IN_A_STEP = JobSpec.model_validate({"steps": {"s": {"command": "x", "inputs": {"i": {"run": "prep"}}}}})


@pytest.mark.parametrize(
    ("starting", "links"),
    [
        ({"prep": reading(), "tune": reading("prep"), "test": reading("tune")}, ["tune<prep", "test<tune"]),
        ({"tune": reading("prep", "prep"), "prep": reading()}, ["tune<prep"]),
        ({"prep": reading(), "tune": IN_A_STEP}, ["tune<prep"]),
        ({"tune": reading("prep"), "test": reading("prep")}, []),
        ({"prep": reading(), "tune": reading("prep-0123abcd-1")}, []),
        ({"tune": reading("tune")}, []),
    ],
)
def test_a_link_is_refused_only_when_both_of_its_ends_start(starting, links):
    assert ["<".join(fault.split("'")[1:4:2]) for fault in chain_errors(starting)] == links
