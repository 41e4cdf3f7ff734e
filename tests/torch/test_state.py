"""State dicts, and torch.distributed.checkpoint."""

import copy
import io
import resource
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load, save
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)

import tbe_runtime.torch as tbe
from process_ranks import on_ranks
from tbe_runtime.torch import arrays, state_values
from twins import IDS, KEY, OFFSETS, ROWS, RUNTIME, one_table, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Model(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        tables = [
            {"name": "items", "rows": 70, "dim": 2, "sharding": "row", "init_range": 1},
            {"name": "b", "rows": 70, "dim": 1, "placement": "cached", "learning_rate": 0.2},
        ]
        decay = {
            "weight_decay": 0.5,
            "weight_decay_mode": "decouple_global",
            "decay_untouched": False,
        }
        optimizer = {"type": "adam", "learning_rate": 0.1, "eps": 0.01} | decay
        self.many = tbe.Embeddings({"tables": tables, "optimizer": optimizer, "runtime": RUNTIME})
        self.one = tbe.Embedding(70, 3, table={"learning_rate": 0.3}, runtime=RUNTIME)
        self.top = nn.Linear(3, 1)

    def forward(self, ids):
        pooled = self.many(ids.repeat(2), torch.arange(2 * len(ids) + 1))
        return (self.top(pooled * self.one(ids)) - 1).square().mean()


class Job:
    def __init__(self, seed):
        self.model = nn.parallel.DistributedDataParallel(Model(seed))
        self.optimizers = [
            torch.optim.Adam(self.model.parameters(), 0.01),
            tbe.tables_optimizer(self.model),
        ]

    def train(self, steps):
        for step in steps:
            ids = torch.randint(70, (6,), generator=torch.Generator().manual_seed(step))
            self.model(ids.chunk(dist.get_world_size())[dist.get_rank()]).backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return {key: value.clone() for key, value in self.model.state_dict().items()}

    def state(self, way):
        if way == "in place":
            return {
                "model": self.model.state_dict(),
                "optimizers": [o.state_dict() for o in self.optimizers],
            }
        options = StateDictOptions(flatten_optimizer_state_dict=way == "flat")
        state = get_state_dict(self.model, self.optimizers, options=options)
        return dict(zip(("model", "optimizers"), state, strict=True))


def use_views(views):
    arrays._CHUNK = 1
    if views:
        state_values._MOST_COPIED_BYTES = 0


def save_and_go_on(folder, way, views):
    use_views(views)
    job = Job(0)
    if way != "in place":
        job.optimizers[1].param_groups[0]["lr"] = 0.05
        job.model.module.many.optimizer.set_hyperparameters(max_norm=0.9)
    job.train(range(3))
    if way != "async":
        dcp.save(job.state(way), checkpoint_id=folder)
        return job.train(range(3, 6))
    saving = dcp.async_save(job.state(way), checkpoint_id=folder, process_group=dist.new_group())
    result = job.train(range(3, 6))
    saving.result()
    return result


def resume(folder, way, views):
    use_views(views)
    job = Job(1)
    if way == "in place":
        job.train([99])  # so that Adam has a state to load into
    state = job.state(way)
    dcp.load(state, checkpoint_id=folder)
    if way != "in place":
        set_state_dict(
            job.model,
            job.optimizers,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizers"],
        )
    return job.train(range(3, 6))


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize(
    ("way", "before", "after"),
    [("in place", 2, 3), ("by name", 3, 1), ("flat", 1, 2), ("async", 2, 2)],
)
def test_a_distributed_checkpoint_resumes_at_another_number_of_ranks(
    tmp_path, way, before, after, views
):
    expected = on_ranks(before, save_and_go_on, tmp_path, way, views)[0]
    for found in on_ranks(after, resume, tmp_path, way, views):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


def resume_from_the_first_rank():
    first, second = Job(0), Job(1)
    first.train(range(3))
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    model, optimizers = copy.deepcopy(
        get_state_dict(first.model, first.optimizers[1], options=options)
    )
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(second.model, model, options=options)
    set_optimizer_state_dict(second.model, second.optimizers[1], optimizers, options=options)
    torch.testing.assert_close(*(job.state("in place")["model"] for job in (first, second)))
    torch.testing.assert_close(
        *(job.optimizers[1].state_dict()["state"] for job in (first, second))
    )


def test_a_full_state_dict_goes_through_rank_0():
    assert on_ranks(2, resume_from_the_first_rank) == [None, None]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def growth_of(call, folder):
    table = {"name": "t", "rows": 3 << 20, "dim": 64, "sharding": "row"}
    module = tbe.Embeddings({"tables": [table], "runtime": RUNTIME, "seed": ord(call[0])})
    before = peak_megabytes()
    getattr(dcp, call)(module.state_dict(), checkpoint_id=folder)
    return peak_megabytes() - before, module.tables.read_rows(
        "t", range(0, 3 << 20, 99_991)
    ).tolist()


def test_no_rank_holds_a_large_table_whole(tmp_path):
    saved = on_ranks(3, growth_of, "save", tmp_path)
    sizes = [file.stat().st_size / 2**20 for file in tmp_path.glob("*.distcp")]
    assert sizes == pytest.approx([256] * 3, abs=1)
    assert max(growth for growth, _ in saved) < 256 + 100
    for growth, rows in on_ranks(2, growth_of, "load", tmp_path):
        assert (growth < 150, rows) == (True, saved[0][1])


def test_pytorchs_own_tables_read_our_checkpoint_and_we_theirs(tmp_path):
    dcp.save(nn.Embedding.from_pretrained(ROWS).state_dict(), checkpoint_id=tmp_path / "theirs")
    ours = tbe.Embedding(5, 3, runtime=RUNTIME)
    state = ours.state_dict()
    dcp.load(state, checkpoint_id=tmp_path / "theirs")
    assert torch.equal(ours(IDS), ROWS[IDS])
    assert torch.equal(state["weight"], ROWS)
    dcp.save(state, checkpoint_id=tmp_path / "ours")
    dcp_to_torch_save(tmp_path / "ours", tmp_path / "file")
    assert torch.equal(torch.load(tmp_path / "file")["weight"], ROWS)


def test_a_value_is_a_plain_copy_that_only_copy_writes_back(tmp_path):
    module = one_table()
    state = module.state_dict()
    file = io.BytesIO()
    torch.save(state, file)
    for each in (state, torch.load(io.BytesIO(file.getvalue())), load(save(state))):
        assert (type(each[KEY]), torch.equal(each[KEY], ROWS)) == (torch.Tensor, True)
    other = copy.deepcopy(state)
    other[KEY].copy_(2 * ROWS)
    dcp.save(other, checkpoint_id=tmp_path)
    dcp.load(other, checkpoint_id=tmp_path)
    state[KEY].add_(1)
    assert torch.equal(rows_of(module), ROWS)
    state[KEY].copy_(other[KEY])
    assert torch.equal(rows_of(module), 2 * ROWS)


@pytest.mark.parametrize("views", [False, True])
def test_a_checkpoint_has_the_present_rows_and_a_view_refuses_to_pass_for_the_old(
    tmp_path, monkeypatch, views
):
    monkeypatch.setattr(state_values, "_MOST_COPIED_BYTES", 0 if views else 1000)
    module, other = one_table(), one_table()
    state = module.state_dict()
    kept = copy.deepcopy(state)
    module(IDS, OFFSETS).sum().backward()
    module.optimizer.step()
    dcp.save(state, checkpoint_id=tmp_path)
    dcp.load(other.state_dict(), checkpoint_id=tmp_path)
    assert torch.equal(rows_of(other), rows_of(module))
    assert torch.equal(kept[KEY], ROWS)
    if views:
        with pytest.raises(RuntimeError, match="has changed since"):
            module.load_state_dict(state)
    else:
        assert torch.equal(state[KEY], ROWS)


def test_a_constructors_gradient_scale_is_not_saved():
    second = one_table()
    second.optimizer.load_state_dict(one_table(gradient_scale=0.125).optimizer.state_dict())
    assert second.tables.hyperparameters()["gradient_scale"] == 1


def test_what_version_0_1_0_saved_still_loads_and_goes_on_as_it_did():
    saved = torch.load(FIXTURES / "torch-state-0.1.0.pt")
    model = nn.ModuleDict({"tables": tbe.Embeddings(saved["config"]), "top": nn.Linear(5, 1)})
    dense = torch.optim.Adam(model.parameters())
    model.load_state_dict(saved["model"])
    model.tables.optimizer.load_state_dict(saved["tables_optimizer"])
    dense.load_state_dict(saved["dense_optimizer"])
    for _ in range(2):
        dense.zero_grad()
        model.top(model.tables(IDS, OFFSETS)).square().sum().backward()
        dense.step()
        model.tables.optimizer.step()
    torch.testing.assert_close(model.state_dict(), saved["two_steps_later"])
