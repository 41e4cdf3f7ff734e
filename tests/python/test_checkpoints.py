"""Checkpoints from Python, and their format as docs/checkpoints.md gives it."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import tbe_runtime as tbe

TESTS = Path(__file__).parents[1]
PROGRAMS = Path(os.environ.get("TBE_BUILD", TESTS.parent / "build")) / "bin"
FIXTURE = TESTS / "fixtures/run-v1"


def run(program, *arguments):
    command = [PROGRAMS / program, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=100).stdout


def read_layer(folder, prefix):
    """A layer's manifest and each rank's tensors, with every checksum checked."""
    text = (folder / f"{prefix}manifest.json").read_bytes()
    manifest = json.loads(text)
    own = manifest["checksum"]
    assert xxh3_64_hexdigest(text.replace(own.encode(), b"0" * 16, 1)) == own
    shards = []
    for rank, stated in enumerate(manifest["files"]):
        content = (path := folder / f"{prefix}rank-{rank:05}.safetensors").read_bytes()
        tensors = load_file(path)
        start = content[: 8 + int.from_bytes(content[:8], "little") + tensors["checksums"].nbytes]
        assert stated == {"bytes": len(content), "checksum": xxh3_64_hexdigest(start)}
        sums = [
            xxh3_64_intdigest(rows[first : first + size].tobytes())
            for array in manifest["arrays"]
            for rows in [tensors.get(array["name"], [])]
            for size in [max(1, array["chunk_rows"] // (64 if "patch" in array else 1))]
            for first in range(0, len(rows), size)
        ]
        assert tensors["checksums"].view(np.uint64).tolist() == sums
        shards.append(tensors)
    return manifest, shards


def patched(below, own, name, patch):
    changed = own[patch["changed"]][:, 0]
    if "keys" not in patch:
        rows = below[name].copy()
        rows[changed] = own[name]
        return rows
    keys = below[patch["keys"]][:, 0]
    stays = ~np.isin(keys, np.concatenate([changed, own[patch["left"]][:, 0]]))
    rows = np.vstack([below[name][stays] + patch.get("aged", 0), own[name]])
    return rows[np.argsort(np.concatenate([keys[stays], changed]))]


def read_by_the_docs(folder):
    """The manifest and the whole arrays."""
    layers = json.loads((folder / "manifest.json").read_text()).get("layers", [])
    shards = []
    for layer in range(len(layers) + 1):
        manifest, own = read_layer(folder, f"layer-{layer:02}." if layer < len(layers) else "")
        assert manifest.get("layers", []) == layers[:layer]
        patches = {each["name"]: each["patch"] for each in manifest["arrays"] if "patch" in each}
        shards = [
            {
                name: patched(shards[rank], tensors, name, patches[name])
                if name in patches
                else rows
                for name, rows in tensors.items()
            }
            for rank, tensors in enumerate(own)
        ]
    arrays = {}
    for array in manifest["arrays"]:
        name, count = array["name"], array["shards"]
        in_turn = [(array["first_rank"] + s) % len(shards) for s in range(count)]
        parts = [shards[rank][name] for rank in array.get("ranks", in_turn)]
        if slices := array.get("slices"):
            banded = [part[:, : part.shape[1] - slices["shared"]] for part in parts]
            bands = zip(*(np.hsplit(each, slices["bands"]) for each in banded), strict=True)
            arrays[name] = np.hstack([*map(np.hstack, bands), parts[0][:, banded[0].shape[1] :]])
            continue
        if "shard_rows" in array:
            assert [len(part) for part in parts] == array["shard_rows"]
            arrays[name] = np.vstack(parts)
            continue
        arrays[name] = np.empty((array["rows"], array["columns"]), parts[0].dtype)
        for s, part in enumerate(parts):
            arrays[name][s::count] = part
    return manifest, arrays


def settled(table, arrays):
    prefix = f"tables.{table['name']}."
    weights = arrays[prefix + "weights"].astype(np.float64)
    if table["precision"] == "int8":
        scale, bias = np.hsplit(arrays[prefix + "levels"], 2)
        weights = weights * scale + bias
    return weights * np.exp(table["decay_clock"] - arrays[prefix + "stamps"])


def check_all_readers(emb, folder, tmp_path):
    manifest, arrays = read_by_the_docs(folder)
    run("tbe", "export", folder, tmp_path / "tables.safetensors")
    exported = load_file(tmp_path / "tables.safetensors")
    assert len(exported) == sum(1 + table.has_keys for table in emb.tables.values())
    for table in manifest["tables"]:
        name = table["name"]
        if "key_bits" in table:
            order = np.argsort(arrays[f"tables.{name}.keys"][:, 0])
            for part in ("keys", "ages", "uses", "weights", "levels", "state", "stamps"):
                if (array := f"tables.{name}.{part}") in arrays:
                    arrays[array] = arrays[array][order]
            keys, ages, _, _ = emb.key_history(name)
            np.testing.assert_array_equal(exported[f"embedding_bags.{name}.keys"], keys)
            np.testing.assert_array_equal(arrays[f"tables.{name}.keys"][:, 0], keys)
            np.testing.assert_array_equal(arrays[f"tables.{name}.ages"][:, 0], ages)
        np.testing.assert_allclose(emb.read_table(name), settled(table, arrays), atol=1e-7)
        np.testing.assert_array_equal(
            exported[f"embedding_bags.{name}.weight"], emb.read_table(name)
        )
        np.testing.assert_array_equal(arrays[f"tables.{name}.state"], emb.read_table_state(name))


def test_the_library_and_the_tools_open_version_1(tmp_path):
    with pytest.warns(UserWarning, match="for tbe-worker"):
        emb = tbe.Embeddings(FIXTURE / "job.toml")
    emb.load(FIXTURE / "run")
    assert (emb.steps, emb.hyperparameters()["learning_rate"]) == (3, 0.05)
    check_all_readers(emb, FIXTURE / "run/checkpoints/000001-step-3", tmp_path)
    assert "sound" in run("tbe", "inspect", FIXTURE / "run")


def test_the_worker_resumes_version_1(tmp_path):
    resumed, whole = shutil.copytree(FIXTURE / "run", tmp_path / "resumed"), tmp_path / "whole"
    job = ["--config", FIXTURE / "job.toml", "--out"]
    assert "from the checkpoint of step 3" in run("tbe-worker", *job, resumed)
    run("tbe-worker", *job, whole, "--set=optimizer.learning_rate=0.05")
    first, second = (
        [json.loads(line)["loss"] for line in (each / "history.jsonl").read_text().splitlines()]
        for each in (resumed, whole)
    )
    assert first == pytest.approx(second, abs=1e-4)


def on_threads(ranks, work):
    with ThreadPoolExecutor(ranks) as pool:
        list(pool.map(work, tbe.in_process_communicators(ranks)))


def test_the_library_and_the_tools_open_version_2(tmp_path):
    folder = TESTS / "fixtures/checkpoint-v2"
    emb = tbe.Embeddings(folder / "tables.toml")
    emb.load(folder)
    check_all_readers(emb, folder / "000001-step-3", tmp_path)
    for name, rows in json.loads((folder / "rows.json").read_text()).items():
        np.testing.assert_allclose(emb.read_table(name), rows, atol=1e-7)


@pytest.mark.parametrize(("version", "latest"), [(3, "000001-step-3"), (4, "000003-step-5")])
def test_the_library_and_the_tools_open_later_versions(tmp_path, version, latest):
    folder = TESTS / f"fixtures/checkpoint-v{version}"
    emb = tbe.Embeddings(folder / "tables.toml")
    emb.load(folder)
    check_all_readers(emb, folder / latest, tmp_path)
    for name, saved in json.loads((folder / "rows.json").read_text()).items():
        if emb.tables[name].has_keys:
            assert [each.tolist() for each in emb.key_history(name)[:3]] == saved["history"]
        np.testing.assert_allclose(emb.read_table(name), saved["rows"], atol=1e-7)


def test_the_counters_of_a_key_table_lie_where_the_docs_say(tmp_path):
    table = {"name": "t", "dim": 1, "ids": "key", "min_count": 9, "count_memory": "4MiB"}
    emb = tbe.Embeddings({"tables": [table]})
    emb.backward(emb.forward([0, 0, 0], [0, 3])[1], [[1]])
    emb.save(tmp_path)
    counters = read_by_the_docs(tmp_path / "000001-step-1")[1]["tables.t.counters"]
    hashed = 0xE220A8397B1DCDAF  # the first number of SplitMix64 with the seed 0
    expected = np.zeros((1 << 16, 64), np.uint8)
    expected[hashed >> 48, [hashed >> 6 * i & 63 for i in range(4)]] = 3
    np.testing.assert_array_equal(counters, expected)


ODD_ROWS = np.array([[0, 5, 10, 15], [7, 7, 7, 7], [0, 1e-8, 2e-8, 3e-8]], np.float32)


def exported_rows(folder, rows, precision, ranks=1, **settings):
    config = {"tables": [{"name": "t", "rows": len(rows), "dim": 4} | settings]}

    def save(communicator):
        emb = tbe.Embeddings(config | {"runtime": {"threads": 1}}, communicator)
        emb.write_table("t", rows)
        emb.save(folder)

    on_threads(ranks, save)
    run("tbe", "export", folder, folder / "out.safetensors", "--precision", precision)
    return load_file(folder / "out.safetensors")["embedding_bags.t.weight"]


def test_a_narrow_export_keeps_its_bounds_wherever_the_rows_were(tmp_path):
    exports = {}
    for precision in ("fp16", "int8"):
        resident = exported_rows(tmp_path / "resident", ODD_ROWS, precision)
        exports[precision] = exported_rows(
            tmp_path / "cached", ODD_ROWS, precision, 2, placement="cached", sharding="row"
        )
        assert exports[precision].tobytes() == resident.tobytes()
    np.testing.assert_array_equal(exports["fp16"], ODD_ROWS.astype(np.float16))
    scale, bias = np.hsplit(exports["int8"][:, 4:].copy().view(np.float32), 2)
    error = np.abs(exports["int8"][:, :4] * scale + bias - ODD_ROWS)
    assert (error <= np.ptp(ODD_ROWS, axis=1, keepdims=True) / 509).all()


def test_a_weight_that_fp16_cannot_hold_is_refused(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        exported_rows(tmp_path, ODD_ROWS * 7000, "fp16")
    assert 'row 0 of table "t" has a weight that fp16 cannot hold' in failure.value.stderr
    assert not (tmp_path / "out.safetensors").exists()


def test_a_checkpoint_goes_round_all_kinds_and_its_export_stays_the_same(tmp_path):
    tables = [
        {"name": "a", "rows": 50, "dim": 10, "optimizer": "partial_rowwise_adam"},
        {"name": "b", "rows": 3, "dim": 24, "precision": "fp16", "placement": "cached"},
    ]
    optimizer = {"type": "adam", "weight_decay": 1, "weight_decay_mode": "decouple_global"}
    stops = [(1, "table"), (4, "column"), (3, "replicated"), (4, "host"), (3, "column"), (3, "row")]
    exports, states = set(), set()
    for number, (ranks, sharding) in enumerate([*stops, (2, "table")]):
        config = {
            "tables": [table | {"sharding": sharding} for table in tables],
            "optimizer": optimizer,
            "runtime": {"backend": "cpu", "threads": 1},
            "hardware": {"ranks_per_host": 2},
        }

        def pass_on(communicator, number=number, config=config):
            emb = tbe.Embeddings(config, communicator)
            for row in range(0 if number else 5):
                out, ticket = emb.forward([7 * row, row % 3], [0, 1, 2])
                emb.backward(ticket, np.sin(100 * out))
            if number:
                emb.load(tmp_path / str(number - 1))
            emb.save(tmp_path / str(number))

        on_threads(ranks, pass_on)
        run("tbe", "export", tmp_path / str(number), tmp_path / "export")
        exports.add((tmp_path / "export").read_bytes())
        arrays = read_by_the_docs(tmp_path / f"{number}/000001-step-5")[1]
        states.add(tuple(arrays[name].tobytes() for name in sorted(arrays)))
    assert len(exports) == len(states) == 1


def test_tables_of_many_chunks_are_saved_as_documented(tmp_path):
    tables = [
        {"name": "wide", "rows": 70_001, "dim": 65},
        {"name": 'odd "name"/..', "rows": 3, "dim": 5, "precision": "int8", "placement": "cached"},
    ]
    optimizer = {
        "type": "rowwise_adagrad",
        "weight_decay": 1,
        "weight_decay_mode": "decouple_global",
    }
    emb = tbe.Embeddings({"tables": tables, "optimizer": optimizer})
    for row in (0, 70_000):
        out, ticket = emb.forward([row, row % 3], [0, 1, 2])
        emb.backward(ticket, np.ones_like(out))
    emb.save(tmp_path / "saved")
    check_all_readers(emb, tmp_path / "saved/000001-step-2", tmp_path)


def test_a_damaged_checkpoint_is_passed_over_with_a_warning(tmp_path):
    emb = tbe.Embeddings({"tables": [{"name": "t", "rows": 1, "dim": 1}]})
    for value in (1, 2):
        emb.write_table("t", [[value]])
        emb.save(str(tmp_path), keep=2)
    (tmp_path / "000002-step-0/manifest.json").write_text("{}")
    with pytest.warns(UserWarning, match="is damaged"):
        emb.load(tmp_path)
    assert emb.read_table("t").item() == 1
    for call in (lambda: emb.save(None), lambda: emb.save(""), lambda: emb.save(tmp_path, keep=0)):
        with pytest.raises(tbe.InputError):
            call()
