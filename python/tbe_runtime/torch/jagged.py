"""Puts a batch's features in another order, as an op that TorchScript and torch.compile take."""

import torch
from torch import Tensor

from .ops import custom_op, target_of


def problem_of(offsets: Tensor, features: int, ids: int, weights: int) -> str:
    if offsets.dim() != 1 or offsets.is_floating_point():
        return f"offsets must be a list of integers, not {tuple(offsets.shape)} of {offsets.dtype}"
    if len(offsets) == 0 or (len(offsets) - 1) % features:
        return f"offsets must have {features} x samples + 1 entries, not {len(offsets)}"
    if offsets[0] != 0 or offsets[-1] != ids or (offsets[1:] < offsets[:-1]).any():
        return f"offsets must rise from 0 to the number of ids, which is {ids}"
    return "" if weights == ids else f"weights must have {ids} values, not {weights}"


@custom_op("pick_features")
def _pick_features(
    tables: Tensor, offsets: Tensor, features: int, order: list[int], ids: int, weights: int
) -> tuple[Tensor, Tensor]:
    if problem := problem_of(offsets, features, ids, weights):
        target_of(tables).tables.refuse(problem)
    shape = features, (len(offsets) - 1) // features
    starts = offsets[:-1].reshape(shape)[order].flatten().long()
    lengths = offsets.diff().reshape(shape)[order].flatten().long()
    ends = lengths.cumsum(0)
    shifts = torch.repeat_interleave(starts - (ends - lengths), lengths)
    places = shifts + torch.arange(len(shifts), device=offsets.device)
    return places, torch.cat([ends.new_zeros(1), ends])


@_pick_features.register_fake
def _(
    tables: Tensor, offsets: Tensor, features: int, order: list[int], ids: int, weights: int
) -> tuple[Tensor, Tensor]:
    each_once = sorted(order) == list(range(features))
    count = ids if each_once else torch.library.get_ctx().new_dynamic_size()
    bags = (offsets.shape[0] - 1) // features * len(order)
    return offsets.new_empty(count, dtype=torch.long), offsets.new_empty(bags + 1, dtype=torch.long)


def pick_features(
    tables: Tensor,
    batch: tuple[Tensor, Tensor, Tensor | None],
    features: int,
    order: list[int],
) -> tuple[Tensor, Tensor]:
    """Returns the id positions and offsets of features `order`. A bad batch fails all ranks."""
    indices, offsets, weights = batch
    count = indices.shape[0] if weights is None else weights.shape[0]
    places, picked = torch.ops.tbe.pick_features(
        tables, offsets, features, order, indices.shape[0], count
    )
    return places, picked
