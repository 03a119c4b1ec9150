from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.local.autoscale.formula import Situation, evaluate
from batchyard.local.autoscale.samples import PERIOD, Samples
from batchyard.local.autoscale.values import FormulaError
from batchyard.local.wire import parse_time


def after(pending, **rest):
    """The moment at which the last of these samples was taken."""
    samples = Samples()
    for number, value in enumerate(pending, 1):
        samples.record(number * PERIOD, {"PendingTasks": value})
    return Situation(samples, len(pending) * PERIOD, parse_time("2030-01-06T10:00:00Z"), **rest)


@pytest.mark.parametrize(
    ("expression", "nodes"),
    [
        ("1 + 2 * 3 - -1", 8),
        ("7 / 2", 3),
        ("-4", 0),
        ("0 || 1 && !0 ? 2 > 1 ? 5 : 6 : 7", 5),
        ("$TargetDedicatedNodes + 1", 4),
        ("val($PendingTasks.GetSample(1), 0)", 18),  # The last two samples have not arrived.
        ("max(0, $PendingTasks.GetSample(3) * 2)", 36),
        ("min($PendingTasks.GetSample(5 * TimeInterval_Minute))", 11),
        ("$PendingTasks.GetSamplePercent(5 * TimeInterval_Minute)", 80),
        ("sum($PendingTasks.GetSample(TimeInterval_Minute, 2 * TimeInterval_Minute, 100))", 35),
        ("len($PendingTasks.GetSample(TimeInterval_Hour, 10))", 18),
        ("avg(2, 4, $ActiveTasks.GetSample(1))", 2),
        ('time() < time("2030-01-06T09:30:00Z") + TimeInterval_Hour', 1),
        ("time().hour + time().weekday", 10),
        ("2; stop(); $TargetDedicatedNodes = 9 // never reached", 2),
    ],
)
def test_expressions(expression, nodes):
    situation = after(range(1, 21), target_dedicated=3)
    assert evaluate(f"$TargetDedicatedNodes = {expression}", situation).dedicated == nodes


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("a = ceil(1)", "AutoScalingFormulaSyntaxError"),
        ("a = $UsableNodeCount", "AutoScalingFormulaEvaluationError"),
        ("a = b; b = 1", "AutoScalingFormulaEvaluationError"),
        ("$PendingTasks = 1", "AutoScalingFormulaSyntaxError"),
        ("$NodeDeallocationOption = retaineddata", "AutoScalingFormulaEvaluationError"),
        ("a = 1\nb = 2", "AutoScalingFormulaSyntaxError"),
        ("a = 1;" * 101, "AutoScalingFormulaSyntaxError"),
        ("a = 1 //" + "x" * 8192, "AutoScalingFormulaSyntaxError"),
        ("a = $PendingTasks.GetSample(10 * TimeInterval_Minute)", "InsufficientSampleData"),
        ("$TargetDedicatedNodes = $PendingTasks.GetSample(1)", "AutoScalingFormulaEvaluationError"),
        ("a = 1 / 0", "AutoScalingFormulaEvaluationError"),
        ("a = time() + 1", "AutoScalingFormulaEvaluationError"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals(formula, code):
    with pytest.raises(FormulaError) as caught:
        evaluate(formula, after([1] * 10))
    assert caught.value.code == code


def test_a_new_pool_has_no_samples_and_kills_tasks_by_default():
    decision = evaluate("$TargetDedicatedNodes = max(0, $PendingTasks.GetSample(1))", after([5, 5]))
    assert (decision.dedicated, decision.deallocation) == (0, "requeue")


WORDS = (
    "1 0 1e999 - + * / ? : ( ) , ; < && ! max( val( lg( time() .hour requeue TimeInterval_Hour $PendingTasks "
    '.GetSample( .GetSamplePercent( "x"'
)


@settings(deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9))
def test_any_text_gives_a_size_or_a_formula_error(words):
    with suppress(FormulaError):
        assert evaluate("$TargetDedicatedNodes = " + " ".join(words), after([1] * 5)).dedicated >= 0
