"""Batches by feature and every kind of sharding, against PyTorch's own tables."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor

import tbe_runtime
from process_ranks import on_ranks
from tbe_runtime.torch import Embeddings, clip_grad_norm_, to_plain

KINDS = ["table", "row", "replicated", "column", "host"]
MIXED = [
    {"name": "user", "rows": 6, "dim": 4, "pooling": "mean", "padding_id": 0},
    {"name": "history", "rows": 9, "dim": 6, "pooling": "none", "optimizer": "adagrad"},
]
POOLED = [{"name": "user", "rows": 8, "dim": 2}, {"name": "item", "rows": 8, "dim": 3}]


def make(tables, **optimizer):
    config = {
        "seed": 1,
        "tables": [table | {"init_range": 1} for table in tables],
        "optimizer": {"learning_rate": 0.5} | optimizer,
        "runtime": {"backend": "cpu", "threads": 1},
        "hardware": {"ranks_per_host": 2},
    }
    return Embeddings(config)


def mixed_batch(rank):
    ids = torch.tensor([1, 0, 2 + rank, 0, 8, rank, 8])
    return ids, torch.tensor([0, 3, 4, 5, 5, 7])


def loss_of(user, history):
    return (user.square().sum() + 1) * history.sin().sum()


def loss_in_place(user, history):
    user.mul_(2)
    return loss_of(user.sigmoid_(), history.relu_())


def train_mixed(sharding, compiled=False):
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    ours = make([table | {"sharding": sharding} for table in MIXED])
    state = ours.state_dict()
    assert list(state) == ["embedding_bags.user.weight", "embeddings.history.weight"]
    user_rows, history_rows = (each.clone() for each in state.values())
    user = nn.EmbeddingBag.from_pretrained(user_rows, False, mode="mean", padding_idx=0)
    history = nn.Embedding.from_pretrained(history_rows, False)
    optimizers = [
        torch.optim.SGD(user.parameters(), lr=0.5),
        torch.optim.Adagrad(history.parameters(), lr=0.5, eps=1e-8),
    ]
    run = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    for _ in range(3):
        loss_of(*run(*mixed_batch(rank), batch_sizes=[2, 3])).backward()
        for ids, offsets in map(mixed_batch, range(ranks)):
            (loss_of(user(ids[:4], offsets[:2]), history(ids[4:])) / ranks).backward()
        norm = nn.utils.clip_grad_norm_([user.weight, history.weight], 1.5)
        torch.testing.assert_close(clip_grad_norm_(ours, 1.5), norm)
        for optimizer in (ours.optimizer, *optimizers):
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(list(ours.state_dict().values()), [user.weight, history.weight])
    batch = mixed_batch(rank)
    torch.testing.assert_close(
        to_plain(ours)(*batch, batch_sizes=[2, 3]), ours(*batch, batch_sizes=torch.tensor([2, 3]))
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_mixed_tables_train_as_pytorchs(compiled):
    train_mixed("auto", compiled)


def test_each_features_output_may_be_changed_in_place():
    trained = []
    for kept in (lambda output: output, torch.clone):
        ours = make(MIXED)
        loss_in_place(*map(kept, ours(*mixed_batch(0), batch_sizes=[2, 3]))).backward()
        ours.optimizer.step()
        trained.append(ours.state_dict())
    torch.testing.assert_close(*trained)


def test_an_export_loads_into_unpooled_tables_too():
    saved = {"embedding_bags.user.weight": torch.rand(6, 4)}
    saved["embedding_bags.history.weight"] = torch.rand(9, 6)
    ours = make(MIXED)
    ours.load_state_dict(saved)
    torch.testing.assert_close(list(ours.state_dict().values()), list(saved.values()))


def train_every_kind():
    for sharding in KINDS:
        train_mixed(sharding)


def test_mixed_tables_train_as_pytorchs_under_every_kind():
    on_ranks(3, train_every_kind)


def one_user_for_three_items(inverse=True):
    return KeyedJaggedTensor(
        ["item", "user"],
        torch.tensor([1, 2, 3, 5]),
        lengths=torch.tensor([1, 2, 0, 1]),
        stride_per_key_per_rank=[[3], [1]],
        inverse_indices=(["item", "user"], torch.tensor([[0, 1, 2], [0, 0, 0]]))
        if inverse
        else None,
    )


def train_on_variable_batch():
    ours = make(
        [table | {"sharding": "table"} for table in POOLED[:1]] + POOLED[1:], gradient_scale=1
    )
    for name, table in ours.tables.tables.items():
        ours.embedding_bags[name].weight.data = torch.arange(8.0)[:, None].expand(8, table.dim)
    if ours.tables.rank in ours.tables.tables["user"].ranks:
        output = ours(torch.empty(0, dtype=torch.long), torch.tensor([0]))
    else:
        output = ours(one_user_for_three_items())
        assert output.tolist() == [[5, 5, 1, 1, 1], [5, 5, 5, 5, 5], [5, 5, 0, 0, 0]]
    output.backward(torch.tensor([[1.0], [2], [4]])[: len(output)].expand_as(output))
    ours.optimizer.step()
    return ours.tables.read_table("user")[:, 0].tolist()


def test_a_shared_bag_gets_the_sum_of_its_samples_gradients():
    assert on_ranks(2, train_on_variable_batch) == 2 * [[0, 1, 2, 3, 4, 5 - 0.5 * 7, 6, 7]]


def name_a_missing_bag():
    ours, batch = make(POOLED), one_user_for_three_items()
    batch.inverse_indices()[1][1, 2] = dist.get_rank()
    with pytest.raises(tbe_runtime.InputError, match=r"'user' and sample 2 is 1, .* has 1 bags"):
        ours(batch)
    assert ours(one_user_for_three_items()).shape == (3, 5)


def test_an_inverse_index_that_names_no_bag_fails_all_ranks():
    on_ranks(2, name_a_missing_bag)


def test_a_variable_batch_gives_what_torchrecs_collection_does():
    configs = [
        EmbeddingBagConfig(t["rows"], t["dim"], t["name"], feature_names=[t["name"]])
        for t in POOLED
    ]
    theirs, ours = EmbeddingBagCollection(configs), make(POOLED)
    ours.load_state_dict(theirs.state_dict())
    batch = one_user_for_three_items()
    for module in (ours, to_plain(ours)):
        torch.testing.assert_close(module(batch), theirs(batch).values())
        by_feature = module.split(module(one_user_for_three_items(inverse=False)))
        torch.testing.assert_close(
            by_feature, {"user": theirs(batch)["user"][:1], "item": theirs(batch)["item"]}
        )
    with pytest.raises(tbe_runtime.InputError, match="need tables with pooling"):
        make([POOLED[0], POOLED[1] | {"pooling": "none"}])(batch)


def test_the_optimizers_state_knows_each_tables_type():
    saved = make([POOLED[0], POOLED[1] | {"optimizer": "adam"}]).optimizer.state_dict()
    make([POOLED[0] | {"optimizer": "sgd"}, POOLED[1]], type="adam").optimizer.load_state_dict(
        saved
    )
    with pytest.raises(tbe_runtime.InputError, match="is sgd, adam, not sgd, lamb"):
        make([POOLED[0], POOLED[1] | {"optimizer": "lamb"}]).optimizer.load_state_dict(saved)
