"""A run knows what it has trained on, and its files describe the model beside them."""

import gzip
import json
import os
import shutil
import signal

import pytest

from live import ENDLESS, LONG, LONG_ALONE, exported, launching, running, saved_steps
from programs import TBE, WORKER, contents, errors, run, summary, train, training, with_odd_rank

#: 40 steps to an epoch.
SMALL = ["tables.*.rows=999", "train.batch_size=100", "dense_optimizer.schedule=constant"]


def flipped(text, rows=slice(None)):
    header, *lines = text.splitlines(keepends=True)
    lines[rows] = [str(1 - int(line[0])) + line[1:] for line in lines[rows]]
    return "".join([header, *lines])


@pytest.fixture
def data(job):
    return job.parent / "clicks.csv"


@pytest.fixture
def shard(job, tmp_path):
    run(TBE, "convert", "--config", job, "--out", tmp_path / "shards")
    return tmp_path / "shards/part-000000.safetensors"


def refusal(job, out, *settings, ranks=1):
    before = contents(out)
    [message] = errors(train(job, out, *settings, ranks=ranks, status=2).stderr)
    assert contents(out) == before
    return message


def move_over(file, content):
    """With the times of the old one, as `cp -p` and `rsync` leave them."""
    file.with_name("other").write_bytes(content)
    shutil.copystat(file, file.with_name("other"))
    file.with_name("other").replace(file)


@pytest.mark.parametrize("swap", [move_over, lambda file, content: file.write_bytes(content)])
def test_text_that_is_swapped_under_a_job_is_not_trained_on(job, data, tmp_path, out, swap):
    right = data.read_text()
    with running(training(job, out, *LONG_ALONE), out) as live:
        live.hold(lambda now: now["step"] > 0)
        swap(data, flipped(right).encode())
        live.tbe("resume")
        assert "clicks.csv has changed" in errors(live.ends(status=2))[0]
    assert "has trained on has changed" in refusal(job, out, *LONG_ALONE)
    data.write_text(right)
    assert f"of step {saved_steps(out)[-1]}\n" in train(job, out, *LONG_ALONE).stdout
    train(job, tmp_path / "whole", *LONG_ALONE)
    assert exported(out) == exported(tmp_path / "whole")


def flip_last_label(content):
    return content[:-1500] + bytes([1 - content[-1500]]) + content[-1499:]


@pytest.mark.parametrize("change", [flip_last_label, lambda content: b""], ids=["flipped", "cut"])
def test_a_shard_that_is_rewritten_under_a_job_ends_it_at_a_checkpoint(shard, out, change):
    command = training(shard.with_name("_job.toml"), out, *ENDLESS, "train.shuffle=true")
    with running(command, out) as live:
        step = live.hold(lambda now: now["step"] > 0)["step"]
        shard.write_bytes(change(shard.read_bytes()))
        live.tbe("resume")
        assert "safetensors has changed" in errors(live.ends(status=2))[0]
    assert saved_steps(out) >= [step]


def test_the_same_text_written_anew_or_added_to_does_not_disturb_a_job(job, data, tmp_path, out):
    train(job, tmp_path / "whole", *LONG, ranks=2)
    with running(launching(job, out, *LONG), out) as live:
        pid = live.hold_past_a_checkpoint()["ranks"][1]["pid"]
        move_over(data, data.read_bytes() + b"1,u1,i1,,1\n" * 999)
        live.tbe("resume")
        os.kill(pid, signal.SIGKILL)
        assert "its new rows are left out" in live.ends()
    assert exported(out) == exported(tmp_path / "whole")


@pytest.mark.parametrize("saves", [0, 200])
def test_a_restart_uses_the_files_that_the_job_began_with(job, data, tmp_path, out, saves):
    (tmp_path / "days").mkdir()
    shutil.copy(data, tmp_path / "days/day1.csv")
    settings = [*LONG, f"data.train={tmp_path}/days", f"checkpoint.every_steps={saves}"]
    train(job, tmp_path / "whole", *settings, ranks=2)
    with running(launching(job, out, *settings), out) as live:
        status = live.hold_past_a_checkpoint() if saves else live.hold()
        (tmp_path / "days/day2.csv").write_text(flipped(data.read_text()))
        os.kill(status["ranks"][1]["pid"], signal.SIGKILL)
        live.tbe("resume")
        assert "leaves out " + str(tmp_path / "days/day2.csv") in live.ends()
    assert exported(out) == exported(tmp_path / "whole")
    assert "of 1000 labelled" in run(WORKER, "predict", out, "--out", tmp_path / "s.csv").stdout
    run(*training(job, tmp_path / "next", *settings, "train.epochs=1"), "--init-from", out)
    assert summary(tmp_path / "next")["samples"] == 8000


@pytest.mark.parametrize("ranks", [1, 3])
def test_exactly_the_rows_that_it_has_trained_on_must_stay(job, data, out, ranks):
    right = data.read_text()
    train(job, out, *SMALL, "train.max_steps=10", ranks=2)
    for rows in (slice(1, 200), slice(999, 1000)):
        data.write_text(flipped(right, rows))
        assert "within the first 1000 samples" in refusal(job, out, *SMALL, ranks=ranks)
    data.write_text(right.replace("user,item", "item,user", 1))
    assert "--init-from" in refusal(job, out, *SMALL)
    data.write_text(flipped(right, slice(1000, None)))
    train(job, out, *SMALL, "train.max_steps=45", "train.epochs=2", ranks=ranks)

    mended = flipped(right, slice(1000, 4000))
    data.write_bytes(gzip.compress(flipped(mended, slice(3999, 4000)).encode()))
    assert "within the first 4000 samples" in refusal(job, out, *SMALL, "train.epochs=2")
    data.write_bytes(gzip.compress(mended.replace("\n", "\r\n").encode("utf-16")))
    assert "of step 45" in train(job, out, *SMALL, "train.epochs=2").stdout


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_shards_are_known_by_their_samples_wherever_they_lie(shard, tmp_path, out, shuffle):
    settings = [*SMALL, f"train.shuffle={shuffle}", "train.epochs=2"]
    train(shard.with_name("_job.toml"), out, *settings, "train.max_steps=44")
    moved = shutil.copytree(shard.parent, tmp_path / "moved")
    move_over(shard, flip_last_label(shard.read_bytes()))
    assert "has changed" in refusal(shard.with_name("_job.toml"), out, *settings)
    assert "of step 44" in train(moved / "_job.toml", out, *settings, ranks=2).stdout


@pytest.mark.parametrize(
    "setting",
    [
        "data.decimal=comma",
        "data.quotes=false",
        "data.encoding=latin1",
        "data.id_text=literal",
        "data.order=bytes",
        "tables.tags.separator=,",
    ],
)
def test_a_setting_that_changes_what_the_bytes_mean_is_refused(job, data, out, setting):
    data.write_text("label,user,item,tags,price\n" + "1,u1,i1,a|b,1.234\n0,u2,i1,a,2.500\n" * 500)
    train(job, out, *SMALL, "train.max_steps=2")
    assert setting.split("=")[0] + " is " in refusal(job, out, *SMALL, setting)


@pytest.mark.parametrize(
    ("line", "says"), [(9, "bytes in data.train (hash"), (90_000, "has changed")]
)
def test_ranks_whose_copies_of_the_data_differ_are_refused(job, data, tmp_path, out, line, says):
    header, rows = data.read_text().split("\n", 1)
    data.write_text(header + "\n" + rows * 20)
    (tmp_path / "copy.csv").write_text(
        flipped(data.read_text(), slice(line // 2, line, 1 + line // 100))
    )
    usual = training(job, out, *SMALL)
    done = run(
        *with_odd_rank(2, usual, [*usual, f"--set=data.train={tmp_path}/copy.csv"]), status=2
    )
    assert says in errors(done.stderr)[0]


@pytest.mark.parametrize(
    "setting",
    ["optimizer.learning_rate=0.5", "tables.user.max_norm=1", "dense_optimizer.warmup_steps=3"],
)
def test_a_finished_run_is_not_said_to_be_trained_otherwise(job, tmp_path, out, setting):
    train(job, out, *SMALL)
    before = contents(out)
    assert "already finished" in train(job, out, *SMALL, "runtime.threads=1", ranks=2).stdout
    assert contents(out) == before
    assert "raise train.epochs" in refusal(job, out, *SMALL, setting)
    assert "trained on 8000 samples" in train(job, out, *SMALL, setting, "train.epochs=2").stdout


def test_a_job_that_saves_nothing_leaves_the_description_of_the_model_alone(job, out):
    train(job, out, *SMALL)
    before = [(out / name).read_text() for name in ("job.toml", "summary.json")]
    train(job, out, *SMALL, "train.epochs=2", "dense_optimizer.learning_rate=1e6", status=1)
    assert [(out / name).read_text() for name in ("job.toml", "summary.json")] == before
    assert json.loads(run(TBE, "status", out, "--json").stdout)["state"] == "finished"


@pytest.mark.parametrize("stops", [False, True])
def test_the_description_goes_back_with_the_model_after_divergence(job, out, stops):
    train(job, out, *SMALL)
    before = [(out / name).read_text() for name in ("job.toml", "summary.json")]
    ruinous = [*SMALL, "train.epochs=2", "checkpoint.every_steps=1"]
    ruinous += ["optimizer.learning_rate=50", "train.max_loss=1e30"]
    if stops:
        train(job, out, *ruinous, "train.max_steps=42")
        assert "max_steps = 42" in (out / "job.toml").read_text()
    assert "from step 40" in train(job, out, *ruinous, "train.max_loss=100", status=1).stderr
    assert list(out.glob("checkpoints/diverged-*"))
    assert [(out / name).read_text() for name in ("job.toml", "summary.json")] == before
    assert not list(out.glob("healthy-*"))


def test_a_restart_goes_on_with_a_job_that_has_not_yet_saved(job, out):
    train(job, out, *LONG, "train.epochs=1")
    with running(launching(job, out, *LONG, "checkpoint.every_steps=0"), out) as live:
        os.kill(live.hold()["ranks"][1]["pid"], signal.SIGKILL)
        live.tbe("resume")
        live.ends()
    assert summary(out)["steps"] == 4000
    assert [file.name for file in out.glob("*.toml")] == ["job.toml"]
    assert "epochs = 16" in (out / "job.toml").read_text()


def test_a_stopped_run_can_be_finished_where_it_stands(job, out):
    with running(training(job, out, *LONG_ALONE), out) as live:
        step = live.hold(lambda now: now["step"] > 0)["step"]
        live.tbe("stop")
    train(job, out, *LONG_ALONE, f"train.max_steps={step}")
    assert summary(out)["steps"] == step
    assert "total_steps = 4000" in (out / "job.toml").read_text()


@pytest.mark.parametrize("setting", ["tables.user.pooling=mean", "data.id_text=literal"])
def test_scores_are_refused_with_a_setting_that_changes_the_models_inputs(job, out, setting):
    train(job, out, *SMALL)
    done = run(WORKER, "predict", out, f"--set={setting}", "--out", out / "s.csv", status=2)
    assert setting.split("=")[0] in done.stderr
