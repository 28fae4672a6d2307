"""Sizes past which the answer is a quick refusal."""

from fedxai_core.errors import FedxaiError

ROWS = 10_000_000
COLUMNS = 2_000
FEATURES = 200
LEVELS = 100
CLASSES = 20
ROWS_PER_PERSON = 10_000
CLIENTS = 256
RULES = 128
LAYERS = 8
LAYER_WIDTH = 4096
SGD_STEPS = 250_000
VALUES = 2**24
CHUNK_BYTES = 2**20
MESSAGE_BYTES = 4 * 2**20
QUEUED_JOBS = 64
ROUNDS = 10_000
# What a job plans for, unless it trains a network.
USUAL_ROUNDS = 22
# The fewest persons behind any figure in an exact model.
ROW_FLOOR = 10


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FedxaiError(f"{count:,} {what} is over the limit of {limit:,}")
