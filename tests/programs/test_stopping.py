"""Early stopping, and learning the holdout afterwards."""

import re
import shutil
import signal

import pytest

from live import checkpoints, events, exported, running, saved_steps, wait_for
from programs import TBE, history, on_ranks, run, summary, train, training

#: It overfits within a few of its epochs, which have 40 steps.
STOPPING = [
    "tables.*.ids=key",
    "tables.*.rows=0",
    "optimizer.schedule=constant",
    "dense_optimizer.schedule=constant",
    "train.batch_size=100",
    "train.shuffle=true",
    "train.epochs=30",
    "train.patience=3",
    "train.eval_every_steps=0",
    "checkpoint.keep=1",
]
LEARNING = [*STOPPING, "train.learn_holdout=true"]


def evaluations(out):
    return {line["step"]: line["eval"] for line in history(out) if "eval" in line}


def predicted_loss(path, *data):
    done = run(TBE, "predict", path, *data, "--out", "-")
    return float(re.search(r"log loss ([\d.]+)", done.stderr)[1])


@pytest.mark.parametrize(("metric", "sign"), [("logloss", 1), ("auc", -1)])
def test_the_best_model_outlasts_the_rest_and_is_the_one_that_is_used(
    job, tmp_path, out, metric, sign
):
    train(job, out, *STOPPING, f"train.stop_metric={metric}", "checkpoint.every_steps=7")
    seen = evaluations(out)
    best = min(seen, key=lambda step: sign * seen[step][metric])
    assert summary(out)["stopped_early"]
    assert (summary(out)["best_step"], summary(out)["eval"]) == (best, seen[best])
    assert saved_steps(out) == [best, best + 3 * 40]
    assert predicted_loss(out) == pytest.approx(seen[best]["logloss"], abs=1e-5)
    assert predicted_loss(checkpoints(out)[1]) == pytest.approx(
        seen[best + 120]["logloss"], abs=1e-5
    )

    train(job, tmp_path / "short", *STOPPING, "train.patience=0", f"train.max_steps={best}")
    assert exported(out) == exported(tmp_path / "short")
    alone = shutil.copytree(checkpoints(out)[0], tmp_path / "a/copy")
    assert exported(alone) == exported(out)
    assert predicted_loss(alone) == predicted_loss(out)


def test_a_run_that_has_stopped_goes_on_only_with_more_patience(job, tmp_path, out):
    train(job, out, *STOPPING)
    steps = summary(out)["steps"]
    train(job, out, *STOPPING)
    assert summary(out)["steps"] == steps
    for folder in (out, tmp_path / "whole"):
        train(job, folder, *STOPPING, "train.patience=5")
    assert summary(out)["steps"] == steps + 2 * 40
    assert evaluations(out) == evaluations(tmp_path / "whole")


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_best_model_learns_the_holdout_and_is_not_judged_on_it_again(
    job, clicks, tmp_path, out, ranks
):
    plain, held = tmp_path / "plain", tmp_path / "held.csv"
    lines = clicks.read_text().splitlines(keepends=True)
    held.write_text("".join(lines[:1] + lines[4001:]))
    train(job, plain, *STOPPING, ranks=ranks)
    train(job, out, *LEARNING, ranks=ranks)
    assert summary(out)["steps"] == summary(plain)["steps"] + 10
    assert summary(out)["eval"] == summary(plain)["eval"]
    assert predicted_loss(out) == predicted_loss(plain)
    assert predicted_loss(out, held) < predicted_loss(plain, held) - 0.01


def test_kills_at_any_stage_change_no_bit(job, tmp_path, out):
    settings = [*LEARNING, "train.batch_size=20", "checkpoint.every_steps=5"]
    train(job, tmp_path / "whole", *settings)
    last = summary(tmp_path / "whole")["steps"]
    for step in [190, 200, 410, last - 55, last - 50, last - 40, last - 5]:
        with running(training(job, out, *settings), out) as live:
            wait_for(lambda step=step: max(saved_steps(out), default=0) >= step)
            live.process.send_signal(signal.SIGKILL)
    train(job, out, *settings)
    assert exported(out) == exported(tmp_path / "whole")
    assert evaluations(out) == evaluations(tmp_path / "whole")
    assert events(out, "holdout")


def test_without_its_best_checkpoint_a_run_gives_no_figure_of_rows_that_it_has_learned(job, out):
    train(job, out, *LEARNING)
    shutil.rmtree(checkpoints(out)[0])
    said = run(TBE, "predict", out, "--out", "-", status=2).stderr
    assert f"best checkpoint, of step {summary(out)['best_step']}, is gone" in said
    assert "has learned the run's evaluation data" in said


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_new_run_is_not_judged_on_rows_that_its_source_has_learned(job, tmp_path, out, ranks):
    train(job, out, *LEARNING)

    def from_source(source, *settings, status=0):
        command = training(job, tmp_path / str(len(settings)), *STOPPING, *settings)
        return run(*on_ranks(ranks), *command, "--init-from", source, status=status)

    said = from_source(out, status=2).stderr
    assert f"checkpoint of step {summary(out)['best_step']}, which has not learned them" in said
    from_source(checkpoints(out)[0])
    from_source(out, "data.holdout=0", "train.patience=0", "train.epochs=1")


def test_a_best_model_that_cannot_be_saved_does_not_end_the_training(job, tmp_path, out):
    slow = [
        "optimizer.learning_rate=0.001",
        "dense_optimizer.learning_rate=1e-5",
        "model.top=[512, 256]",
    ]
    settings = [*LEARNING, *slow, "train.batch_size=4", "train.patience=1", "train.epochs=4"]
    with running(training(job, out, *settings), out) as live:
        live.hold(lambda now: now["step"] > 1000)
        (out / "checkpoints").rename(tmp_path / "aside")
        (out / "checkpoints").touch()
        live.tbe("resume")
        live.hold(lambda _: events(out, "checkpoint_failure"))
        (out / "checkpoints").unlink()
        (tmp_path / "aside").rename(out / "checkpoints")
        live.tbe("resume")
        live.ends()
    assert (summary(out)["best_step"], summary(out)["steps"]) == (4000, 4250)


def test_a_run_keeps_to_the_figure_by_which_it_has_chosen(job, out):
    train(job, out, *STOPPING)
    assert (
        "train.stop_metric is"
        in train(job, out, *STOPPING, "train.stop_metric=auc", status=2).stderr
    )


@pytest.mark.parametrize("setting", ["train.patience=2", "train.learn_holdout=true"])
def test_both_need_data_to_evaluate_on(job, out, setting):
    done = train(job, out, "data.holdout=0", "train.eval_every_steps=0", setting, status=2)
    assert "needs data to evaluate on" in done.stderr
