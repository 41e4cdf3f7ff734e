import pytest

from programs import WORKER, errors, on_ranks, run, summary, train, training, with_odd_rank


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("optimizer.learning_rte=1", 'did you mean "learning_rate"'),
        ("data.train=/nowhere/clicks.csv", "no data file /nowhere/clicks.csv"),
        ("tables.user.features=usr", 'no column "usr"'),
        ("tables.item.rows=1e9", 'table "item" does not fit'),
    ],
)
def test_a_bad_job_ends_all_ranks_with_one_message(job, out, ranks, setting, cause):
    done = train(job, out, "runtime.memory_budget=1GiB", setting, ranks=ranks, status=2)
    [message] = errors(done.stderr)
    assert cause in message


@pytest.mark.parametrize("line", [2, 3000, 5001])
def test_a_malformed_row_on_one_rank_ends_all_with_one_message(job, out, line):
    data = job.parent / "clicks.csv"
    lines = data.read_text().splitlines()
    lines[line - 1] += ",extra"
    data.write_text("\n".join(lines))
    [message] = errors(train(job, out, ranks=3, status=2).stderr)
    assert f"clicks.csv:{line}: column 6" in message
    assert not (out / "summary.json").exists()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("tables.item.dim=8", "rank 2 has tables.item.dim = 8"), ("typo=1", "(on rank 2)")],
)
def test_one_rank_with_other_settings_is_named(job, out, setting, cause):
    command = with_odd_rank(3, training(job, out), training(job, out, setting))
    [message] = errors(run(*command, status=2).stderr)
    assert cause in message


def test_a_failed_start_leaves_the_earlier_run_and_the_job_file_alone(job, out):
    train(job, out)
    before, text = summary(out), job.read_text()
    train(job, out, "data.label=nothing", status=2)
    assert summary(out) == before
    assert "would overwrite" in train(job, job.parent, status=2).stderr
    assert job.read_text() == text


def test_a_model_that_diverges_is_a_failure(job, out):
    settings = ["dense_optimizer.type=sgd", "dense_optimizer.learning_rate=1e30"]
    [message] = errors(train(job, out, *settings, ranks=2, status=1).stderr)
    assert "diverged" in message
    settings += ["train.log_every_steps=100", "runtime.max_skipped_updates=3"]
    [message] = errors(train(job, out, *settings, ranks=2, status=1).stderr)
    assert "3 updates in a row had to be skipped" in message
    # The third is then the last step but one, after which the pipeline stages nothing.
    for pipeline in ("true", "false"):
        short = [*settings, "train.max_steps=5", f"train.pipeline={pipeline}"]
        assert errors(train(job, out, *short, ranks=2, status=1).stderr) == [message]


@pytest.mark.parametrize("arguments", [[], ["--bogus"], ["bench", "--dim", "0"]])
def test_bad_usage_points_to_the_help_once(arguments):
    [message] = errors(run(*on_ranks(2), WORKER, *arguments, status=2).stderr)
    assert "--help" in message
