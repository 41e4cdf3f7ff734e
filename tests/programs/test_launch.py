"""`tbe launch` on one host."""

import os
import re
import shutil
import signal

import pytest

from live import (
    ENDLESS,
    LONG,
    events,
    exported,
    launching,
    processes_with,
    running,
    saved_steps,
    wait_for,
)
from programs import errors, history, run, summary


@pytest.mark.parametrize(
    ("ranks", "harm", "says"),
    [
        (2, signal.SIGKILL, "died"),
        (2, signal.SIGSTOP, "fell silent"),
        (1, signal.SIGSTOP, "fell silent"),
    ],
)
def test_a_job_that_loses_a_rank_ends_with_the_same_tables(job, tmp_path, out, ranks, harm, says):
    whole = tmp_path / "whole"
    settings = [*LONG, "runtime.timeout_seconds=3"]
    run(*launching(job, whole, *settings, ranks=ranks))
    with running(launching(job, out, *settings, ranks=ranks), out) as live:
        pid = live.hold_past_a_checkpoint()["ranks"][-1]["pid"]
        job.write_text("A restart does not read this file again.")
        live.tbe("resume")
        os.kill(pid, harm)
        [message] = errors(live.ends())
        assert re.match(rf"error: rank {ranks - 1} on \S+ {says} at step \d+", message)
        assert not live.leftovers()
        assert not os.listdir(live.scratch)
    assert len(events(out, "restart")) == len(events(out, "load")) == 1
    assert exported(out) == exported(whole)
    assert (summary(out)["samples"], summary(out)["eval"]) == (64000, summary(whole)["eval"])
    assert [line["step"] for line in history(out)] == [line["step"] for line in history(whole)]
    assert "resumed from the checkpoint" in (out / "logs/rank-0.log").read_text()


def test_a_pause_outlasts_a_restart_and_ctrl_c_saves_and_stops(job, out):
    with running(launching(job, out, *ENDLESS), out) as live:
        before = live.hold(lambda now: now["step"] > 0)
        live.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: saved_steps(out))
        os.kill(before["ranks"][0]["pid"], signal.SIGKILL)
        wait_for(lambda: (now := live.status())["restarts"] == 1 and now["state"] == "paused")
        assert live.status()["step"] == before["step"]
        live.tbe("resume")
        wait_for(lambda: live.status()["step"] > before["step"])
        live.process.send_signal(signal.SIGINT)
        printed = live.ends()
        assert f"stopped at step {saved_steps(out)[-1]}" in printed
        assert saved_steps(out)[-1] > before["step"]
        assert not live.leftovers()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core to share")
def test_ranks_get_cores_of_their_own_and_end_with_their_launcher(job, out):
    with running(launching(job, out, *ENDLESS), out) as live:
        first, second = (os.sched_getaffinity(each["pid"]) for each in live.hold()["ranks"])
        assert not first & second
        assert first | second == os.sched_getaffinity(0)
        live.process.kill()
        wait_for(lambda: not processes_with(live.scratch))
        assert live.status()["state"] == "stopped"
        for folder in {os.path.dirname(path) for path in live.memory if "/shm/tbe-" in path}:
            shutil.rmtree(folder)
    run(*launching(job, out, *LONG, "train.max_steps=2"))


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        (["optimizer.learning_rte=1"], 2, 'did you mean "learning_rate"'),
        (["tables.user.features=usr"], 2, 'no column "usr"'),
        (["dense_optimizer.type=sgd", "dense_optimizer.learning_rate=1e30"], 1, "diverged"),
    ],
)
def test_what_would_fail_again_is_not_retried(job, out, settings, status, cause):
    done = run(*launching(job, out, *settings), status=status)
    [message] = errors(done.stderr)
    assert cause in message
    assert "restart" not in done.stdout


def test_restarts_back_off_and_are_bounded_and_each_rank_has_a_log(job, tmp_path, out):
    worker = tmp_path / "worker"
    worker.write_text(
        '#!/bin/sh\necho "rank $OMPI_COMM_WORLD_RANK is ill" >&2; sleep 0.3; exit 7\n'
    )
    worker.chmod(0o755)
    command = launching(job, out, flags=["--worker", worker, "--max-restarts", 2])
    command[command.index("--backoff") + 1] = 0.125
    done = run(*command, status=1)
    assert re.findall(r"restart \d of at most 2 in (\S+) s", done.stdout) == ["0.125", "0.25"]
    assert "giving up after 2 restarts" in done.stdout
    assert "status 7" in errors(done.stderr)[0]
    assert (out / "logs/rank-1.log").read_text() == "rank 1 is ill\n" * 3


def test_a_stop_during_the_wait_for_a_restart_ends_the_job(job, out):
    command = launching(job, out, *ENDLESS)
    command[command.index("--backoff") + 1] = 1000
    with running(command, out) as live:
        os.kill(live.hold()["ranks"][1]["pid"], signal.SIGKILL)
        wait_for(lambda: events(out, "restart"))
        assert live.status()["state"] == "restarting"
        assert "after a failure: rank 1" in live.tbe("stop", status=1).stderr
        live.ends()
        assert not live.leftovers()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--hosts", "localhost:1"], "1 slot for 2 ranks"),
        (["--hosts", "a;b"], "not the name of a host"),
        (["--hostfile", "/nowhere"], "cannot read the hostfile"),
        (["--min-ranks", 3], "more than -n"),
        (["--mpirun", "no-mpirun"], 'no program "no-mpirun"'),
        (["--worker", "/nowhere"], 'no program "/nowhere"'),
        (["--listen", "nowhere"], "cannot listen"),
    ],
)
def test_bad_flags_are_refused(job, out, flags, cause):
    assert cause in run(*launching(job, out, flags=flags), status=2).stderr


def test_a_job_whose_folder_is_moved_ends_and_leaves_its_successor_alone(job, out):
    with running(launching(job, out, *ENDLESS), out) as live:
        live.hold()
        out.rename(out.with_name("moved"))
        out.mkdir()
        (out / "lock").touch()
        assert "was moved or deleted" in live.ends(status=1)
    assert (out / "lock").exists()
    assert not saved_steps(out)


def test_a_job_that_cannot_save_goes_on_after_a_stop_but_not_after_sigterm(job, out):
    with running(launching(job, out, *ENDLESS), out) as live:
        live.hold()
        (out / "checkpoints").touch()
        assert "the job goes on" in live.tbe("stop", status=1).stderr
        live.process.terminate()
        assert "was not saved" in errors(live.ends(status=1))[0]
    assert not events(out, "restart")


def test_a_reader_that_takes_no_output_does_not_hold_the_launcher_up(job, out):
    os.mkfifo(pipe := job.parent / "pipe")
    unread = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    command = launching(job, out, *LONG, "train.log_every_steps=1")
    with running(["sh", "-c", 'exec "$@" > "$0"', pipe, *command], out) as live:
        live.ends()
    os.close(unread)
    assert "step 4000/4000" in (out / "logs/rank-0.log").read_text()
