"""The exported query, on both real databases, against `predict` on the same cells."""

import sqlite3
from contextlib import closing

import numpy as np
import psycopg
import pytest
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.explain.predictions import predict
from fedxai_core.explain.sql import export_sql
from fedxai_core.explain.sql.dialects import quoted
from fedxai_core.model.network import layer_shapes, weight_count
from fedxai_core.model.rules import Condition, Rule
from fedxai_core.schema import sources_of
from fedxai_core.tables.memory import table_of
from tests.core.explain.models import METHODS, OUTCOMES, cells_of, derived_model, made_up
from tests.handmade import random_model, ward_model

TYPES = {"number": "double precision", "category": "text", "date": "date"}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def run(request):
    """Gives the query's columns for a table of these cells, whose types are those of the model's
    columns unless `types` says otherwise."""
    dialect = request.param
    if dialect == "sqlite":
        database, mark = sqlite3.connect(":memory:"), "?"
    else:
        url, mark = request.getfixturevalue("postgres").database(), "%s"
        options = "-c TimeZone=Asia/Tokyo -c standard_conforming_strings=off"
        database = psycopg.connect(url, autocommit=True, options=options)

    def run(model, cells, types=None, **options):
        own = {column.name: TYPES[column.kind] for column in sources_of(model.schema.inputs)}
        types = types or [own.get(name, "text") for name in cells]
        columns = ", ".join(f"{quoted(n)} {t}" for n, t in zip(cells, types, strict=True))
        database.execute('DROP TABLE IF EXISTS "rows"')
        database.execute(f'CREATE TABLE "rows" ({columns})')
        insert = f'INSERT INTO "rows" VALUES ({", ".join([mark] * len(cells))})'
        database.cursor().executemany(insert, list(zip(*cells.values(), strict=True)))
        cursor = database.execute(export_sql(model, dialect, **options))
        names = [column[0] for column in cursor.description]
        return dict(zip(names, map(list, zip(*cursor.fetchall(), strict=True)), strict=True))

    with closing(database):
        yield run


def same(run, model, cells, types=None, interval=False):
    expected = predict(model, table_of(cells).inputs(model.schema)).columns(interval=interval)
    found = run(model, cells, types, interval=interval)
    assert list(found) == list(expected)
    for name, values in expected.items():
        if values.dtype == object:
            assert found[name] == values.tolist()
        else:
            np.testing.assert_allclose(np.array(found[name], float), values, 1e-9, 1e-11)
    return found


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("method", METHODS)
def test_it_matches_predict_with_blanks_and_hostile_names(run, method, outcome):
    model, x = made_up(method, outcome, hostile=True)
    found = same(run, model, cells_of(model, x), interval=outcome == "number")
    assert len(set(found["prediction"])) > 1


@pytest.mark.parametrize("method", ["tsk", "merge"])
def test_averaged_rules_and_a_table_of_text(run, method):
    model, x = made_up(method, inference="average")
    texts = {n: ["" if v is None else str(v) for v in c] for n, c in cells_of(model, x).items()}
    same(run, model, texts, ["text"] * len(texts))


@pytest.mark.parametrize("seed", range(3))
def test_version_1_rules_and_ties_between_them(run, seed):
    model, x = random_model(seed)
    for index, partition in enumerate(model.predictor.partitions[:-1]):
        x[:20, index] = np.resize(partition.peaks, 20)
    same(run, model, cells_of(model, x))
    found = same(run, ward_model(), {"age": [50, 49, 51], "ward": ["east"] * 3})
    assert found["rule"] == [1, 1, 2]


def test_cells_are_read_as_predict_reads_them(run):
    model = ward_model(levels=("Île  de Ré", "2"))
    cells = {
        "age": [" 30 ", "3e1", "-200", "-200.0", "NA", "", "inf", "+.5", "TRUE", "90+", "> 89"],
        "ward": ["île de ré", "ÎLE DE RÉ\r", "2.0", "02", "NA", "", " ", None, "3", "2", "input_1"],
    }
    same(run, model, cells, ["text", "text"])
    cells = {"age": [float("inf"), float("nan"), 0.1 + 0.2], "ward": [True, False, None]}
    same(run, ward_model(levels=("0", "1")), cells, ["double precision", "boolean"])
    cells = {"age": [30, None, -200], "ward": [1, 0, 5]}
    same(run, ward_model(levels=("false", "true")), cells, ["integer", "integer"])
    same(run, ward_model(levels=("score_1", "rule_1")), {"age": [30], "ward": ["score_1"]})
    cells = {"age": [30] * 5, "ward": ["3", "3+", "East.", "east", "east.."]}
    same(run, ward_model(levels=("3+", "east")), cells)


def test_a_number_or_a_date_that_it_cannot_read_gets_no_prediction(run):
    model, x = made_up()
    cells = {name: values[:1] * 4 for name, values in cells_of(model, x).items()}
    cells |= {"age": ["30", "1,5", "$5", "30"], "seen": [*["2024-01-31"] * 3, "31/01/2024"]}
    found = run(model, cells, ["text"] * 5)
    assert [value is None for value in found["prediction"]] == [False, True, True, True]


def test_derived_columns(run):
    cells = {
        "a": [4.0, 0.0, -1.0, 2.0, None],
        "b": [2.0, 1.0, 1.0, 0.0, 1.0],
        "ward": ["x", "y", "z", "w", None],
        "came": ["2024-02-29", "1969-12-31 23:00", "2023-12-31T23:30:00-02:00", "2024-06-02", None],
        "left": ["2024-03-03", "1970-01-05", "2024-01-01T12:00:00Z", None, "2024-06-02 23:59:59"],
    }
    same(run, derived_model(), cells, ["real", "numeric", "text", "text", "text"])


def test_the_most_rules_and_inputs(run):
    model, x = random_model(0, numbers=197)
    own, shared = np.eye(200), np.linspace(-1, 1, 200)
    rules = (
        Rule((Condition(n, (0,)), Condition(n + 1, (1, 2))), 0.0, own[n], 50) for n in range(128)
    )
    model = replace(model, predictor=replace(model.predictor, rules=tuple(rules), shared=shared))
    same(run, model, cells_of(model, x[:5]))


def network_of(widths):
    model, x = made_up("fedavg")
    count = weight_count(layer_shapes(model.predictor.features.width, widths))
    weights = np.random.default_rng(0).normal(0, 0.15, count)
    return replace(model, predictor=replace(model.predictor, widths=widths, weights=weights)), x


def test_a_network_of_the_default_size(run):
    model, x = network_of((64, 64))
    same(run, model, cells_of(model, x[:20]))


def test_postgresql_does_not_stop_to_compile_a_long_query(postgres):
    model = network_of((64, 64))[0]
    columns = ", ".join(f"CAST(n AS text) AS {quoted(c.name)}" for c in model.schema.inputs)
    with psycopg.connect(postgres.database()) as database:
        database.execute(
            f'CREATE VIEW "rows" AS SELECT {columns} FROM generate_series(1, 10000000) n'
        )
        (plan,) = database.execute(f"EXPLAIN (FORMAT JSON) {export_sql(model, 'postgresql')}")
        threshold = database.execute("SHOW jit_above_cost").fetchone()[0]
    assert plan[0][0]["Plan"]["Total Cost"] < float(threshold)


def test_it_keeps_columns_and_names_one_that_is_absent(run):
    cells = {"age": [30], "ward": ["east"], 'the "id"': ["p1"]}
    found = run(ward_model(), cells, keep=['the "id"'])
    assert found == {'the "id"': ["p1"], "prediction": [6], "rule": [1]}
    with pytest.raises((sqlite3.Error, psycopg.Error), match="ward"):
        run(ward_model(), {"age": [30]})


def test_what_cannot_be_exported_is_refused():
    model, large = ward_model(), network_of((400, 400))[0]
    for message, arguments in {
        "over the limit": (large, "sqlite"),
        "cannot spell": (ward_model(age="a\0ge"), "sqlite"),
        "cannot be kept": (model, "sqlite", ["rule"]),
        "interval": (ward_model(), "sqlite", (), True),
        "sqlite or postgresql": (model, "oracle"),
    }.items():
        with pytest.raises(FedxaiError, match=message):
            export_sql(*arguments)
