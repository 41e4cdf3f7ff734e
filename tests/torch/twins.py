"""One table beside PyTorch's own, with the same rows and the same optimizer."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from tbe_runtime.torch import Embeddings

IDS, OFFSETS = torch.tensor([0, 2, 2, 1, 4]), torch.tensor([0, 2, 3, 3, 5])
RUNTIME = {"backend": "cpu", "threads": 1, "timeout_seconds": 30}
ROWS = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
KEY = "embedding_bags.t.weight"


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


either_way = pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
either_update = pytest.mark.parametrize("update", ["step", "backward"])


def one_table(kind="sgd", table=None, update="step", **optimizer):
    config = {
        "seed": 1,
        "tables": [{"name": "t", "rows": 5, "dim": 3} | (table or {})],
        "optimizer": {"type": kind, "learning_rate": 0.1} | optimizer,
        "runtime": RUNTIME,
    }
    module = Embeddings(config, update=update)
    module.load_state_dict({KEY: ROWS})
    return module


def rows_of(module):
    return torch.from_numpy(module.tables.read_table("t"))


@dataclass
class Side:
    module: nn.Module
    optimizer: torch.optim.Optimizer

    def loss(self, weights=None):
        return self.module(IDS, OFFSETS, weights).sin().sum()

    def rows(self):
        return rows_of(self.module) if self.is_ours else self.module.weight.detach()

    @property
    def is_ours(self):
        return isinstance(self.module, Embeddings)


def twins(kind="sgd", **options):
    ours = one_table(kind, **options)
    theirs = nn.EmbeddingBag.from_pretrained(
        ROWS.clone(), freeze=False, mode="sum", include_last_offset=True
    )
    optimizer = (
        torch.optim.SGD(theirs.parameters(), 0.1)
        if kind == "sgd"
        else torch.optim.Adagrad(theirs.parameters(), 0.1, eps=1e-8)
    )
    return Side(ours, ours.optimizer), Side(theirs, optimizer)


def agree(loop, kind="sgd", moves=True, **options):
    """Both end with the same rows, and return the same."""
    ours, theirs = twins(kind, **options)
    torch.testing.assert_close(loop(ours), loop(theirs))
    torch.testing.assert_close(ours.rows(), theirs.rows())
    assert torch.equal(ours.rows(), ROWS) != moves
