"""TorchRec's DLRM, pipeline and optimizer wrappers, on tbe's tables or with --torchrec on its own.

usage: torchrun --nproc-per-node 2 torchrec_dlrm.py [--torchrec]
"""

import sys
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import tbe_runtime

FEATURES, ROWS, DIM, SAMPLES, STEPS = ["user", "item"], 100_000, 16, 512, 100


def batches() -> Iterator[Batch]:
    """A user clicks if the user's number and the item's are both odd or both even."""
    generator = torch.Generator().manual_seed(dist.get_rank())
    while True:
        ids = torch.randint(100, (2, SAMPLES), generator=generator)
        sparse = KeyedJaggedTensor(FEATURES, ids.view(-1), lengths=torch.ones(2 * SAMPLES).int())
        yield Batch(torch.rand(SAMPLES, 4, generator=generator), sparse, 1 - ids.sum(0) % 2)


def train() -> None:
    torch.manual_seed(0)
    configs = [EmbeddingBagConfig(ROWS, DIM, name) for name in FEATURES]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.2})
    whole = DLRMTrain(DLRM(tables, 4, [32, DIM], [32, 1]))

    if "--torchrec" in sys.argv:
        model = DistributedModelParallel(whole)
    else:
        model = DistributedModelParallel(whole, sharders=tbe_runtime.torchrec.sharders())

    dense = KeyedOptimizerWrapper(
        dict(in_backward_optimizer_filter(model.named_parameters())),
        lambda parameters: torch.optim.Adam(parameters, 0.01),
    )
    optimizer = CombinedOptimizer([model.fused_optimizer, dense])
    pipeline, given = TrainPipelineSparseDist(model, optimizer, torch.device("cpu")), batches()
    for step in range(STEPS):
        loss = pipeline.progress(given)[0]
        if step % 10 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
    dist.destroy_process_group()
