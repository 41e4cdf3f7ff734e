"""The tables' optimizer, as PyTorch's schedulers and checkpoints know one."""

from collections.abc import Callable
from typing import Any

import torch

from ..embeddings import Embeddings

# The keys of a group, and the hyperparameters that each stands for.
_KEYS = {
    "lr": ("learning_rate",),
    "betas": ("beta1", "beta2"),
    "eps": ("eps",),
    "momentum": ("momentum",),
    "weight_decay": ("weight_decay",),
}


def _group_of(values: dict[str, float]) -> dict[str, Any]:
    return {
        key: values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)
        for key, names in _KEYS.items()
        if names[0] in values
    }


class FusedOptimizer(torch.optim.Optimizer):
    """Backward does the updating, with the values that `param_groups` holds then.

    The first group is for all tables. A table with a rate of its own has a group too, in which a
    change is that table's alone, and `group["table"]` names it. A value is a float or a tensor, and
    the same on all ranks.
    """

    def __init__(self, tables: Embeddings) -> None:
        self.tables = tables
        defaults = _group_of(tables.hyperparameters())
        groups: list[dict[str, Any]] = [{"table": None}]
        for name in tables.tables:
            if "learning_rate" in (own := tables.hyperparameters(name)):
                groups.append({"table": name} | _group_of(tables.hyperparameters() | own))
        super().__init__([group | {"params": [torch.zeros(0)]} for group in groups], defaults)
        self._applied = [self._values(group) for group in self.param_groups]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if "table" not in param_group:
            raise ValueError("this optimizer is the tables' own: give other parameters another")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Only runs the closure, if any."""
        with torch.enable_grad():
            return None if closure is None else closure()

    def apply_groups(self) -> None:
        """Collective if a value has changed. Backward calls it."""
        for group, applied in zip(self.param_groups, self._applied, strict=True):
            values = self._values(group)
            if values != applied:
                changes = {key: value for key, value in values.items() if value != applied.get(key)}
                self.tables.set_hyperparameters(group["table"], **changes)
                applied.update(changes)

    def set_hyperparameters(self, **values: float) -> None:
        """Collective. Sets any of the tables' at once, and keeps the first group in step."""
        self.apply_groups()
        self.tables.set_hyperparameters(None, **values)
        current = _group_of(self.tables.hyperparameters())
        self.param_groups[0].update({k: v for k, v in current.items() if values.keys() & _KEYS[k]})
        self._applied[0] = self._values(self.param_groups[0])

    def read_groups(self) -> None:
        """Takes the groups' values from the tables, as after their `load`."""
        for group in self.param_groups:
            values = self.tables.hyperparameters() | self.tables.hyperparameters(group["table"])
            for key, value in _group_of(values).items():
                if isinstance(group.get(key), torch.Tensor):
                    group[key].fill_(value)
                else:
                    group[key] = value
        self._applied = [self._values(group) for group in self.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Collective. Every rank gets the state of all rows, in host memory."""
        self.apply_groups()
        state = {
            name: torch.from_numpy(self.tables.read_table_state(name))
            for name in self.tables.tables
        }
        groups = [group | {"params": [i]} for i, group in enumerate(self.param_groups)]
        values = [[name, self.tables.hyperparameters(name)] for name in (None, *self.tables.tables)]
        return {
            "state": state,
            "steps": self.tables.steps,
            "param_groups": groups,
            "hyperparameters": values,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Collective."""
        state, groups = state_dict.get("state", {}), state_dict.get("param_groups", [])
        shapes = {
            name: (table.rows, table.state_width) for name, table in self.tables.tables.items()
        }
        given = {name: tuple(getattr(values, "shape", ())) for name, values in state.items()}
        if given != shapes or not {"steps", "hyperparameters"} <= state_dict.keys():
            self.tables.refuse(
                f"the optimizer's state must have steps, hyperparameters and the shapes {shapes}, "
                f"not {given}"
            )
        if [group.get("table") for group in groups] != [
            group["table"] for group in self.param_groups
        ]:
            self.tables.refuse("the saved optimizer has rates of their own for other tables")
        for name in shapes:
            self.tables.write_table_state(name, state[name])
        self.tables.set_steps(state_dict["steps"])
        for name, values in state_dict["hyperparameters"]:
            self.tables.set_hyperparameters(name, **values)
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved | {"params": group["params"]})
        self._applied = [self._values(group) for group in self.param_groups]

    @staticmethod
    def _values(group: dict[str, Any]) -> dict[str, float]:
        values = {"learning_rate": float(group["lr"])}
        for key in ("eps", "momentum", "weight_decay"):
            if key in group:
                values[key] = float(group[key])
        if "betas" in group:
            values["beta1"], values["beta2"] = map(float, group["betas"])
        return values
