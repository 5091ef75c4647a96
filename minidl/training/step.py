"""One step of training: forward, backward, clip, update."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minidl import ops
from minidl.array import FLOAT32, INT64
from minidl.creation import zeros
from minidl.graph import Graph
from minidl.layers import Router, router_losses
from minidl.models import Transformer
from minidl.ops import checks
from minidl.optim import AdamW
from minidl.optim.clipping import clipping_scale, norm_of
from minidl.precision import autocast
from minidl.tape import no_grad
from minidl.tensor import Tensor
from minidl.training.batches import IGNORED, Batch

MAX_NORM = 1.0


def make_optimizer(model: Transformer) -> AdamW:
    """Only matrices decay: a norm's weight belongs near 1, and a bias is too small to overfit with."""
    matrices, vectors = [], []
    for name, parameter in model.named_parameters():
        (matrices if parameter.ndim > 1 and name.endswith("weight") else vectors).append(parameter)
    return AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0.0}], betas=(0.9, 0.95), weight_decay=0.1)


class Step:
    """The first call runs in the ordinary way. The second captures the same kernels, and the rest only replay them.

    A batch is worked through in `slices`, whose gradients add up, so that it may be larger than the memory allows.
    """

    def __init__(self, model: Transformer, optimizer: AdamW, slices: int = 1, precision: Any = FLOAT32) -> None:
        self.model, self.optimizer, self.slices, self.precision = model, optimizer, slices, precision
        self.routers = [layer for layer in model.sublayers() if isinstance(layer, Router)]
        self.device = model.embedding.weight.array.device
        self.bad_index = Tensor.wrap(checks.fault_flag(self.device))
        self.bad_index.array.write(np.zeros(1))
        self.batch: Tensor | None = None  # (2, B, T): the inputs and the targets, where the graph will look for them
        self.graph: Graph[Tensor] | None = None

    def __call__(self, batch: Batch, lr: float) -> dict[str, Any]:
        self.optimizer.lr = lr
        if self.batch is None:
            self.batch = Tensor(np.stack(batch), dtype=INT64, device=self.device.name)
            report = self.work(self.batch)
        else:
            self.batch.array.write(np.stack(batch))
            if self.graph is None:
                self.optimizer.zero_grad()  # so that the graph can have the gradients' memory
                self.graph = Graph(lambda: self.work(self.batch), self.device)  # type: ignore[arg-type]
            self.optimizer._advance()
            report = self.graph()
        loss, balance, norm, bad_index, *loads = report.tolist()  # the one moment when the host waits for the device
        if bad_index:
            raise IndexError(f"the batch holds a token id outside 0 to {self.model.config.vocabulary - 1}")
        results = {"loss": loss, "grad_norm": norm}
        if self.routers:
            results |= {"balance": balance, "load": np.reshape(loads, (len(self.routers), -1)).astype(int).tolist()}
        return results

    def work(self, batch: Tensor) -> Tensor:
        """Returns (loss, balancing loss, the gradients' norm, whether an index was bad, each router's load...)."""
        config, counted = self.model.config, (batch[1] != IGNORED).sum()
        loss, balance, load = (zeros(size, device=batch.device) for size in (1, 1, len(self.routers) * config.experts))
        self.optimizer.zero_grad()
        for rows in np.array_split(np.arange(batch.shape[1]), self.slices):
            inputs, targets = batch[:, rows[0] : rows[-1] + 1]
            share = (targets != IGNORED).sum() / ops.where(counted > 0, counted, 1)
            with autocast(self.precision):
                slice_loss = ops.cross_entropy(self.model(inputs), targets) * share
            slice_balance, z = (part * share for part in router_losses(self.model))
            total = slice_loss + config.balance_weight * slice_balance
            (total + config.z_weight * z if config.z_weight else total).backward()
            loss, balance = loss + slice_loss.detach(), balance + slice_balance.detach()
            if self.routers:
                load = load + ops.concat([router.load for router in self.routers])

        norm = norm_of([p.grad for p in self.model.parameters() if p.grad is not None]).reshape(1)
        # A scale of NaN tells AdamW to leave the weights alone. Zero times infinity is NaN too.
        scale = ops.where(self.bad_index > 0, np.nan, clipping_scale(norm, MAX_NORM) + 0 * (norm + loss))
        if self.device.captured is None:
            self.optimizer._advance()  # this half of its step is the host's, and so cannot be captured
        self.optimizer._update(scale)
        return ops.concat([loss, balance, norm, self.bad_index, load])


@no_grad()
def mean_loss(model: Transformer, batches: Iterable[Batch], precision: Any = FLOAT32) -> float:
    """Cross-entropy in nats per counted token."""
    total, tokens = 0.0, 0
    for inputs, targets in batches:
        counted = int((targets != IGNORED).sum())
        with autocast(precision):
            total += ops.cross_entropy(model(inputs), targets).item() * counted
        tokens += counted
    return total / tokens
