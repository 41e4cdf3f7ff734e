"""The dense part of the worker's two models, in plain PyTorch."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from recording import Result

DENSE_COLUMNS = 13


def mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(
        *(part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU()))
    )


class DenseModel(nn.Module):
    """`settings` are what the model stage of `tbe-worker bench` reports."""

    pairs: Tensor

    def __init__(self, settings: Result) -> None:
        super().__init__()
        self.dim, vectors = settings["dim"], len(settings["rows"]) + 1
        width, rank = vectors * self.dim, settings["cross_rank"]
        self.bottom = mlp(DENSE_COLUMNS, *settings["bottom"], self.dim)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            for _ in range(settings["cross_layers"])
        )
        self.register_buffer("pairs", torch.tril_indices(vectors, vectors, -1))
        self.top = mlp(width + (0 if self.crosses else self.pairs.shape[1]), *settings["top"], 1)[
            :-1
        ]

    def forward(self, dense: Tensor, pooled: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss."""
        x = joined = torch.cat([self.bottom(dense), pooled], 1)
        for cross in self.crosses:
            x = joined * cross(x) + x
        if not self.crosses:
            vectors = joined.view(len(joined), -1, self.dim)
            x = torch.cat([joined, (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]], 1)
        return nn.functional.binary_cross_entropy_with_logits(self.top(x), labels)
