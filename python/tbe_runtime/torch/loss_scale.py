"""Tells whether a backward pass began at a loss that a GradScaler has scaled.

A module that updates in backward must know: its loop has no step at which a scaler would show.
"""

from typing import Any

import torch
from torch import Tensor

NEEDS_STEP = (
    'under update="backward" the tables would take the gradient before a GradScaler has unscaled '
    "it: use the default update, and scaler.step(module.optimizer)"
)

_latest_scaled_pass = -1


def is_scaled_pass() -> bool:
    return bool(torch._C._current_graph_task_id() == _latest_scaled_pass)


def _note_pass(_: Tensor) -> None:
    global _latest_scaled_pass
    _latest_scaled_pass = torch._C._current_graph_task_id()


def _scale(scaler: Any, outputs: Any) -> Any:
    scaled = _plain_scale(scaler, outputs)
    if scaler.is_enabled() and not torch.compiler.is_compiling():
        for each in scaled if isinstance(scaled, list | tuple) else [scaled]:
            if isinstance(each, Tensor) and each.requires_grad:
                each.register_hook(_note_pass)
    return scaled


_plain_scale = torch.amp.GradScaler.scale
torch.amp.GradScaler.scale = _scale
