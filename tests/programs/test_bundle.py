"""The GPU bundle on the CPU backend, in a fresh Debian that has Python and none of our packages."""

import re

import pytest

from fresh_debian import entering, make_root
from programs import BUILD, ROOT, run


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Goes before a command that is to run there. It has the bundle, and the peers' PyTorch."""
    root = tmp_path_factory.mktemp("root")
    make_root(root)
    run(ROOT / "scripts/gpu-bundle", BUILD, root / "bundle")
    return entering(root, *ROOT.glob(".venv-peer/lib/*/site-packages"))


def verdicts(results):
    return re.findall(r"^(\w+) +\d+ s  (\w+)", results, re.MULTILINE)


def test_every_step_that_needs_no_gpu_passes(inside):
    run(*inside, "/bundle/run", "cpu", seconds=1200)
    found = verdicts(run(*inside, "cat", "/bundle/results.txt").stdout)
    assert [step for step, _ in found] == run(*inside, "/bundle/run", "--list").stdout.split()
    assert {step for step, verdict in found if verdict != "ok"} == {
        "profile",
        "tests",
        "sanitizer",
        "extras",
    }
