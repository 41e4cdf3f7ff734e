"""What the sharders of one call of `sharders` have in common."""

from dataclasses import dataclass, field
from typing import Any

from torchrec.distributed.comm import get_local_size
from torchrec.distributed.types import ShardingEnv2D

from ..communicators import Communicator, in_process_communicators
from ..errors import ConfigError
from ..torch.distributed import process_group_communicator


@dataclass
class Options:
    fused_params: dict[str, Any]
    #: By table: its further settings.
    tables: dict[str, dict[str, Any]]
    runtime: dict[str, Any]
    metrics_port: int
    metrics_address: str | None
    #: The tables of each collection that has been sharded so far.
    sharded: list[list[str]] = field(default_factory=list)
    _communicators: dict[Any, Communicator] = field(default_factory=dict)

    def communicator(self, env: Any) -> Communicator:
        """Collective. The collections of a model share one."""
        if isinstance(env, ShardingEnv2D):
            raise ConfigError("2D sharding, as by DMPCollection, is not supported")
        if env.world_size == 1:
            return in_process_communicators(1)[0]
        if (group := env.process_group) is None:
            raise ConfigError("a ShardingEnv of several ranks needs a process group")
        if group not in self._communicators:
            self._communicators[group] = process_group_communicator(group)
        return self._communicators[group]

    def next_monitoring(self, env: Any) -> dict[str, Any]:
        """Each collection takes as many ports as a host has ranks."""
        taken = len(self.sharded) * get_local_size(env.world_size) if self.metrics_port else 0
        return {"port": self.metrics_port + taken, "address": self.metrics_address}

    def check_names(self) -> None:
        """Only the first batch tells that no other collection is to come."""
        known = sorted(name for names in self.sharded for name in names)
        for name in sorted(self.tables.keys() - set(known)):
            raise ConfigError(
                f"sharders() has settings for the table {name!r}, but its tables are {known}"
            )
