"""The rows and the keys that `tbe-worker` gives to the ids in its data."""

import numbers
import operator
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import InputError


def hash_ids(
    ids: Iterable[str | float],
    rows: int | None = None,
    *,
    id_text: str = "normalized",
    decimal: str = "auto",
) -> NDArray[np.int64]:
    """Returns each id's row in a hashed table of so many `rows` or, without those, its key.

    A number counts as its text, so 12, 12.0 and "12" share a row. Split a bag such as "a|b" first,
    and leave out empty cells: they have no row. `id_text` and `decimal` are those under `[data]` in
    the run's job.toml.
    """
    if rows is not None and (rows := operator.index(rows)) < 1:
        raise InputError(f"a table cannot have {rows} rows")
    if isinstance(ids, str):
        raise InputError("ids must be a list of ids, not one text")
    hashes = (_native.hash_id(_text_of(each), id_text, decimal) for each in ids)
    if rows is None:
        return np.fromiter(hashes, np.uint64).view(np.int64)
    return np.fromiter((each % rows for each in hashes), np.int64)


def _text_of(value: object) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(np.spacing(value)) > 1:
            raise InputError(f"{value!r} is too large for its type to hold an id exactly")
        return str(int(value))
    if isinstance(value, str | numbers.Real) and value == value:
        text = str(value)
        if text.strip(" \t") and "|" not in text:
            return text
    raise InputError(f"{value!r} is not one id")
