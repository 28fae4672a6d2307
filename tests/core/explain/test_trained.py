"""What the real learners release can be read, exported and drawn."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from fedxai_core.explain.effects import global_importance, typical_row
from fedxai_core.explain.narration import value_texts
from fedxai_core.explain.rules import rule_lines
from fedxai_core.explain.sql import export_sql
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import decode_model, encode_model
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema, sample_table
from tests.core.explain.by_hand import reader_of
from tests.core.explain.models import cells_of


@pytest.mark.parametrize("target", [None, Column("readmitted", ("no", "yes"))])
@pytest.mark.parametrize("method", ["tsk", "additive"])
def test_its_text_and_its_query_give_its_predictions(method, target):
    schema = replace(sample_schema(), target=target or sample_schema().target)
    rows = sample_table(0).rows(schema)[0]
    learner = learn(JobSpec(schema, method, exact=True, holdout=0), Context())
    model, x = decode_model(encode_model(run_local(learner, [rows]))), rows.x[:60].copy()
    x[np.arange(5), np.arange(5)], x[5:9, :4] = np.nan, 999 * np.eye(4)
    expected, reader = model.predictor.predict(x), reader_of("\n".join(rule_lines(model)))
    assert np.ravel([reader.predict(value_texts(model, r)) for r in x]) == pytest.approx(expected)
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame(cells_of(model, x)).to_sql("rows", database)
        found = pd.read_sql(export_sql(model, "sqlite"), database)
    assert found.prediction.to_numpy() == pytest.approx(expected)
    assert target or next(iter(global_importance(model))).startswith("CRP")


@pytest.mark.parametrize("method", ["tsk", "additive"])
@pytest.mark.parametrize("usual", [0, 1])
def test_a_rare_flag_has_its_importance(method, usual):
    rng = np.random.default_rng(0)
    rare = np.arange(3000) < 45
    x = np.c_[rng.normal(size=3000), rare != usual]
    schema = Schema(Column("y"), (Column("age"), Column("flag")))
    rows = Rows(x, x[:, 0] + 10 * rare + rng.normal(0, 0.3, 3000))
    model = run_local(learn(JobSpec(schema, method, True, holdout=0), Context()), [rows])
    assert global_importance(model)["flag"] == pytest.approx(2 * 10 * 0.015 * 0.985, rel=0.35)
    assert typical_row(model)[1] == usual
