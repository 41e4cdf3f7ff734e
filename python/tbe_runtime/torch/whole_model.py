"""Calls on all tables of a model."""

from typing import Any

import torch
from torch import Tensor, nn

from .optimizer import FusedOptimizer
from .table_gradient import TableGradient, check_order
from .trained_module import TrainedModule


def _modules_of(model: nn.Module) -> list[TrainedModule]:
    return [module for module in model.modules() if isinstance(module, TrainedModule)]


def tables_optimizer(model: nn.Module) -> FusedOptimizer:
    """One optimizer for all of a model's tables. Its groups are those of their own optimizers."""
    modules = _modules_of(model)
    if not modules:
        raise ValueError("the model has no Embedding, EmbeddingBag or Embeddings of tbe")
    return FusedOptimizer(module._trainer for module in modules)


@torch.compiler.disable
@torch.no_grad()
def clip_grad_norm_(
    model: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Collective. Clips dense parameters and tables by one Euclidean norm, which it returns."""
    check_order(float(norm_type))
    if not isinstance(model, nn.Module):
        raise TypeError(f"clip_grad_norm_ takes the model itself, not a {type(model).__name__}")
    trainers = [module._trainer for module in _modules_of(model)]
    if any(trainer.in_backward for trainer in trainers):
        raise RuntimeError(
            'under update="backward" the tables have taken their gradient already, so clipping by '
            "norm needs the default update"
        )
    dense = [
        each.grad
        for each in model.parameters()
        if each.grad is not None and not isinstance(each.grad, TableGradient) and each.numel()
    ]
    # A sparse gradient may name a row several times.
    values = [each.coalesce().values() if each.is_sparse else each for each in dense]
    norm = nn.utils.get_total_norm(values)
    if hasattr(norm, "full_tensor"):
        norm = norm.full_tensor()
    of_tables = torch.tensor([n for each in trainers for n in each.norms()], dtype=torch.float64)
    total = torch.hypot(norm.double(), of_tables.norm().to(norm.device)).float()
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError("the gradients' total norm is not finite, so they cannot be clipped")
    factor = float((max_norm / (total + 1e-6)).clamp(max=1))
    if factor != 1:
        for gradient in dense:
            gradient.mul_(factor)
        for trainer in trainers:
            trainer.scale_all(factor)
    return total
