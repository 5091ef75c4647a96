"""One step of training: forward, backward, clip, update."""

from collections.abc import Iterable
from functools import reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from minidl import ops
from minidl.array import FLOAT32
from minidl.graph import Graph
from minidl.layers.router import balance_loss, routers_in, z_loss
from minidl.models import Transformer
from minidl.ops import checks
from minidl.optim import AdamW
from minidl.optim.clipping import clipping_scale
from minidl.parallel import Alone
from minidl.precision import autocast
from minidl.tape import no_grad
from minidl.tensor import Tensor
from minidl.training.batches import IGNORED, Batch

MAX_NORM = 1.0
ALONE = Alone()


def make_optimizer(model: Transformer) -> AdamW:
    """Only matrices decay: a norm's weight belongs near 1, and a bias is too small to overfit with."""
    matrices = [p for name, p in model.named_parameters() if p.ndim > 1 and name.endswith("weight")]
    vectors = [p for name, p in model.named_parameters() if p.ndim == 1 or name.endswith("bias")]
    return AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0.0}], betas=(0.9, 0.95), weight_decay=0.1)


class Step:
    """The first call runs in the ordinary way. The second captures the same kernels, and the rest only replay them.

    A batch is worked through in `slices`, whose gradients add up, so that it may be larger than the memory allows.
    """

    def __init__(
        self, model: Transformer, optimizer: AdamW, slices: int = 1, precision: Any = FLOAT32, team: Alone = ALONE
    ) -> None:
        self.model, self.optimizer, self.slices, self.precision = model, optimizer, slices, precision
        self.team, self.routers = team, routers_in(model)
        self.device = model.embedding.weight.array.device
        self.bad_index = Tensor.wrap(checks.fault_flag(self.device))
        self.bad_index.array.write(np.zeros(1))
        self.inputs: list[list[Tensor]] = []  # each slice's inputs, targets and share, where the graph looks for them
        self.graph: Graph[Tensor] | None = None

    def __call__(self, batch: Batch, lr: float) -> dict[str, Any]:
        return self.read(self.launch(batch, lr))

    def launch(self, batch: Batch, lr: float) -> Tensor:
        """Set the step going, and return its report. Only reading that waits for a card, so steps can queue up."""
        self.optimizer.lr = lr
        slices = [
            map(self.team.rows, pair) for pair in zip(*(np.array_split(x, self.slices) for x in batch), strict=True)
        ]
        # Every counted token weighs the same, whichever slice it is in, and however many ranks work on it.
        counted = max((batch[1] != IGNORED).sum(), 1) * self.team.size / self.team.parts
        values = [(inputs, targets, (targets != IGNORED).sum() / counted) for inputs, targets in slices]
        if not self.inputs or not self.device.can_capture:
            self.inputs = [[Tensor(x, device=self.device.name) for x in parts] for parts in values]
            return self.work()
        for tensor, new in zip(chain(*self.inputs), chain(*values), strict=True):
            tensor.array.write(new)
        if self.graph is None:
            self.optimizer.zero_grad()  # so that the graph can have the gradients' memory
            self.graph = Graph(self.work, self.device)
        self.optimizer._advance()
        return self.graph().clone()  # the next replay will overwrite the graph's own

    def read(self, report: Tensor) -> dict[str, Any]:
        norm, bad_index, loss, *routing = report.tolist()
        if bad_index:
            raise IndexError(f"the batch holds a token id outside 0 to {self.model.config.vocabulary - 1}")
        results = {"loss": loss, "grad_norm": norm}
        if self.routers:
            load = np.array(routing[1:]).reshape(len(self.routers), -1) * self.team.parts / self.team.size
            results |= {"balance": routing[0], "load": load.round().astype(int).tolist()}
        return results

    def work(self) -> Tensor:
        """Returns the gradients' norm, whether an index was bad, and the sum of what `add_gradients` returned."""
        self.optimizer.zero_grad()
        sums = reduce(add, (self.add_gradients(*parts) for parts in self.inputs))
        sums = self.team.sum(ops.concat([self.bad_index, sums]))
        norm = self.team.finish_gradients(self.model).reshape(1)
        # A scale of NaN tells AdamW to leave the weights alone.
        scale = ops.where((sums[:1] == 0) & (norm < np.inf), clipping_scale(norm, MAX_NORM), np.nan)
        if not self.device.is_capturing():
            self.optimizer._advance()  # this half of its step is the host's, and so cannot be captured
        self.optimizer._update(scale)
        return ops.concat([norm, sums])

    def add_gradients(self, inputs: Tensor, targets: Tensor, share: Tensor) -> Tensor:
        """Forward and backward for one slice. Returns its shares of the loss and the balancing loss, and the loads."""
        config = self.model.config
        with autocast(self.precision):
            losses = [ops.cross_entropy(self.model(inputs), targets)]
        total, loads = losses[0], [self.team.mean(router.load.astype(FLOAT32)) for router in self.routers]
        if self.routers:
            losses.append(balance_loss(self.routers, loads))
            total = total + config.balance_weight * losses[1]
            if config.z_weight:
                total = total + config.z_weight * z_loss(self.routers)
        total.backward(share)
        with no_grad():
            return ops.concat([ops.stack(losses) * share, *loads])


@no_grad()
def mean_loss(model: Transformer, batches: Iterable[Batch], precision: Any, team: Alone) -> float:
    """Cross-entropy in nats per counted token."""
    total, tokens = 0.0, 0
    for batch in batches:
        inputs, targets = map(team.rows, batch)
        counted = int((targets != IGNORED).sum())
        with autocast(precision):
            total += ops.cross_entropy(model(inputs), targets).item() * counted
        tokens += counted
    total, tokens = np.sum(team.gather((total, tokens)), axis=0)
    return float(total / tokens)
