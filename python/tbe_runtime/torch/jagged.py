"""Batches by feature: TorchRec's, and the ops that put a batch's features in another order."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .ops import custom_op, target_of


def sizes_of(batch: Any) -> list[int] | None:
    """Returns the number of bags of each key of a KeyedJaggedTensor, if those may differ."""
    return list(batch.stride_per_key()) if batch.variable_stride_per_key() else None


@custom_op("pick_inverse")
def _pick_inverse(tables: Tensor, inverse: Tensor, order: list[int], sizes: list[int]) -> Tensor:
    engine = target_of(tables).tables
    if inverse.dim() != 2 or len(inverse) <= max(order) or inverse.is_floating_point():
        engine.refuse(
            "inverse indices must be integers with a row for each of their keys, not "
            f"{tuple(inverse.shape)} of {inverse.dtype}"
        )
    picked = inverse[order].long()
    bad = (picked < 0) | (picked >= picked.new_tensor(sizes)[:, None])
    if bad.any():
        feature, sample = bad.nonzero()[0].tolist()
        engine.refuse(
            f"the inverse index of feature {engine.features[feature]!r} and sample {sample} is "
            f"{int(picked[feature, sample])}, but that feature has {sizes[feature]} bags"
        )
    return picked


@_pick_inverse.register_fake
def _(tables: Tensor, inverse: Tensor, order: list[int], sizes: list[int]) -> Tensor:
    return inverse.new_empty((len(order), inverse.shape[-1]), dtype=torch.long)


def pick_inverse(tables: Tensor, inverse: Tensor, order: list[int], sizes: list[int]) -> Tensor:
    """Returns rows `order` of TorchRec's inverse indices. One that names no bag fails all ranks."""
    picked: Tensor = torch.ops.tbe.pick_inverse(tables, inverse, order, sizes)
    return picked


def expand(outputs: list[Tensor], inverse: Tensor) -> Tensor:
    """Gives each sample the bags that the inverse indices name for it, side by side."""
    # Unlike that of index_select, the backward of this gives the same bits at each run on a GPU.
    rows = [torch.nn.functional.embedding(inverse[f], output) for f, output in enumerate(outputs)]
    return torch.cat(rows, dim=1)


def places_of(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the positions of the ids of these bags, and their offsets once they are in a row."""
    ends = lengths.cumsum(0)
    shifts = torch.repeat_interleave(starts - (ends - lengths), lengths)
    places = shifts + torch.arange(len(shifts), device=starts.device)
    return places, torch.cat([ends.new_zeros(1), ends])


def _problem_of(
    offsets: Tensor, sizes: list[int] | None, features: int, ids: int, weights: int
) -> str:
    if offsets.dim() != 1 or offsets.is_floating_point():
        return f"offsets must be a list of integers, not {tuple(offsets.shape)} of {offsets.dtype}"
    if sizes is None and (len(offsets) == 0 or (len(offsets) - 1) % features):
        return f"offsets must have {features} x samples + 1 entries, not {len(offsets)}"
    if sizes is not None and (len(sizes), sum(sizes) + 1, min(0, *sizes)) != (
        features,
        len(offsets),
        0,
    ):
        return f"{len(offsets)} offsets cannot hold {features} features with {sizes} bags"
    if offsets[0] != 0 or offsets[-1] != ids or (offsets[1:] < offsets[:-1]).any():
        return f"offsets must rise from 0 to the number of ids, which is {ids}"
    return "" if weights == ids else f"weights must have {ids} values, not {weights}"


@custom_op("pick_features")
def _pick_features(
    tables: Tensor,
    offsets: Tensor,
    sizes: list[int] | None,
    features: int,
    order: list[int],
    ids: int,
    weights: int,
) -> tuple[Tensor, Tensor]:
    if problem := _problem_of(offsets, sizes, features, ids, weights):
        target_of(tables).tables.refuse(problem)
    bounds = [0, *accumulate(sizes or [(len(offsets) - 1) // features] * features)]
    starts, stops = (
        torch.cat([offsets[bounds[f] + shift : bounds[f + 1] + shift] for f in order]).long()
        for shift in (0, 1)
    )
    return places_of(starts, stops - starts)


@_pick_features.register_fake
def _(
    tables: Tensor,
    offsets: Tensor,
    sizes: list[int] | None,
    features: int,
    order: list[int],
    ids: int,
    weights: int,
) -> tuple[Tensor, Tensor]:
    each_once = sorted(order) == list(range(features))
    count = ids if each_once else torch.library.get_ctx().new_dynamic_size()
    bags = (
        (offsets.shape[0] - 1) // features * len(order)
        if sizes is None
        else sum(sizes[f] for f in order)
    )
    return offsets.new_empty(count, dtype=torch.long), offsets.new_empty(bags + 1, dtype=torch.long)


def pick_features(
    tables: Tensor,
    batch: tuple[Tensor, Tensor, Tensor | None],
    features: int,
    order: list[int],
    sizes: list[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the id positions and offsets of features `order`. A bad batch fails all ranks."""
    indices, offsets, weights = batch
    count = indices.shape[0] if weights is None else weights.shape[0]
    places, picked = torch.ops.tbe.pick_features(
        tables, offsets, sizes, features, order, indices.shape[0], count
    )
    return places, picked
