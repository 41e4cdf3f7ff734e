"""The tables' optimizer, in the form that PyTorch's schedulers, scalers and checkpoints expect."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .optimizer_state import live_state, load_state, saved_state
from .trainer import Trainer


class FusedOptimizer(torch.optim.Optimizer):
    """`step` makes one fused update of all that backward has added, and clears it.

    A module's first group is for all its tables. A table with a rate of its own is in a group of
    its own instead, and `group["table"]` names it. A value is a float or a tensor, and the same on
    all ranks.
    """

    is_for_tables = True
    # A GradScaler then calls `step` after an overflow too, with `grad_scale` and `found_inf` set.
    _step_supports_amp_scaling = True

    def __init__(self, trainers: Iterable[Trainer]) -> None:
        self._trainers = list(trainers)
        each = [trainer.groups.defaults for trainer in self._trainers]
        defaults = {k: v for k, v in each[0].items() if all(k in others for others in each)}
        super().__init__(
            [g for trainer in self._trainers for g in trainer.groups.listed()], defaults
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if "table" not in param_group:
            raise ValueError("this optimizer is the tables' own: give other parameters another")
        self.param_groups.append(param_group)

    @property
    def state(self) -> dict[Tensor, dict[str, Any]]:
        """Maps each table's placeholder to views of its state."""
        return live_state(self._trainers)

    @state.setter
    def state(self, _: Any) -> None:
        """The base class starts it empty."""

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Collective. Under `update="backward"` it only runs the closure."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        trainers = [each for each in self._trainers if not each.in_backward]
        scale = getattr(self, "grad_scale", None)
        for trainer in trainers:
            trainer.missing_steps.note_step()
            if scale is not None:
                trainer.scale_all(1 / float(scale))
        summaries = [trainer.summarize("step") for trainer in trainers]
        overflowed = any(summary.overflowed for summary in summaries)
        for trainer, summary in zip(trainers, summaries, strict=True):
            trainer.step(summary, skips=overflowed)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops what backward has added. Under `update="backward"` it does nothing."""
        for trainer in self._trainers:
            if not trainer.in_backward:
                trainer.zero_grad()

    def set_hyperparameters(self, **values: float) -> None:
        """Collective. Sets hyperparameters of the tables now, and updates the first group too."""
        for trainer in self._trainers:
            trainer.groups.set_hyperparameters(values)

    def state_dict(self) -> dict[str, Any]:
        """Collective."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        state = saved_state(self._trainers)
        for hook in self._optimizer_state_dict_post_hooks.values():
            state = hook(self, state) or state
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Collective."""
        state_dict = dict(state_dict)
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = hook(self, state_dict) or state_dict
        load_state(self._trainers, state_dict)
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)
