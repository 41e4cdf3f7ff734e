"""The gradients that wait for an update on this rank. Each is that of a lookup's output."""

import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

from .._arrays import empty, name_of
from ..steps import Ticket
from .autograd import has_sole_use_of_memory
from .engine import Engine


@dataclass(slots=True)
class Lookup:
    #: The number is the same on all ranks.
    number: int
    ticket: Ticket
    empty_bags: Tensor | None
    #: This reference dies once no backward pass can reach the lookup.
    graph: weakref.ref[object] | None = None


@dataclass(slots=True)
class Gradient:
    lookup: Lookup
    values: Tensor
    #: Each table's factor from loss scaling and clipping, or 0 if it takes none of this gradient.
    factors: list[float]
    #: The version counter of `values` while others may share their memory, and otherwise None.
    borrowed_at: int | None


def _copy_of(values: Tensor) -> Tensor:
    copy: Tensor = empty(values.device, tuple(values.shape), name_of(values.dtype))
    if not (values.is_cpu and values.is_contiguous() and values.dtype == torch.float32):
        return copy.copy_(values)
    # PyTorch's threads would go on spinning, on the cores that the update needs next.
    copy.numpy()[:] = values.numpy()
    return copy


class WaitingGradients:
    def __init__(self, tables: int) -> None:
        self.all: list[Gradient] = []
        #: For each table, whether a gradient waits for it.
        self.held = [False] * tables

    def add(self, lookup: Lookup, values: Tensor, tables: list[bool], reused: bool) -> None:
        values = values.detach()
        borrows = values.is_contiguous() and not reused
        self.all.append(
            Gradient(
                lookup,
                values if borrows else _copy_of(values),
                [float(takes) for takes in tables],
                values._version if borrows else None,
            )
        )
        self.held = [held or takes for held, takes in zip(self.held, tables, strict=True)]

    def stop_borrowing(self, keeps: bool) -> None:
        """Ends a pass. If it `keeps` the gradients, it copies those that others could change."""
        for each in self.all:
            if each.borrowed_at is None:
                continue
            if each.values._version != each.borrowed_at:
                self.clear()
                raise RuntimeError("a hook has changed the gradient of a lookup in place")
            if keeps and not has_sole_use_of_memory(each.values):
                each.values = _copy_of(each.values)
            each.borrowed_at = None

    def scale(self, table: int, factor: float) -> None:
        for each in self.all:
            if each.factors[table]:
                each.factors[table] *= factor

    def drop(self, table: int) -> None:
        self.held[table] = False
        for each in self.all:
            each.factors[table] = 0
        self.all = [each for each in self.all if any(each.factors)]

    def clear(self) -> None:
        self.all = []
        self.held = [False] * len(self.held)

    def are_finite(self, tables: Engine) -> bool:
        return all(_is_finite(each, tables) for each in self.all if each.values.numel())


def _is_finite(gradient: Gradient, tables: Engine) -> bool:
    """Ignores the values that reach no row."""
    if torch.stack(gradient.values.aminmax()).isfinite().all():
        return True
    takes = [
        (table.pooling != "none", factor != 0)
        for table, factor in zip(tables.tables.values(), gradient.factors, strict=True)
        for _ in table.features
    ]
    lookup = gradient.lookup
    finite = [
        each.isfinite().all(dim=1) for each in tables.by_features(gradient.values, lookup.ticket)
    ]
    if lookup.empty_bags is not None:
        flags = lookup.empty_bags.split(lookup.ticket._native.feature_bags)
        for rows, is_empty, (pooled, _) in zip(finite, flags, takes, strict=True):
            if pooled:
                rows |= is_empty
    return all(rows.all() for rows, (_, taken) in zip(finite, takes, strict=True) if taken)
