"""The GPU bundle on the CPU backend, in a fresh Debian that has Python and none of our packages."""

import os
import platform
import re
import shlex

import pytest

from programs import BUILD, ROOT, run


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Goes before a command that is to run there. It has the bundle, and the peers' PyTorch."""
    if os.geteuid() != 0:
        pytest.skip("a root of its own takes root")
    root = tmp_path_factory.mktemp("root")
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    run("debootstrap", "--variant=minbase", "--include=python3", release, root, seconds=900)
    assert not list(root.glob("usr/lib/*/libmpi*"))
    run(ROOT / "scripts/gpu-bundle", BUILD, root / "bundle")
    [packages] = ROOT.glob(".venv-peer/lib/*/site-packages")
    script = f"""
        cd {shlex.quote(str(root))} && mkdir -p site && mount -t proc proc proc &&
        mount --rbind /dev dev && mount --rbind /sys sys &&
        mount --bind -o ro {shlex.quote(str(packages))} site && exec chroot . "$@"
    """
    environment = ["env", "-i", "PATH=/usr/bin", "PYTHONPATH=/site"]
    return ["unshare", "--mount", "sh", "-c", script, "sh", *environment]


def verdicts(results):
    return re.findall(r"^(\w+) +\d+ s  (\w+)", results, re.MULTILINE)


def test_every_step_that_needs_no_gpu_passes(inside):
    run(*inside, "/bundle/run", "cpu", seconds=1200)
    found = verdicts(run(*inside, "cat", "/bundle/results.txt").stdout)
    assert [step for step, _ in found] == run(*inside, "/bundle/run", "--list").stdout.split()
    assert {step for step, verdict in found if verdict != "ok"} == {"tests", "sanitizer", "extras"}
