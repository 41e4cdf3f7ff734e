"""Uneven inputs under torch.distributed's `Join`.

Its hooks shadow one iteration at a time, and DDP's blocks until the peers' backward has run, which
needs this rank's rows first. So a rank that has run out of batches serves its tables on a thread,
and the others announce each of their collective calls to it.
"""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

from ..errors import Error

Method = TypeVar("Method", bound=Callable[..., Any])


def announced(method: Method) -> Method:
    """Decorates a trainer's collective call. JSON must be able to hold its positional arguments."""

    @functools.wraps(method)
    def call(trainer: Any, *arguments: Any, **own: Any) -> Any:
        if trainer.announcer is not None:
            trainer.announcer.announce(method.__name__, arguments)
        return method(trainer, *arguments, **own)

    return cast(Method, call)


class JoinableTables(Joinable):
    """A mixin for a module that has a `_trainer` and a `_process_group`."""

    _trainer: Any
    _process_group: Any

    def join_hook(self, **kwargs: Any) -> Any:
        # DDP keeps it under the same name.
        self._divide_by_initial_world_size = kwargs.get("divide_by_initial_world_size", True)
        return JoinHook()

    @property
    def join_device(self) -> Any:
        on_gpus = dist.is_initialized() and dist.get_backend(self.join_process_group) == "nccl"
        return torch.device("cuda", torch.cuda.current_device()) if on_gpus else torch.device("cpu")

    @property
    def join_process_group(self) -> Any:
        return dist.group.WORLD if self._process_group is None else self._process_group


class _Context:
    """The modules of one `Join`. The first one's tables carry the announcements for all."""

    def __init__(self, modules: list[JoinableTables]) -> None:
        self.modules = modules
        self.active_ranks = self.ranks = modules[0]._trainer.tables.world_size
        self._last_active = 0
        self._failure: BaseException | None = None

    def exchange(self, call: Any) -> Any:
        """Returns the call of the ranks that still have batches, or None if no rank has any."""
        calls = self.modules[0]._trainer.tables.gather("a call under Join", call)
        active = [rank for rank, each in enumerate(calls) if each is not None]
        self.active_ranks = len(active)
        if not active:
            return None
        self._last_active = active[0]
        return calls[active[0]]

    def detach(self) -> None:
        for module in self.modules:
            module._trainer.announcer = None

    def serve_during(self, wait: Callable[[], Any]) -> None:
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        try:
            wait()
        except BaseException as error:
            if _is_early_termination(error):
                thread.join()
            raise
        thread.join()
        if self._failure is not None:
            raise self._failure

    def _serve(self) -> None:
        try:
            while call := self.exchange(None):
                position, name, arguments = call
                try:
                    getattr(self.modules[position]._trainer, name)(*arguments)
                except Error as error:
                    if not error.on_every_rank:
                        raise
            # A scheduler has gone furthest on the rank that joined last.
            for module in self.modules:
                module._trainer.groups.take_from(self._last_active)
        except BaseException as error:
            self._failure = error
            for module in self.modules:
                module._trainer.tables.abort(f"{type(error).__name__}: {error}")


@dataclass
class Announcer:
    context: _Context
    position: int
    #: The module, if it is among the joinables themselves and not inside one.
    joinable: JoinableTables | None
    divides_by_all_ranks: bool

    def begin_lookup(self) -> None:
        if self.joinable is not None:
            Join.notify_join_context(self.joinable)

    def announce(self, name: str, arguments: tuple[Any, ...]) -> None:
        self.context.exchange([self.position, name, arguments])

    def divisor(self) -> int:
        return int(self.context.ranks if self.divides_by_all_ranks else self.context.active_ranks)


def _is_early_termination(error: BaseException | None) -> bool:
    """With `throw_on_early_termination`, all ranks raise a plain RuntimeError."""
    return type(error) is RuntimeError and "exhausted" in str(error)


def _enter(join: Any) -> Any:
    found = {
        module: joinable
        for joinable in join._joinables
        if isinstance(joinable, torch.nn.Module)
        for module in joinable.modules()
        if isinstance(module, JoinableTables) and module._trainer.tables.world_size > 1
    }
    join._tables = _Context(list(found)) if found and join._enable else None
    if join._tables is not None:
        # The first joinable counts the iterations, and a table may be looked up many times in one.
        join._joinables = sorted(join._joinables, key=lambda j: isinstance(j, JoinableTables))
        join._set_joinable_configs()
        for position, (module, joinable) in enumerate(found.items()):
            listed = module if module is joinable else None
            by_all = getattr(joinable, "_divide_by_initial_world_size", True)
            module._trainer.announcer = Announcer(join._tables, position, listed, by_all)
    return _plain_enter(join)


def _exit(join: Any, kind: Any, error: BaseException | None, traceback: Any) -> None:
    context = getattr(join, "_tables", None)
    wait = functools.partial(_plain_exit, join, kind, error, traceback)
    if context is not None:
        context.detach()
    if context is not None and (kind is None or _is_early_termination(error)):
        context.serve_during(wait)
    else:
        wait()


# No hook of `Join` runs before its first wait for the peers, which may be waiting for the tables.
_plain_enter, _plain_exit = Join.__enter__, Join.__exit__
Join.__enter__, Join.__exit__ = _enter, _exit
