"""A key table in state dicts, whose tensors are as long as the table has keys.

The module's has `keys`, `weight`, and the `ages`, `uses` and `counters` that decide which keys
stay. The optimizer's has `keys` and `values`. Only the module's decides which keys the table holds,
so the optimizer's is applied again if the module's is loaded after it.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..errors import InputError
from ..records import KeyHistory
from .arrays import Array
from .engine import Engine
from .state_values import CHECKPOINT_PROTOCOL

#: What a module's state dict may have beside `keys` and `weight`. An export has none of it.
HISTORY = KeyHistory._fields[1:]


class NoMatrix(Array):
    """Stands behind a key table's `weight`, which can be frozen but has no values."""

    def __init__(self, tables: Engine, name: str) -> None:
        super().__init__(tables, name)
        self.shape = 0, tables.tables[name].dim

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"table {self.name!r} has keys, so its rows form no matrix. init_range sets how new "
            "rows start, and the module's tables has keys, read_rows and write_rows"
        )

    read = write = barrier = draw = _refuse


def _refuse_distributed_checkpoint(*_: Any) -> NoReturn:
    raise InputError(
        "torch.distributed.checkpoint loads tensors of a known size, and a key table's changes: "
        "use the module's save and load, or torch.save"
    )


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for tensor in tensors.values():
        vars(tensor).update(dict.fromkeys(CHECKPOINT_PROTOCOL, _refuse_distributed_checkpoint))
        # It pickles as the plain tensor that it is.
        tensor.__getstate__ = dict
    return tensors


def saved_rows(tables: Engine, name: str) -> dict[str, Tensor]:
    """Collective."""
    return _tensors(tables.key_history(name)._asdict() | {"weight": tables.read_table(name)})


def saved_optimizer_state(tables: Engine, name: str) -> dict[str, Tensor]:
    """Collective."""
    return _tensors({"keys": tables.keys(name), "values": tables.read_table_state(name)})


def check_rows(tables: Engine, keys: Any, rows: Any, width: int, what: str) -> None:
    if not isinstance(keys, Tensor) or keys.dim() != 1 or keys.dtype != torch.int64:
        tables.refuse(f"{what} is for a key table, and needs its keys beside it, as int64")
    if bool((keys[1:] <= keys[:-1]).any()):
        tables.refuse(f"the keys of {what} must be distinct and in ascending order")
    if not isinstance(rows, Tensor) or rows.shape != (len(keys), width):
        tables.refuse(f"{what} must be a tensor of the shape {(len(keys), width)}")


def _rows_for(keys: Tensor, saved_keys: Tensor, saved_rows: Tensor) -> Tensor:
    """Returns a row for each of the keys, which is zeros unless it was saved."""
    saved_keys, saved_rows = saved_keys.cpu(), saved_rows.detach().float().cpu()
    if torch.equal(keys, saved_keys):
        return saved_rows
    rows = saved_rows.new_zeros(len(keys), saved_rows.shape[1])
    rows[torch.isin(keys, saved_keys)] = saved_rows[torch.isin(saved_keys, keys)]
    return rows


def load_rows(tables: Engine, name: str, saved: Mapping[str, Any]) -> None:
    """Collective. Keys that are too old for this table's `expire_steps` stay out."""
    history = {part: saved[part].cpu().numpy() for part in HISTORY if part in saved}
    tables.set_keys(name, saved["keys"].cpu(), **history)
    keys = torch.from_numpy(tables.keys(name))
    tables.write_table(name, _rows_for(keys, saved["keys"], saved["weight"]))
    if state := tables.loaded_key_states.get(name):
        tables.write_table_state(name, _rows_for(keys, *state))


def load_optimizer_state(tables: Engine, name: str, saved: Mapping[str, Any]) -> None:
    """Collective."""
    state = tables.loaded_key_states[name] = saved["keys"], saved["values"]
    tables.write_table_state(name, _rows_for(torch.from_numpy(tables.keys(name)), *state))


def clear_optimizer_state(tables: Engine, name: str) -> None:
    """Collective."""
    values = torch.empty(0, tables.tables[name].state_width)
    load_optimizer_state(
        tables, name, {"keys": torch.empty(0, dtype=torch.int64), "values": values}
    )
