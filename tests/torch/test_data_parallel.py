"""Beside DDP, FSDP2 and Join. test_loops.py has the usual loops."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import tbe_runtime
import tbe_runtime.torch as tbe
from process_ranks import on_ranks
from twins import IDS, OFFSETS, ROWS, RUNTIME, one_table, rows_of


def moves_of_row_0(folder):
    modules = [
        one_table(),
        one_table(update="backward"),
        one_table(gradient_scale=1),
        one_table(table={"gradient_scale": 0.25}),
        tbe.Embeddings(folder / "job.toml"),
        one_table(),
    ]
    modules[-1].optimizer.set_hyperparameters(gradient_scale=1)
    modules[-1].save(folder / "saved")
    modules[-1] = one_table()
    modules[-1].load(folder / "saved")
    moves = []
    for module in modules:
        before = rows_of(module)
        module(IDS, OFFSETS).sum().backward()
        module.optimizer.step()
        moves.append((before - rows_of(module))[0, 0].item())
    return moves


def test_gradients_are_averaged_unless_a_scale_multiplies_their_sum(tmp_path):
    (tmp_path / "job.toml").write_text(
        'optimizer = {learning_rate = 0.1, gradient_scale = 1}\nruntime.backend = "cpu"\n'
        'tables = [{name = "t", rows = 5, dim = 3}]\n'
    )
    moves = on_ranks(2, moves_of_row_0, tmp_path)[0]
    assert moves == pytest.approx([0.1, 0.1, 0.2, 0.05, 0.2, 0.2], abs=1e-6)


def only_rank_1_has_a_gradient():
    module, rank = one_table(table={"sharding": "row"}), dist.get_rank()
    output = module(IDS, OFFSETS)
    if rank == 0:
        del output
    for _ in range(20):
        module(IDS, OFFSETS)
    held = len(module._trainer._lookups)
    norm = None
    if rank == 1:
        output.sum().backward()
        norm = next(module.parameters()).grad.norm().item()
    for _ in range(2):
        module.optimizer.step()
    return (ROWS - rows_of(module))[:, 0].tolist(), module.tables.steps, held, norm


def test_a_rank_without_a_gradient_still_serves_its_rows_and_their_norm():
    results = on_ranks(2, only_rank_1_has_a_gradient)
    for moves, steps, held, _ in results:
        assert (moves, steps) == (pytest.approx([0.05, 0.05, 0.1, 0, 0.05], abs=1e-6), 1)
        assert held < 10
    assert results[1][3] == pytest.approx((3 * 7 / 4) ** 0.5)


def out_of_step():
    rank = dist.get_rank()
    modules = [tbe.Embedding.from_pretrained(ROWS * i, False, runtime=RUNTIME) for i in (1, 2)]
    with pytest.raises(tbe_runtime.InputError, match="on other tables"):
        modules[rank](IDS)
    with torch.set_grad_enabled(rank == 0):
        output = modules[1](IDS)
    if rank == 0:
        output.sum().backward()
    with pytest.raises(tbe_runtime.InputError, match="under no_grad"):
        modules[1].optimizer.step()
    return torch.equal(modules[1](IDS), 2 * ROWS[IDS])


def test_ranks_that_use_their_tables_in_other_ways_are_told_so():
    assert on_ranks(2, out_of_step) == [True, True]


class Branching(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.model = Model(ours)

    def forward(self, ids, uses_bags):
        bags = self.model.bags(ids).sin().sum()
        return self.model.top(self.model.items(ids)).sum() + (bags if uses_bags else 0)


def with_unused_tables():
    results = []
    for ours in (True, False):
        ddp = DistributedDataParallel(
            Branching(ours), find_unused_parameters=True, gradient_as_bucket_view=True
        )
        optimizers = [torch.optim.SGD(ddp.parameters(), 0.1)] + (
            [tbe.tables_optimizer(ddp)] if ours else []
        )
        with ddp.no_sync():
            ddp(batch_of(0), dist.get_rank() == 0).backward()
        ddp(batch_of(1), False).backward()
        norm = nn.utils.clip_grad_norm_(ddp.parameters(), 1)
        for optimizer in optimizers:
            optimizer.step()
        results.append((norm, ddp.state_dict()))
    torch.testing.assert_close(*results)
    return norm.item()


def test_a_table_that_one_rank_or_one_pass_leaves_unused_is_clipped_with_the_rest():
    assert min(on_ranks(2, with_unused_tables)) > 1


def built_too_early(start_group):
    module = one_table()
    alone = tbe_runtime.in_process_communicators(1)[0]
    local = tbe.Embedding(5, 3, communicator=alone, runtime=RUNTIME)
    start_group()
    with pytest.raises(tbe_runtime.ConfigError, match=r"before .*init_process_group"):
        module(IDS, OFFSETS)
    return local(IDS).shape


built_too_early.starts_group_itself = True


def test_tables_from_before_the_process_group_are_refused_unless_meant_to_be_local():
    assert on_ranks(2, built_too_early) == [(5, 3)] * 2


class Model(nn.Module):
    def __init__(self, ours, **settings):
        super().__init__()
        torch.manual_seed(0)
        settings = (
            {"optimizer": {"learning_rate": 0.1}, "runtime": RUNTIME} | settings if ours else {}
        )
        library = tbe if ours else nn
        self.items = library.Embedding.from_pretrained(ROWS.clone(), False, 2, **settings)
        self.bags = library.EmbeddingBag(5, 3, mode="sum", **settings)
        self.top = nn.Linear(3, 1)

    def forward(self, ids):
        weights = self.top(self.items(ids))[..., 0]
        return (self.bags(ids, None, weights) * self.items(ids[:, 0])).sin().sum()


def batch_of(step):
    draws = torch.Generator().manual_seed(10 * step + dist.get_rank())
    return torch.randint(5, (3, 2), generator=draws)


def uneven(listing, options):
    states = []
    for ours in (True, False):
        model = Model(ours)
        ddp = DistributedDataParallel(model)
        optimizers = [torch.optim.SGD(ddp.parameters(), 0.1)] + (
            [tbe.tables_optimizer(ddp)] if ours else []
        )
        joinables = {
            "after": [ddp, model.items, model.bags],
            "before": [model.bags, ddp],
            "not": [ddp],
        }
        for epoch in range(2):
            with Join(joinables[listing] if ours else [ddp], **options):
                for step in range([1, 3, 0][(dist.get_rank() + epoch) % 3]):
                    ddp.zero_grad()
                    ddp(batch_of(step)).backward()
                    nn.utils.clip_grad_norm_(ddp.parameters(), 2)
                    for optimizer in optimizers:
                        for group in optimizer.param_groups:
                            group["lr"] = 0.1 / (1 + step)
                        optimizer.step()
        states.append(model.state_dict())
        if ours:
            assert optimizers[1].state_dict()["param_groups"][0]["lr"] == 0.1 / 3
    torch.testing.assert_close(*states)
    return not torch.equal(states[0]["items.weight"], ROWS)


@pytest.mark.parametrize(
    ("ranks", "listing", "options"),
    [(2, "after", {}), (3, "before", {}), (3, "not", {"divide_by_initial_world_size": False})],
)
def test_join_lets_ranks_have_uneven_inputs(ranks, listing, options):
    assert on_ranks(ranks, uneven, listing, options) == [True] * ranks


def outside_ddp(with_ddp, update, throws):
    tables = one_table(table={"sharding": "row"}, update=update)
    top = DistributedDataParallel(nn.Linear(3, 1)) if with_ddp else nn.Identity()

    def loop():
        with Join([top, tables] if with_ddp else [tables], throw_on_early_termination=throws):
            for _ in range(1 + 2 * dist.get_rank()):
                top(tables(IDS, OFFSETS)).sum().backward()
                tables.optimizer.step()

    if throws:
        with pytest.raises(RuntimeError, match="exhausted"):
            loop()
    else:
        loop()
    return tables.tables.steps, rows_of(tables).tolist()


@pytest.mark.parametrize("throws", [False, True])
@pytest.mark.parametrize(("with_ddp", "update"), [(True, "step"), (False, "backward")])
def test_join_serves_tables_that_are_looked_up_outside_ddp(with_ddp, update, throws):
    first, second = on_ranks(2, outside_ddp, with_ddp, update, throws)
    assert first == second
    assert first[0] == (1 if throws else 3)


def under_fsdp(folder, dtype):
    def build(ours):
        model = fully_shard(Model(ours), mp_policy=MixedPrecisionPolicy(dtype, torch.float32))
        if ours:
            model.items.weight.data.copy_(ROWS)
            assert torch.equal(model.items.weight, ROWS)
        tables = [tbe.tables_optimizer(model)] if ours else []
        return model, [torch.optim.SGD(model.parameters(), 0.1, momentum=1e-9), *tables]

    def train(model, optimizers, ours):
        for step in range(3):
            loss = model(batch_of(step))
            assert loss.dtype == dtype
            loss.backward()
            tbe.clip_grad_norm_(model, 2) if ours else nn.utils.clip_grad_norm_(
                model.parameters(), 2
            )
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()

    def whole(model):
        return {
            k: v.full_tensor() if hasattr(v, "full_tensor") else v
            for k, v in model.state_dict().items()
        }

    ours, theirs, loaded = build(True), build(False), build(True)
    train(*ours, True)
    train(*theirs, False)
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(whole(ours[0]), whole(theirs[0]), rtol=0, atol=tolerance)
    dcp.save(dict(enumerate(get_state_dict(*ours))), checkpoint_id=folder)
    state = dict(enumerate(get_state_dict(*loaded)))
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(*loaded, model_state_dict=state[0], optim_state_dict=state[1])
    for each in (ours, loaded):
        train(*each, True)
    torch.testing.assert_close(whole(loaded[0]), whole(ours[0]))
    return (whole(ours[0])["items.weight"] - ROWS).abs().max().item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fsdp2_shards_the_rest_and_its_policy_casts_the_output(tmp_path, dtype):
    assert min(on_ranks(2, under_fsdp, tmp_path, dtype)) > 0.05
