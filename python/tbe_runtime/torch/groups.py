"""The tables' hyperparameters as the `param_groups` of an optimizer, and as its saved state."""

from typing import Any

import torch

from .engine import Engine
from .placeholders import Slot

Group = dict[str, Any]

# The keys of a group, and the hyperparameters that each stands for.
_KEYS = {
    "lr": ("learning_rate",),
    "betas": ("beta1", "beta2"),
    "eps": ("eps",),
    "momentum": ("momentum",),
    "weight_decay": ("weight_decay",),
}
#: This is saved for a value that is not set, since a checkpoint's keys must not vary.
_UNSET = -1.0


def _group_of(values: dict[str, float]) -> Group:
    return {
        key: values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)
        for key, names in _KEYS.items()
        if names[0] in values
    }


def _values_of(group: Group) -> dict[str, float]:
    values = {"learning_rate": float(group["lr"])}
    for key in ("eps", "momentum", "weight_decay"):
        if key in group:
            values[key] = float(group[key])
    if "betas" in group:
        values["beta1"], values["beta2"] = map(float, group["betas"])
    return values


def _update(group: Group, values: Group) -> None:
    """Works as `dict.update` does, except that a value that is a tensor is filled in place."""
    for key, value in values.items():
        if isinstance(group.get(key), torch.Tensor):
            group[key].fill_(float(value))
        else:
            group[key] = value


class Groups:
    """One group for all tables, and one for each table that has a rate of its own."""

    def __init__(self, tables: Engine, slots: list[Slot] | None = None) -> None:
        self.tables = tables
        shared = tables.hyperparameters()
        own = {name: tables.hyperparameters(name) for name in tables.tables}
        self.defaults = _group_of(shared)
        #: For each table, whether its settings freeze it.
        self.frozen = [
            table.frozen or own[name].get("learning_rate") == 0
            for name, table in tables.tables.items()
        ]
        self._fixed = {name for name, frozen in zip(own, self.frozen, strict=True) if frozen}
        self._first_scales = self._scales()
        self.by_table: dict[str | None, Group] = {None: {"table": None} | self.defaults}
        for name, values in own.items():
            if "learning_rate" in values:
                self.by_table[name] = {"table": name} | _group_of(shared | values)
        self._applied = {name: _values_of(group) for name, group in self.by_table.items()}
        for owner, group in self.by_table.items():
            types = [
                table.optimizer
                for name, table in tables.tables.items()
                if owner == (name if name in self.by_table else None)
            ]
            group |= {"type": ", ".join(types if len(set(types)) > 1 else types[:1]), "params": []}
        for name, slot in zip(own, slots or [], strict=False):
            placeholders = self.by_table.get(name, self.shared)["params"]
            slot.place = placeholders, len(placeholders)
            placeholders.append(slot.placeholder)

    @property
    def shared(self) -> Group:
        return self.by_table[None]

    def listed(self) -> list[Group]:
        """Leaves out groups without parameters, which torch.distributed.checkpoint cannot take."""
        return [group for group in self.by_table.values() if group["params"]]

    def changes(self) -> list[tuple[str | None, dict[str, float]]]:
        """Returns the values that the groups hold and the tables have not been given yet."""
        found = []
        for name, group in self.by_table.items():
            values, applied = _values_of(group), self._applied[name]
            if values != applied and name not in self._fixed:
                found.append((name, {k: v for k, v in values.items() if v != applied.get(k)}))
        return found

    def apply(self, table: str | None, values: dict[str, float]) -> None:
        self.tables.set_hyperparameters(table, **values)
        self._applied[table].update(values)

    def apply_changes(self) -> None:
        """It is collective if a value has changed."""
        for table, values in self.changes():
            self.apply(table, values)

    def set_hyperparameters(self, values: dict[str, float]) -> None:
        self.apply_changes()
        self.tables.set_hyperparameters(None, **values)
        current = _group_of(self.tables.hyperparameters())
        self.shared.update({k: v for k, v in current.items() if values.keys() & _KEYS[k]})
        self._applied[None] = _values_of(self.shared)

    def take_from(self, rank: int) -> None:
        """Collective. Copies the values of that rank's groups to all ranks."""
        own = [_values_of(group) for group in self.by_table.values()]
        theirs = self.tables.gather("the groups", own)[rank]
        for group, values in zip(self.by_table.values(), theirs, strict=True):
            _update(group, _group_of(values))

    def saved_hyperparameters(self, table: str | None) -> dict[str, float]:
        """Returns the hyperparameters of all tables, or one table's overrides.

        A `gradient_scale` that the constructor got may stand for a number of ranks, so it is left
        to the next constructor.
        """
        values = self.tables.hyperparameters(table)
        if table not in self.tables.rescaled:
            values.pop("gradient_scale", None)
        return {key: values.get(key, _UNSET) for key in self.tables.hyperparameters()}

    def load_hyperparameters(self, table: str | None, saved: dict[str, float]) -> None:
        """Collective."""
        values = {key: value for key, value in saved.items() if value != _UNSET}
        if values and table not in self._fixed:
            self.tables.set_hyperparameters(table, **values)

    def load_group(self, saved: Group) -> None:
        """The next update applies the loaded values."""
        table = saved["table"]
        _update(self.by_table[table], {k: v for k, v in saved.items() if k != "params"})
        self._applied[table] = _values_of(self._in_force(table))

    def notes(self) -> dict[str, Any]:
        """Returns what a checkpoint needs beside the tables, such as `initial_lr`."""
        extras = [
            [name, key, float(value)]
            for name, group in self.by_table.items()
            for key, value in group.items()
            if key not in _KEYS and isinstance(value, float | int | torch.Tensor)
        ]
        return {"groups": extras, "rescaled": list(self.tables.rescaled)}

    def follow_checkpoint(self, notes: dict[str, Any]) -> None:
        """Takes the groups' values from the tables, after their `load`."""
        scales = self._scales()
        changed = {name for name, scale in scales.items() if scale != self._first_scales[name]}
        self.tables.rescaled = changed | set(notes.get("rescaled", ()))
        for name, group in self.by_table.items():
            # A scheduler that resumes needs it, whatever wrote the checkpoint.
            group.setdefault("initial_lr", float(group["lr"]))
            _update(group, self._in_force(name))
            self._applied[name] = _values_of(group)
        for name, key, value in notes.get("groups", ()):
            if name in self.by_table:
                _update(self.by_table[name], {key: value})

    def _in_force(self, table: str | None) -> Group:
        return _group_of(self.tables.hyperparameters() | self.tables.hyperparameters(table))

    def _scales(self) -> dict[str | None, float | None]:
        return {
            name: self.tables.hyperparameters(name).get("gradient_scale")
            for name in (None, *self.tables.tables)
        }
