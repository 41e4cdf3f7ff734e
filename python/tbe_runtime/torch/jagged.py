"""Puts a batch's features in another order. TorchScript and torch.compile can follow this."""

import torch
from torch import Tensor


def pick_features(
    offsets: Tensor, features: int, order: list[int], ids: int | None
) -> tuple[Tensor, Tensor]:
    """The places of the ids of features `order`, which are `ids` in all, and their offsets."""
    picked = torch.tensor(order, device=offsets.device)
    starts = offsets[:-1].reshape(features, (offsets.shape[0] - 1) // features)[picked].flatten()
    lengths = offsets.diff().reshape(features, (offsets.shape[0] - 1) // features)[picked].flatten()
    ends = lengths.cumsum(0)
    shifts = torch.repeat_interleave(starts - (ends - lengths), lengths, output_size=ids)
    places = shifts + torch.arange(shifts.shape[0], device=offsets.device)
    return places, torch.cat([ends.new_zeros(1), ends])
