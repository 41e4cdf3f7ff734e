"""A lookup in autograd: as a function, and as custom ops for torch.compile and torch.jit.script.

Tables and lookups pass through a graph as *handles*: tensors of one number, which keep their object
alive. The tables' handle requires a gradient, so that no compiler drops their backward.
"""

import itertools
import weakref
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .engine import Batch, Engine


class Lookups(Protocol):
    """The object that the ops act on. They read it when they run, so no graph holds any of it."""

    tables: Engine

    def forward(self, batch: Batch, dtype: str, trains: bool) -> tuple[Tensor, Any]:
        """Returns the output and, if it `trains`, what backward needs."""

    def backward(
        self, saved: Any, gradient: Tensor, weights: Tensor | None, reused: bool
    ) -> Tensor | None:
        """Returns the gradient of `weights`, if given. A `reused` gradient changes afterwards."""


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
        raise RuntimeError(
            "these tables are gone, since a saved graph holds none: save a state_dict, or the "
            "graph of tbe_runtime.torch.to_plain(model). In backward, it means that a hook has "
            "copied the saved tensors of a compiled lookup, which is not supported"
        )
    return found.target


def custom_op(name: str, schema: str | None = None) -> Any:
    """The ops make the host wait, so their tag keeps them out of CUDA graphs (PyTorch 2.8 on)."""
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    tags = {} if tag is None else {"tags": (tag,)}
    return torch.library.custom_op(f"tbe::{name}", mutates_args=(), schema=schema, **tags)


# Only the fake kernels need `features` and `dim`. Without pooling, `features` is 0. For an
# output by feature, which is flat, `dim` is 0.
_BATCH = (
    "Tensor tables, Tensor indices, Tensor offsets, Tensor? weights, Tensor? flags, "
    "SymInt[]? sizes, int features, int dim, str dtype"
)


# A compiler merges calls that have the same arguments, and each forward needs a ticket of its own.
# `unique` is a new torch.empty, which makes each call differ. The placeholders are there for
# autograd and DDP to see.
@custom_op("forward", f"({_BATCH}, Tensor unique, Tensor[] placeholders) -> (Tensor, Tensor)")
def _forward(tables: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *batch, _features, _dim, dtype, _unique, _placeholders = arguments
    lookups = target_of(tables)
    output, saved = lookups.forward(tuple(batch), dtype, True)
    return output, handle_of((lookups, saved))


@custom_op("lookup", f"({_BATCH}) -> Tensor")
def _lookup(tables: Tensor, *arguments: Any) -> Tensor:
    *batch, _features, _dim, dtype = arguments
    output: Tensor = target_of(tables).forward(tuple(batch), dtype, False)[0]
    return output


@custom_op("backward", "(Tensor handle, Tensor gradient, Tensor? weights) -> (Tensor, Tensor)")
def _backward(handle: Tensor, gradient: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    lookups, saved = target_of(handle)
    of_weights = lookups.backward(saved, gradient, weights, True)
    return torch.zeros_like(handle), gradient.new_empty(0) if of_weights is None else of_weights


@_lookup.register_fake
def _fake_lookup(tables: Tensor, *arguments: Any) -> Tensor:
    indices, offsets, _weights, _flags, _sizes, features, dim, dtype = arguments
    if dim == 0:
        size = torch.library.get_ctx().new_dynamic_size()
        return indices.new_empty(size, dtype=getattr(torch, dtype))
    rows = (offsets.shape[0] - 1) // features if features else indices.shape[0]
    return indices.new_empty((rows, dim), dtype=getattr(torch, dtype))


@_forward.register_fake
def _fake_forward(tables: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    return _fake_lookup(tables, *arguments[:-2]), tables.new_empty(1)


@_backward.register_fake
def _fake_backward(
    handle: Tensor, gradient: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    of_weights = gradient.new_empty(0) if weights is None else weights.new_empty(weights.shape)
    return handle.new_empty(1), of_weights


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    weights = inputs[3]
    ctx.placeholders = len(inputs[-1])
    # Unlike the saved tensor, this outlives hooks that move or drop what is saved.
    ctx.handle = output[1].detach()
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(
        output[1], weights if weights is not None and weights.requires_grad else None
    )


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Any, ...]:
    handle, weights = ctx.saved_tensors
    of_tables, of_weights = torch.ops.tbe.backward(handle, gradient, weights)
    of_batch = None, None, None if weights is None else of_weights, *[None] * 6
    return of_tables, *of_batch, [None] * ctx.placeholders


_forward.register_autograd(_differentiate, setup_context=_keep)


class Eager(torch.autograd.Function):
    """A lookup that bypasses the dispatcher, which takes longer than a small batch does."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor | None,
        lookups: Lookups,
        batch: Batch,
        dtype: str,
        *placeholders: Tensor,
    ) -> Tensor:
        """Autograd does not look inside `batch`, so its `weights` are passed once more."""
        output, saved = lookups.forward(batch, dtype, True)
        ctx.lookup = lookups, saved, weights if ctx.needs_input_grad[0] else None
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        run = _backward_once if torch.is_grad_enabled() else _eager_backward
        return run(ctx, gradient), *[None] * (len(ctx.needs_input_grad) - 1)


def _eager_backward(ctx: Any, gradient: Tensor) -> Tensor | None:
    if ctx.lookup is None:
        raise RuntimeError(
            "backward has been through this lookup already: give the first retain_graph=True"
        )
    lookups, saved, weights = ctx.lookup
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        ctx.lookup = None
    of_weights: Tensor | None = lookups.backward(saved, gradient, weights, False)
    return of_weights


_backward_once = once_differentiable(_eager_backward)
