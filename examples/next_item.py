"""A self-attentive sequence model after SASRec, on tbe's item table or on PyTorch's.

    python next_item.py
    python next_item.py --pytorch
    torchrun --nproc-per-node 2 next_item.py

All three print the same losses. The two lines marked below are all that differs.
"""

import os
import sys

import torch
import torch.distributed as dist

# Imported after init_process_group, as PyTorch would do, this keeps the group alive for good.
# Gloo's threads then outlive Python, and can abort the process as it exits.
import torch.distributed.nn
from torch import Tensor, nn
from torch.nn.functional import softplus

import tbe_runtime.torch as tbe

ITEMS, DIM, LENGTH, BATCH, STEPS, PADDING = 200, 16, 10, 64, 150, 0
RATE, EPS = 0.1, 1e-3


class NextItem(nn.Module):
    def __init__(self, with_tbe: bool) -> None:
        super().__init__()
        adagrad = {"type": "adagrad", "learning_rate": RATE, "eps": EPS}
        self.items = (
            tbe.Embedding(ITEMS + 1, DIM, padding_idx=PADDING, optimizer=adagrad)  # first change
            if with_tbe
            else nn.Embedding(ITEMS + 1, DIM, padding_idx=PADDING)
        )
        self.positions = nn.Parameter(torch.zeros(LENGTH, DIM))
        self.encoder = nn.TransformerEncoderLayer(DIM, 2, 2 * DIM, 0, "gelu", batch_first=True)
        nn.init.normal_(self.items.weight[1:], std=0.1)

    def forward(self, history: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        """The one table serves all three."""
        causal = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        tastes = self.encoder(self.items(history) * DIM**0.5 + self.positions, causal)
        liked, other = ((tastes * self.items(ids)).sum(dim=-1) for ids in (positives, negatives))
        return ((softplus(-liked) + softplus(other)) * (history != PADDING)).mean()


def draw_sessions() -> tuple[Tensor, Tensor, Tensor]:
    """A user goes from an item to one of the next two. Short sessions begin with padding."""
    walks = torch.randint(ITEMS, (BATCH, 1)) + torch.randint(1, 3, (BATCH, LENGTH + 1)).cumsum(1)
    items = 1 + walks % ITEMS
    begun = torch.arange(LENGTH) >= torch.randint(LENGTH, (BATCH, 1))
    negatives = 1 + torch.randint(ITEMS, (BATCH, LENGTH))
    return items[:, :-1] * begun, items[:, 1:] * begun, negatives * begun


def train(with_tbe: bool) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    torch.manual_seed(0)
    model: nn.Module = NextItem(with_tbe)
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model)
    optimizers = [torch.optim.Adagrad(model.parameters(), RATE, eps=EPS)]
    if with_tbe:
        optimizers.append(tbe.tables_optimizer(model))  # second change

    for step in range(1, STEPS + 1):
        loss = model(*(each.chunk(ranks)[rank] for each in draw_sessions()))
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for optimizer in optimizers:
            optimizer.step()
        if step % 25 == 0:
            total = loss.detach()
            if ranks > 1:
                dist.all_reduce(total)
            if rank == 0:
                print(f"step {step}: loss {total.item() / ranks:.6f}")


if __name__ == "__main__":
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    train(with_tbe="--pytorch" not in sys.argv)
    # DDP must be gone by now. As the group's last owner, it can deadlock with Gloo's threads.
    if dist.is_initialized():
        dist.destroy_process_group()
