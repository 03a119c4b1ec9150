"""The real formula, under the local cloud's evaluator, for any sequence of demand."""

from hypothesis import given
from hypothesis import strategies as st

from batchyard.plan.autoscale import formula
from batchyard.spec.stack import PoolSpec
from benchmarks.scaling import HOUR, MINUTE, Simulation, Task


def pool_of(**keys):
    return PoolSpec.model_validate({"vm_size": "Standard_D4ds_v5", **keys})


@st.composite
def simulations(draw):
    most, multi_node = draw(st.integers(1, 8)), draw(st.booleans())
    keys = {
        "min_nodes": draw(st.integers(0, most - 1)),
        "idle": draw(st.sampled_from(["0s", "5m", "10m", "1h"])),
    }
    slots = 1 if multi_node else draw(st.integers(1, 4))
    pool = pool_of(max_nodes=most, multi_node=multi_node, slots=slots, spot=draw(st.booleans()), **keys)
    shapes = st.integers(1, most if multi_node else 1), st.integers(1, slots)
    tasks = st.builds(Task, st.integers(0, 3 * HOUR), st.integers(1, 2 * HOUR), *shapes)
    return Simulation(
        pool, formula(pool), draw(st.lists(tasks, min_size=1, max_size=10)), draw(st.booleans())
    )


@given(simulations())
def test_every_task_gets_its_nodes_within_the_maximum_none_is_killed_and_the_pool_returns_to_its_minimum(
    simulation,
):
    done = simulation.run()
    assert (done.unfinished, done.killed) == (0, 0)
    assert done.highest_target <= done.pool.max_nodes
    # The simulation stops as soon as all is done and the pool is down, or else after 48 hours.
    assert done.now < 48 * HOUR
    assert max(len(done.nodes), done.target) <= done.pool.min_nodes <= done.highest_target


def test_tasks_that_take_several_slots_get_more_nodes_while_the_first_still_runs():
    pool = pool_of(max_nodes=4, slots=4)
    assert (
        Simulation(pool, formula(pool), [Task(0, 9 * HOUR, slots=4) for _ in range(4)]).run().longest_wait
        <= 30
    )


def test_a_second_multi_node_run_gets_its_nodes_while_the_first_still_runs():
    pool = pool_of(max_nodes=8, multi_node=True)
    tasks = [Task(0, 9 * HOUR, 4), Task(50 * MINUTE, HOUR, 4)]
    assert Simulation(pool, formula(pool), tasks).run().longest_wait <= 30


def test_the_simulation_notices_a_formula_that_kills():
    queued_only = "$TargetDedicatedNodes = min(1, max(0, $ActiveTasks.GetSample(1)));"
    assert Simulation(pool_of(max_nodes=1), queued_only, [Task(0, HOUR)]).run(5 * HOUR).killed > 0
