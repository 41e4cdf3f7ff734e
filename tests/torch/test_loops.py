"""Whole training loops, drawn at random, against the same loops on PyTorch's own modules."""

import contextlib
import os
import random
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import tbe_runtime.torch
from process_ranks import on_ranks
from twins import RUNTIME

SEEDS = int(os.environ.get("TBE_LOOP_SEEDS", 24))
RATE, EPS = 0.05, 0.01


@dataclass
class Loop:
    seed: int

    def __post_init__(self):
        dice = random.Random(self.seed)
        self.kind = ["sgd", "adagrad", "adam"][self.seed % 3]
        self.rows, self.dim = dice.choice([3, 7, 40]), dice.choice([1, 4, 19])
        self.lookups = dice.randint(1, 3)
        self.as_one_module = dice.random() < 0.5
        self.mode = dice.choice(["sum", "sum", "mean"])
        self.learns_weights = self.mode == "sum" and dice.random() < 0.6
        self.padding = None if self.as_one_module else dice.choice([None, 0, 2])
        self.checkpointing = dice.choice([None, "reentrant", "not reentrant"])
        self.compiled = self.checkpointing != "reentrant" and dice.random() < 0.35
        self.scales = dice.random() < 0.5
        self.limit = dice.choice([None, 0.05, 0.5])
        self.bucket_views = dice.random() < 0.5
        self.table = {"placement": dice.choice(["resident", "resident", "cached"])}
        self.table["sharding"] = dice.choice(["row", "table"])
        #: For each step: micro-batches, whether a dropped one comes first, and any overflow.
        self.steps = [
            (dice.randint(1, 3), dice.random() < 0.3, self.scales and dice.random() < 0.25)
            for _ in range(4)
        ]


class Model(nn.Module):
    def __init__(self, loop, ours):
        super().__init__()
        torch.manual_seed(loop.seed)
        self.loop = loop
        weight = torch.randn(loop.rows, loop.dim)
        self.top = nn.Linear(loop.dim, 2)
        self.slope = nn.Parameter(torch.tensor(0.7))
        bag = {"mode": loop.mode, "include_last_offset": True, "padding_idx": loop.padding}
        optimizer = {"type": loop.kind, "learning_rate": RATE}
        optimizer |= {} if loop.kind == "sgd" else {"eps": EPS}
        if not ours:
            self.bags = nn.EmbeddingBag.from_pretrained(weight, False, **bag)
        elif loop.as_one_module:
            table = {"name": "t", "rows": loop.rows, "dim": loop.dim, "pooling": loop.mode}
            config = {"tables": [table | loop.table], "optimizer": optimizer, "runtime": RUNTIME}
            self.bags = tbe_runtime.torch.Embeddings(config)
            self.bags.load_state_dict({"embedding_bags.t.weight": weight})
        else:
            self.bags = tbe_runtime.torch.EmbeddingBag.from_pretrained(
                weight, False, **bag, optimizer=optimizer, table=loop.table, runtime=RUNTIME
            )

    def look_up(self, slope, batches):
        total = 0
        for ids, offsets, weights in batches:
            learned = (slope * weights).tanh() if self.loop.learns_weights else None
            total = (total + slope * self.bags(ids, offsets, learned)).sin()
        return total

    def forward(self, batches):
        if self.loop.checkpointing is None:
            pooled = self.look_up(self.slope, batches)
        else:
            reentrant = self.loop.checkpointing == "reentrant"
            pooled = checkpoint(self.look_up, 1 * self.slope, batches, use_reentrant=reentrant)
        return (self.top(pooled) - 1).square().mean()


def draw_batches(loop, draws):
    samples = int(torch.randint(2, 6, (), generator=draws))
    batches = []
    for _ in range(loop.lookups):
        lengths = torch.randint(4, (samples,), generator=draws)
        lengths[0] += 2
        ids = torch.randint(loop.rows, (int(lengths.sum()),), generator=draws)
        offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
        batches.append((ids, offsets, torch.randn(len(ids), generator=draws)))
    return batches


class LazyAdam(torch.optim.SparseAdam):
    """SparseAdam on the rows that `touched` marks. Ours adds eps as Adam does, after the bias."""

    def step(self):
        (group,) = self.param_groups
        (weight,) = group["params"]
        rows = self.touched.nonzero().T
        dense, weight.grad = weight.grad, None
        weight.grad = torch.sparse_coo_tensor(
            rows, dense[rows[0]], dense.shape, check_invariants=True
        )
        count = self.state[weight].get("step", 0) + 1
        group["eps"] = EPS * (1 - group["betas"][1] ** count) ** 0.5
        super().step()
        weight.grad = dense


def train(loop, ours):
    model = Model(loop, ours)
    ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=loop.bucket_views)
    run = torch.compile(ddp, backend="aot_eager", dynamic=True) if loop.compiled and ours else ddp
    if ours:
        dense, tables = torch.optim.SGD(model.parameters(), RATE), model.bags.optimizer
    else:
        dense = torch.optim.SGD([model.slope, *model.top.parameters()], RATE)
        kind = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": LazyAdam}[loop.kind]
        tables = kind(model.bags.parameters(), RATE, **({"eps": EPS} if loop.kind != "sgd" else {}))
    scaler = torch.amp.GradScaler("cpu", enabled=loop.scales)
    draws = torch.Generator().manual_seed(1000 * loop.seed + dist.get_rank())
    for number, (micro_batches, drops, overflows) in enumerate(loop.steps):
        if drops:
            scaler.scale(run(draw_batches(loop, draws))).backward()
        for each in [model] if number % 2 else [dense, tables]:
            each.zero_grad()
        tables.touched = torch.zeros(loop.rows)
        for left in reversed(range(micro_batches)):
            batches = draw_batches(loop, draws)
            for ids, _, _ in batches:
                tables.touched[ids[ids != loop.padding] if loop.padding is not None else ids] = 1
            factor = torch.inf if overflows and dist.get_rank() == dist.get_world_size() - 1 else 1
            with ddp.no_sync() if left else contextlib.nullcontext():
                scaler.scale(factor * run(batches)).backward()
        dist.all_reduce(tables.touched)
        if loop.limit is not None:
            scaler.unscale_(dense)
            scaler.unscale_(tables)
            if ours and number % 2:
                tbe_runtime.torch.clip_grad_norm_(ddp, loop.limit)
            else:
                nn.utils.clip_grad_norm_(ddp.parameters(), loop.limit)
        scaler.step(dense)
        scaler.step(tables)
        scaler.update()
    return list(model.state_dict().values()), scaler.get_scale()


def compare(seeds):
    moved = 0
    for seed in seeds:
        torch.compiler.reset()
        loop = Loop(seed)
        expected, found = train(loop, False), train(loop, True)
        torch.testing.assert_close(
            found, expected, rtol=0, atol=1e-5, msg=lambda text, loop=loop: f"{vars(loop)}: {text}"
        )
        moved += not torch.allclose(expected[0][-1], Model(loop, False).bags.weight, atol=1e-4)
    return moved


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_random_loops_end_as_on_pytorchs_own_modules(ranks):
    seeds = range(1000 * ranks, 1000 * ranks + SEEDS)
    moved = on_ranks(ranks, compare, seeds, seconds=20 * SEEDS)
    assert moved[0] > 0.8 * SEEDS
