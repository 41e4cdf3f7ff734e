"""Our module beside TorchRec's. Run as a program, this is one rank of the comparison."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad

from tbe_runtime.torch import Embeddings

TABLES = [
    {
        "name": "a",
        "rows": 50,
        "dim": 8,
        "features": ["x", "y"],
        "pooling": "sum",
        "sharding": "row",
    },
    {"name": "b", "rows": 20, "dim": 16, "features": ["z"], "pooling": "mean"},
]


def both():
    torch.manual_seed(0)
    configs = [
        EmbeddingBagConfig(
            t["rows"],
            t["dim"],
            t["name"],
            feature_names=t["features"],
            pooling=PoolingType[t["pooling"].upper()],
        )
        for t in TABLES
    ]
    theirs = EmbeddingBagCollection(configs)
    optimizer = {"type": "rowwise_adagrad", "learning_rate": 0.1, "eps": 0.01}
    ours = Embeddings({"tables": TABLES, "optimizer": optimizer, "runtime": {"backend": "cpu"}})
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def draw_batch(samples=6):
    lengths = torch.randint(4, (3 * samples,))
    return KeyedJaggedTensor(
        ["z", "x", "y"], torch.randint(20, (int(lengths.sum()),)), lengths=lengths
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_collections_state_dict_and_batches_give_its_outputs(compiled):
    ours, theirs = both()
    batch = draw_batch()
    run = torch.compile(ours, fullgraph=True) if compiled else ours
    torch.testing.assert_close(ours.split(run(batch)), theirs(batch).to_dict())
    theirs.load_state_dict(ours.state_dict())


def test_outputs_and_updates_match_on_two_ranks():
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    done = subprocess.run(
        [sys.executable, *torchrun.split(), __file__], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agreed") == 2


def compare_on_this_rank():
    dist.init_process_group("gloo")
    ours, collection = both()
    start = {key: value.clone() for key, value in collection.state_dict().items()}
    _apply_optimizer_in_backward(RowWiseAdagrad, collection.parameters(), {"lr": 0.1, "eps": 0.01})
    placed = {name: table_wise(rank=rank, compute_kernel="fused") for rank, name in enumerate("ab")}
    sharder = EmbeddingBagCollectionSharder()
    plan = construct_module_sharding_plan(collection, placed, sharder, 2, 2, device_type="cpu")
    theirs = DistributedModelParallel(
        collection, device=torch.device("cpu"), plan=ShardingPlan({"": plan}), sharders=[sharder]
    )
    shards = {
        key: shard.tensor
        for key, value in theirs.state_dict().items()
        for shard in value.local_shards()
    }
    for key, shard in shards.items():
        shard.detach().copy_(start[key])

    torch.manual_seed(1 + dist.get_rank())
    for _ in range(5):
        batch = draw_batch()
        outputs = ours.split(ours(batch)), theirs(batch).wait().to_dict()
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
        for output in outputs:
            sum(
                (1 + i) * output[key].cos().sum() + output[key].sum() for i, key in enumerate("xyz")
            ).backward()
        ours.optimizer.step()
    trained = ours.state_dict()
    [(key, shard)] = shards.items()
    torch.testing.assert_close(trained[key], shard, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(shard, start[key], atol=0.05)
    print("agreed")
    dist.destroy_process_group()


if __name__ == "__main__":
    compare_on_this_rank()
