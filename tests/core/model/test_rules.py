import numpy as np
import pytest

from fedxai_core.codec import from_json, to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Features
from fedxai_core.model.rules import Condition, Partition, Premises, Rule, RuleBase

FEATURES = Features((0, 0, 2), np.array([5.0, 5.0, 0.25, 0.5]))
PARTITIONS = (Partition(0, 10, 3), Partition(0, 10, 3), None)


def rule(value, *conditions, weight=1.0):
    return Rule(tuple(Condition(*pair) for pair in conditions), value, np.zeros(4), 10, weight)


def predict(rules, *row, inference="strongest"):
    return RuleBase(FEATURES, PARTITIONS, rules, inference).predict(np.array([row], float)).item()


def test_memberships_add_up_to_one_and_the_outer_sets_hold_beyond_their_peaks():
    memberships = Partition(0, 8, 5).memberships(np.array([-9, 0, 3, 8, 1e300]))
    assert memberships.sum(axis=1) == pytest.approx(1)
    assert (memberships[0, 0], memberships[2, 1], memberships[4, 4]) == (1, 0.5, 1)


def test_firing_is_the_product_of_summed_memberships():
    rules = (rule(0, (0, (0, 1)), (1, (2,))), rule(0, (2, (2,))), rule(0))
    firing = RuleBase(FEATURES, PARTITIONS, rules).firing(np.array([[6, 9, 2], [0, 10, np.nan]]))
    assert firing == pytest.approx(np.array([[0.8 * 0.8, 1, 1], [1, 0.25, 1]]))


def test_the_strongest_rule_predicts_or_all_do_by_strength():
    rules = (rule(10, (0, (0,))), rule(20, (0, (1,))))
    assert predict(rules, 4, 0, 0) == 20
    assert predict(rules, 4, 0, 0, inference="average") == pytest.approx(18)


def test_a_tie_goes_to_the_highest_weight_and_then_to_the_first():
    assert predict((rule(1, (0, (0,))), rule(2, (0, (1,)), weight=2)), 2.5, 0, 0) == 2
    assert predict((rule(1, (0, (0,))), rule(2, (0, (1,)))), 2.5, 0, 0) == 1


@pytest.mark.parametrize("inference", ["strongest", "average"])
def test_a_row_that_fires_nothing_goes_to_the_highest_weight_and_then_the_nearest(inference):
    far, near = ((0, (0,)), (1, (0,))), ((0, (1,)), (1, (0,)))
    assert predict((rule(1, *far), rule(2, *near)), 10, 0, 0, inference=inference) == 2
    assert predict((rule(1, *far, weight=2), rule(2, *near)), 10, 0, 0, inference=inference) == 1


def test_a_missing_input_takes_the_mean():
    line = Rule((), 1.0, np.array([2.0, 0, 4, 8]), 10)
    assert predict((line,), np.nan, 0, np.nan) == 1 + 2 * 5 + 4 * 0.25 + 8 * 0.5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"sets": 3', b'"sets": 10'),
        (b'"high": 10', b'"high": 0'),
        (b'"input": 1', b'"input": 3'),
        (b'"input": 1', b'"input": -1'),
        (b'"input": 1', b'"input": 0'),
        (b" 2\n", b" 3\n"),
        (b"null", b'{"low": 0, "high": 1, "sets": 3}'),
        (b'"coefficients": [', b'"coefficients": [1,'),
    ],
)
def test_a_damaged_rule_base_is_refused(old, new):
    text = to_json(RuleBase(FEATURES, PARTITIONS, (rule(0, (0, (0,)), (1, (2,))),)))
    from_json(text, RuleBase, "it")
    with pytest.raises(FedxaiError):
        from_json(text.replace(old, new), RuleBase, "it")


@pytest.mark.parametrize("count", [0, 129])
def test_the_number_of_rules_is_bounded(count):
    with pytest.raises(FedxaiError, match="rule"):
        RuleBase(FEATURES, PARTITIONS, (rule(0),) * count)


@pytest.mark.parametrize("value", [0.0, 1.0], ids=["fires", "fires nothing"])
def test_the_nearest_rule_is_sought_whether_or_not_a_row_needs_it(monkeypatch, value):
    """Otherwise the time taken would show whether some row fires no rule."""
    premises = Premises(
        Features((0,), np.zeros(1)), (Partition(0.0, 1.0, 3),), ((Condition(0, (0,)),),)
    )
    distances, calls = Premises._distances, []
    monkeypatch.setattr(Premises, "_distances", lambda *a: calls.append(1) or distances(*a))
    encoded = np.array([[value]])
    assert list(premises.winners(encoded, premises.firing(encoded))) == [0]
    assert len(calls) == 1
