"""The network beside the rules: what readability costs, and what federation costs the network."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import folds, load
from benchmarks.harness import show, table
from fedxai_core.codec import Floats
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import Method
from fedxai_core.schema import Rows, Schema
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_security.audit.rehearsal import rehearse

Predict = Callable[[Floats], Floats]

CLIENTS = 5
UNITS = {"california": 1e9, "ccpp": 1, "concrete": 1, "wizmir": 1}


def exact(
    method: Method, clients: int, schema: Schema, rows: Rows, unlike: bool = False
) -> Predict:
    order = rows.y.argsort() if unlike else np.random.default_rng(0).permutation(len(rows))
    parts = [rows[part] for part in np.array_split(order, clients)]
    learner = learn(JobSpec(schema, method, exact=True, holdout=0), Context(clients=clients))
    return run_local(learner, parts).predictor.predict


def private(method: Method, schema: Schema, rows: Rows) -> Predict:
    return rehearse(JobSpec(schema, method, holdout=0), rows, CLIENTS).predictor.predict


def adam(_: Schema, rows: Rows) -> Predict:
    options = NetworkOptions()
    epochs = round(options.rounds * options.local_steps * options.sampling_rate)
    network = MLPRegressor(
        hidden_layer_sizes=options.widths, max_iter=epochs, batch_size=64, random_state=0
    )
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), network), transformer=StandardScaler()
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(rows.x, rows.y).predict


def linear(_: Schema, rows: Rows) -> Predict:
    return LinearRegression().fit(rows.x, rows.y).predict


MODELS = (
    ("`fedavg`, exact", partial(exact, "fedavg", CLIENTS)),
    ("the same network, trained centrally", partial(exact, "fedavg", 1)),
    ("the same layers, scikit-learn's Adam, 40 epochs", adam),
    ("`tsk`, exact", partial(exact, "tsk", CLIENTS)),
    ("`fedavg`, exact, unlike clients", partial(exact, "fedavg", CLIENTS, unlike=True)),
    ("`fedavg`, epsilon 3", partial(private, "fedavg")),
    ("`tsk`, epsilon 3", partial(private, "tsk")),
    ("linear regression, no privacy", linear),
)


def error(fit: Callable[[Schema, Rows], Predict], name: str, count: int) -> str:
    schema, rows = load(name)
    errors = [
        np.mean((fit(schema, train)(test.x) - test.y) ** 2)
        for train, test in islice(folds(rows), count)
    ]
    return f"{np.mean(errors) / UNITS[name]:.3g}"


def run(quick: bool = False) -> str:
    names, count = (["california"], 1) if quick else (list(UNITS), 5)
    titles = [name + (", x1e9" if UNITS[name] == 1e9 else "") for name in names]
    lines = [[label, *(error(fit, name, count) for name in names)] for label, fit in MODELS]
    return f"""## The network beside the rules

Mean test MSE over {count} of 5 folds, with {CLIENTS} clients, default settings and no holdout.
Unlike clients each hold one band of the target's values, which changes nothing for `tsk`.

{table(["Model", *titles], lines)}"""


if __name__ == "__main__":
    show(run)
