"""The worker's checkpoints, `tbe inspect` and `tbe export`."""

import json
import shutil

import pytest

from live import LONG_ALONE, checkpoints, events, exported, running, saved_steps
from programs import (
    SHAMPOO,
    TBE,
    WORKER,
    errors,
    eval_figures,
    history,
    on_ranks,
    run,
    summary,
    train,
    training,
)

#: 24 steps, with rates that do not depend on how many a job is to take.
STEADY = ["train.epochs=3", "dense_optimizer.total_steps=24", "tables.*.rows=999"]


def figures(out):
    lines = [(line["step"], line["samples"], line["learning_rate"]) for line in history(out)]
    return lines, summary(out)["samples"], summary(out)["eval"]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (1, ["optimizer.type=adam", "tables.item.precision=int8", "train.micro_batches=2"]),
        (3, ["tables.user.placement=cached", "tables.tags.precision=bf16"]),
        (3, [*SHAMPOO, "dense_optimizer.momentum=0.5"]),
    ],
)
def test_a_resumed_run_ends_as_the_unbroken_one(job, tmp_path, out, ranks, settings):
    whole = tmp_path / "whole"
    settings = [*STEADY, *settings, "checkpoint.every_steps=11", "train.log_every_steps=3"]
    train(job, whole, *settings, ranks=ranks)
    assert saved_steps(whole) == [11, 22, 24]

    shutil.copytree(whole, out)
    for later in checkpoints(out)[1:]:
        shutil.rmtree(later)
    with (out / "history.jsonl").open("a") as lines:
        lines.write('{"step": 2')
    assert "from the checkpoint of step 11" in train(job, out, *settings, ranks=ranks).stdout
    assert exported(out) == exported(whole)
    assert figures(out) == figures(whole)
    losses = [[line["loss"] for line in history(each)] for each in (out, whole)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-12)


@pytest.mark.parametrize("settings", [STEADY, STEADY + SHAMPOO])
def test_other_ranks_and_shardings_go_on_from_the_same_state(job, tmp_path, out, settings):
    whole = tmp_path / "whole"
    train(job, whole, *settings)
    train(job, out, *settings, "train.max_steps=9", "tables.*.sharding=row", ranks=4)
    train(job, out, *settings, "train.max_steps=17", "tables.*.sharding=table", ranks=3)
    train(job, out, *settings)
    assert [line["samples"] for line in history(out)] == [
        line["samples"] for line in history(whole)
    ]
    assert eval_figures(out) == pytest.approx(eval_figures(whole), abs=2e-4)


def test_the_same_ranks_keep_their_plan(job, out):
    def places():
        return [table["ranks"] for table in json.loads((out / "plan.json").read_text())["tables"]]

    train(job, out, "tables.*.sharding=table", ranks=2)
    first = places()
    train(job, out, "tables.*.sharding=auto", "train.epochs=2", ranks=2)
    assert places() == first
    done = train(job, out, "tables.*.sharding=row", "train.epochs=3", ranks=2)
    assert "gets a new plan" in done.stderr
    assert all(len(ranks) == 2 for ranks in places())


def test_a_finished_run_stays_as_it_is_and_only_the_last_few_checkpoints_are_kept(job, out):
    settings = [*STEADY, "checkpoint.every_steps=4", "checkpoint.keep=2"]
    train(job, out, *settings)
    before = summary(out), history(out), checkpoints(out)
    train(job, out, *settings)
    assert (summary(out), history(out), checkpoints(out)) == before
    assert saved_steps(out) == [20, 24]


def test_checkpoints_also_come_by_the_clock(job, out):
    train(job, out, *STEADY, "checkpoint.every_seconds=1e-9", ranks=2)
    steps = saved_steps(out)
    assert len(steps) == 3
    assert steps[-1] == 24


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tables.item.rows=1000", 'table "item" is 999 rows of dim 16 in fp32 in the checkpoint'),
        ("data.dense=[]", "data.dense has 1 column in the checkpoint, and 0 in this job"),
        ("optimizer.type=adam", "optimizer.type is rowwise_adagrad in the checkpoint"),
        ("model.top=[8]", "model.top is [64] in the checkpoint, and [8] in this job"),
        ("train.batch_size=100", "train.batch_size is 512 in the checkpoint"),
        ("data.holdout=0.5", "it was trained on 4000 samples, and this job has 2500"),
        ("train.max_steps=3", "it is at step 24, and this job has only 3"),
    ],
)
def test_another_job_is_refused_by_name_and_changes_nothing(job, out, setting, cause):
    train(job, out, *STEADY)
    before = summary(out), (out / "job.toml").read_text(), checkpoints(out)
    [message] = errors(train(job, out, *STEADY, setting, status=2).stderr)
    assert cause in message
    assert (summary(out), (out / "job.toml").read_text(), checkpoints(out)) == before


@pytest.mark.parametrize("setting", ["grafting=adagrad", "max_preconditioner_dim=7"])
def test_shampoo_refuses_state_that_means_something_else(job, out, setting):
    train(job, out, *STEADY, *SHAMPOO, "train.max_steps=2")
    done = train(job, out, *STEADY, *SHAMPOO, f"dense_optimizer.{setting}", status=2)
    assert setting.split("=")[0] in errors(done.stderr)[0]


def test_a_run_resumes_after_a_row_is_mended_but_not_on_other_data(job, out):
    data = job.parent / "clicks.csv"
    header, *rows = data.read_text().splitlines(keepends=True)
    data.write_text("".join([header, *rows[:3000], "broken\n", *rows[3001:]]))
    train(job, out, "checkpoint.every_steps=2", status=2)
    data.write_text("".join([header, *reversed(rows)]))
    assert "--init-from" in train(job, out, status=2).stderr
    data.write_text("".join([header, *rows]))
    assert "from the checkpoint of step 5" in train(job, out).stdout


def test_init_from_takes_the_model_and_its_state_and_begins_the_schedules_anew(job, tmp_path, out):
    first, whole = tmp_path / "first", tmp_path / "whole"
    adam = ["optimizer.type=adam", "dense_optimizer.schedule=constant", "tables.*.rows=999"]
    train(job, whole, *adam, "train.epochs=2")
    train(job, first, *adam)
    run(*training(job, out, *adam), "--init-from", first)
    assert exported(out) == exported(whole)
    assert (summary(out)["steps"], summary(out)["eval"]) == (8, summary(whole)["eval"])
    assert "before --init-from" in run(*training(job, out, *adam), "--init-from", first).stdout

    # The first step of a linear decline has the full rate, and the ninth would have none.
    short = [*adam, "train.max_steps=1"]
    run(*training(job, tmp_path / "flat", *short), "--init-from", first)
    run(
        *training(job, tmp_path / "linear", *short, "optimizer.schedule=linear"),
        "--init-from",
        first,
    )
    assert exported(tmp_path / "linear") == exported(tmp_path / "flat") != exported(first)
    assert (
        "no checkpoint"
        in run(*training(job, tmp_path / "x"), "--init-from", job.parent, status=2).stderr
    )


def truncate(checkpoint):
    with (checkpoint / "rank-00001.safetensors").open("r+b") as file:
        file.truncate(5000)


def flip(checkpoint):
    content = bytearray((file := checkpoint / "rank-00000.safetensors").read_bytes())
    content[len(content) // 2] ^= 4
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "says"),
    [
        (truncate, "rank-00001.safetensors is damaged: it has 5000 bytes"),
        (flip, "rank-00000.safetensors is damaged: the checksum of its rows"),
        (lambda path: (path / "manifest.json").unlink(), "manifest.json is damaged: it is missing"),
    ],
)
def test_damage_is_told_and_the_job_goes_on_from_the_checkpoint_before(job, out, harm, says):
    settings = [*STEADY, "checkpoint.every_steps=20", "checkpoint.keep=2"]
    train(job, out, *settings, ranks=2)
    tables = exported(out)
    harm(checkpoints(out)[-1])
    assert says in run(TBE, "inspect", out, status=1).stdout
    done = run(TBE, "export", out, out / "earlier.safetensors")
    assert says in done.stderr
    assert "of step 20" in done.stdout

    done = train(job, out, *settings, ranks=2)
    assert says in done.stderr
    assert "from the checkpoint of step 20" in done.stdout
    assert exported(out) == tables
    assert saved_steps(out) == [20, 24]
    assert len(list(out.glob("checkpoints/damaged-*"))) == 1


def test_a_run_with_no_sound_checkpoint_never_starts_afresh(job, out):
    train(job, out, *STEADY)
    flip(checkpoints(out)[-1])
    for _ in range(2):
        [message] = errors(train(job, out, *STEADY, ranks=2, status=2).stderr)
        assert "no sound checkpoint" in message
    shutil.rmtree(out / "checkpoints")
    assert "starts at step 0" in train(job, out, *STEADY).stderr


def test_a_newer_format_is_refused_and_left_alone(job, out):
    train(job, out, *STEADY, "checkpoint.every_steps=20")
    manifest = checkpoints(out)[-1] / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 5}))
    assert "format version 5" in train(job, out, *STEADY, status=2).stderr
    assert "format version 5" in run(TBE, "export", out, out / "tables", status=2).stderr
    assert saved_steps(out) == [20, 24]


def test_a_disk_that_fills_up_loses_no_checkpoint(job, small_disk):
    out = small_disk / "run"
    settings = [*STEADY, "checkpoint.every_steps=4", "checkpoint.keep=9"]
    done = train(job, out, *settings, ranks=2, status=1)
    [message] = errors(done.stderr)
    assert "step 24 was not saved" in message
    assert "No space left" in message
    assert "warning: step 20 was not saved" in done.stderr
    assert events(out, "checkpoint_failure")
    assert saved_steps(out)[0] == 4
    assert sorted((out / "checkpoints").iterdir()) == checkpoints(out)
    run(TBE, "inspect", out)
    run("mount", "-o", "remount,size=9m", small_disk)
    assert "resumed" in train(job, out, *STEADY).stdout


def test_ranks_that_do_not_share_the_folder_are_refused_at_the_start(job, tmp_path):
    script = 'exec "$@" --out "$0/$OMPI_COMM_WORLD_RANK"'
    worker = [WORKER, "--config", job, "--set=runtime.timeout_seconds=6"]
    [message] = errors(run(*on_ranks(2), "sh", "-c", script, tmp_path, *worker, status=2).stderr)
    assert "all hosts must share that folder (on rank 1)" in message


def test_inspect_describes_the_checkpoints(job, out):
    train(job, out, *STEADY, "checkpoint.every_steps=20", ranks=2)
    latest, earlier = json.loads(run(TBE, "inspect", out, "--json").stdout)["checkpoints"]
    assert (latest["step"], latest["samples"], latest["ranks"], earlier["step"]) == (
        24,
        12000,
        2,
        20,
    )
    assert latest["tables"][0] == {
        "name": "user",
        "rows": 999,
        "has_keys": False,
        "dim": 16,
        "precision": "fp32",
        "optimizer": "rowwise_adagrad",
        "shards": 2,
    }
    text = run(TBE, "inspect", earlier["path"]).stdout
    assert "step 20, a dense model" in text
    assert "999 16 fp32 rowwise_adagrad 2 user" in " ".join(text.split())
    assert "no checkpoint" in run(TBE, "inspect", job.parent, status=2).stderr


def test_the_benchmark_times_both_ways_and_leaves_nothing(tmp_path):
    sizes = ["--tables", 2, "--rows", 1000, "--steps", 1, "--folder", tmp_path, "--json"]
    result = json.loads(run(*on_ranks(2), WORKER, "bench", "--stage", "checkpoint", *sizes).stdout)
    assert result["bytes"] == pytest.approx(2 * 1000 * 129 * 4, rel=0.01)
    assert all(
        result[f"{name}_seconds"] > 0 for name in ("save", "load", "plain_write", "plain_read")
    )
    assert not list(tmp_path.iterdir())
    assert "no effect" in run(WORKER, "bench", "--folder", tmp_path, status=2).stderr


def test_other_evaluation_data_is_evaluated_anew(job, out):
    data = job.parent / "clicks.csv"
    (job.parent / "few.csv").write_text("".join(data.read_text().splitlines(keepends=True)[:101]))
    for name, samples in [("clicks.csv", 5000), ("few.csv", 100)]:
        train(job, out, *STEADY, "data.holdout=0", f"data.eval={job.parent / name}")
        assert summary(out)["eval"]["samples"] == samples


def test_doubtful_ways_to_go_on_get_a_warning(job, tmp_path, out):
    train(job, out, "tables.*.rows=999")
    again = train(out / "job.toml", out, "train.epochs=2")
    assert "dense_optimizer.total_steps is 8, so its rate is 0 for the last 8 steps" in again.stderr
    swapped = training(job, tmp_path / "new", "tables.*.rows=999", "tables.user.features=item")
    assert 'now reads "item" in place of "user"' in run(*swapped, "--init-from", out).stderr
    assert "is part of the run" in run(TBE, "export", out, out / "job.toml", status=2).stderr


def test_a_history_that_the_disk_does_not_take_leaves_the_job_running(job, out):
    with running(training(job, out, *LONG_ALONE), out) as live:
        live.hold()
        (out / "history.jsonl").unlink()
        (out / "history.jsonl").symlink_to("/dev/full")
        live.tbe("resume")
        assert live.ends().count("No space left") == 1
    assert summary(out)["steps"] == 4000
