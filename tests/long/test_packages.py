"""Each way to install the package, into a new environment outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STEP = """
import numpy as np, tbe_runtime as tbe
emb = tbe.Embeddings({"tables": [{"name": "t", "rows": 2, "dim": 1, "init_range": 0}]})
out, ticket = emb.forward([1], [0, 1])
emb.backward(ticket, np.full_like(out, -100))
assert emb.read_table("t").tolist() == [[0], [1]]
print(tbe.__file__)
"""
JOB = 'data = {train = "clicks.csv"}\ntables = [{name = "user", rows = 9, dim = 2}]'


def run(folder, *command):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["PATH"] = f"{folder}/venv/bin:{environment['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1800
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(folder, sys.executable, "-m", "venv", "venv")
    run(folder, "pip", "install", "build")
    run(folder, "python", "-m", "build", "--sdist", "--wheel", "--outdir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_an_installation_trains_from_python_and_runs_a_job(dist, tmp_path, source):
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    # The wheel has the CUDA backend, if this machine can build it. Once is enough.
    options = [] if source == "*.whl" else ["--config-settings=cmake.define.TBE_CUDA=OFF"]
    package = f"git+{ROOT.as_uri()}" if source == "git" else next(dist.glob(source))
    run(tmp_path, "pip", "install", "--no-cache-dir", *options, package)
    assert {
        line.split()[0] for line in run(tmp_path, "pip", "freeze").replace("==", " ").splitlines()
    } == {"numpy", "tbe-runtime"}

    installed = Path(run(tmp_path, "python", "-c", STEP).strip()).parent
    assert installed.is_relative_to(tmp_path)
    assert {"py.typed", "_native.pyi", "torch"} <= {file.name for file in installed.iterdir()}
    assert "torch" not in run(tmp_path, "readelf", "-d", next(installed.glob("_native*.so")))

    (tmp_path / "clicks.csv").write_text("label,user\n1,a\n0,b\n")
    (tmp_path / "job.toml").write_text(JOB)
    assert "user" in run(tmp_path, "tbe", "plan", "--config", "job.toml")
    run(tmp_path, "tbe-worker", "--config", "job.toml", "--out", "run")
    assert (tmp_path / "run/summary.json").exists()
