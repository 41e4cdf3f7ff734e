"""TorchRec's sharded tables over Gloo, and its DLRM. It is one rank of a comparison.

usage: mpirun -n N python torchrec_peer.py tables|model ROUNDS FOLDER THREADS FLAG...
It reads FOLDER/recording, a pickle, and writes FOLDER/turns.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DenseArch, InteractionArch, InteractionDCNArch, OverArch
from torchrec.modules.crossnet import LowRankCrossNet
from torchrec.optim import RowWiseAdagrad

import tbe_runtime
from peer import Peer
from recording import Recording, Result, run_tbe
from tbe_peer import Tbe
from tbe_runtime.torchrec import sharders
from turns import Turns, take_turns


class TorchRec(Peer):
    """Shards table-wise, so that the ranks have about equal numbers of ids."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        settings = recording.settings
        self.names = [f"t{index}" for index in range(len(settings["rows"]))]
        sizes = zip(settings["rows"], settings["dims"], self.names, strict=True)
        configs = [EmbeddingBagConfig(*each, feature_names=[each[2]]) for each in sizes]
        whole = EmbeddingBagCollection(configs, device=torch.device("meta"))
        rates = {"lr": settings["learning_rate"], "eps": 1e-8}
        _apply_optimizer_in_backward(RowWiseAdagrad, whole.parameters(), rates)
        self.tables = self.shard(whole)
        self.lengths = self.offsets[0].diff()

    def shard(self, whole: EmbeddingBagCollection) -> DistributedModelParallel:
        ranks, bags = dist.get_world_size(), self.recording.settings["bags"]
        loads, placed = [0] * ranks, {}
        for bag, name in sorted(zip(bags, self.names, strict=True), reverse=True):
            rank = loads.index(min(loads))
            loads[rank] += bag
            placed[name] = table_wise(rank=rank, compute_kernel="fused")
        sharder = EmbeddingBagCollectionSharder()
        plan = construct_module_sharding_plan(whole, placed, sharder, ranks, ranks, "cpu")
        return DistributedModelParallel(
            whole, device=self.device, plan=ShardingPlan({"": plan}), sharders=[sharder]
        )

    def look_up(self, step: int) -> torch.Tensor:
        return self.pool(step).values()

    def pool(self, step: int) -> Any:
        batch = KeyedJaggedTensor(
            self.names, self.indices[step], lengths=self.lengths, offsets=self.offsets[step]
        )
        return self.tables(batch).wait()


class ThroughSharders(TorchRec):
    """The same script on our tables. Their planner is told nothing of the batches."""

    def shard(self, whole: EmbeddingBagCollection) -> DistributedModelParallel:
        return DistributedModelParallel(whole, sharders=sharders(runtime={"threads": 1}))


class InOurOrder(TorchRec):
    """TorchRec's output comes rank by rank. Reordering is slow, so it is only for the check."""

    ordered = True

    def look_up(self, step: int) -> torch.Tensor:
        if not self.ordered:
            return super().look_up(step)
        pooled = self.pool(step)
        return torch.cat([pooled[name] for name in self.names], dim=1)


class Dlrm(TorchRec):
    """The worker's models on one rank. The top MLP of its DLRM also sees the pooled vectors."""

    def __init__(self, recording: Recording, model: Result) -> None:
        super().__init__(recording)
        tables, dim = len(self.names), recording.settings["dim"]
        width, self.crosses = (tables + 1) * dim, model["cross_layers"]
        self.bottom = DenseArch(13, [*model["bottom"], dim])
        if self.crosses:
            self.join = InteractionDCNArch(
                tables, LowRankCrossNet(width, self.crosses, model["cross_rank"])
            )
        else:
            self.join, width = InteractionArch(tables), width + (tables + 1) * tables // 2
        self.top = OverArch(width, [*model["top"], 1])
        parts = torch.nn.ModuleList([self.bottom, self.join, self.top])
        self.optimizer = torch.optim.SGD(parts.parameters(), 0.01)
        self.dense = 2 * torch.rand(recording.settings["batch"], 13) - 1
        self.labels = (self.dense[:, -1:] > 0).float()

    def take_step(self, step: int) -> None:
        pooled = self.look_up(step)
        joined = self.join(self.bottom(self.dense), pooled.view(len(pooled), len(self.names), -1))
        logits = self.top(joined if self.crosses else torch.cat([joined, pooled], dim=1))
        torch.nn.functional.binary_cross_entropy_with_logits(logits, self.labels).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def compare_tables(recording: Recording, rounds: int, world: Any) -> Turns:
    theirs = InOurOrder(recording)
    sides: dict[str, Peer] = {
        "MPI": Tbe(recording, 1, world, world.size),
        "process group": Tbe(recording, 1, None, world.size),
        "sharders": ThroughSharders(recording),
    }
    change = theirs.change(3)
    theirs.ordered = False
    for ours in sides.values():
        ours.check_against(change, 3)
    sides["torchrec"] = theirs
    return take_turns({name: side.step_ms for name, side in sides.items()}, rounds)


def compare_models(recording: Recording, rounds: int, flags: list[str]) -> Turns:
    flags = ["--stage", "model", "--warmup", "2", "--steps", "8", *flags]
    theirs = Dlrm(recording, run_tbe(flags))
    return take_turns(
        {"torchrec": theirs.step_ms, "tbe": lambda: run_tbe(flags)["step_ms"]}, rounds
    )


def main() -> None:
    what, rounds, folder, threads, *flags = sys.argv[1:]
    world = tbe_runtime.world_communicator()
    dist.init_process_group(
        "gloo", f"file://{folder}/store", rank=world.rank, world_size=world.size
    )
    torch.set_num_threads(int(threads))
    recording = pickle.loads(Path(folder, "recording").read_bytes()).share(world.rank, world.size)
    if what == "tables":
        turns = compare_tables(recording, int(rounds), world)
    else:
        turns = compare_models(recording, int(rounds), [*flags, "--threads", threads])
    if world.rank == 0:
        Path(folder, "turns").write_text(json.dumps(turns.by_side))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
