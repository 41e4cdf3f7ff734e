"""A module in a program: casts, seeds, optimizers and schedulers, and what it refuses."""

import copy
import gc
import io

import pytest
import torch
from torch import nn

import tbe_runtime
from tbe_runtime.shampoo import Shampoo
from tbe_runtime.torch import Embeddings, tables_optimizer
from twins import (
    IDS,
    OFFSETS,
    ROWS,
    RUNTIME,
    either_way,
    one_table,
    rows_of,
)


@either_way
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_cast_changes_the_output_and_not_the_rows(dtype, wrap):
    model = nn.ModuleList([one_table(), nn.Linear(3, 1)]).to(dtype)
    output = wrap(model[0])(IDS, OFFSETS, torch.ones(5, dtype=dtype, requires_grad=True))
    assert (output.dtype, torch.equal(rows_of(model[0]), ROWS)) == (dtype, True)
    model[1](output).sum().backward()
    model[0].optimizer.step()
    assert not torch.equal(rows_of(model[0]), ROWS)
    assert model.float()[0](IDS, OFFSETS).dtype == torch.float32


@pytest.mark.parametrize("as_file", [False, True])
def test_the_first_rows_follow_pytorchs_seed_unless_one_is_set(tmp_path, as_file):
    def rows(seed, setting=""):
        config = {"tables": [{"name": "t", "rows": 5, "dim": 3}], "seed": 7 if setting else None}
        if as_file:
            config = tmp_path / "job.toml"
            config.write_text(setting + '\n[[tables]]\nname = "t"\nrows = 5\ndim = 3\n')
        torch.manual_seed(seed)
        return rows_of(Embeddings(config)).tolist()

    assert rows(1) == rows(1) != rows(2)
    assert rows(1, "seed = 7") == rows(2, "seed = 7")


def test_a_loop_that_never_steps_is_told_both_remedies(tmp_path):
    remedies = r'optimizer\.step\(\).*update="backward"'
    model = nn.ModuleList([one_table(), nn.Linear(3, 1)])
    dense = torch.optim.SGD(model.parameters(), 0.1)

    def iteration():
        model.zero_grad()
        model[1](model[0](IDS, OFFSETS)).sum().backward()
        dense.step()

    iteration()
    with pytest.raises(tbe_runtime.InputError, match=remedies):
        model[0].save(tmp_path)
    with pytest.raises(RuntimeError, match=remedies):
        iteration()
    with pytest.raises(RuntimeError, match=remedies):
        model.state_dict()
    model[0].optimizer.step()
    for _ in range(3):
        iteration()


@pytest.mark.parametrize("passes", [3, 2000])
def test_so_is_one_that_has_no_other_optimizer(passes):
    def train():
        module = one_table()
        for _ in range(passes):
            module(IDS, OFFSETS).sum().backward()
        del module
        gc.collect()

    kind, told = (RuntimeError, pytest.raises) if passes > 1000 else (UserWarning, pytest.warns)
    with told(kind, match="never stepped"):
        train()


def test_tables_built_before_the_process_group_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tbe_runtime.ConfigError, match="init_process_group"):
        one_table()


@pytest.mark.parametrize("strict", [False, True])
def test_export_and_copies_name_to_plain(strict):
    module = one_table()
    with pytest.raises(Exception, match="to_plain"):
        torch.export.save(torch.export.export(module, (IDS, OFFSETS), strict=strict), io.BytesIO())
    with pytest.raises(TypeError, match="to_plain"):
        copy.deepcopy(module)


@pytest.mark.parametrize("by_module", [False, True])
def test_a_scheduler_resumes_after_a_load(tmp_path, by_module):
    def schedule(module, last_epoch):
        if by_module:
            return torch.optim.lr_scheduler.OneCycleLR(
                module.optimizer, 0.5, 9, last_epoch=last_epoch
            )
        return torch.optim.lr_scheduler.LambdaLR(
            module.optimizer, lambda n: 1 / (n + 1), last_epoch
        )

    first, second = one_table("adam"), one_table("adam")
    original = schedule(first, -1)
    for _ in range(3):
        first(IDS, OFFSETS).sum().backward()
        first.optimizer.step()
        original.step()
    (first if by_module else first.tables).save(tmp_path)
    second.load(tmp_path)
    assert schedule(second, 2).get_last_lr() == pytest.approx(original.get_last_lr())


def test_one_optimizer_steps_all_tables_and_skips_them_all():
    model = nn.ModuleList([one_table(), one_table("adagrad")])
    optimizer = tables_optimizer(model)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1):
        scaler.scale(
            factor * model[0](IDS, OFFSETS).sum() + model[1](IDS, OFFSETS).sum()
        ).backward()
        scaler.step(optimizer)
        scaler.update()
    assert [module.tables.steps for module in model] == [1, 1]
    torch.testing.assert_close([rows_of(module)[0] for module in model], [ROWS[0] - 0.05] * 2)


def test_shampoo_passes_over_frozen_unused_and_empty_parameters():
    def trained(with_others):
        torch.manual_seed(0)
        used, frozen, unused = nn.Linear(3, 4), nn.Linear(2, 2), nn.Linear(2, 2)
        model = nn.ModuleList([one_table(), frozen.requires_grad_(False), used, unused])
        before = copy.deepcopy([frozen.weight, unused.weight])
        settings = {"weight_decay": 0.1, "precondition_frequency": 2}
        shampoo = Shampoo((model if with_others else used).parameters(), settings, RUNTIME)
        for _ in range(5):
            model.zero_grad()
            used(model[0](IDS, OFFSETS)).square().sum().backward()
            shampoo.step()
            model[0].optimizer.step()
        torch.testing.assert_close([frozen.weight, unused.weight], before, rtol=0, atol=0)
        return used.weight

    assert torch.equal(trained(True), trained(False))


def test_the_ops_stay_out_of_cuda_graphs():
    for name in ("forward", "lookup", "backward", "pick_features", "rows"):
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.tbe, name).default.tags
