"""The stand-in for FBGEMM's class, and its surface. tests/long compares their steps."""

import gc
import inspect

import pytest
import torch
import torch.distributed.checkpoint as dcp
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

from tbe_runtime import ConfigError, InputError
from tbe_runtime.torch import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
    to_plain,
)
from tbe_runtime.torch import SplitTableBatchedEmbeddingBagsCodegen as Tables

Theirs = fbgemm.SplitTableBatchedEmbeddingBagsCodegen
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


def parameters_of(function):
    return {
        name: getattr(each.default, "name", each.default)
        for name, each in inspect.signature(function).parameters.items()
        if each.kind != each.VAR_KEYWORD
    }


def test_the_constructor_has_fbgemms_arguments_in_order_and_with_their_defaults():
    assert list(parameters_of(Tables).items()) == list(parameters_of(Theirs).items())


@pytest.mark.parametrize(
    "name",
    [name for name in vars(Theirs) if not name.startswith("_") and callable(getattr(Theirs, name))],
)
def test_each_of_fbgemms_methods_takes_the_same_arguments_or_is_refused_by_name(name):
    ours = parameters_of(getattr(Tables, name))
    if "self" in ours:
        assert list(ours.items()) == list(parameters_of(getattr(Theirs, name)).items())
    else:
        with pytest.raises(NotImplementedError, match=f"^{name} is not supported"):
            getattr(make(), name)()


#: What these ask for always holds, so any value will do.
GRANTED = {
    "embedding_table_index_type",
    "embedding_table_offset_type",
    "enforce_hbm",
    "gather_uvm_cache_stats",
    "prefetch_pipeline",
    "record_cache_metrics",
    "uvm_host_mapped",
    "uvm_non_rowwise_momentum",
}
#: These become settings, and other tests show what they do.
SUPPORTED = {
    *("embedding_specs", "feature_table_map", "table_names", "device", "pooling_mode"),
    *("cache_algorithm", "cache_load_factor", "cache_sets", "bounds_check_mode"),
    *("weights_precision", "output_dtype", "stochastic_rounding", "optimizer", "learning_rate"),
    *("gradient_clipping", "max_gradient", "max_norm", "eps", "momentum", "eta", "beta1", "beta2"),
    *("weight_decay", "weight_decay_mode", "global_weight_decay"),
}


@pytest.mark.parametrize("name", sorted(parameters_of(Theirs).keys() - SUPPORTED - GRANTED))
def test_each_other_argument_is_refused_by_name(name):
    with pytest.raises(ConfigError, match=name):
        make(**{name: 1})


@pytest.mark.parametrize("name", list(parameters_of(Theirs.forward))[6:])
def test_so_is_each_later_argument_of_forward_unless_it_is_none(name):
    assert make()(ONE[:1], ONE, **{name: None}).shape == (1, 2)
    with pytest.raises(ValueError, match=name):
        make()(ONE[:1], ONE, **{name: 1})


def test_an_extra_optimizer_config_is_taken_if_it_asks_for_nothing():
    assert make(extra_optimizer_config=fbgemm.UserEnabledConfigDefinition()).total_D == 2
    with pytest.raises(ConfigError, match="use_rowwise_bias_correction"):
        make(extra_optimizer_config=fbgemm.UserEnabledConfigDefinition(True))


def with_global_decay(kind):
    specs = [(5, dim, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU) for dim in (4, 8)]
    return kind(
        specs,
        [0, 1, 1],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.5,
        weight_decay=1,
        weight_decay_mode=fbgemm.WeightDecayMode.DECOUPLE_GLOBAL,
        global_weight_decay=fbgemm.GlobalWeightDecayDefinition(),
    )


def test_attributes_and_state_are_as_fbgemms():
    ours, theirs = with_global_decay(Tables), with_global_decay(Theirs)
    for module in (ours, theirs):
        module.set_optimizer_step(7)
        module.update_hyper_parameters({"eps": 0.5})
    for name in ("dims", "total_D", "max_D", "iter", "use_cpu", "feature_table_map"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.optimizer_args._asdict() == theirs.optimizer_args._asdict()
    torch.testing.assert_close(ours.get_optimizer_state(), theirs.get_optimizer_state())
    torch.testing.assert_close(ours.split_optimizer_states(), theirs.split_optimizer_states())


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_prev_iter_brings_pending_decay_along_and_is_saved(tmp_path):
    module, loaded = with_global_decay(Tables), with_global_decay(Tables)
    state = module.get_optimizer_state()[0]
    state["prev_iter"].copy_(torch.tensor([0, 1, 2, 3, 3]))
    module.split_embedding_weights()[0].fill_(8)
    state["iter"].fill_(3)
    dcp.save(module.state_dict(), checkpoint_id=tmp_path)
    dcp.load(loaded.state_dict(), checkpoint_id=tmp_path)
    for each in (module, loaded):
        assert each.split_embedding_weights()[0][:, 0].tolist() == [8, 2, 4, 8, 8]
        each(ONE[:1], torch.tensor([0, 0, 0, 1])).sum().backward()
        assert each.split_embedding_weights()[0][:, 0].tolist() == [8, 1, 2, 4, 4]
        assert each.get_optimizer_state()[0]["prev_iter"].tolist() == [0, 4, 4, 4, 4]


def test_int8_rows_are_copied_in_fbgemms_layout():
    rows = torch.randn(5, 8)
    quantized = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(rows)
    module = Tables(
        [(5, 8, EmbeddingLocation.HOST, ComputeDevice.CPU)], weights_precision=SparseType.INT8
    )
    (view,) = module.split_embedding_weights()
    view.copy_(quantized)
    output = module(torch.arange(5), torch.arange(6))
    torch.testing.assert_close(output, torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(quantized))
    output.sum().backward()
    torch.testing.assert_close(
        torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(view),
        module(torch.arange(5), torch.arange(6)),
    )


@pytest.mark.parametrize("trains", [False, True])
def test_float64_weights_get_their_gradient_in_either_mode(trains):
    module = make().train(trains)
    module.split_embedding_weights()[0].fill_(3)
    weights = torch.tensor([0.1], dtype=torch.float64, requires_grad=True)
    module(ONE[:1], ONE, weights).sum().backward()
    assert (weights.grad.tolist(), module.tables.steps) == ([6], trains)


def test_a_plain_copy_keeps_the_order_of_features():
    module = make(tables=2, feature_table_map=[1, 0, 1])
    module.init_embedding_weights_uniform(-1, 1)
    batch = torch.tensor([0, 1, 2, 9]), torch.tensor([0, 1, 3, 4])
    with pytest.warns(UserWarning, match="row 0"):
        torch.testing.assert_close(to_plain(module)(*batch), module(*batch))


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("table_of", [[0, 0, 1], [1, 0, 1]])
def test_a_variable_batch_gives_a_flat_output_by_rank_and_then_by_feature(table_of, scripted):
    specs = [(9, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in (1, 2)]
    module = Tables(specs, table_of, learning_rate=1)
    for weights in module.split_embedding_weights():
        weights.copy_(torch.arange(9.0)[:, None].expand_as(weights))
    by_rank = [[1, 2], [0, 1], [2, 1]]
    batch = torch.arange(1, 8), torch.arange(8)
    module.prefetch(*batch, batch_size_per_feature_per_rank=by_rank)
    run = torch.jit.script(module) if scripted else module
    output = run(*batch, batch_size_per_feature_per_rank=by_rank)
    rows_and_features = [(1, 0), (5, 2), (6, 2), (2, 0), (3, 0), (4, 1), (7, 2)]
    assert output.tolist() == [r for r, f in rows_and_features for _ in range(1 + table_of[f])]
    output.backward(output.detach())
    assert not module(*batch, batch_size_per_feature_per_rank=by_rank).any()
    with pytest.raises(ValueError, match="a list for each feature"):
        module(*batch, batch_size_per_feature_per_rank=[[1, 2], [4]])
    with pytest.raises(ValueError, match="0 or more"):
        module(*batch, batch_size_per_feature_per_rank=[[4, -1], [0, 1], [2, 1]])


def test_without_pooling_it_refuses_weights_and_mixed_dims():
    with pytest.raises(ValueError, match="per_sample_weights"):
        make(pooling_mode=PoolingMode.NONE)(ONE[:1], ONE, torch.ones(1))
    specs = [(9, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in (1, 2)]
    with pytest.raises(ConfigError, match="same dim"):
        Tables(specs, pooling_mode=PoolingMode.NONE)
