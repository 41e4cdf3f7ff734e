import shutil
import subprocess

import pytest

from programs import BUILD, ROOT, run


@pytest.fixture(autouse=True)
def hide_gpus(monkeypatch):
    """These tests mean the same on every machine. `tbe-worker selftest` is for real GPUs."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """5,000 samples from the demo's generator."""
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    run(BUILD / "examples/demo-clicks", path, 5000)
    return path


@pytest.fixture
def job(tmp_path, clicks):
    """The demo's job, in a folder of its own."""
    shutil.copy(clicks, tmp_path)
    return shutil.copyfile(ROOT / "examples/demo/job.toml", tmp_path / "job.toml")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def small_disk(tmp_path):
    """Of 1 MiB."""
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk takes the right to mount")
    yield disk
    run("umount", disk)
