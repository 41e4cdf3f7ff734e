"""Times calls on a batch so small that the time is all overhead, beside FBGEMM's."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

import tbe_runtime.torch

CALLS, ROUNDS = 500, 21
Pair = tuple[Callable[[], object], Callable[[], object]]


class Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, anchor: torch.Tensor) -> torch.Tensor:
        return torch.empty(2, 8)

    @staticmethod
    def backward(ctx: object, gradient: torch.Tensor) -> None:
        return None


class Idle(torch.nn.Module):
    """Shows the time that PyTorch itself takes for any module with a backward of its own."""

    def __init__(self, specs: object) -> None:
        super().__init__()
        self.anchor = torch.zeros(1, requires_grad=True)

    def forward(self, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return Nothing.apply(self.anchor)


def through_module(kind: type) -> Pair:
    module = kind([(100, 8, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)])
    ids, offsets, gradient = torch.tensor([1, 2]), torch.tensor([0, 1, 2]), torch.ones(2, 8)
    return lambda: module(ids, offsets), lambda: module(ids, offsets).backward(gradient)


def through_embeddings(count: int) -> Pair:
    tables = [{"name": f"t{number}", "rows": 100, "dim": 8} for number in range(count)]
    runtime = {"backend": "cpu", "threads": 1}
    module = tbe_runtime.torch.Embeddings({"tables": tables, "runtime": runtime})
    ids, offsets = torch.tensor([1, 2] * count), torch.arange(2 * count + 1)
    gradient = torch.ones(2, 8 * count)

    def step() -> None:
        module(ids, offsets).backward(gradient)
        module.optimizer.step()

    return lambda: module(ids, offsets), step


def through_numpy() -> Pair:
    config: dict[str, object] = {"tables": [{"name": "t", "rows": 100, "dim": 8}]}
    tables = tbe_runtime.Embeddings(config | {"runtime": {"backend": "cpu", "threads": 1}})
    ids, offsets, gradient = np.array([1, 2]), np.array([0, 1, 2]), np.ones((2, 8), np.float32)
    return (
        lambda: tables.forward(ids, offsets),
        lambda: tables.backward(tables.forward(ids, offsets)[1], gradient),
    )


def main() -> None:
    torch.set_num_threads(1)
    sides = {
        "FBGEMM": through_module(fbgemm.SplitTableBatchedEmbeddingBagsCodegen),
        "tbe, the same class": through_module(
            tbe_runtime.torch.SplitTableBatchedEmbeddingBagsCodegen
        ),
        "tbe, Embeddings": through_embeddings(1),
        "the same, 26 tables": through_embeddings(26),
        "an idle module": through_module(Idle),
        "tbe, NumPy": through_numpy(),
    }
    turns = [
        {
            name: [timeit.timeit(call, number=CALLS) / CALLS for call in pair]
            for name, pair in sides.items()
        }
        for _ in range(ROUNDS)
    ]
    print(f"{'':<20}{'forward us':>11}{'share':>7}{'step us':>9}{'share':>7}")
    for name in sides:
        line = f"{name:<22}"
        for phase in (0, 1):
            time = statistics.median(turn[name][phase] for turn in turns)
            share = statistics.median(turn[name][phase] / turn["FBGEMM"][phase] for turn in turns)
            line += f"{1e6 * time:>9.1f}{share:>7.2f}"
        print(line)


if __name__ == "__main__":
    main()
