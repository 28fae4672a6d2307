"""A client's copy of the network, in torch. Only a client that trains imports this."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fedxai_core.codec import Floats
from fedxai_core.model.network import REACH
from fedxai_core.queries.sgd import GRADIENT_NORM, LocalSgd
from fedxai_core.schema import Rows


class Replica:
    """The query's network as a torch `module`, with the `optimizer` that the query describes."""

    def __init__(
        self, query: LocalSgd, dtype: torch.dtype, linear: type[nn.Linear] = nn.Linear
    ) -> None:
        # Several threads would make the rounding, and so a resumed job, depend on the machine.
        torch.set_num_threads(1)
        self._query, self._dtype = query, dtype
        layers: list[nn.Module] = []
        for matrix, biases in query.network.layers():
            layer = linear(matrix.shape[1], matrix.shape[0], device="meta")
            layer.weight = nn.Parameter(torch.tensor(matrix, dtype=dtype))
            layer.bias = nn.Parameter(torch.tensor(biases, dtype=dtype))
            layers += [layer, nn.ReLU()]
        self.module = nn.Sequential(*layers[:-1])
        self.parameters = list(self.module.parameters())
        self._start = [parameter.detach().clone() for parameter in self.parameters]
        self.optimizer = torch.optim.SGD(
            self.parameters, query.learning_rate, weight_decay=query.weight_decay
        )
        if query.proximal:
            self.optimizer.register_step_pre_hook(self._pull_back)

    def _drift(self) -> list[Tensor]:
        return [p.detach() - start for p, start in zip(self.parameters, self._start, strict=True)]

    def _pull_back(self, *_: object) -> None:
        """FedProx's term. It sees no rows, so it comes after any clipping and noise."""
        for parameter, drift in zip(self.parameters, self._drift(), strict=True):
            cast(Tensor, parameter.grad).add_(drift, alpha=self._query.proximal)

    def tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The inputs and the targets, a line per row. An amount's target is followed by what an
        output of 0 predicts for it, both in the query's `unit`."""
        network = self._query.network
        target = network.loss.observed(rows)
        if network.loss.outcome == "number":
            target = network.standard_target(target)
        elif network.loss.outcome == "amount":
            usual = network.loss.expected(np.full_like(target, network.centre[-1]), rows)
            target = np.hstack([target, usual]).clip(0, REACH * self._query.unit) / self._query.unit
        x = network.standard_inputs(rows.x)
        return torch.tensor(x, dtype=self._dtype), torch.tensor(target, dtype=self._dtype)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        """Half the deviance up to a constant, summed over rows that do not affect each other."""
        match self._query.network.loss.outcome:
            case "number":
                return nn.functional.mse_loss(output, target, reduction="sum") / 2
            case "binary":
                return (nn.functional.softplus(output) - target * output).sum()
            case "classes":
                return -(target * output.log_softmax(dim=1)).sum()
            case "amount":
                return (
                    target[:, 1:] * output.clamp(max=REACH).exp() - target[:, :1] * output
                ).sum()

    def update(self) -> Floats:
        """How far the weights have moved, as the query's one block."""
        moved = nn.utils.parameters_to_vector(self._drift())
        return np.asarray(moved.numpy(), np.float64).reshape(1, 1, -1)


def plain_sgd(query: LocalSgd, rows: Rows) -> Floats:
    """The update without noise. The same query and rows give the same update."""
    replica = Replica(query, torch.float32)
    random = np.random.default_rng(query.seed)
    size = min(len(rows), round(query.batch))
    for _ in range(query.steps if size else 0):
        batch = rows[random.choice(len(rows), size, replace=False)]
        x, y = replica.tensors(batch[query.fence.inside(batch)] if query.fence else batch)
        replica.optimizer.zero_grad()
        (replica.loss(replica.module(x), y) / size).backward()
        nn.utils.clip_grad_norm_(replica.parameters, GRADIENT_NORM)
        replica.optimizer.step()
    return replica.update()
