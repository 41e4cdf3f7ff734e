"""tbe replaces and deletes only what it wrote, and leaves nothing half written."""

import json
import signal
import stat
import subprocess

import pytest

from live import checkpoints, launching, wait_for
from programs import TBE, WORKER, contents, errors, run, train, training

SMALL = ["tables.*.rows=999"]


@pytest.fixture
def trained(job, out):
    train(job, out, *SMALL)
    return out


def writing(kind, out, file):
    return {
        "predict": [WORKER, "predict", out, "--keep=user", "--out", file],
        "export": [TBE, "export", out, file],
        "report": [TBE, "report", out, file],
    }[kind]


def refused(command, folder, says):
    before = contents(folder)
    [message] = errors(run(*command, status=2).stderr)
    assert says in message
    assert contents(folder) == before
    return message


FOREIGN = {
    "predict": [b"user,label,score\nu1,1,0.5\n", b"user,score\nu1,87\n", b"score\n0.5\n"],
    "export": [b'\x40\0\0\0\0\0\0\0{"__metadata__":{"format":"pt"},"embedding_bags.a.weight":{"dt'],
    "report": [b"<!doctype html>\n<title>tbe</title>\n<p>My notes"],
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_only_an_earlier_output_of_the_same_kind_is_replaced_without_force(trained, tmp_path, kind):
    file = tmp_path / "index.html"
    command = writing(kind, trained, file)
    for theirs in FOREIGN[kind]:
        file.write_bytes(theirs)
        refused(command, tmp_path, "pass --force")
    file.chmod(0o600)
    run(*command, "--force")
    first = file.read_bytes()
    run(*command)
    assert file.read_bytes() == first != FOREIGN[kind][-1]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("kind", FOREIGN)
def test_the_data_and_the_run_are_never_replaced(trained, tmp_path, kind):
    inputs = [tmp_path / "clicks.csv", trained / "summary.json", trained / "changes.json"]
    for target in [*inputs, checkpoints(trained)[0] / "rank-00000.safetensors"]:
        (link := tmp_path / "link.html").unlink(missing_ok=True)
        link.symlink_to(target)
        refused([*writing(kind, trained, link), "--force"], tmp_path, "never written over")


def test_training_data_that_looks_like_scores_is_not_replaced(tmp_path, out):
    (tmp_path / "t.csv").write_text("user_id,label,score\n" + "u1,0,0.5\nu2,1,0.25\n" * 9)
    (tmp_path / "new.csv").write_text("user_id,label\nu1,0\n")
    (tmp_path / "job.toml").write_text(
        'data = {train = "t.csv"}\ntables = [{name = "user_id", rows = 9, dim = 2}]'
    )
    train(tmp_path / "job.toml", out)
    command = [WORKER, "predict", out, tmp_path / "new.csv", "--keep=user_id", "--keep=label"]
    for name in ("t.csv", "new.csv"):
        refused([*command, "--out", tmp_path / name], tmp_path, "never written over")


def test_an_export_does_not_replace_a_training_shard(job, tmp_path, out):
    run(TBE, "convert", "--config", job, "--out", tmp_path / "shards")
    train(tmp_path / "shards/_job.toml", out, *SMALL)
    refused(writing("export", out, tmp_path / "shards/part-000000.safetensors"), tmp_path, "never")


def test_scores_follow_a_link_and_can_be_appended_to_standard_output(trained, tmp_path):
    (tmp_path / "link").symlink_to("scores.csv")
    run(*writing("predict", trained, tmp_path / "link"))
    (tmp_path / "all").write_text("earlier\n")
    with (tmp_path / "all").open("a") as file:
        subprocess.run(writing("predict", trained, "/dev/stdout"), stdout=file, check=True)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "all").read_text() == "earlier\n" + (tmp_path / "scores.csv").read_text()


@pytest.mark.parametrize("start", [training, launching])
@pytest.mark.parametrize(
    "name",
    [
        "summary.json",
        "plan.json",
        "history.jsonl",
        "events.jsonl",
        "data.json",
        "lock",
        "logs/rank-0.log",
    ],
)
def test_a_folder_with_a_users_own_files_is_no_run(job, out, start, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text('{"step": 1, "steps": 1, "version": 1}\n')
    refused(start(job, out), out, "give --out a folder of its own")


def test_what_a_failed_start_has_left_and_other_files_are_no_obstacle(job, out):
    run(*launching(job, out, "data.label=none"), status=2)
    (out / "notes.txt").write_text("mine")
    train(job, out, *SMALL)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("command", ["init", "plan", "inspect", "status", "--help"])
def test_output_that_is_lost_is_an_error(trained, job, command):
    arguments = {"init": [job.parent / "clicks.csv"], "plan": ["--config", job], "--help": []}
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [TBE, command, *arguments.get(command, [trained])], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_a_torn_line_spoils_no_later_one(trained, job):
    for name in ("events.jsonl", "history.jsonl"):
        first, *rest = (trained / name).read_text().splitlines(keepends=True)
        (trained / name).write_text("".join([first[:9] + "\n", *rest, '{"torn']))
    train(job, trained, *SMALL, "train.epochs=2")
    events = (trained / "events.jsonl").read_text().partition('{"torn\n')[2].splitlines()
    assert [json.loads(line)["kind"] for line in events] == [
        "start",
        "load",
        "checkpoint",
        "finish",
    ]
    lines = (trained / "history.jsonl").read_text().splitlines()[1:]
    assert [json.loads(line)["step"] for line in lines] == list(range(2, 17))


@pytest.fixture
def slow_writers(job, out, tmp_path):
    """Commands that write into an empty folder for a second or so."""
    (folder := tmp_path / "results").mkdir()
    train(job, out, "tables.user.rows=4e6", "tables.user.precision=int8")
    many = [tmp_path / "clicks.csv"] * 400
    data = f"--set=data.train={json.dumps(list(map(str, many)))}"
    return folder, [
        [TBE, "export", out, folder / "tables"],
        [WORKER, "predict", out, *many, "--out", folder / "scores"],
        [TBE, "convert", "--config", job, data, "--out", folder / "shards"],
    ]


def start_and_freeze(command, folder):
    """Returns it once it is in the middle of its output."""
    before = set(folder.iterdir())
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    wait_for(
        lambda: [e for e in set(folder.iterdir()) - before if e.is_file() or list(e.glob("c*"))]
    )
    process.send_signal(signal.SIGSTOP)
    return process


def test_a_signal_leaves_no_temporary_file(slow_writers):
    folder, commands = slow_writers
    for command in commands:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            process = start_and_freeze(command, folder)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            assert process.wait(60) == -number
            assert not list(folder.iterdir())


def test_the_next_command_clears_what_a_kill_has_left_and_nothing_else(slow_writers):
    folder, commands = slow_writers
    (theirs := folder / ".tbe-tmp-0123456789ab").mkdir()
    (theirs / "owner").write_text("me")
    alive = start_and_freeze(commands[1], folder)
    for command in (commands[0], commands[2]):
        killed = start_and_freeze(command, folder)
        killed.kill()
        killed.wait()
        assert len(list(folder.iterdir())) == 3
    run(*commands[0])
    alive.send_signal(signal.SIGCONT)
    assert alive.wait(120) == 0
    assert sorted(entry.name for entry in folder.iterdir()) == [theirs.name, "scores", "tables"]


def test_a_temporary_folder_goes_if_a_kill_left_it_without_its_marker(job, out):
    train(job, out, "train.max_steps=1", "tables.*.rows=99")
    files = {
        "empty": {},
        "unwritten": {"owner": ""},
        "reserved": {"owner": "\0" * 90},
        "mine": {"owner": "me"},
        "notes": {"owner": "", "notes.txt": "mine too"},
    }
    for name, own in files.items():
        (folder := out.parent / f".tbe-tmp-{name}").mkdir()
        for file, text in own.items():
            (folder / file).write_text(text)
    run(TBE, "export", out, out.parent / "tables.safetensors")
    assert {each.name for each in out.parent.glob(".*")} == {".tbe-tmp-mine", ".tbe-tmp-notes"}


@pytest.mark.parametrize("start", [training, launching])
def test_a_job_with_nothing_left_to_do_clears_what_a_kill_has_left(job, out, start):
    command = start(job, out, *SMALL, "train.max_steps=1")
    run(*command)
    for parent in (out, out / "checkpoints"):
        (parent / ".tbe-tmp-0123456789ab").mkdir()
    assert "already finished" in run(*command).stdout
    assert not list(out.rglob(".*"))
