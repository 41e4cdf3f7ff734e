"""The step as registered custom ops, which torch.compile and torch.jit.script take as they are.

Tables and tickets pass through a graph as *handles*: tensors of one number, which keep their object
alive. That of the tables requires a gradient, so that backward reaches them.
"""

import itertools
import warnings
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..embeddings import Embeddings, Ticket
from .optimizer import FusedOptimizer

_IDS = (torch.int64, torch.int32)
_MOST_PREFETCHED = 100


def _is_plain(tensor: Tensor, dtypes: tuple[torch.dtype, ...]) -> bool:
    return bool(tensor.is_cpu and tensor.dtype in dtypes and tensor.layout is torch.strided)


class Trainer:
    """What the ops act on. They read it when they run, so nothing here is compiled into a graph."""

    def __init__(self, tables: Embeddings, warns_of_bad_ids: bool) -> None:
        self.tables = tables
        self.optimizer = FusedOptimizer(tables)
        self.accumulates = False
        self.warns_of_bad_ids = warns_of_bad_ids
        #: Each pins the rows of a batch to come, until a forward.
        self.prefetched: deque[Ticket] = deque(maxlen=_MOST_PREFETCHED)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None,
        dtype: str,
    ) -> tuple[Tensor, Ticket]:
        # On a CPU, NumPy's views are the quickest way in and out.
        direct = dtype == "float32" and _is_plain(indices, _IDS) and _is_plain(offsets, _IDS)
        batch = (indices.numpy(), offsets.numpy()) if direct else (indices, offsets)
        output, ticket = self.tables.forward(
            *batch, weights, feature_requires_grad=flags, dtype=dtype
        )
        if self.prefetched:
            self.prefetched.popleft()
        if self.warns_of_bad_ids and self.tables.bad_ids:
            self.warns_of_bad_ids = False
            warnings.warn("an id lay outside its table, and was read as row 0", stacklevel=2)
        return torch.from_numpy(output) if direct else output.to(indices.device), ticket

    def backward(self, ticket: Ticket, gradient: Tensor, weights: Tensor | None) -> Tensor | None:
        """Returns the gradient of `weights`, if they are given."""
        self.optimizer.apply_groups()
        result = self.tables.backward(
            ticket, gradient, not self.accumulates, weight_gradient=weights is not None
        )
        return None if weights is None else result.to(weights)


class _Handle(np.ndarray[Any, Any]):
    target: Any


_handles: weakref.WeakValueDictionary[int, _Handle] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


def handle_of(target: object) -> Tensor:
    number = next(_numbers)
    handle = _handles[number] = np.array([number], np.float64).view(_Handle)
    handle.target = target
    return torch.from_numpy(handle)


def target_of(handle: Tensor) -> Any:
    found = _handles.get(int(handle.item()))
    if found is None:
        raise RuntimeError("these tables are gone: a saved graph holds none, so save a state_dict")
    return found.target


# `features` is 0 without pooling. It and `dim` are there for the fake kernels.
_BATCH = (
    "Tensor tables, Tensor indices, Tensor offsets, Tensor? weights, Tensor? flags, "
    "int features, int dim, str dtype"
)


# A compiler merges calls that have the same arguments, and each forward needs a ticket of its own.
# `unique` is a new torch.empty, which it never takes for another.
@torch.library.custom_op(
    "tbe::forward", mutates_args=(), schema=f"({_BATCH}, Tensor unique) -> (Tensor, Tensor)"
)
def _forward(
    tables: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    flags: Tensor | None,
    features: int,
    dim: int,
    dtype: str,
    unique: Tensor,
) -> tuple[Tensor, Tensor]:
    trainer = target_of(tables)
    output, ticket = trainer.forward(indices, offsets, weights, flags, dtype)
    return output, handle_of((trainer, ticket))


@torch.library.custom_op("tbe::lookup", mutates_args=(), schema=f"({_BATCH}) -> Tensor")
def _lookup(
    tables: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    flags: Tensor | None,
    features: int,
    dim: int,
    dtype: str,
) -> Tensor:
    output: Tensor = target_of(tables).forward(indices, offsets, weights, flags, dtype)[0]
    return output


@torch.library.custom_op(
    "tbe::backward",
    mutates_args=(),
    schema="(Tensor ticket, Tensor gradient, Tensor? weights) -> (Tensor, Tensor)",
)
def _backward(ticket: Tensor, gradient: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    trainer, held = target_of(ticket)
    of_weights = trainer.backward(held, gradient, weights)
    return torch.zeros_like(ticket), gradient.new_empty(0) if of_weights is None else of_weights


def _fake_lookup(
    tables: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    flags: Tensor | None,
    features: int,
    dim: int,
    dtype: str,
) -> Tensor:
    rows = (offsets.shape[0] - 1) // features if features else indices.shape[0]
    return indices.new_empty((rows, dim), dtype=getattr(torch, dtype))


def _fake_forward(tables: Tensor, *batch: Any) -> tuple[Tensor, Tensor]:
    return _fake_lookup(tables, *batch[:-1]), tables.new_empty(1)


def _fake_backward(
    ticket: Tensor, gradient: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    return ticket.new_empty(1), gradient.new_empty(0) if weights is None else weights.new_empty(
        weights.shape
    )


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    weights = inputs[3]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(
        output[1], weights if weights is not None and weights.requires_grad else None
    )


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    ticket, weights = ctx.saved_tensors
    of_tables, of_weights = torch.ops.tbe.backward(ticket, gradient, weights)
    return of_tables, None, None, None if weights is None else of_weights, *[None] * 5


_forward.register_fake(_fake_forward)
_lookup.register_fake(_fake_lookup)
_backward.register_fake(_fake_backward)
_forward.register_autograd(_differentiate, setup_context=_keep)


class Eager(torch.autograd.Function):
    """The same step without the dispatcher, which takes longer than a small batch."""

    @staticmethod
    def forward(
        ctx: Any,
        tables: Tensor,
        weights: Tensor | None,
        trainer: Trainer,
        batch: tuple[Tensor, Tensor, Tensor | None, str],
    ) -> Tensor:
        output, ticket = trainer.forward(batch[0], batch[1], weights, batch[2], batch[3])
        ctx.step = trainer, ticket, weights if ctx.needs_input_grad[1] else None
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        trainer, ticket, weights = ctx.step
        return None, trainer.backward(ticket, gradient, weights), None, None
