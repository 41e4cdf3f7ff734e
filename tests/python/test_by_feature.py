"""Batches in which each feature has its own bags or pooling, and tables with keys of their own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tbe_runtime as tbe

RUNTIME = {"backend": "cpu", "threads": 1, "timeout_seconds": 60}
KINDS = ["table", "row", "replicated", "column", "host"]
USER = {"name": "user", "rows": 8, "dim": 2}
ITEM = {"name": "item", "rows": 8, "dim": 3}


def make(*tables, communicator=None, **optimizer):
    """Row r holds r."""
    config = {"tables": tables, "optimizer": {"learning_rate": 1} | optimizer, "runtime": RUNTIME}
    emb = tbe.Embeddings(config | {"hardware": {"ranks_per_host": 2}}, communicator)
    for table in emb.tables.values():
        emb.write_table(table.name, np.arange(8).repeat(table.dim).reshape(8, table.dim))
    return emb


def firsts(arrays):
    return [each[:, 0].tolist() for each in arrays]


@pytest.mark.parametrize("sharding", KINDS)
def test_only_some_ranks_need_to_name_their_batch_sizes(sharding):
    def rank(communicator):
        kind = {"sharding": sharding}
        emb = make(USER | kind, ITEM | kind, communicator=communicator)
        assert emb.tables["user"].sharding == sharding
        if emb.rank == 3:
            outputs, ticket = emb.forward([5, 1, 2, 3], [0, 1, 2, 4, 4], batch_sizes=[1, 3])
            assert [each.shape for each in outputs] == [(1, 2), (3, 3)]
            assert firsts(outputs) == [[5], [1, 5, 0]]
            emb.backward(ticket, [np.full((1, 2), 3.0), np.ones((3, 3))])
        else:
            output, ticket = emb.forward([], [0])
            emb.backward(ticket, output)
        return firsts([emb.read_table("user"), emb.read_table("item")])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(rank, tbe.in_process_communicators(4)))
    assert results == 4 * [[[0, 1, 2, 3, 4, 2, 6, 7], [0, 0, 1, 2, 4, 5, 6, 7]]]


def test_tables_that_mix_pooling_always_give_a_list_also_in_halves():
    emb = make(USER | {"pooling": "mean"}, ITEM | {"pooling": "none", "padding_id": -1})
    batch = [1, 3, 4, -1, 6], [0, 2, 2, 4, 5]
    assert firsts(emb.lookup(*batch)) == [[2, 0], [4, 0, 6]]
    out = np.empty(2 * 2 + 3 * 3, np.float16)
    emb.start_forward(emb.prepare(*batch), out=out)
    outputs, ticket = emb.wait()
    assert firsts(outputs) == [[2, 0], [4, 0, 6]]
    assert all(np.shares_memory(each, out) for each in outputs)
    emb.start_backward(ticket, np.ones_like(out))
    emb.wait()
    assert firsts([emb.read_table("item")]) == [[0, 1, 2, 3, 3, 5, 5, 7]]


def test_unpooled_tables_of_one_dim_give_a_list_only_for_batch_sizes():
    emb = make(USER | {"pooling": "none", "features": ["a", "b"]})
    assert emb.lookup([1, 2, 3], [0, 2, 3]).shape == (3, 2)
    assert firsts(emb.lookup([1, 2, 3], [0, 2, 3], batch_sizes=np.array([0, 2]))) == [[], [1, 2, 3]]


@pytest.mark.parametrize("sizes", [[2], [1, 2], [3, -1], [0.5, 1.5], [[1, 1]], 2, [10**15, 1]])
def test_bad_batch_sizes_are_refused(sizes):
    with pytest.raises(tbe.InputError, match="batch_sizes"):
        make(USER, ITEM).lookup([1, 2], [0, 1, 2], batch_sizes=sizes)


def test_a_gradient_by_feature_must_have_each_features_shape():
    emb = make(USER, ITEM)
    (user, item), ticket = emb.forward([], [0] * 6, batch_sizes=[3, 2])
    with pytest.raises(tbe.InputError, match=r"feature 0 must have the shape \(3, 2\)"):
        emb.backward(ticket, [item, user])
    with pytest.raises(tbe.InputError, match="each of the 2 features"):
        emb.backward(ticket, [user])


@pytest.mark.filterwarnings("error")
def test_each_table_has_its_own_optimizer_and_the_keys_that_it_uses(tmp_path):
    emb = make(USER, ITEM | {"optimizer": "adam"}, beta1=0.5)
    assert [(each.optimizer, each.state_width) for each in emb.tables.values()] == [
        ("sgd", 0),
        ("adam", 6),
    ]
    emb.set_hyperparameters(beta2=0.75)
    output, ticket = emb.forward([1, 1], [0, 1, 2])
    emb.backward(ticket, np.full_like(output, 4))
    assert emb.read_rows("user", [1]).tolist() == [[-3, -3]]
    assert emb.read_state("item", [1]).tolist() == [[2, 2, 2, 4, 4, 4]]

    emb.save(tmp_path)
    other = make(USER | {"optimizer": "sgd"}, ITEM, type="adam")
    other.load(tmp_path)
    assert other.hyperparameters()["beta2"] == 0.75
    with pytest.raises(
        tbe.ConfigError, match='optimizer of table "item" is adam in the checkpoint'
    ):
        make(USER, ITEM | {"optimizer": "lamb"}).load(tmp_path)


def test_a_tables_optimizer_must_suit_its_keys_and_the_decay():
    with pytest.warns(UserWarning, match="tables.user.beta1 has no effect"):
        make(USER | {"optimizer": "sgd", "beta1": 0.5}, ITEM, type="adam")
    with pytest.raises(tbe.ConfigError, match=r"tables\.user\.optimizer = .lamb. has its own form"):
        make(USER | {"optimizer": "lamb"}, weight_decay_mode="decouple_global")
    with pytest.raises(tbe.ConfigError, match=r"tables\.user\.optimizer cannot be .shampoo"):
        make(USER | {"optimizer": "shampoo"})
