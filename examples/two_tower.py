"""A two-tower model: tbe shards and trains the tables, and DDP the dense layers.

    python two_tower.py
    torchrun --nproc-per-node 2 two_tower.py
    mpirun -n 2 -x MASTER_ADDR=127.0.0.1 -x MASTER_PORT=29500 python two_tower.py

Any number of ranks that divides the batch trains the same model.
"""

import os

import torch
import torch.distributed as dist

# Imported after init_process_group, as PyTorch would do, this keeps the group alive for good.
# Gloo's threads then outlive Python, and can abort the process as it exits.
import torch.distributed.nn
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import tbe_runtime.torch

USERS, ITEMS, DIM, BATCH, STEPS = 300, 200, 16, 240, 150


class TwoTowers(nn.Module):
    def __init__(self, communicator: tbe_runtime.Communicator | None) -> None:
        super().__init__()
        tables = [
            {"name": "user", "rows": USERS, "dim": DIM, "init_range": 0.3, "sharding": "row"},
            {"name": "item", "rows": ITEMS, "dim": DIM, "init_range": 0.3},
        ]
        optimizer = {"type": "rowwise_adagrad", "learning_rate": 0.1}
        runtime = {"backend": "cpu"}
        config = {"seed": 1, "tables": tables, "optimizer": optimizer, "runtime": runtime}
        self.embeddings = tbe_runtime.torch.Embeddings(config, communicator)
        self.user_tower = nn.Sequential(nn.Linear(DIM, DIM), nn.Tanh())
        self.item_tower = nn.Sequential(nn.Linear(DIM, DIM), nn.Tanh())

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        ids = torch.cat([users, items])
        pooled = self.embeddings.split(self.embeddings(ids, torch.arange(len(ids) + 1)))
        return (self.user_tower(pooled["user"]) * self.item_tower(pooled["item"])).sum(dim=1)


def train(world: tbe_runtime.Communicator) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    torch.manual_seed(0)
    towers = TwoTowers(world if world.size > 1 else None)
    model = nn.parallel.DistributedDataParallel(towers) if ranks > 1 else towers
    dense = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(towers.embeddings.optimizer, STEPS)
    for step in range(1, STEPS + 1):
        users, items = (torch.randint(rows, (BATCH,)).chunk(ranks)[rank] for rows in (USERS, ITEMS))
        likes = (users % 2 == items % 2).float()
        loss = binary_cross_entropy_with_logits(model(users, items), likes)
        dense.zero_grad()
        loss.backward()
        dense.step()
        towers.embeddings.optimizer.step()
        schedule.step()
        if step % 25 == 0:
            total = loss.detach()
            if ranks > 1:
                dist.all_reduce(total)
            if rank == 0:
                print(f"step {step}: loss {total.item() / ranks:.6f}")


def main() -> None:
    # Under mpirun the tables exchange over MPI, and otherwise over the process group.
    world = tbe_runtime.world_communicator()
    if world.size > 1:
        dist.init_process_group("gloo", rank=world.rank, world_size=world.size)
    elif "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    train(world)
    # DDP must be gone by now. As the group's last owner, it can deadlock with Gloo's threads.
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
