"""DP-SGD at one client. torch and Opacus are optional, so `ghost` is loaded only to train."""

from importlib.util import find_spec

import numpy as np

from fedxai_core.codec import Floats
from fedxai_core.errors import require
from fedxai_core.queries.base import SgdQuery
from fedxai_core.queries.train import Train
from fedxai_core.schema import Rows
from fedxai_security.privacy.accounting import Sgd


def require_torch() -> None:
    require(
        find_spec("torch") and find_spec("opacus"),
        'fedavg needs torch and Opacus: run pip install ".[neural]" in a clone of fedxai',
    )


def train(query: SgdQuery, rows: Rows, sgd: Sgd) -> list[Floats]:
    """The update after `query.steps` steps at the sampling rate and noise multiplier of `sgd`."""
    from fedxai_security.privacy.dpsgd import private_sgd

    if not isinstance(query, Train):
        raise TypeError(f"DP-SGD cannot train the query {query.kind}")
    with np.errstate(all="ignore"):
        return [private_sgd(query, rows, sgd)]
