"""Up to ten million rows, beside gradient boosting on the pooled rows."""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.federations import federation_of, job_time, memory
from benchmarks.harness import duration, show, table, timed
from fedxai_core import TSKRegressor

INPUTS = 20


def generated(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(count)
    x = rng.normal(size=(INPUTS, count))
    y = 2 * np.abs(x[0]) + x[1] * (x[2] > 0) + x[3:].sum(axis=0) / 4 + rng.normal(0, 0.3, count)
    return pd.DataFrame({f"x{number}": column for number, column in enumerate(x)} | {"y": y})


def _measure(count: int) -> tuple[object, ...]:
    frame, repeats = generated(count), 3 if count <= 1_000_000 else 1
    x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    boosting = timed(lambda: HistGradientBoostingRegressor().fit(x, y), repeats)
    times = [timed(lambda: TSKRegressor().fit(x, y), repeats)]
    with federation_of([frame, generated(100), generated(50)]) as federation:
        began = time.perf_counter()
        federation.start_all()
        start = time.perf_counter() - began
        times += [job_time(federation, target="y", exact=e).seconds for e in (True, False)]
        extra = memory(federation, "c000") - memory(federation, "c001")
    shown = (f"{duration(seconds)} ({seconds / boosting:.2f})" for seconds in times)
    tables = f"{extra / (8 * count * (INPUTS + 1)):.2f}"
    return f"{count:,}", duration(boosting), *shown, duration(start), tables


def run(quick: bool = False) -> str:
    counts = (100_000, 1_000_000) if quick else (100_000, 1_000_000, 10_000_000)
    header = "Rows", "Boosting", "`TSKRegressor.fit`", "Exact job", "Private job", "Start", "Memory"
    return f"""## Many rows

The table has {INPUTS} generated inputs. Boosting is `HistGradientBoostingRegressor.fit` with its
defaults, and a figure in brackets is a time over boosting's. In the jobs, one client holds all the
rows as Parquet, with a drafted catalogue, beside two small clients; no noise is drawn ahead.
"Start" is the time until it has read its file and joined. "Memory" is its peak less that of a small
client, in multiples of the table as float64.

{table(header, map(_measure, counts))}
"""


if __name__ == "__main__":
    show(run)
