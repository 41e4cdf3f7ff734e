"""Narrow, offloaded and cached tables in the worker."""

import json
import re

import pytest

from programs import WORKER, errors, history, run, summary, train, training


def losses(out):
    return [line["loss"] for line in history(out)]


def test_placement_changes_no_bit_of_a_run(job, tmp_path):
    settings = ["tables.*.sharding=row", "tables.user.precision=bf16", "tables.tags.precision=int8"]
    plain, moved, again = (tmp_path / name for name in ("plain", "moved", "again"))
    train(job, plain, *settings, ranks=2)
    settings += ["tables.*.placement=cached", "tables.item.placement=offloaded"]
    settings += [
        "cache.algorithm=lfu",
        "cache.fraction=0.002",
        f"runtime.offload_folder={tmp_path}",
    ]
    train(job, moved, *settings, ranks=2)
    assert "has no effect" not in train(moved / "job.toml", again, ranks=2).stderr
    assert losses(plain) == losses(moved) == losses(again)
    assert summary(plain)["eval"] == summary(moved)["eval"]
    assert all(
        rank["cache_bytes"] for rank in json.loads((again / "plan.json").read_text())["ranks"]
    )


def test_what_a_refusal_proposes_runs(job, out):
    budget = "runtime.memory_budget=64MiB"
    [message] = errors(train(job, out, budget, "tables.user.rows=1e6", status=2).stderr)
    proposals = re.findall(r'(precision|placement) = "(\w+)" for "(\w+)"[,.]', message)
    assert len(proposals) == 3
    for key, value, table in proposals:
        train(job, out / value, budget, "tables.user.rows=1e6", f"tables.{table}.{key}={value}")


def test_cache_settings_without_a_cached_table_get_a_warning(job, out):
    assert "cache.fraction has no effect" in train(job, out, "cache.fraction=0.5").stderr


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("folder", ["missing", "job.toml"])
def test_a_folder_that_takes_no_files_is_refused(job, out, ranks, folder):
    settings = ["tables.user.placement=cached", f"runtime.offload_folder={job.parent / folder}"]
    [message] = errors(train(job, out, *settings, ranks=ranks, status=2).stderr)
    assert re.search(f"cannot offload tables to .*{folder}", message)


@pytest.mark.parametrize(("budget", "status", "says"), [(0, 2, "of disk"), ("1e18", 1, "No space")])
def test_a_disk_that_is_too_small_is_refused(job, out, budget, status, says):
    settings = ["tables.user.placement=offloaded", "tables.user.rows=4e9", "tables.user.dim=8192"]
    done = train(job, out, *settings, f"runtime.offload_budget={budget}", status=status)
    assert says in errors(done.stderr)[0]


def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal(job, out):
    worker = training(job, out, "tables.user.placement=offloaded")
    assert (
        "File too large" in errors(run("prlimit", "--fsize=1000000", *worker, status=1).stderr)[0]
    )


def test_a_cached_table_of_four_times_the_budget_trains_within_it():
    sizes = ["--tables", 1, "--rows", 1 << 19, "--bag", 4, "--zipf", 1.05, "--warmup", 100]
    command = [WORKER, "bench", *sizes, "--placement", "cached", "--memory-budget", "64MiB"]
    result = json.loads(run(*command, "--json").stdout)
    assert result["offloaded_bytes"] >= 4 * result["budget_bytes"]
    assert 0 < result["miss_rate"] < 0.6
    if "libasan" not in run("readelf", "--dynamic", WORKER).stdout:
        assert 0.2 * result["offloaded_bytes"] < result["anonymous_bytes"] < result["budget_bytes"]
