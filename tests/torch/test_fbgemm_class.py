"""The stand-in for FBGEMM's class, on its own. tests/long has it beside the real one."""

import gc

import pytest
import torch

from tbe_runtime import ConfigError, InputError
from tbe_runtime.torch import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from tbe_runtime.torch import SplitTableBatchedEmbeddingBagsCodegen as Tables

ONE = torch.tensor([0, 1])


def make(location=EmbeddingLocation.HOST, tables=1, **arguments):
    return Tables(
        [(5, 2, location, ComputeDevice.CPU)] * tables, **{"learning_rate": 1} | arguments
    )


@pytest.mark.parametrize("precision", [SparseType.FP32, SparseType.FP16, SparseType.BF16])
@pytest.mark.parametrize("location", list(EmbeddingLocation))
def test_views_show_the_settled_rows_and_take_writes(location, precision):
    mode = WeightDecayMode.DECOUPLE_GLOBAL
    with pytest.warns(UserWarning, match="FBGEMM ignores"):
        module = make(
            location, weights_precision=precision, weight_decay=0.5, weight_decay_mode=mode
        )
    module.split_embedding_weights()[0].fill_(8)
    for row in (0, 1):
        module(torch.tensor([row]), ONE).backward(torch.ones(1, 2))
    for _ in range(2):
        assert module.split_embedding_weights()[0][:, 0].tolist() == [1.5, 3, 8, 8, 8]
    module.split_embedding_weights()[0][1].copy_(torch.tensor([6, 7]))
    assert module(torch.tensor([1]), ONE).tolist() == [[6, 7]]


@pytest.mark.parametrize(
    ("optimizer", "shapes"),
    [
        (OptimType.EXACT_SGD, []),
        (OptimType.EXACT_ROWWISE_ADAGRAD, [{"sum": (5,)}]),
        (OptimType.ADAM, [{"exp_avg": (5, 2), "exp_avg_sq": (5, 2)}]),
        (OptimType.PARTIAL_ROWWISE_LAMB, [{"exp_avg": (5, 2), "exp_avg_sq": (5,)}]),
    ],
)
def test_state_views_are_writable_and_the_state_dict_holds_them(optimizer, shapes):
    module, other = make(optimizer=optimizer), make(optimizer=optimizer)
    states = module.get_optimizer_state()
    assert [{key: view.shape for key, view in each.items()} for each in states] == shapes
    for each in module.split_optimizer_states():
        each[-1].fill_(3)
        assert module.tables.read_state("0", [4])[0, -1] == 3
    module.init_embedding_weights_uniform(1, 2)
    module.set_optimizer_step(7)
    other.load_state_dict(module.state_dict())
    torch.testing.assert_close(other.get_optimizer_state(), states)
    assert (other.tables.steps, other.split_embedding_weights()[0].floor().unique().tolist()) == (
        7,
        [1],
    )


@pytest.mark.parametrize("pooling", [PoolingMode.SUM, PoolingMode.NONE])
@pytest.mark.parametrize("features", [[0, 0, 1], [1, 0, 1]])
def test_scripted_and_compiled_modules_train_as_the_eager_one(features, pooling):
    batch = torch.tensor([0, 1, 2, 2]), torch.tensor([0, 1, 3, 4])
    results = []
    torch.compiler.reset()
    for wrap in [lambda m: m, torch.jit.script, torch.compile(fullgraph=True, backend="aot_eager")]:
        module = wrap(make(tables=2, feature_table_map=features, pooling_mode=pooling))
        gc.collect()
        output = module(*batch)
        output.backward(torch.arange(output.numel()).float().view_as(output))
        with torch.no_grad():
            results.append(module(*batch))
    assert results[0].min() < 0
    torch.testing.assert_close(results[1:], results[:1] * 2)


def test_a_prefetch_makes_its_forward_hit():
    module = make(EmbeddingLocation.MANAGED_CACHING, cache_load_factor=0.4)
    for row in (3, 4):
        module.prefetch(torch.tensor([row]), ONE)
    for row in (3, 4):
        module(torch.tensor([row]), ONE).sum().backward()
    assert module.tables.cache_counts("0") == (2, 2, 0)


def test_the_latest_of_either_way_to_set_the_rate_holds():
    module = make()
    module.set_learning_rate(2)
    module.update_hyper_parameters({"lr": 3})
    module.set_learning_rate(2)
    module(torch.tensor([0]), ONE).sum().backward()
    assert module.split_embedding_weights()[0][0, 0] == -2


def test_a_bad_id_is_row_0_with_a_warning_unless_fatal():
    with pytest.warns(UserWarning, match="row 0"):
        make()(torch.tensor([5]), ONE)
    with pytest.raises(InputError, match="id 5"):
        make(bounds_check_mode=BoundsCheckMode.FATAL)(torch.tensor([5]), ONE)


@pytest.mark.parametrize(
    "arguments",
    [
        {"cache_precision": SparseType.FP16},
        {"cache_reserved_memory": 1},
        {"counter_based_regularization": object()},
        {"weight_decay_mode": 3},
        {"output_dtype": SparseType.INT8},
        {"feature_table_map": [0, 1]},
        {"device": "meta"},
        {"no_such_argument": 1},
    ],
)
def test_what_is_not_supported_is_refused_by_name(arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        make(**arguments)


def test_a_scripted_forward_ends_its_prefetch():
    tables = make(EmbeddingLocation.MANAGED_CACHING)
    scripted = torch.jit.script(tables.eval())
    for row in range(5):
        tables.prefetch(torch.tensor([row]), ONE)
        scripted(torch.tensor([row]), ONE)
    assert tables.tables.cache_counts("0") == (5, 5, 4)


def test_reordered_features_have_their_batch_checked():
    tables = make(tables=2, feature_table_map=[1, 0])
    ids = torch.tensor([1, 2, 3])
    with pytest.raises(InputError, match="offsets must rise"):
        tables(ids, torch.tensor([0, 4, 3]))
    with pytest.raises(InputError, match="weights must have 3 values, not 7"):
        tables(ids, torch.tensor([0, 2, 3]), torch.ones(7))
