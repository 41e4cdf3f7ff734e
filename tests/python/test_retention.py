"""What `save` may delete."""

import numpy as np
import pytest

import tbe_runtime as tbe


def tables(name="t", **runtime):
    return tbe.Embeddings({"tables": [{"name": name, "rows": 99, "dim": 4}], "runtime": runtime})


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*"))


def learn(emb, gradient):
    out, ticket = emb.forward([0], [0, 1])
    emb.backward(ticket, np.full_like(out, gradient))


def test_what_only_has_the_name_of_a_checkpoint_stays_and_is_not_loaded(tmp_path):
    theirs = [
        ".draft-thesis/one",
        "20260101-step-500/dense.pt",
        "7-step-9",
        "3-step-1/manifest.json",
    ]
    for name in [*theirs, "000002-step-0"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    emb = tables()
    for _ in range(3):
        emb.save(tmp_path)
    emb.load(tmp_path)
    assert all((tmp_path / name).read_text() == "{}" for name in [*theirs, "000002-step-0"])
    assert [path.parent.name for path in tmp_path.glob("*/rank-*")] == ["000004-step-0"]


def test_a_users_file_in_a_checkpoint_and_a_link_to_one_stay(tmp_path):
    emb = tables()
    emb.save(tmp_path / "elsewhere")
    emb.save(folder := tmp_path / "saved")
    (folder / "000001-step-0/dense.pt").write_text("mine")
    (folder / "000002-step-0").symlink_to(tmp_path / "elsewhere/000001-step-0")
    emb.save(folder)
    assert names(folder) == ["000001-step-0", "000002-step-0", "000003-step-0"]
    assert names(folder / "000001-step-0") == ["dense.pt"]
    emb.load(folder / "000002-step-0")


def test_a_second_model_is_refused_a_folder(tmp_path):
    users, items = tables("users"), tables("items")
    users.save(tmp_path)
    with pytest.raises(
        tbe.InputError, match=r'another model, which has the table "users".*its own'
    ):
        items.save(tmp_path)
    users.load(tmp_path)
    items.save(tmp_path / "items")


@pytest.mark.parametrize("known_by", ["load", "another instance", "nothing"])
@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_damaged_checkpoint_does_not_count_among_those_to_keep(tmp_path, known_by):
    emb = tables()
    for _ in range(2):
        emb.save(tmp_path, keep=2)
    content = bytearray((file := tmp_path / "000002-step-0/rank-00000.safetensors").read_bytes())
    content[-9] ^= 1
    file.with_name("new").write_bytes(content)
    file.with_name("new").replace(file)
    if known_by == "load":
        emb.load(tmp_path)
    if known_by == "another instance":
        emb = tables()
    learn(emb, 1)
    emb.save(tmp_path, keep=2)
    assert names(tmp_path) == ["000001-step-0", "000002-step-0", "000003-step-1"]
    emb.save(tmp_path, keep=2)
    # The last two share their base, so the first stays as a spare.
    assert names(tmp_path) == ["000001-step-0", "000003-step-1", "000004-step-1"]


@pytest.mark.parametrize("checks", [False, True])
def test_tables_that_diverge_do_not_push_the_last_healthy_checkpoint_out(tmp_path, checks):
    emb = tables(check_gradients=checks)
    emb.save(tmp_path)
    for _ in range(3):
        learn(emb, np.nan)
        emb.save(tmp_path)
    assert [name[:6] for name in names(tmp_path)] == ["000001", "000004"]
    emb.load(tmp_path / "000001-step-0")
    learn(emb, 1)
    emb.save(tmp_path)
    assert names(tmp_path) == ["000005-step-1"]
