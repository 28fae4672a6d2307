"""From a user's options and the sites' offers to a job."""

import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.filters import Comparison
from fedxai_core.offer import Offer, OfferedColumn
from fedxai_core.schema import Column, Schema
from fedxai_services.cli.spec import with_file
from fedxai_services.job_options import job_spec

COLUMNS = (
    OfferedColumn("age", "number", bounds=(0, 110)),
    OfferedColumn("weight, kg", "number"),
    OfferedColumn("came", "date"),
    OfferedColumn("left", "date"),
    OfferedColumn("died", "category", ("0", "1")),
    OfferedColumn("creatinine", "number", unit="mg/dL"),
)
SITE = Offer(columns=COLUMNS, slots=100, unit="row")
ODD = replace(SITE, columns=(*COLUMNS[:-1], replace(COLUMNS[-1], unit="umol/L")))
OFFERS = {"a": SITE, "b": SITE, "c": ODD}
NEWEST = Schema(Column("age"), (Column("weight, kg"),))


def spec(clients=None, **options):
    return job_spec(options, OFFERS, NEWEST, clients=clients)


def inputs(**options):
    return [column.name for column in spec(**options).schema.inputs]


def test_a_target_is_enough_and_what_is_left_out_is_said():
    said = []
    schema = job_spec({"target": "DIED"}, OFFERS, say=said.append).schema
    assert schema.kind == "binary" and schema.inputs == tuple(c.column for c in COLUMNS[:4])
    assert said[0].startswith("creatinine: left out, as its unit is")
    assert "creatinine" in inputs(target="died", clients="a, b")


def test_inputs_trends_and_settings():
    job = spec(
        target="died",
        inputs=["weight, kg", "age,came"],
        method="additive",
        rising="age",
        epsilon=1,
        min_clients=3,
        filter="age >= 18",
        settings={"epsilon": 2, "rules": {"maxRules": 4}},
    )
    trends = {column.name: column.trend for column in job.schema.inputs}
    assert trends == {"weight, kg": None, "age": "rising", "came": None}
    assert (job.epsilon, job.rules.max_rules, job.min_clients) == (1, 4, 3)
    assert job.filter == (Comparison("age", ">=", 18),)


def test_events_over_a_derived_exposure():
    schema = spec(target="died", exposure="time", derive="time = days(came, left)").schema
    assert (schema.kind, schema.target, schema.exposure.name) == ("amount", Column("died"), "time")
    assert "time" not in [column.name for column in schema.inputs]


def test_what_gives_a_derived_target_away_is_no_input_unless_named():
    derive = ["stay = days(came, left)", "m = month(came)", "ln = log(stay)"]
    assert inputs(target="stay", derive=derive) == ["age", "weight, kg", "died", "m"]
    assert inputs(target="stay", derive=derive, inputs="came") == ["came"]
    assert "ln" not in inputs(target="age", derive="ln = log(age)")


def test_without_a_target_the_newest_schema_or_the_files_is_taken(tmp_path):
    assert spec().schema == NEWEST and inputs(inputs="died") == ["died"]
    (file := tmp_path / "job.yaml").write_text(
        "holdout: 0.2\nschema: {target: {name: left}, inputs: [{name: age}]}"
    )
    assert spec(**with_file({}, file)).schema.target.name == "left"
    job = spec(**with_file({"target": "died"}, file))
    assert (job.schema.target.name, job.holdout) == ("died", 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "dead"}, "no column 'dead': the job can use 'died'"),
        ({"target": "came"}, "is a date"),
        ({"target": "died", "inputs": "creatinine"}, "cannot be used: its unit"),
        ({"target": "died", "filter": "creatinine > 1"}, "cannot be used: its unit"),
        ({"target": "died", "inputs": "died"}, "names column 'died' twice"),
        ({"target": "age", "outcome": "binary"}, "needs a category of two levels"),
        ({"target": "age", "rising": "died"}, "needs the method additive"),
        ({"target": "age", "schema": NEWEST}, "leave out --target"),
        ({"filter": "age > 1", "exact": True}, "a filter needs noise"),
        ({"clients": "a,b", "exact": True}, "needs the whole roster"),
        ({"epsilion": 1}, "no option epsilion"),
        ({"settings": {"schema": 3}}, "Expected `object`"),
        ({"settings": {"filter": 3}, "filter": "age > 1"}, "at `filter`"),
    ],
)
def test_a_choice_that_cannot_work_is_named(options, message):
    with pytest.raises(FedxaiError, match=message):
        spec(**options)


def test_the_first_job_needs_a_target_and_a_client():
    with pytest.raises(FedxaiError, match="needs --target or --schema"):
        job_spec({}, OFFERS)
    with pytest.raises(FedxaiError, match="no client has joined"):
        job_spec({"target": "age"}, {})
