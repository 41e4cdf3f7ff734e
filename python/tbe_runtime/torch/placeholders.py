"""A table among a model's parameters.

Its rows cannot be a parameter, since DDP would copy and average them. An empty *placeholder* stands
in, and through it the table learns of freezing, casts, `zero_grad`, loss scaling and clipping.
"""

import weakref
from typing import Any, ClassVar

import torch
from torch import Tensor

from .table_gradient import GradientOwner, TableGradient


class Placeholder(torch.nn.Parameter):
    """A write through its `data` counts toward its version, so that the table can tell of it."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        Tensor.data.__set__(self, value)


class Slot:
    """A table's placeholder. Casts and FSDP replace the object."""

    all: ClassVar[weakref.WeakSet["Slot"]] = weakref.WeakSet()

    def __init__(self, placeholder: Tensor) -> None:
        self.placeholder = placeholder
        #: The list in the optimizer's group, and the position in it.
        self.place: tuple[list[Tensor], int] = [placeholder], 0
        self._gradient: Tensor | None = None
        Slot.all.add(self)

    def adopt(self, placeholder: Tensor) -> None:
        # During a pass, FSDP puts a whole parameter in the place of its sharded one.
        if is_sharded(self.placeholder) and not is_sharded(placeholder):
            return
        if placeholder is not self.placeholder:
            self.placeholder = placeholder
            self.place[0][self.place[1]] = placeholder

    def show_gradient(self, owner: GradientOwner, table: int) -> None:
        own, shown = self.placeholder, self._gradient
        with torch._C.DisableTorchFunctionSubclass():
            if shown is None or (shown.dtype, shown.device) != (own.dtype, own.device):
                shown = torch.empty(own.shape, dtype=own.dtype, device=own.device)
                shown = self._gradient = shown.as_subclass(TableGradient)
                shown.owner, shown.table = weakref.proxy(owner), table
            own.grad = shown


def is_sharded(parameter: Tensor) -> bool:
    return hasattr(parameter, "device_mesh")


def _add_other_group(optimizer: Any, param_group: Any) -> None:
    if Slot.all and isinstance(param_group, dict):
        given = param_group.get("params")
        if given is not None and not isinstance(given, set):
            placeholders = {id(slot.placeholder) for slot in Slot.all.copy()}
            param_group["params"] = [
                each
                for each in ([given] if isinstance(given, Tensor) else given)
                if id(each[1] if isinstance(each, tuple) else each) not in placeholders
            ]
    _plain_add_group(optimizer, param_group)


# `Adam(model.parameters())` must leave the tables out. With their placeholders it would drop their
# gradient in its `zero_grad`, unscale it a second time, and claim their keys in a checkpoint.
_plain_add_group = torch.optim.Optimizer.add_param_group
torch.optim.Optimizer.add_param_group = _add_other_group
