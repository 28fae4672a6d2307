from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.formats import figure
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.studies import Study
from fedxai_core.study.evaluate import joint_schema
from fedxai_core.study.results import decode_result
from tests.core.study.made import SCHEMA, WARD, holds, model_of, run, some_rows

ROWS = some_rows(15_000)
HELD = ROWS[ROWS.holdout]


def evaluated(models, rows=ROWS, by="", seed=0, schema=SCHEMA, **options):
    study = Study(("first", "second")[: len(models)], by)
    return run(JobSpec(schema, **{"epsilon": 1} | options, study=study), rows, models, seed)


def squares(model, rows):
    x = rows.x[:, [SCHEMA.inputs.index(column) for column in model.schema.inputs]]
    return (model.predictor.predict(x) - rows.y) ** 2


def test_without_noise_it_is_the_holdouts_error_with_its_sampling_margin():
    models = model_of("a"), model_of("b", "a")
    found = evaluated(models, exact=True)
    (group,), (first, second) = found.groups, (squares(model, HELD) for model in models)
    for loss, values in zip(
        (*group.losses, group.difference), (first, second, first - second), strict=True
    ):
        assert loss.holdout.low == loss.holdout.high == pytest.approx(values.mean())
        margin = 1.96 * values.std() / len(values) ** 0.5
        assert loss.fresh.high - loss.fresh.value == pytest.approx(margin, rel=0.1)
    assert (group.rows.value, found.better) == (len(HELD), "second")
    assert decode_result(to_json(found)) == found and "second is better" in str(found)


def test_with_noise_intervals_hold_and_the_difference_is_the_narrowest():
    models = model_of("a"), model_of("b", "a")
    first, second = (squares(model, HELD).mean() for model in models)
    groups = [evaluated(models, seed=seed).groups[0] for seed in range(30)]
    found = [[loss.holdout for loss in (*group.losses, group.difference)] for group in groups]
    held = [list(map(holds, one, (first, second, first - second))) for one in found]
    assert np.mean(held, axis=0).min() >= 0.85
    widths = np.median([[e.high - e.low for e in one] for one in found], axis=0)
    assert widths[2] < 0.6 * widths[0] < 0.4 * first
    assert all(a.value - b.value == pytest.approx(d.value) and d.value > 0 for a, b, d in found)


def test_subgroups_get_their_own_scores_and_an_empty_one_none():
    model = model_of("b", "a")
    found = evaluated([model], by="ward", epsilon=10)
    for level, group in enumerate(found.groups[1:3]):
        truth = squares(model, HELD[HELD.x[:, 2] == level]).mean()
        loss = group.losses[0].holdout
        assert holds(loss, truth) and loss.high - loss.low < 1.2
    assert not found.groups[3].losses and found.better is None
    assert len(found.csv().splitlines()) == 1 + 4 * 2


def test_a_model_that_fits_only_its_training_rows_is_not_flattered():
    model = model_of("b", "a")
    predicted = model.predictor.predict(ROWS.x[:, [1, 0]])
    rows = replace(ROWS, y=np.where(ROWS.holdout, ROWS.y, predicted + (ROWS.y - predicted) / 10))
    found = [evaluated([model], rows, seed=s).groups[0].losses[0].holdout for s in range(20)]
    assert sum(holds(one, squares(model, HELD).mean()) for one in found) >= 18


def test_a_huge_error_is_hidden_and_the_evaluation_states_its_cap():
    model, y = model_of("b", "a"), ROWS.y.copy()
    y[ROWS.holdout.argmax()] = 1000
    found = evaluated([model], replace(ROWS, y=y))
    (cap,), errors = found.caps, squares(model, replace(ROWS, y=y)[ROWS.holdout])
    loss = found.groups[0].losses[0].holdout
    assert holds(loss, errors.clip(max=cap).mean()) and loss.high < errors.mean() / 10
    assert f"counts towards the MSE up to {figure(cap, 3)} (first)" in " ".join(str(found).split())
    assert not evaluated([model], exact=True).caps


def test_a_yes_or_no_is_scored_by_its_log_loss():
    schema = Schema(Column("y", ("no", "yes")), SCHEMA.inputs)
    rows = replace(ROWS, y=(ROWS.y > 4).astype(float))[:4000]
    model, held = run(JobSpec(schema, "additive", True), rows), rows[rows.holdout]
    risk, found = (
        model.predictor.predict(held.x),
        evaluated([model], rows, schema=schema, exact=True),
    )
    truth = -np.log(np.where(held.y, risk, 1 - risk)).mean()
    assert found.measure == "log loss"
    assert found.groups[0].losses[0].holdout.value == pytest.approx(truth)


@pytest.mark.parametrize(("count", "exact"), [(40, True), (40, False), (400, False)])
def test_too_small_a_holdout_is_named(count, exact):
    with pytest.raises(FedxaiError, match=r"too (few|small)"):
        evaluated([model_of("a")], ROWS[:count], exact=exact)


def test_two_models_share_one_schema_or_are_refused():
    def changed(model, **fields):
        return structs.replace(model, schema=structs.replace(model.schema, **fields))

    one, two = model_of("a"), model_of("b", "a")
    bounded = changed(one, inputs=(Column("A", bounds=(0, 4)),))
    assert [c.name for c in joint_schema([bounded, two], [WARD]).inputs] == ["ward", "A", "b"]
    with pytest.raises(FedxaiError, match="differ in their target"):
        joint_schema([one, changed(two, target=Column("z"))])
    with pytest.raises(FedxaiError, match="other levels or markers"):
        joint_schema([changed(one, inputs=(Column("a", missing=("9",)),)), two])


@pytest.mark.parametrize("exact", [False, True])
def test_prediction_intervals_hold_nine_fresh_rows_in_ten_and_follow_the_errors(exact):
    model, fresh = model_of("b", "a", exact=exact), some_rows(20_000, seed=1)
    low, high = model.interval(fresh.x[:, [1, 0]]).T
    within, large = (low <= fresh.y) & (fresh.y <= high), fresh.x[:, 0] > 2
    assert 0.88 < within.mean() < 0.92
    assert min(within[large].mean(), within[~large].mean()) > 0.85
    assert (high - low)[large].mean() > 1.5 * (high - low)[~large].mean()


def test_a_model_without_a_holdout_says_why_it_has_no_intervals():
    model = run(JobSpec(SCHEMA, exact=True, holdout=0), Rows(ROWS.x[:300], ROWS.y[:300]))
    with pytest.raises(FedxaiError, match="if it has a holdout"):
        model.interval({"a": [1], "b": [1], "ward": ["east"]})
