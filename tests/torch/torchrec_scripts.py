"""A TorchRec script, with TorchRec's own models, that can run with and without our sharders."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.models.dlrm import DLRM, DLRM_DCN, DLRMTrain
from torchrec.optim import (
    CombinedOptimizer,
    KeyedOptimizerWrapper,
    RowWiseAdagrad,
    WarmupOptimizer,
    WarmupPolicy,
    WarmupStage,
)
from torchrec.optim.optimizers import in_backward_optimizer_filter

import tbe_runtime.torchrec

META = torch.device("meta")
ROWS = {"a": 50, "b": 301, "c": 7}
DIM = 8
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.3}),
    "adagrad": (torch.optim.Adagrad, {"lr": 0.05, "eps": 1e-4}),
    "rowwise": (RowWiseAdagrad, {"lr": 0.05, "eps": 1e-4}),
    "adam": (torch.optim.Adam, {"lr": 0.01, "eps": 1e-4}),
}


def bags(device=META, **options):
    configs = [EmbeddingBagConfig(rows, DIM, name, **options) for name, rows in ROWS.items()]
    return EmbeddingBagCollection(configs, device=device)


class SequenceModel(nn.Module):
    def __init__(self):
        super().__init__()
        configs = [EmbeddingConfig(rows, DIM, name) for name, rows in ROWS.items()]
        self.items = EmbeddingCollection(configs, device=META)
        self.head = SequenceHead()

    def forward(self, batch):
        loss = self.head(self.items(batch.sparse_features), batch.labels)
        return loss, (loss.detach(),)


class SequenceHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.last = nn.GRU(DIM, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, features, labels):
        padded = [
            nn.utils.rnn.pad_sequence(features[name].to_dense(), batch_first=True) for name in ROWS
        ]
        logits = self.last(self.recurrent(torch.cat(padded, 1))[0].sum(1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels.float())


MODELS = {
    "dlrm": lambda: DLRMTrain(DLRM(bags(), 3, [16, DIM], [16, 1])),
    "dcn": lambda: DLRMTrain(DLRM_DCN(bags(), 3, [16, DIM], [16, 1], 2, 4)),
    "sequence": SequenceModel,
}


def jagged(seed, rows=ROWS, samples=12, weighted=False):
    """Each rank has its own."""
    generator = torch.Generator().manual_seed(100 * seed + dist.get_rank())
    lengths = torch.randint(4, (len(rows), samples), generator=generator)
    ids = torch.cat(
        [
            torch.randint(count, (int(own.sum()),), generator=generator)
            for count, own in zip(rows.values(), lengths, strict=True)
        ]
    )
    weights = torch.rand(len(ids), generator=generator) if weighted else None
    return KeyedJaggedTensor(list(rows), ids, weights, lengths.view(-1).int())


def batches(first, end):
    for step in range(first, end):
        generator = torch.Generator().manual_seed(100 * step + dist.get_rank())
        dense = torch.rand(12, 3, generator=generator)
        yield Batch(dense, jagged(step), (dense[:, 0] > 0.5).int())


def plan_for(module, kinds, sharders=None):
    constraints = {
        name: ParameterConstraints(sharding_types=[kind], min_partition=4)
        for name, kind in kinds.items()
    }
    ranks = dist.get_world_size()
    topology = Topology(ranks, "cpu", local_world_size=ranks)
    planner = EmbeddingShardingPlanner(topology, constraints=constraints)
    return planner.collective_plan(module, sharders or get_default_sharders(), dist.group.WORLD)


def shard(module, ours, kinds=None, **options):
    """TorchRec's own planner would leave tables this small to the dense optimizer."""
    if ours:
        plan = kinds and plan_for(module, kinds)
        sharders = tbe_runtime.torchrec.sharders(**options)
        return DistributedModelParallel(module, plan=plan, sharders=sharders)
    names = [key.split(".")[-2] for key in module.state_dict() if "embedding" in key]
    plan = plan_for(module, kinds or dict.fromkeys(names, "table_wise"))
    return DistributedModelParallel(module, plan=plan)


@dataclass
class Script:
    model: DistributedModelParallel
    optimizer: CombinedOptimizer

    def train(self, first, end):
        pipeline = TrainPipelineSparseDist(self.model, self.optimizer, torch.device("cpu"))
        given = batches(first, end)
        losses = [float(pipeline.progress(given)[0]) for _ in range(first, end)]
        pipeline.detach()
        return losses

    def state(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}


def script(model, optimizer, ours, kinds=None, warms_up=False, **options):
    torch.manual_seed(1)
    module, (kind, arguments) = MODELS[model](), OPTIMIZERS[optimizer]
    tables = [each for each in module.parameters() if each.is_meta]
    _apply_optimizer_in_backward(kind, tables, dict(arguments))
    sharded = shard(module, ours, kinds, **options)
    dense_kind = torch.optim.Adagrad if kind is RowWiseAdagrad else kind
    dense = KeyedOptimizerWrapper(
        dict(in_backward_optimizer_filter(sharded.named_parameters())),
        lambda parameters: dense_kind(parameters, **arguments),
    )
    combined = CombinedOptimizer([sharded.fused_optimizer, dense])
    if warms_up:
        stages = [WarmupStage(WarmupPolicy.LINEAR, max_iters=4, value=0.0)]
        combined = WarmupOptimizer(combined, stages, lr=arguments["lr"])
    return Script(sharded, combined)
