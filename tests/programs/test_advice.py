"""Each remedy that a message names, followed. Those of one topic may stand with its other tests."""

import os
import re
import socket
import time
from contextlib import suppress

import pytest

from live import ENDLESS, LONG_ALONE, running
from programs import TBE, errors, run, summary, train, training

SMALL = ["tables.*.rows=999"]
BIG = ["tables.user.rows=2e6", "runtime.memory_budget=120MB"]
SHAMPOO = ["dense_optimizer.type=shampoo", "model.top=[600, 600]", "train.max_steps=1"]
CRITEO = "".join(f"{i % 2}" + "\t1" * 13 + "\ta" * 26 + "\n" for i in range(20))


@pytest.mark.parametrize(
    ("settings", "advice", "remedy"),
    [
        (["train.eval_every_steps=2", "data.holdout=0"], "set data.holdout", ["data.holdout=0.1"]),
        (BIG, 'precision = "fp16" for "user"', ["tables.user.precision=fp16"]),
        (BIG, 'placement = "cached" for "user"', ["tables.user.placement=cached"]),
        (BIG, 'placement = "offloaded" for "user"', ["tables.user.placement=offloaded"]),
        (BIG, "raise runtime.memory_budget", ["runtime.memory_budget=1GB"]),
        (
            ["train.batch_size=1e5", "runtime.memory_budget=50MB"],
            "Use a smaller batch",
            ["train.batch_size=100"],
        ),
        (
            ["tables.user.placement=cached", "runtime.offload_folder=/nowhere"],
            "Set runtime.offload_folder",
            ["runtime.offload_folder=/var/tmp"],
        ),
        (
            [*SHAMPOO, "dense_optimizer.max_preconditioner_dim=1"],
            "raise max_preconditioner_dim",
            ["dense_optimizer.max_preconditioner_dim=600"],
        ),
        (
            ["optimizer.weight_decay_mode=none", "optimizer.weight_decay=0.1"],
            "choose a mode",
            ["optimizer.weight_decay_mode=l2"],
        ),
        (
            ["runtime.deduplicate_ids=true", "runtime.exchange_precision=fp16"],
            'exchange in "bf16"',
            ["runtime.exchange_precision=bf16"],
        ),
    ],
)
def test_a_setting_that_a_refusal_names_lets_the_job_run(job, out, settings, advice, remedy):
    assert advice in errors(train(job, out, *SMALL, *settings, status=2).stderr)[0]
    train(job, out, *SMALL, *settings, *remedy)


def test_criteo_rows_train_once_their_format_is_set(tmp_path, out):
    (tmp_path / "data").write_text(CRITEO)
    job = tmp_path / "job.toml"
    job.write_text('data = {train = "data"}\ntables = [{name = "C1", rows = 9, dim = 2}]')
    [advice] = re.findall(r"set (data.format = \S+)", train(job, out, status=2).stderr)
    train(job, out, advice)


@pytest.mark.parametrize(
    "setting", ["train.batch_size=99", "data.holdout=0.5", "data.quotes=false"]
)
def test_a_job_that_cannot_resume_a_run_can_take_its_model(job, tmp_path, out, setting):
    train(job, out, *SMALL, "train.max_steps=2")
    assert "pass it to --init-from" in train(job, out, *SMALL, setting, status=2).stderr
    done = run(*training(job, tmp_path / "next", *SMALL, setting), "--init-from", out)
    assert "took the model" in done.stdout


def test_a_folder_in_use_is_free_after_tbe_stop(job, out):
    with running(training(job, out, *ENDLESS), out) as live:
        step = live.hold()["step"]
        assert "end it with tbe stop" in train(job, out, *ENDLESS, status=2).stderr
        live.tbe("stop")
        train(job, out, *ENDLESS, f"train.max_steps={step + 1}")


def test_a_port_in_use_can_be_changed(job, out):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"monitoring.port={taken.getsockname()[1]}"
        assert "Change monitoring.port" in train(job, out, *SMALL, port, status=2).stderr
        train(job, out, *SMALL, port, "monitoring.port=0")


def test_a_longer_timeout_outlasts_slow_data(job, tmp_path, out):
    """A pipe in the file's place holds the reader up, and the file itself then comes through it."""
    data, text = tmp_path / "clicks.csv", (tmp_path / "clicks.csv").read_text()
    for timeout in (1, 100):
        with running(
            training(job, out, *LONG_ALONE, f"runtime.timeout_seconds={timeout}"), out
        ) as live:
            live.hold(lambda now: now["step"] > 0)
            data.unlink()
            os.mkfifo(tmp_path / "pipe")
            os.link(tmp_path / "pipe", data)
            live.tbe("resume")
            time.sleep(3)
            data.unlink()
            data.write_text(text)
            if timeout == 1:
                assert "raise runtime.timeout_seconds" in live.ends(status=1)
            else:
                with suppress(BrokenPipeError):
                    (tmp_path / "pipe").write_text(text)
                live.ends()
            (tmp_path / "pipe").unlink()
    assert summary(out)["steps"] == 4000


def test_more_skips_let_a_healthy_model_go_on(job, out):
    settings = [*SMALL, "optimizer.gradient_scale=1e30", "runtime.exchange_precision=fp16"]
    done = train(job, out, *settings, "runtime.max_skipped_updates=3", ranks=2, status=1)
    assert "raise runtime.max_skipped_updates" in errors(done.stderr)[0]
    assert "resumed" in train(job, out, *settings, "runtime.max_skipped_updates=99", ranks=2).stdout


def test_shards_go_to_a_folder_outside_the_data(job, tmp_path):
    (tmp_path / "days").mkdir()
    (tmp_path / "clicks.csv").rename(tmp_path / "days/1.csv")
    command = [TBE, "convert", "--config", job, f"--set=data.train={tmp_path}/days", "--out"]
    assert "a folder outside it" in run(*command, tmp_path / "days/shards", status=2).stderr
    run(*command, tmp_path / "shards")
    assert "give tbe init the text" in run(TBE, "init", tmp_path / "shards", status=2).stderr
    run(TBE, "init", tmp_path / "days")
