"""The state of the tables' optimizer, in the form of PyTorch's own: by parameter, and by group.

A table's state has `step`, `values` (for each row, its states side by side) unless the optimizer
has none, `decaying` under `decay_untouched = false`, and its hyperparameters. A key table's
`values` are only in the state dict, beside their `keys`.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._native import RowPart
from . import key_state
from .arrays import Array, Rows, Steps
from .state_values import check_value, load_value, state_value
from .trainer import Trainer
from .views import TableView


def _arrays(trainer: Trainer, name: str) -> dict[str, Array]:
    tables = trainer.tables
    arrays: dict[str, Array] = {"step": Steps(tables, name)}
    if tables.tables[name].has_keys:
        return arrays
    if tables.tables[name].state_width:
        arrays["values"] = Rows(tables, name, RowPart.STATE)
    if tables.spares_untouched_rows:
        arrays["decaying"] = Rows(tables, name, RowPart.DECAYING)
    return arrays


def _has_state_by_key(trainer: Trainer, name: str) -> bool:
    table = trainer.tables.tables[name]
    return table.has_keys and table.state_width > 0


def _hyperparameters(trainer: Trainer, name: str) -> dict[str, Any]:
    saved = trainer.groups.saved_hyperparameters
    return {"hyperparameters": saved(None), "overrides": saved(name)}


def _groups(trainers: list[Trainer]) -> Iterator[tuple[Trainer, dict[str, Any], list[str]]]:
    """Yields each group, with its trainer and the names of its tables."""
    for trainer in trainers:
        slots = dict(zip(trainer.tables.tables, trainer.slots, strict=True))
        for group in trainer.groups.listed():
            yield trainer, group, [n for n, s in slots.items() if s.place[0] is group["params"]]


class _LiveState(dict[Tensor, dict[str, Any]]):
    trainers: list[Trainer]

    def clear(self) -> None:
        """Collective. As for any optimizer, the next step starts afresh."""
        for state in self.values():
            for key in sorted(state.keys() & {"step", "values"}):
                state[key].zero_()
        for trainer in self.trainers:
            for name in trainer.tables.tables:
                if _has_state_by_key(trainer, name):
                    key_state.clear_optimizer_state(trainer.tables, name)


def live_state(trainers: list[Trainer]) -> dict[Tensor, dict[str, Any]]:
    state = _LiveState()
    state.trainers = trainers
    for trainer in trainers:
        for name, slot in zip(trainer.tables.tables, trainer.slots, strict=True):
            views = {key: TableView(array) for key, array in _arrays(trainer, name).items()}
            state[slot.placeholder] = views | _hyperparameters(trainer, name)
    return state


def saved_state(trainers: list[Trainer]) -> dict[str, Any]:
    for trainer in trainers:
        trainer.missing_steps.check_before_saving()
        trainer.groups.apply_changes()
    state: dict[int, Any] = {}
    groups = []
    for trainer, group, names in _groups(trainers):
        groups.append(group | {"params": list(range(len(state), len(state) + len(names)))})
        for name in names:
            values = {key: state_value(array) for key, array in _arrays(trainer, name).items()}
            if _has_state_by_key(trainer, name):
                values |= key_state.saved_optimizer_state(trainer.tables, name)
            state[len(state)] = values | _hyperparameters(trainer, name)
    return {"state": state, "param_groups": groups}


def load_state(trainers: list[Trainer], saved: dict[str, Any]) -> None:
    own = list(_groups(trainers))
    if "steps" in saved and len(trainers) == 1:
        saved = _from_first_release(saved, own)
    groups = saved.get("param_groups", [])
    layout = [(group.get("table", ""), len(group["params"])) for group in groups]
    if layout != [(group["table"], len(names)) for _, group, names in own]:
        trainers[0].tables.refuse(
            "the saved optimizer is for other tables, or has rates of their own for others"
        )
    loads = []
    for (trainer, live, names), group in zip(own, groups, strict=True):
        if (kind := group.get("type", live["type"])) != live["type"]:
            trainer.tables.refuse(
                f"for the tables {names}, the saved optimizer is {kind}, not {live['type']}"
            )
        for name, key in zip(names, group["params"], strict=True):
            # torch.distributed.checkpoint leaves out the state of a frozen parameter.
            if state := saved.get("state", {}).get(key):
                _check(trainer, name, state)
                loads.append((trainer, name, state))
    for trainer in trainers:
        trainer.tables.gather("load_state_dict", None)
    for trainer, name, state in loads:
        for key, array in _arrays(trainer, name).items():
            if key in state:
                load_value(array, state[key])
        if _has_state_by_key(trainer, name):
            key_state.load_optimizer_state(trainer.tables, name, state)
        trainer.groups.load_hyperparameters(None, state["hyperparameters"])
        trainer.groups.load_hyperparameters(name, state["overrides"])
    for (trainer, _, _), group in zip(own, groups, strict=True):
        trainer.groups.load_group(group)


def _check(trainer: Trainer, name: str, state: dict[str, Any]) -> None:
    arrays = _arrays(trainer, name)
    arrays_needed = arrays.keys() - {"decaying"}
    given = state.keys() - {"decaying"}
    if _has_state_by_key(trainer, name):
        width, what = trainer.tables.tables[name].state_width, f"the optimizer's state of {name!r}"
        key_state.check_rows(trainer.tables, state.get("keys"), state.get("values"), width, what)
        given -= {"keys", "values"}
    if given != arrays_needed | {"hyperparameters", "overrides"}:
        shapes = {key: arrays[key].shape for key in sorted(arrays_needed)}
        trainer.tables.refuse(
            f"the optimizer's state of {name!r} must have hyperparameters, overrides and the "
            f"shapes {shapes}, not the keys {sorted(state)}"
        )
    for key in arrays.keys() & state.keys():
        check_value(arrays[key], state[key], f"{key} in the optimizer's state of {name!r}")


def _from_first_release(
    saved: dict[str, Any], own: list[tuple[Trainer, dict[str, Any], list[str]]]
) -> dict[str, Any]:
    """Version 0.1.0 kept the state by name. Its `gradient_scale` mostly stood for 1 / ranks."""
    hyperparameters = {
        name: {key: value for key, value in values.items() if key != "gradient_scale"}
        for name, values in saved["hyperparameters"]
    }
    state = {
        name: ({"values": values} if values.numel() else {})
        | {
            "step": torch.tensor([saved["steps"]]),
            "hyperparameters": hyperparameters[None],
            "overrides": hyperparameters[name],
        }
        for name, values in saved["state"].items()
    }
    rated = {group["table"] for group in saved["param_groups"]}
    order = {name: i for i, name in enumerate(n for _, _, names in own for n in names)}
    if state.keys() != order.keys():
        own[0][0].tables.refuse(f"the saved optimizer is for the tables {sorted(state)}")
    groups = [
        group | {"params": [n for n in order if group["table"] == (n if n in rated else None)]}
        for group in saved["param_groups"]
    ]
    return {"state": state, "param_groups": [group for group in groups if group["params"]]}
