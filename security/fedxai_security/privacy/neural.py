"""The way to DP-SGD. torch and Opacus are optional, so `dpsgd` is loaded only to train."""

from importlib.util import find_spec

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.queries.base import Query
from fedxai_core.queries.train import Train
from fedxai_security.privacy.accounting import Sgd
from fedxai_security.privacy.job_rows import PrivateRows


def require_torch() -> None:
    require(
        find_spec("torch") and find_spec("opacus"),
        'fedavg needs torch and Opacus: run pip install ".[neural]" in a clone of fedxai',
    )


def train(query: Query, rows: PrivateRows, slots: int, sgd: Sgd, delta: float) -> list[Floats]:
    """The update after the query's steps, within its block's range.

    `sgd` gives the sampling rate and the noise multiplier. At most `slots` of the rows are in use,
    and `delta` is the chance allowed for any step to draw more of them than its batch holds.
    """
    from fedxai_security.privacy.dpsgd import private_sgd

    if not isinstance(query, Train):
        raise TypeError(f"DP-SGD cannot train the query {query.kind}")
    (block,) = query.blocks()
    with np.errstate(all="ignore"):
        update = private_sgd(query, rows, slots, sgd, delta)
    return [np.clip(np.nan_to_num(update), -block.bound, block.bound)]
