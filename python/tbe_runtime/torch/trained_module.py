"""The base of the modules that follow PyTorch's contract, with an optimizer of their own."""

import json
import os
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.join import Joinable

from .._arrays import VALUES
from ..communicators import Communicator
from ..errors import ConfigError
from .distributed import process_group_communicator
from .engine import Engine
from .join import JoinableTables
from .lookup_module import LookupModule
from .missing_steps import REMEDIES
from .optimizer import FusedOptimizer
from .table import Table
from .trainer import Trainer

_NAMES = {getattr(torch, name): name for name in VALUES}


def communicator_of(given: Any) -> Communicator | None:
    """Wraps a process group, by default torch.distributed's. It returns None for mpirun's ranks."""
    if isinstance(given, Communicator):
        return given
    if given is None and not (dist.is_available() and dist.is_initialized()):
        return None
    return process_group_communicator(given)


def updates_in_backward(update: str) -> bool:
    if update not in ("step", "backward"):
        raise ConfigError(f'update must be "step" or "backward", not {update!r}')
    return update == "backward"


class TrainedModule(LookupModule, JoinableTables):
    def _start(self, tables: Engine, holders: list[Table], group: Any, in_backward: bool) -> None:
        """`group` is the `communicator` argument, as it was given."""
        Joinable.__init__(self)
        self._trainer = Trainer(tables, [table._slot for table in holders], in_backward)
        self._trainer.may_be_too_early = group is None and tables.world_size == 1
        self._connect(self._trainer, self._trainer)
        # Keeping the holders themselves would make a cycle, since this module may be one of them.
        self._parameters_by_table = [table._parameters for table in holders]
        self._process_group = None if isinstance(group, Communicator) else group
        self._output_dtype: torch.dtype | None = None
        self.optimizer = FusedOptimizer([self._trainer])

    def train(self, mode: bool = True) -> Any:
        self._trainer.evaluates = not mode
        return super().train(mode)

    def save(self, folder: str | os.PathLike[str], keep: int = 1) -> None:
        """Collective. Each rank writes its own rows, with their state, as they are stored."""
        trainer = self._trainer
        if trainer.has_waiting():
            remedy = "Save after a backward that updates" if trainer.in_backward else REMEDIES
            self.tables.refuse(
                f"gradients wait for their update, and no checkpoint holds those. {remedy}"
            )
        trainer.groups.apply_changes()
        self.tables.save(folder, keep, json.dumps({"torch": trainer.groups.notes()}))

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Collective. It restores the optimizer's groups, and drops the gradients that wait."""
        self.tables.load(folder)
        notes = self.tables.notes
        own = json.loads(notes)["torch"] if notes.startswith('{"torch": ') else {}
        self._trainer.groups.follow_checkpoint(own)
        self._trainer.zero_grad()

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._trainer.missing_steps.check_before_saving()
        self._trainer.check_placeholders()
        return super().state_dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self.tables.__reduce__()

    def _pool(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None = None,
        sizes: list[int] | None = None,
    ) -> Tensor:
        placeholders = [parameters["weight"] for parameters in self._parameters_by_table]
        if any(each.numel() for each in placeholders):
            raise RuntimeError("functional_call cannot replace a table: use it on to_plain(model)")
        dtype = placeholders[0].dtype
        if self._output_dtype is not None and dtype == torch.float32:
            dtype = self._output_dtype
        trained = [each for each in placeholders if each.requires_grad]
        name = _NAMES.get(dtype, "float32")
        output = self._look_up(
            indices, offsets, weights, flags, sizes, name, bool(trained), trained
        )
        return output if dtype in _NAMES else output.to(dtype)
