"""The wheel of `make wheel`, in a fresh Debian that has only Python."""

import json
import shutil

import pytest

from fresh_debian import entering, make_root
from programs import ROOT, errors, run

STEP = """
import numpy as np, tbe_runtime as tbe
emb = tbe.Embeddings({"tables": [{"name": "t", "rows": 2, "dim": 1, "init_range": 0}]})
out, ticket = emb.forward([1], [0, 1])
emb.backward(ticket, np.full_like(out, -100))
print(emb.read_table("t").tolist())
"""
TRAINING = ["--config", "/job.toml", "--out"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    make_root(root)
    wheel = max((ROOT / "dist").glob("*manylinux*.whl"), key=lambda each: each.stat().st_mtime)
    run(ROOT / ".venv/bin/pip", "download", "--dest", root / "wheels", wheel)
    run(*entering(root), "python3", "-m", "venv", "/venv")
    run(*entering(root), "pip", "install", "--no-index", "--find-links", "/wheels", "tbe-runtime")
    rows = [f"{int(i % 7 < 3)},u{i % 7},{i % 11 / 3}\n" for i in range(20_000)]
    (root / "clicks.csv").write_text("".join(["clicked,user,price\n", *rows]))
    job = run(*entering(root), "tbe", "init", "/clicks.csv", "--label", "clicked").stdout
    (root / "job.toml").write_text(job)
    return root


def summary_of(root, out):
    return json.loads((root / out / "summary.json").read_text())


def test_it_trains_a_job_from_a_csv_and_a_step_from_numpy(root):
    run(*entering(root), "tbe-worker", *TRAINING, "/alone")
    assert summary_of(root, "alone")["eval"]["auc"] > 0.99
    assert run(*entering(root), "python", "-c", STEP).stdout == "[[0.0], [1.0]]\n"


def test_it_writes_and_reads_parquet(root):
    run(*entering(root), "tbe", "train", *TRAINING, "/first")
    kept = ["--keep", "clicked,user,price", "--out", "/all.parquet"]
    from_csv = run(*entering(root), "tbe", "predict", "/first", "/clicks.csv", *kept).stdout
    again = run(
        *entering(root), "tbe", "predict", "/first", "/all.parquet", "--out", "/b.csv"
    ).stdout
    assert from_csv.splitlines()[1:] == again.splitlines()[1:] != []


def test_it_has_the_cuda_backend(root):
    command = ["tbe-worker", *TRAINING, "/gpu", "--set", "runtime.backend=cuda"]
    assert "driver" in errors(run(*entering(root), *command, status=2).stderr)[0]


def test_without_mpi_a_job_of_two_ranks_says_what_to_install(root):
    launched = run(*entering(root), "tbe", "launch", "-n", 2, *TRAINING, "/none", status=2)
    assert "openmpi-bin" in errors(launched.stderr)[0]
    as_rank = ["env", "OMPI_COMM_WORLD_SIZE=2", "tbe-worker", *TRAINING, "/none"]
    assert "libmpi.so" in errors(run(*entering(root), *as_rank, status=1).stderr)[0]


def test_with_open_mpi_added_it_launches_two_ranks(root):
    for name in ("hosts", "resolv.conf"):
        shutil.copy(f"/etc/{name}", root / "etc")
    shutil.copytree("/etc/apt", root / "etc/apt", dirs_exist_ok=True)
    run(*entering(root), "apt-get", "update")
    run(
        *entering(root),
        "apt-get",
        "install",
        "--yes",
        "--no-install-recommends",
        "openmpi-bin",
        seconds=900,
    )
    run(*entering(root), "tbe", "launch", "-n", 2, *TRAINING, "/two")
    assert summary_of(root, "two")["world_size"] == 2
