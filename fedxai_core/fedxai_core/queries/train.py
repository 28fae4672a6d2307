"""One round of FedAvg: a few steps of SGD from the global weights."""

from fedxai_core.codec import Floats
from fedxai_core.queries.base import Block
from fedxai_core.queries.sgd import LocalSgd
from fedxai_core.schema import Rows

# Inputs and target are standardised, so a weight that moves this far in a round has diverged.
LARGEST_UPDATE = 8.0


class Train(LocalSgd, frozen=True):
    """The answer is the change in `network.weights`."""

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 1, len(self.network.weights)), right_bound=LARGEST_UPDATE),)

    def total(self, rows: Rows) -> list[Floats]:
        from fedxai_core.queries.replica import plain_sgd

        return [plain_sgd(self, rows) * (len(rows) / self.rows)]
