import gzip
import json
import os
import pty
import re
import subprocess

import pytest

from programs import (
    BUILD,
    MPIRUN,
    ROOT,
    TBE,
    eval_figures,
    history,
    on_ranks,
    run,
    summary,
    train,
    training,
)


def test_the_demo_learns_most_of_the_planted_signal(tmp_path):
    output = run(ROOT / "examples/demo/run", BUILD, tmp_path, 400_000).stdout
    auc, best = map(float, re.search(r"AUC ([\d.]+); the best .* ([\d.]+)", output).groups())
    assert 0.5 + 0.7 * (best - 0.5) < auc < best


@pytest.mark.parametrize(
    ("ranks", "sharding"), [(2, "table"), (3, "row"), (2, "replicated"), (3, "column"), (2, "host")]
)
def test_any_ranks_and_sharding_train_the_same_model(job, tmp_path, ranks, sharding):
    one, many = tmp_path / "one", tmp_path / "many"
    train(job, one, "train.epochs=2")
    train(job, many, "train.epochs=2", f"tables.*.sharding={sharding}", ranks=ranks)
    result = summary(many)
    assert (result["steps"], result["samples"], result["world_size"]) == (16, 8000, ranks)
    assert eval_figures(many) == pytest.approx(eval_figures(one), abs=2e-4)
    assert [line["loss"] for line in history(many)] == pytest.approx(
        [line["loss"] for line in history(one)], abs=1e-4
    )
    plan = json.loads((many / "plan.json").read_text())
    assert {table["sharding"] for table in plan["tables"]} == {sharding}


def test_padded_lists_train_the_model_of_the_bare_lists(tmp_path):
    job = tmp_path / "job.toml"
    table = 'name = "seen", rows = 5, dim = 4, ids = "index", pooling = "mean", padding_id = -1'
    job.write_text(f'data = {{train = "data.csv"}}\ntables = [{{{table}}}]')

    def losses(name, *settings):
        train(job, tmp_path / name, "train.batch_size=8", *settings, ranks=2)
        return [line["loss"] for line in history(tmp_path / name)]

    rows = [f"{row % 2},{row % 5}|{row % 3}" for row in range(64)]
    (tmp_path / "data.csv").write_text("label,seen\n" + "\n".join(rows))
    bare = losses("bare")
    (tmp_path / "data.csv").write_text("label,seen\n" + "|-1|-1\n".join(rows))
    run(TBE, "convert", "--config", job, "--out", tmp_path / "shards")
    assert losses("padded") == losses("converted", f"data.train={tmp_path}/shards") == bare


@pytest.mark.parametrize(("ranks", "parts"), [(1, 3), (2, 300)])
def test_micro_batches_train_the_model_of_whole_batches(job, tmp_path, ranks, parts):
    whole, split = tmp_path / "whole", tmp_path / "split"
    train(job, whole)
    train(job, split, f"train.micro_batches={parts}", ranks=ranks)
    assert eval_figures(split) == pytest.approx(eval_figures(whole), abs=2e-4)
    assert [line["loss"] for line in history(split)] == pytest.approx(
        [line["loss"] for line in history(whole)], abs=1e-4
    )


def test_the_pipeline_changes_no_bit(job, tmp_path):
    results = []
    for pipeline in ("true", "false"):
        out = tmp_path / pipeline
        train(job, out, f"train.pipeline={pipeline}", "train.eval_every_steps=3", ranks=3)
        results.append([(line["loss"], line.get("eval")) for line in history(out)])
    assert results[0] == results[1]


@pytest.mark.parametrize("cell", ["many", "10"])
def test_bad_data_in_the_next_batch_lets_this_step_end_and_be_saved(tmp_path, out, cell):
    (tmp_path / "data.csv").write_text("label,id\n" + "1,3\n" * 9 + f"0,{cell}\n")
    job = tmp_path / "job.toml"
    job.write_text(
        'data = {train = "data.csv"}\ntables = [{name = "id", rows = 9, dim = 2, ids = "index"}]'
    )
    train(job, out, "train.batch_size=4", "checkpoint.every_steps=2", ranks=2, status=2)
    assert [line["step"] for line in history(out)] == [1, 2]
    assert [each.name[-6:] for each in (out / "checkpoints").glob("*step*")] == ["step-2"]


def test_uneven_files_give_each_sample_once(job, out):
    header, *rows = (job.parent / "clicks.csv").read_text().splitlines(keepends=True)
    parts = job.parent / "parts"
    parts.mkdir()
    (parts / "a").write_text(header + "".join(rows[:9]))
    (parts / "b").write_bytes(gzip.compress((header + "".join(rows[9:13])).encode()))
    (parts / "c").write_text(header)
    train(job, out, f"data.train={parts}", "data.holdout=0", "train.batch_size=8", ranks=3)
    assert [line["samples"] for line in history(out)] == [8, 13]
    assert summary(out)["eval"] is None


def test_the_resolved_job_repeats_the_run_bit_for_bit(job, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train(job, first, "seed=9", "optimizer.schedule=linear", "optimizer.warmup_steps=2", ranks=2)
    assert "has no effect" not in train(first / "job.toml", second, ranks=2).stderr
    assert summary(second)["eval"] == summary(first)["eval"]
    rates = [line["learning_rate"] for line in history(second)]
    assert rates == pytest.approx([0.05 * share / 6 for share in (3, 6, 6, 5, 4, 3, 2, 1)])


def test_evaluating_on_the_way_changes_nothing(job, tmp_path):
    plain, watched = tmp_path / "plain", tmp_path / "watched"
    train(job, plain, "train.max_steps=7")
    train(job, watched, "train.max_steps=7", "train.eval_every_steps=3")
    assert [line["step"] for line in history(watched) if "eval" in line] == [3, 6, 7]
    assert summary(watched)["eval"] == summary(plain)["eval"]


def test_skipped_ids_are_counted_over_all_ranks(job, out):
    (job.parent / "clicks.csv").write_text(
        "label,price,user,item,tags\n" + "1,1,-1,2,3|4096\n0,1,1,2,3\n" * 5
    )
    done = train(job, out, "tables.*.ids=index", "runtime.bad_ids=skip", ranks=2)
    assert summary(out)["bad_ids"] == 8
    assert done.stderr.count("8 ids") == 1


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(job, out, ranks):
    piped = train(job, out, ranks=ranks).stdout
    assert piped.count("step 8/8  loss") == 1
    assert "\x1b" not in piped

    ours, theirs = pty.openpty()
    command = list(map(str, on_ranks(ranks) + training(job, out.with_name("shown"))))
    subprocess.run(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}, timeout=300)
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert re.search(r"\r\[#+\] 100%  loss [\d.]+  \d+ samples/s  0:00:00 left", shown)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no core could lie idle")
def test_a_pinned_rank_keeps_to_its_core_and_says_how_to_free_the_others(job, out):
    done = run(
        *MPIRUN, "-n", 1, "--bind-to", "hwthread", *training(job, out, "runtime.backend=cpu")
    )
    assert summary(out)["threads"] == 1
    assert re.search("lie idle.*--bind-to none", done.stderr)
    assert "idle" not in train(job, out).stderr
