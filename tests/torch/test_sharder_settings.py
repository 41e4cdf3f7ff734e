"""What the sharders make of a script's settings, on one rank."""

import urllib.request

import pytest
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import BoundsCheckMode, WeightDecayMode
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

import tbe_runtime
from test_ranks import free_port
from torchrec_scripts import ROWS, bags, jagged, plan_for, shard


@pytest.fixture(scope="module", autouse=True)
def _group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def train(model, steps):
    for step in steps:
        model(jagged(step)).values().sin().sum().backward()
        model.fused_optimizer.step()
    output = model(jagged(0))
    return torch.cat([output[name] for name in ROWS], dim=1)


@pytest.mark.filterwarnings("ignore:as in TorchRec, this optimizer ignores weight_decay")
@pytest.mark.parametrize(
    "fused_params",
    [
        {},
        {"learning_rate": 0.2, "weight_decay": 0.5},
        {"learning_rate": 0.0, "optimizer": EmbOptimType.EXACT_ADAGRAD, "eps": 0.1},
        {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "eps": 0.01},
    ],
    ids=str,
)
def test_fused_params_and_later_changes_mean_what_they_do_to_torchrec(fused_params):
    module, sharder = bags(), EmbeddingBagCollectionSharder(dict(fused_params))
    plan = plan_for(module, dict.fromkeys(ROWS, "table_wise"), [sharder])
    theirs = DistributedModelParallel(module, plan=plan, sharders=[sharder])
    ours = shard(bags(), True, fused_params=fused_params)
    ours.load_state_dict(theirs.state_dict())
    results = []
    for model in (theirs, ours):
        first = train(model, range(2))
        model.fused_optimizer.param_groups[0]["lr"] = 0.3
        results.append((first, train(model, range(2, 5))))
    torch.testing.assert_close(results[1], results[0])


def test_tables_may_have_optimizers_of_their_own():
    module = bags()
    a, b, c = module.parameters()
    _apply_optimizer_in_backward(torch.optim.Adagrad, [a], {"lr": 0.1, "eps": 0.5})
    _apply_optimizer_in_backward(torchrec.optim.Adam, [b], {"lr": 0.0, "beta1": 0.5})
    c.requires_grad_(False)
    model = shard(module, True, fused_params={"learning_rate": 0.3})
    tables = model.module.tables
    assert [each.optimizer for each in tables.tables.values()] == ["adagrad", "adam", "sgd"]
    assert [group["lr"] for group in model.fused_optimizer.param_groups] == [0, 0.1, 0.3]
    model.fused_optimizer.update_hyper_parameters({"lr": 0.2, "eps": 0.25})
    assert tables.hyperparameters("a")["eps"] == tables.hyperparameters()["eps"] == 0.25
    before = model.state_dict()
    train(model, [0])
    changed = [not torch.equal(before[key], value) for key, value in model.state_dict().items()]
    assert changed == [True, True, False]


@pytest.mark.parametrize(
    ("options", "fused_params", "says"),
    [
        ({}, {"optimizer": EmbOptimType.NONE}, "table 'a': optimizer = NONE"),
        ({}, {"weight_decay_mode": WeightDecayMode.COWCLIP}, "weight_decay_mode = COWCLIP"),
        ({}, {"lr_decay": 0.1}, "lr_decay = 0.1 is not supported"),
        ({}, {"output_dtype": SparseType.INT8}, "output_dtype = INT8"),
        ({"num_embeddings_post_pruning": 3}, {}, "num_embeddings_post_pruning"),
        ({"data_type": torchrec.DataType.INT4}, {}, "data_type = INT4"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, fused_params, says):
    with pytest.raises(tbe_runtime.ConfigError, match=says):
        shard(bags(**options), True, fused_params=fused_params)


def test_a_setting_for_a_table_that_no_collection_has_is_refused():
    with pytest.raises(
        tbe_runtime.ConfigError, match=r"'user', but its tables are \['a', 'b', 'c'\]"
    ):
        shard(bags(), True, key_tables=["user"])(jagged(0))


def test_a_bad_id_reads_row_0_with_a_warning_unless_the_script_makes_it_fatal():
    batch = torchrec.KeyedJaggedTensor(
        list(ROWS), torch.tensor([50, 0, 0]), lengths=torch.ones(3).int()
    )
    model = shard(bags(), True)
    with pytest.warns(UserWarning, match="read as row 0"):
        assert torch.equal(
            model(batch)["a"].wait()[0], model.state_dict()["embedding_bags.a.weight"][0]
        )
    strict = shard(bags(), True, fused_params={"bounds_check_mode": BoundsCheckMode.FATAL})
    with pytest.raises(tbe_runtime.InputError, match="50"):
        strict(batch)


def test_one_setting_serves_the_metrics_of_each_collection():
    port = free_port()
    model = shard(torch.nn.ModuleList([bags(), bags()]), True, metrics_port=port)
    model.module[1](jagged(0)).values().sum().backward()
    for number, samples in enumerate([0, 12]):
        with urllib.request.urlopen(
            f"http://127.0.0.1:{port + number}/metrics", timeout=10
        ) as page:
            lines = page.read().decode().splitlines()
        assert [
            float(line.split()[-1]) for line in lines if line.startswith("tbe_samples_total")
        ] == [samples]
