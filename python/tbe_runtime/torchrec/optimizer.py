"""The tables' optimizer as TorchRec's wrappers take it, with its state under TorchRec's names."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchrec.optim import fused

from .._native import RowPart
from ..errors import InputError
from ..torch import key_state
from ..torch.arrays import Array, Steps
from ..torch.engine import Engine
from ..torch.state_values import check_value, load_value, state_value
from ..torch.trainer import Trainer

#: The optimizers whose last state has one value for a row.
_ROW_WISE = ("rowwise_adagrad", "partial_rowwise_adam", "partial_rowwise_lamb")
#: The names of the states in PyTorch's optimizers, to which TorchRec leaves data-parallel tables.
_DENSE_NAMES = {"adagrad": ["sum"], "rowwise_adagrad": ["sum"], "adam": ["exp_avg", "exp_avg_sq"]}


class _Moment(Array):
    """Some columns of a table's state.

    TorchRec keeps a row-wise state for each slice of a table's columns, one after another. Here
    those all show the row's one state, and only the first can be written.
    """

    def __init__(self, tables: Engine, name: str, column: int, shape: tuple[int, ...]) -> None:
        super().__init__(tables, name)
        self.column, self.shape = column, shape
        self._rows = tables.tables[name].rows
        self._writes = 0

    def read(self, first: int, end: int) -> Tensor:
        ids = torch.arange(first, end, device="cpu") % self._rows
        state = torch.from_numpy(self.tables.read_state(self.name, ids))
        return (
            state[:, self.column : self.column + self.width].contiguous().view(-1, *self.shape[1:])
        )

    def write(self, first: int, values: Tensor) -> None:
        if first < self._rows:
            rows = values.reshape(-1, self.width)[: self._rows - first]
            self.tables.write_state_columns(self.name, first, self.column, rows)
            self._writes += 1

    def version(self) -> object:
        return super().version(), self.tables.writes[self.name, RowPart.STATE], self._writes


class _State:
    """TorchRec's optimizers call these methods on a state that has them. They are collective."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def state_dict(self) -> Tensor:
        return state_value(self.array)

    def load_state_dict(self, value: Tensor) -> None:
        check_value(self.array, value, f"the optimizer's state of {self.array.name!r}")
        self.array.barrier()
        load_value(self.array, value)


class _StateByKey:
    def __init__(self, tables: Engine, name: str) -> None:
        self.tables, self.name = tables, name

    def state_dict(self) -> dict[str, Tensor]:
        return key_state.saved_optimizer_state(self.tables, self.name)

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        width, what = (
            self.tables.tables[self.name].state_width,
            f"the optimizer's state of {self.name!r}",
        )
        key_state.check_rows(self.tables, saved.get("keys"), saved.get("values"), width, what)
        key_state.load_optimizer_state(self.tables, self.name, saved)


def _state_of(tables: Engine, name: str, sharding: Any) -> dict[str, Any]:
    """It is laid out as TorchRec's would be under that plan, so that either loads the other's."""
    table = tables.tables[name]
    if table.state_width == 0:
        return {}
    if table.has_keys:
        return {f"{name}.by_key": _StateByKey(tables, name)}
    kind = getattr(sharding, "sharding_type", "")
    is_dense = kind == "data_parallel" and table.optimizer in _DENSE_NAMES
    row_wise = table.optimizer in _ROW_WISE
    shapes: list[tuple[int, ...]] = [(table.rows, table.dim)] * (
        (table.state_width - row_wise) // table.dim
    )
    if row_wise:
        slices = len(sharding.sharding_spec.shards) if kind.endswith("column_wise") else 1
        shapes.append((table.rows, 1) if is_dense else (table.rows * slices,))
    names = (
        _DENSE_NAMES[table.optimizer] if is_dense else [f"{name}.momentum1", f"{name}.exp_avg_sq"]
    )
    state: dict[str, Any] = {
        names[i]: _State(_Moment(tables, name, i * table.dim, shape))
        for i, shape in enumerate(shapes)
    }
    return state | {"step": _StepCount(tables, name)} if is_dense else state


class _StepCount:
    """PyTorch's optimizers keep it as a tensor without dimensions."""

    def __init__(self, tables: Engine, name: str) -> None:
        self.steps = Steps(tables, name)

    def state_dict(self) -> Tensor:
        return self.steps.read(0, 1).float().squeeze()

    def load_state_dict(self, value: Tensor) -> None:
        self.steps.write(0, value)


class FusedOptimizer(fused.FusedOptimizer):
    """Backward updates the tables. As in TorchRec, `step` and `zero_grad` only pass on the rate."""

    def __init__(self, trainer: Trainer, member: str, plan: Mapping[str, Any]) -> None:
        self._tables, groups = trainer.tables, trainer.groups
        # TorchRec's helpers give a gradient to each parameter that requires one, so these do not.
        stand_ins = {name: torch.empty(0) for name in self._tables.tables}
        self._own_groups = groups.listed()
        listed = [
            [
                each
                for name, each in stand_ins.items()
                if groups.by_table.get(name, groups.shared) is own
            ]
            for own in self._own_groups
        ]
        super().__init__(
            {f"{member}.{name}.weight": each for name, each in stand_ins.items()},
            {
                each: _state_of(self._tables, name, plan.get(name))
                for name, each in stand_ins.items()
            },
            [{"params": params} for params in listed],
        )
        self.follow_tables()

    def follow_tables(self) -> None:
        """Shows the rates that the tables have."""
        for shown, own in zip(self.param_groups, self._own_groups, strict=True):
            shown["lr"] = own["lr"]

    def step(self, closure: Any = None) -> None:
        for shown, own in zip(self.param_groups, self._own_groups, strict=True):
            own["lr"] = float(shown["lr"])

    def zero_grad(self, set_to_none: bool = False) -> None:
        self.step()

    def set_optimizer_step(self, step: int) -> None:
        """Collective. Adam goes by it, and TorchRec's checkpoints do not hold it."""
        self._tables.set_steps(step)

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        """Collective."""
        for key, value in params_dict.items():
            if key == "lr":
                for own in self._own_groups:
                    own["lr"] = value
            elif key in ("eps", "beta1", "beta2", "weight_decay", "lower_bound"):
                self._set_everywhere("decay_lower_bound" if key == "lower_bound" else key, value)
            else:
                raise InputError(f"the hyperparameter {key} is not supported")

    def _set_everywhere(self, key: str, value: float) -> None:
        tables = self._tables
        for name in [
            None,
            *(name for name in tables.tables if key in tables.hyperparameters(name)),
        ]:
            tables.set_hyperparameters(name, **{key: value})
