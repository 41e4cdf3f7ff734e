"""TorchRec scripts with and without our sharders, on two ranks."""

from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    JaggedTensor,
    KeyedJaggedTensor,
    KeyedTensor,
    PoolingType,
)
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division

import tbe_runtime
from process_ranks import on_ranks
from tbe_runtime.torch import state_values
from torchrec_scripts import META, MODELS, ROWS, bags, jagged, plan_for, script, shard

KEY = "model.sparse_arch.embedding_bag_collection.embedding_bags.b.weight"
KINDS = {"a": "table_wise", "b": "column_wise", "c": "data_parallel"}


def collection_in(model):
    kind = tbe_runtime.torchrec.collections.ShardedCollection
    return next(each for each in model.modules() if isinstance(each, kind))


def same_losses(model):
    for optimizer in ["sgd", "adagrad", "rowwise"]:
        warms_up = optimizer == "adagrad"
        theirs, ours = (script(model, optimizer, each, warms_up=warms_up) for each in (False, True))
        ours.model.load_state_dict(theirs.model.state_dict())
        before = ours.model.state_dict()
        expected = theirs.train(0, 12)
        assert ours.train(0, 12) == pytest.approx(expected, abs=1e-5), optimizer
        # The losses would hardly show a table that learns at a wrong rate.
        after = ours.model.state_dict()
        ours.model.load_state_dict(theirs.model.state_dict())
        for key, value in ours.model.state_dict().items():
            if "embedding" in key:
                assert (value - before[key]).abs().max() > 1e-4
                torch.testing.assert_close(after[key], value, atol=2e-6, rtol=0)


@pytest.mark.parametrize("model", MODELS)
def test_a_pipelined_model_has_the_same_losses_with_and_without_the_line(model):
    on_ranks(2, same_losses, model)


def checkpoints_both_ways(folder):
    cases = [("sgd", None), ("adagrad", None), ("rowwise", None), ("adagrad", KINDS)]
    for number, (optimizer, kinds) in enumerate(cases):
        for writer_is_ours in (False, True):
            path = f"{folder}/{number}-{writer_is_ours}"
            writer = script("dlrm", optimizer, writer_is_ours, kinds)
            reader = script("dlrm", optimizer, not writer_is_ours, kinds)
            writer.train(0, 4)
            dcp.save(writer.state(), checkpoint_id=path)
            reader.optimizer.init_state()
            state = reader.state()
            # Even of TorchRec's own checkpoint, PyTorch cannot load an optimizer without any state.
            dcp.load({"model": state["model"]} if optimizer == "sgd" else state, checkpoint_id=path)
            reader.model.load_state_dict(state["model"])
            reader.optimizer.load_state_dict(state["optimizer"])
            expected = writer.train(4, 10)
            assert reader.train(4, 10) == pytest.approx(expected, abs=1e-5), path


def test_checkpoints_pass_both_ways_with_the_optimizers_state(tmp_path):
    on_ranks(2, checkpoints_both_ways, tmp_path)


def both_moments(folder, most_copied_bytes):
    state_values._MOST_COPIED_BYTES = most_copied_bytes
    first, second = (
        script("dlrm", "adam", True, dict.fromkeys(ROWS, kind))
        for kind in ("table_wise", "column_wise")
    )
    first.train(0, 4)
    dcp.save(first.state(), checkpoint_id=folder)
    second.optimizer.init_state()
    state = second.state()
    assert state["optimizer"]["state"][KEY].keys() == {"b.momentum1", "b.exp_avg_sq"}
    dcp.load(state, checkpoint_id=folder)
    second.model.load_state_dict(state["model"])
    second.optimizer.load_state_dict(state["optimizer"])
    second.optimizer.set_optimizer_step(4)
    assert second.train(4, 8) == pytest.approx(first.train(4, 8), abs=1e-6)


@pytest.mark.parametrize("most_copied_bytes", [0, 1 << 20])
def test_adams_two_moments_load_under_another_plan(tmp_path, most_copied_bytes):
    """TorchRec has no Adam on CPUs."""
    on_ranks(2, both_moments, tmp_path, most_copied_bytes)


def sliced_row_wise_state(folder):
    kinds = dict.fromkeys(ROWS, "column_wise")
    theirs, ours = (script("dlrm", "rowwise", each, kinds) for each in (False, True))
    theirs.train(0, 3)
    dcp.save(theirs.state(), checkpoint_id=folder / "theirs")
    dcp.load(ours.state(), checkpoint_id=folder / "theirs")
    dcp.save(ours.state(), checkpoint_id=folder / "ours")
    saved = [{"optimizer": {"state": {KEY: {"b.momentum1": torch.empty(602)}}}} for _ in range(2)]
    for state, name in zip(saved, ("theirs", "ours"), strict=True):
        dcp.load(state, checkpoint_id=folder / name)
    given, returned = (each["optimizer"]["state"][KEY]["b.momentum1"] for each in saved)
    assert given[:301].any()
    assert torch.equal(returned, given[:301].repeat(2))


def test_a_row_takes_the_state_of_its_first_slice_and_gives_it_to_all(tmp_path):
    on_ranks(2, sliced_row_wise_state, tmp_path)


def pipeline_order():
    ours, calls = script("dlrm", "sgd", True), []
    tables = collection_in(ours.model).tables
    for name in ("prepare", "forward", "update"):
        plain = getattr(tables, name)
        setattr(tables, name, lambda *a, n=name, f=plain, **k: calls.append(n) or f(*a, **k))
    ours.train(0, 3)
    return calls


def test_the_pipeline_prepares_each_batch_before_the_one_ahead_of_it_is_looked_up():
    ahead = ["prepare", "forward", "update"]
    assert on_ranks(2, pipeline_order)[0] == ["prepare", *ahead, *ahead, "forward", "update"]


def kinds_of_plans():
    wanted = {"a": "row_wise", "b": "column_wise", "c": "data_parallel"}
    sharders, module = tbe_runtime.torchrec.sharders(), bags()
    warns = pytest.warns(UserWarning, match="data-parallel")
    with warns if dist.get_rank() == 0 else nullcontext():
        planned = DistributedModelParallel(
            module, plan=plan_for(module, wanted, sharders), sharders=sharders
        )
    kinds = [table.sharding for table in planned.module.tables.tables.values()]
    assert kinds == ["row", "column", "replicated"]

    # TorchRec's planner finds no room for this one. Ours has none to set aside.
    huge = EmbeddingBagCollection([EmbeddingBagConfig(10**12, 8, "t")], device=META)
    unplanned = shard(huge, True, key_tables=["t"], tables={"t": {"rows": 0}})
    assert unplanned.module.tables.tables["t"].sharding == "row"
    shown = unplanned.plan.get_plan_for_module("")["t"]
    assert (shown.sharding_type, shown.ranks) == ("row_wise", [0, 1])


def test_a_scripts_plan_is_honoured_by_kind_and_without_one_ours_decides():
    on_ranks(2, kinds_of_plans)


def shared_tables(sequences, weighted):
    kind, pooling = (
        (EmbeddingConfig, {})
        if sequences
        else (EmbeddingBagConfig, {"pooling": PoolingType.SUM if weighted else PoolingType.MEAN})
    )
    configs = [
        kind(50, 8, "first", feature_names=["c", "a"]),
        kind(50, 8 if sequences else 4, "second", feature_names=["a"], **pooling),
    ]
    if sequences:
        module = EmbeddingCollection(configs, device=META, need_indices=True)
    else:
        module = EmbeddingBagCollection(configs, is_weighted=weighted, device=META)
    for rate, weight in zip((0.5, 0.1), module.parameters(), strict=True):
        _apply_optimizer_in_backward(torch.optim.SGD, [weight], {"lr": rate})
    return module


def with_inverse(batch):
    sizes = [5, 12, 19]
    generator = torch.Generator().manual_seed(dist.get_rank())
    inverse = torch.stack([torch.randint(size, (9,), generator=generator) for size in sizes])
    return KeyedJaggedTensor(
        batch.keys(),
        batch.values() % 50,
        batch.weights_or_none(),
        batch.lengths(),
        stride_per_key_per_rank=[[size] for size in sizes],
        inverse_indices=(batch.keys(), inverse),
    )


def outputs_of(model, batch):
    output = model(batch).wait()
    if isinstance(output, KeyedTensor):
        return {key: (value,) for key, value in output.to_dict().items()}
    assert all(isinstance(each, JaggedTensor) for each in output.values())
    return {key: (each.values(), each.lengths(), each.weights()) for key, each in output.items()}


def same_outputs():
    for sequences, weighted, varies, divides in [
        (False, False, False, True),
        (False, True, False, False),
        (False, True, True, True),
        (True, False, False, False),
        (True, False, True, True),
    ]:
        set_gradient_division(divides)
        theirs, ours = (shard(shared_tables(sequences, weighted), each) for each in (False, True))
        ours.load_state_dict(theirs.state_dict())
        # On CPUs, TorchRec gives such sequences no gradient.
        for step in range(1 if sequences and varies else 3):
            # Unlike its unsharded one, TorchRec's sharded collection uses any weights that it gets.
            given = [jagged(step, weighted=each) for each in (weighted, True)]
            given = [with_inverse(each) if varies else each for each in given]
            results = [outputs_of(*each) for each in zip((theirs, ours), given, strict=True)]
            assert results[1].keys() == {"c", "a@first", "a@second"}
            torch.testing.assert_close(results[1], results[0], check_dtype=False)
            for result in results:
                sum(each[0].sin().sum() for each in result.values()).backward()


def test_shared_weighted_and_variable_batches_give_torchrecs_outputs_in_its_types():
    on_ranks(2, same_outputs)


def repeated_sequences():
    model = shard(shared_tables(True, False), True)
    before = model.state_dict()["embeddings.second.weight"]
    output = model(with_inverse(jagged(0)))["a@second"]
    output.values().sum().backward()
    uses = torch.bincount(output.weights(), minlength=50)
    dist.all_reduce(uses)
    change = before - model.state_dict()["embeddings.second.weight"]
    torch.testing.assert_close(change, 0.1 / 2 * uses[:, None].expand(-1, 8))


def test_a_sequence_that_several_samples_share_gets_the_gradient_of_each():
    on_ranks(2, repeated_sequences)


def initial_rows():
    def rows_of(module):
        return shard(module, True).state_dict()["embedding_bags.b.weight"]

    limit = 301**-0.5
    for module, least, most in [
        (bags(), -limit, limit),
        (bags(weight_init_min=2, weight_init_max=3), 2, 3),
        (bags(init_fn=lambda rows: rows.fill_(7)), 7, 7),
    ]:
        rows = rows_of(module)
        assert [rows.min(), rows.max()] == pytest.approx([least, most], abs=0.01 * limit + 0.003)
        assert least <= rows.min() <= rows.max() <= most
    torch.manual_seed(0)
    real = bags(torch.device("cpu"))
    assert torch.equal(rows_of(real), real.embedding_bags["b"].weight)


def test_rows_start_in_torchrecs_range_or_with_the_values_that_they_have():
    on_ranks(2, initial_rows)


def key_tables(folder):
    def start():
        return script("dlrm", "rowwise", True, key_tables="b")

    ours = start()
    ours.train(0, 3)
    ids = torch.cat([jagged(step)["b"].values() for step in range(3)]).tolist()
    everyones = [None, None]
    dist.all_gather_object(everyones, ids)
    tables = collection_in(ours.model).tables
    assert tables.keys("b").tolist() == sorted({*everyones[0], *everyones[1]})

    path = folder / f"{dist.get_rank()}.pt"
    torch.save(ours.state(), path)
    collection_in(ours.model).save(folder / "tables")
    expected = ours.train(3, 6)
    saved, resumed = torch.load(path), start()
    resumed.model.load_state_dict(saved["model"])
    resumed.optimizer.load_state_dict(saved["optimizer"])
    assert resumed.train(3, 6) == expected
    collection_in(resumed.model).load(folder / "tables")
    assert len(collection_in(resumed.model).tables.keys("b")) == len({*everyones[0], *everyones[1]})


def test_one_setting_makes_key_tables_which_train_save_and_resume(tmp_path):
    on_ranks(2, key_tables, tmp_path)
