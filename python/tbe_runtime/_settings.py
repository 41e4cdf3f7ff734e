"""Writes settings as TOML for the library, which then does all the checking."""

import json
import os
from collections.abc import Mapping
from typing import Any


def to_toml(settings: Mapping[str, Any]) -> str:
    """A key whose value is None is left out."""
    return "\n".join(_entries(settings))


def _entries(settings: Mapping[str, Any]) -> list[str]:
    return [f"{_text(str(k))} = {_literal(v)}" for k, v in settings.items() if v is not None]


def _text(text: str) -> str:
    printable = text.encode(errors="replace").decode()
    return json.dumps(printable, ensure_ascii=False).replace("\x7f", "\\u007f")


def _literal(value: Any) -> str:
    if hasattr(value, "tolist"):  # an array, a tensor, or a scalar of either
        value = value.tolist()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(int(value)) if abs(value) < 2**63 else "inf" if value > 0 else "-inf"
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, str | os.PathLike):
        return _text(os.fsdecode(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(_entries(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return _text(repr(value))
