"""Whatever ends a job, a healthy model is saved first, and the message's advice leads on."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from live import (
    ENDLESS,
    LONG,
    LONG_ALONE,
    checkpoints,
    exported,
    launching,
    running,
    saved_steps,
    wait_for,
)
from programs import SANITIZED, TBE, errors, history, on_ranks, run, summary, train, training

SMALL = ["tables.*.rows=999", "train.batch_size=100", "dense_optimizer.schedule=constant"]


def edit(job, change):
    file = job.parent / "clicks.csv"
    lines = file.read_text().splitlines(keepends=True)
    change(lines)
    file.write_text("".join(lines))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("remedy", ["mend", "delete", "skip"])
def test_a_bad_row_late_in_the_data_loses_nothing(job, tmp_path, out, ranks, remedy):
    edit(job, lambda lines: lines.insert(3990, "maybe,u1,i1,,1\n"))
    [message] = errors(train(job, out, *SMALL, ranks=ranks, status=2).stderr)
    assert "clicks.csv:3991" in message
    assert saved_steps(out) == [39]
    settings = [*SMALL, "data.bad_rows=skip"] if remedy == "skip" else SMALL
    if remedy != "skip":
        edit(job, lambda lines: lines.pop(3990))
    if remedy == "mend":
        edit(job, lambda lines: lines.insert(3990, "1,u1,i1,,1\n"))
    assert "of step 39" in train(job, out, *settings, ranks=ranks).stdout
    train(job, tmp_path / "whole", *settings, ranks=ranks)
    assert exported(out) == exported(tmp_path / "whole")


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ('1,"1,234",i1,,1\n', 'data.decimal to "point"'),
        ('1,"u1" x,i1,,1\n', "data.quotes = false"),
        ("1,7.31032E+18,i1,,1\n", 'data.id_text = "literal"'),
    ],
)
def test_the_setting_that_a_late_bad_row_asks_for_resumes_the_run(job, out, row, advice):
    edit(job, lambda lines: lines.insert(3000, row))
    assert advice in errors(train(job, out, *SMALL, status=2).stderr)[0]
    done = train(job, out, *SMALL, re.sub(" (to|=) ", "=", advice))
    assert "of step 29" in done.stdout


def test_a_mending_setting_that_changes_trained_rows_is_named(job, out):
    edit(job, lambda lines: lines.insert(5, "1,3e+05,i1,,1\n"))
    edit(job, lambda lines: lines.insert(3000, "1,7.31032E+18,i1,,1\n"))
    train(job, out, *SMALL, status=2)
    refusal = train(job, out, *SMALL, "data.id_text=literal", status=2).stderr
    assert 'since data.id_text is "normalized" in the checkpoint' in refusal


def test_rows_that_come_with_a_mend_are_told_of(job, out):
    edit(job, lambda lines: lines.insert(3000, "maybe,u1,i1,,1\n"))
    train(job, out, *SMALL, status=2)
    edit(job, lambda lines: lines.extend(lines[1:1001]) or lines.pop(3000))
    assert "the mended data has 4800 samples" in train(job, out, *SMALL).stderr


def test_a_failed_evaluation_comes_after_the_last_save(job, tmp_path, out):
    (file := tmp_path / "eval.csv").write_text((tmp_path / "clicks.csv").read_text())
    command = training(job, out, *LONG, "checkpoint.every_steps=0", "data.holdout=0")
    command.append(f"--set=data.eval={file}")
    with running(command, out) as live:
        live.hold()
        file.rename(tmp_path / "away")
        live.tbe("resume")
        assert "eval.csv" in errors(live.ends(status=2))[0]
    assert saved_steps(out) == [5008]
    (tmp_path / "away").rename(file)
    run(*command)
    assert (summary(out)["steps"], history(out)[-1]["eval"]["samples"]) == (5008, 5000)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR2", "SIGXCPU", "SIGALRM", "SIGRTMIN"])
@pytest.mark.parametrize("start", [training, launching])
def test_any_signal_that_would_end_the_job_saves_it(job, out, start, name):
    with running(start(job, out, *ENDLESS), out) as live:
        step = live.hold(lambda now: now["step"] > 0)["step"]
        live.process.send_signal(getattr(signal, name))
        live.ends()
        assert not live.leftovers()
    assert saved_steps(out) == [step]


def test_under_nohup_a_hangup_changes_nothing(job, out):
    with running(["nohup", *training(job, out, *LONG)], out) as live:
        live.hold()
        live.process.send_signal(signal.SIGHUP)
        live.tbe("resume")
        live.ends()
    assert summary(out)["steps"] == 4000


def test_a_closed_pipe_saves_the_job(job, out):
    command = list(map(str, training(job, out, *ENDLESS, "train.log_every_steps=1")))
    done = run("bash", "-o", "pipefail", "-c", shlex.join(command) + " | head -n 9", status=1)
    assert "Broken pipe" in done.stderr
    assert saved_steps(out) >= [6]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_signal_does_not_wait_for_an_evaluation(job, tmp_path, out, ranks):
    many = json.dumps([str(tmp_path / "clicks.csv")] * 30)
    settings = [*SMALL, "data.holdout=0", f"data.eval={many}", "model.top=[512, 512]"]
    settings += ["train.max_steps=3", "train.eval_every_steps=2"]
    with running(on_ranks(ranks) + training(job, out, *settings), out) as live:
        status = live.hold(lambda now: now["step"] == 2)
        os.kill(status["ranks"][-1]["pid"], signal.SIGTERM)
        live.ends()
    assert (saved_steps(out), [line["step"] for line in history(out)]) == ([2], [1])
    train(job, out, *settings, f"data.eval={tmp_path / 'clicks.csv'}")
    lines = [(line["step"], "eval" in line) for line in history(out)]
    assert lines == [(1, False), (2, True), (3, True)]


def test_a_signal_does_not_wait_for_the_counting(job, tmp_path, out):
    many = json.dumps([str(tmp_path / "clicks.csv")] * 20_000)
    job.write_text(re.sub(r"train = \S+", f"train = {many}", job.read_text(), count=1))
    with running(training(job, out, *SMALL), out) as live:
        wait_for(
            lambda: (out / "control.json").exists() and "counting" in live.tbe("status").stdout
        )
        live.process.terminate()
        assert "stopped before the first step" in live.ends()
    assert not list(out.iterdir())


def test_data_that_stalls_ends_the_job_at_a_checkpoint(job, tmp_path, out):
    with running(training(job, out, *ENDLESS, "runtime.timeout_seconds=2"), out) as live:
        live.hold(lambda now: now["step"] > 0)
        (tmp_path / "clicks.csv").unlink()
        os.mkfifo(tmp_path / "clicks.csv")
        live.tbe("resume")
        [message] = errors(live.ends(status=1))
    assert f"is late at step {saved_steps(out)[0]}, while reading" in message


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("keep", [1, 3])
def test_divergence_leaves_the_last_healthy_checkpoint_to_resume_from(job, out, optimizer, keep):
    settings = [*SMALL, f"dense_optimizer.type={optimizer}", "train.epochs=2"]
    settings += ["checkpoint.every_steps=1", f"checkpoint.keep={keep}"]
    train(job, out, *settings, "train.max_steps=30")
    done = train(job, out, *settings, "dense_optimizer.learning_rate=20", status=1)
    [message] = errors(done.stderr)
    step = int(re.search(r"Lower the learning rates.* resume from step (\d+)", message)[1])
    assert saved_steps(out)[-1] == step >= 30
    assert max(line["loss"] for line in history(out) if line["step"] <= step) < 0.9
    assert f"of step {step}\n" in train(job, out, *settings).stdout
    assert summary(out)["eval"]["logloss"] < 0.7


@pytest.mark.parametrize(("every", "rate"), [(1, 1), (16, 1), (16, 0.3)])
def test_lucky_batches_of_a_ruined_model_do_not_retire_the_healthy_one(job, out, every, rate):
    def thin_out_positives(lines):
        lines[1:] = [line for i, line in enumerate(lines[1:]) if line[0] == "0" or i % every == 0]

    edit(job, thin_out_positives)
    settings = [*SMALL, "checkpoint.every_steps=1", "checkpoint.keep=1"]
    assert train(job, out, *settings).stderr == ""
    [healthy] = saved_steps(out)
    done = train(job, out, *settings, "train.epochs=2", f"dense_optimizer.learning_rate={rate}")
    assert "the loss has exploded" in done.stderr
    assert healthy <= saved_steps(out)[0] <= healthy + 2


def test_a_model_that_recovers_is_healthy_again(job, out):
    settings = [*SMALL, "checkpoint.every_steps=1", "checkpoint.keep=1", "train.epochs=9"]
    train(job, out, *settings, "train.max_steps=30")
    train(job, out, *settings, "train.max_steps=32", "dense_optimizer.learning_rate=0.2")
    assert saved_steps(out)[0] == 30
    assert train(job, out, *settings).stderr == ""
    assert saved_steps(out) == [360]


def test_a_loss_above_the_limit_is_divergence_until_the_limit_is_raised(job, out):
    settings = [*SMALL, "dense_optimizer.learning_rate=20"]
    assert "above train.max_loss" in train(job, out, *settings, status=1).stderr
    assert not checkpoints(out)
    train(job, out, *settings, "train.max_loss=1e30")


@pytest.mark.parametrize("key", ["dense_optimizer.learning_rate", "tables.user.gradient_scale"])
def test_the_advised_flag_undoes_a_bad_change(job, tmp_path, out, key):
    settings = [*LONG_ALONE, "optimizer.type=sgd"]
    with running(training(job, out, *settings), out) as live:
        live.hold_past_a_checkpoint()
        live.tbe("set", f"{key}=1e12")
        live.tbe("resume")
        [message] = errors(live.ends(status=1))
    assert "diverged" in errors(train(job, out, *settings, status=1).stderr)[0]
    done = run(*training(job, out, *settings), *shlex.split(message.partition(": pass ")[2]))
    assert "gives way to --set" in done.stderr
    train(job, tmp_path / "whole", *settings)
    assert exported(out) == exported(tmp_path / "whole")


def test_a_disk_without_room_for_a_checkpoint_is_refused_at_the_start(job, small_disk):
    done = run(*launching(job, small_disk / "run"), status=2)
    assert "make room" in errors(done.stderr)[0]
    assert "step" not in done.stdout
    run("mount", "-o", "remount,size=99m", small_disk)
    train(job, small_disk / "run")


def limited(flag, kibibytes, command):
    return [
        "timeout",
        "-s",
        "KILL",
        60,
        "bash",
        "-c",
        f'ulimit {flag} {kibibytes}; exec "$@"',
        "-",
        *command,
    ]


def test_a_limit_on_file_sizes_is_refused_at_the_start(job, out):
    assert "raise ulimit -f" in run(*limited("-f", 1000, training(job, out)), status=2).stderr
    run(*limited("-f", 100_000, training(job, out)))


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer reserves terabytes")
@pytest.mark.parametrize("optimizer", ["adam", "shampoo"])
def test_a_lack_of_address_space_is_an_error_and_no_hang(job, tmp_path, optimizer):
    settings = [*SMALL, f"dense_optimizer.type={optimizer}", "runtime.threads=2"]
    statuses = []
    for kibibytes in (120_000, 250_000, 400_000, 550_000, 2_000_000):
        command = limited("-v", kibibytes, training(job, tmp_path / str(kibibytes), *settings))
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert (done.returncode, len(errors(done.stderr))) in [(0, 0), (1, 1)]
        statuses.append(done.returncode)
    assert (statuses[0], statuses[-1]) == (1, 0)
    run(*limited("-v", 120_000, [TBE, "--version"]))


@pytest.mark.parametrize("ranks", [1, 2])
def test_roots_that_take_longer_than_the_timeout_are_no_stall(job, out, ranks):
    settings = ["dense_optimizer.type=shampoo", "dense_optimizer.max_preconditioner_dim=2500"]
    settings += ["dense_optimizer.precondition_frequency=2", "train.max_steps=2"]
    settings += ["model.top=[2500]", "runtime.timeout_seconds=1.5", "runtime.threads=1"]
    train(job, out, *SMALL, *settings, ranks=ranks)
    assert summary(out)["steps"] == 2
