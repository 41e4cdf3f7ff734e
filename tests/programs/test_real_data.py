"""Public click data that may not be passed on. TBE_REAL_JOBS names the folder of its job files."""

import json
import os
from pathlib import Path

import pytest

from programs import ROOT, TBE, WORKER, run, summary, train

JOBS = Path(os.environ.get("TBE_REAL_JOBS", ROOT.parent / "shared/jobs"))


@pytest.mark.parametrize(
    ("name", "least_auc", "samples"), [("movietweetings", 0.750, 80_000), ("criteo", 0.725, 15_799)]
)
def test_every_sharding_reaches_the_auc_of_a_pytorch_model(tmp_path, name, least_auc, samples):
    job = JOBS / f"{name}.toml"
    if not job.exists():
        pytest.skip("the data is not on this machine")
    aucs = []
    kinds = [(2, "table"), (3, "row"), (2, "replicated"), (3, "column"), (4, "host"), (4, "auto")]
    for ranks, sharding in [(1, "table"), *kinds]:
        out = tmp_path / f"{sharding}-{ranks}"
        train(job, out, f"tables.*.sharding={sharding}", "hardware.ranks_per_host=2", ranks=ranks)
        planned = {
            table["sharding"] for table in json.loads((out / "plan.json").read_text())["tables"]
        }
        assert sharding == "auto" or planned == {sharding}
        assert summary(out)["samples"] == samples
        aucs.append(summary(out)["eval"]["auc"])
    assert least_auc <= min(aucs) <= max(aucs) <= min(aucs) + 0.003


@pytest.mark.parametrize("ranks", [1, 3])
def test_shampoo_needs_no_other_setting(out, ranks):
    if not JOBS.exists():
        pytest.skip("the data is not on this machine")
    train(JOBS / "criteo.toml", out, "dense_optimizer.type=shampoo", ranks=ranks)
    assert summary(out)["eval"]["auc"] >= 0.725


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 0.005), ("bf16", 0.005), ("int8", 0.01)])
def test_narrow_tables_keep_the_auc_of_float32(out, precision, bound):
    job = JOBS / "movietweetings.toml"
    if not job.exists():
        pytest.skip("the data is not on this machine")
    train(job, out.with_name("wide"))
    wide = summary(out.with_name("wide"))["eval"]["auc"]
    train(job, out, f"tables.*.precision={precision}")
    assert 0 < abs(summary(out)["eval"]["auc"] - wide) <= bound


@pytest.mark.parametrize("name", ["movietweetings", "criteo"])
def test_an_exchange_in_bf16_keeps_the_auc(tmp_path, name):
    if not JOBS.exists():
        pytest.skip("the data is not on this machine")
    results = []
    for precision in ("fp32", "bf16"):
        out = tmp_path / precision
        train(JOBS / f"{name}.toml", out, f"runtime.exchange_precision={precision}", ranks=2)
        results.append(summary(out)["eval"])
    assert results[0] != results[1]
    assert results[1]["auc"] == pytest.approx(results[0]["auc"], abs=0.002)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("movietweetings", "movietweetings/ratings.csv.gz"),
        ("criteo", "criteo/kaggle-sample.tsv.gz"),
    ],
)
def test_a_job_from_init_does_as_well_as_a_tuned_one(tmp_path, out, name, file):
    if not JOBS.exists():
        pytest.skip("the data is not on this machine")
    train(JOBS / f"{name}.toml", tmp_path / "tuned")
    (tmp_path / "job.toml").write_text(run(TBE, "init", JOBS.parent / "data" / file).stdout)
    train(tmp_path / "job.toml", out)
    assert summary(out)["eval"]["auc"] > summary(tmp_path / "tuned")["eval"]["auc"] - 0.01


def test_criteo_rows_train_or_are_scored_however_they_were_saved(tmp_path, out):
    if not JOBS.exists():
        pytest.skip("the data is not on this machine")
    train(JOBS / "criteo.toml", out)
    files = sorted((JOBS.parent / "data/criteo/spellings").iterdir())
    assert len(files) == 9
    for file in files:
        printed = run(WORKER, "predict", out, file, "--out", tmp_path / "scores.csv").stdout
        assert ("AUC" in printed) == ("unlabelled" not in file.name)
        if "AUC" in printed:
            train(JOBS / "criteo.toml", tmp_path / file.name, f"data.train={file}")
            (tmp_path / "job.toml").write_text(run(TBE, "init", file).stdout)
            train(tmp_path / "job.toml", tmp_path / f"{file.name}-init")
