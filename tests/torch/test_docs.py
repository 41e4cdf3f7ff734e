"""The Python examples of the docs run as they stand."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/python.md", "docs/pytorch.md", "docs/from-fbgemm.md", "docs/shampoo.md"],
)
def test_each_block_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
