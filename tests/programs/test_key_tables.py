"""Jobs whose tables have keys."""

import csv
import json
import re

import pytest

from live import exported, exported_keys
from programs import TBE, WORKER, errors, eval_figures, run, train

KEYS = ["tables.*.ids=key", "tables.*.rows=0", "train.batch_size=100"]
EVICTING = [*KEYS, "tables.user.rows=300", "tables.item.min_count=2", "tables.tags.expire_steps=2"]


def test_each_distinct_id_gets_a_row(job, clicks, out):
    train(job, out, *KEYS, ranks=2)
    trained = list(csv.DictReader(clicks.read_text().splitlines()))[:4000]
    tables = json.loads(run(TBE, "inspect", out, "--json").stdout)["checkpoints"][0]["tables"]
    for table in tables:
        ids = {each for row in trained for each in row[table["name"]].split("|") if each}
        assert (table["has_keys"], table["rows"]) == (True, len(ids))


def test_the_keys_do_not_depend_on_the_ranks_the_plan_or_the_pipeline(job, tmp_path):
    train(job, first := tmp_path / "first", *EVICTING)
    assert 270 <= len(exported_keys(first)["embedding_bags.user.keys"]) / 8 <= 300
    for ranks, *settings in [
        (2, "train.pipeline=false", "train.micro_batches=3"),
        (3, "tables.*.sharding=row", "runtime.deduplicate_ids=true", "tables.*.placement=cached"),
        (4, "tables.*.sharding=host", "hardware.ranks_per_host=2"),
    ]:
        train(job, out := tmp_path / str(ranks), *EVICTING, *settings, ranks=ranks)
        assert exported_keys(out) == exported_keys(first)
        assert eval_figures(out) == pytest.approx(eval_figures(first), abs=1e-3)


def test_sample_shards_give_the_exported_keys_their_text(job, tmp_path):
    train(job, tmp_path / "text", *KEYS)
    run(TBE, "convert", "--config", job, "--out", tmp_path / "shards")
    train(job, tmp_path / "converted", *KEYS, f"data.train={tmp_path / 'shards'}")
    assert exported(tmp_path / "converted") == exported(tmp_path / "text")


def test_at_the_budget_the_job_saves_and_ends_and_then_resumes_with_more(job, tmp_path, out):
    settings = [*KEYS, "tables.*.dim=2048", "train.batch_size=20", "model.top=[]"]
    plan = run(TBE, "plan", "--config", job, "-n", 2, "--json", *(f"--set={s}" for s in settings))
    budget = max(rank["total_bytes"] for rank in json.loads(plan.stdout)["ranks"]) + 4_000_000
    ended = train(job, out, *settings, f"runtime.memory_budget={budget}", ranks=2, status=2)
    [error] = errors(ended.stderr)
    assert re.search(r"no room for more keys.*expire_steps.*The run is saved at step \d", error)
    assert "resumed from" in train(job, out, *settings, ranks=2).stdout
    train(job, tmp_path / "whole", *settings, ranks=2)
    assert exported(out) == exported(tmp_path / "whole")


def test_predict_says_how_many_ids_had_no_row(job, clicks, tmp_path, out):
    train(job, out, *KEYS)
    rows = list(csv.DictReader(clicks.read_text().splitlines()))[:200]
    for number, row in enumerate(rows):
        row["user"] = "other " + row["user"]
        row["item"] = "new" if number < 50 else row["item"]
    with (new := tmp_path / "new.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    done = run(WORKER, "predict", out, new, "--out", tmp_path / "scores.csv")
    assert '100.0% of 200 ids had no row in table "user"' in done.stdout
    assert '25.0% of 200 ids had no row in table "item"' in done.stdout
    assert re.findall(r'table "(\w+)" knows almost none', done.stderr) == ["user"]
