"""A table among a model's parameters.

Its rows cannot be a parameter, since DDP would copy and average them. An empty *placeholder* stands
in, and through it the table learns of freezing, casts, `zero_grad`, loss scaling and clipping.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from .table_gradient import GradientOwner, TableGradient, refusal

NO_GRADIENT_HERE = (
    "a table takes a gradient only through its lookups, not through its weight: look the rows up, "
    "detach the weight, or use the setting weight_decay in place of a penalty"
)


def refuse_gradient(gradient: Tensor | None) -> None:
    if gradient is not None:
        raise RuntimeError(NO_GRADIENT_HERE)


class Placeholder(torch.nn.Parameter):
    """Its `grad` is the table's gradient, and hides the one that autograd and DDP keep."""

    #: `shown` is set while this rank has a gradient, and `expected` while another may have one.
    shown: Tensor | None = None
    expected: Tensor | None = None

    @property
    def grad(self) -> Tensor | None:
        return self.expected if self.shown is None else self.shown

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is None:
            self.shown = None
        elif value is not self.grad:
            raise refusal("an assignment")

    @property
    def data(self) -> Tensor:
        """A write through it counts toward the version, so that the table can tell of it."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        Tensor.data.__set__(self, value)


class Slot:
    """Tracks a table's placeholder, since casts and FSDP replace that object.

    If it is `guarded`, it refuses a write or a gradient that was meant for the rows.
    """

    all: ClassVar[weakref.WeakSet["Slot"]] = weakref.WeakSet()

    def __init__(self, placeholder: Tensor, guarded: bool) -> None:
        self.guarded = guarded
        self.placeholder: Any = None
        #: The list of parameters in the optimizer's group, and the placeholder's position in it.
        self.place: tuple[list[Tensor], int] = [placeholder], 0
        self._gradient: Any = None
        self.adopt(placeholder)
        Slot.all.add(self)

    def adopt(self, placeholder: Any) -> None:
        if placeholder is self.placeholder:
            return
        if type(placeholder) is torch.nn.Parameter:
            # During a pass, FSDP puts a whole parameter in the place of its sharded one.
            if is_sharded(self.placeholder):
                return
            placeholder.__class__ = Placeholder
        self.placeholder = self.place[0][self.place[1]] = placeholder
        # FSDP's parameter is of its own class, with the usual `grad`.
        self._attribute = "grad" if is_sharded(placeholder) else "shown"
        self._gradient = None
        self.forget_writes()
        if self.guarded:
            trains = placeholder.requires_grad
            placeholder.requires_grad_().register_hook(refuse_gradient)
            placeholder.requires_grad_(trains)

    def forget_writes(self) -> None:
        self._version = self.placeholder._version

    def check_unwritten(self) -> None:
        if self.placeholder._version != self._version:
            raise RuntimeError(
                "this table's entry in parameters() was written to, but that is an empty "
                "placeholder: leave out the parameters whose numel() is 0, and write to the "
                "module's .weight"
            )

    def show_gradient(self, owner: GradientOwner, table: int) -> None:
        setattr(self.placeholder, self._attribute, self._gradient_of(owner, table))

    def shows_gradient(self) -> bool:
        return getattr(self.placeholder, self._attribute) is not None

    def clear_gradient(self) -> None:
        setattr(self.placeholder, self._attribute, None)

    def expect_gradient(self, owner: GradientOwner, table: int) -> None:
        """A rank whose loss leaves a lookup out must still count the others' gradient in a norm."""
        self.placeholder.expected = self._gradient_of(owner, table)

    def expect_no_gradient(self) -> None:
        self.placeholder.expected = None

    @contextmanager
    def gradient_hidden(self) -> Iterator[None]:
        """Hides `grad` during a cast, which would try to convert it."""
        before = self.placeholder
        kept = {key: vars(before).pop(key, None) for key in ("shown", "expected")}
        Tensor.grad.__set__(before, None)
        try:
            yield
        finally:
            vars(self.placeholder).update(kept)
            self._gradient = None

    def _gradient_of(self, owner: GradientOwner, table: int) -> Tensor:
        if self._gradient is None:
            own = self.placeholder
            made = torch.empty(own.shape, dtype=own.dtype, device=own.device)
            self._gradient = made.as_subclass(TableGradient)
            self._gradient.owner, self._gradient.table = weakref.proxy(owner), table
        return self._gradient


def is_sharded(parameter: Tensor) -> bool:
    return hasattr(parameter, "device_mesh")


def _is_of_a_table(parameter: Any, placeholders: set[int]) -> bool:
    """It is True for a placeholder, and for a table's `weight`."""
    return id(parameter) in placeholders or isinstance(getattr(parameter, "slot", None), Slot)


def _add_other_group(optimizer: Any, param_group: Any) -> None:
    if Slot.all and isinstance(param_group, dict):
        given = param_group.get("params")
        if given is not None and not isinstance(given, set):
            placeholders = {id(slot.placeholder) for slot in Slot.all.copy()}
            param_group["params"] = [
                each
                for each in ([given] if isinstance(given, Tensor) else given)
                if not _is_of_a_table(each[1] if isinstance(each, tuple) else each, placeholders)
            ]
    _plain_add_group(optimizer, param_group)


# `Adam(model.parameters())` must leave the tables out. With their placeholders it would drop their
# gradient in its `zero_grad`, unscale it a second time, and claim their keys in a checkpoint.
_plain_add_group = torch.optim.Optimizer.add_param_group
torch.optim.Optimizer.add_param_group = _add_other_group
