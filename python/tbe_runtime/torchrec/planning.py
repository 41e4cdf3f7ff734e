"""The sharders: what they offer to a planner, and what they make of its plan."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embedding_types import BaseEmbeddingSharder
from torchrec.distributed.sharding_plan import get_default_sharders

from .collections import (
    ShardedCollection,
    ShardedEmbeddingBagCollection,
    ShardedEmbeddingCollection,
)
from .options import Options
from .settings import KINDS, PLACEMENTS

#: A table without a plan is shown to TorchRec's planner in this size, which its plan then tells.
_UNPLANNED = [1, 1]


def sharders(
    fused_params: Mapping[str, Any] | None = None,
    *,
    key_tables: Iterable[str] = (),
    metrics_port: int = 0,
    metrics_address: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    runtime: Mapping[str, Any] | None = None,
) -> list[Any]:
    """Returns tbe's sharders for the two collections, and TorchRec's own for its other modules.

    `fused_params` is as for TorchRec's sharders. The tables in `key_tables` give each 64-bit id a
    row of its own. With `metrics_port`, each rank serves Prometheus metrics. `tables` adds keys of
    a job file to tables by name, and `runtime` has the keys of that part of a job file.
    """
    by_name = {name: dict(settings) for name, settings in (tables or {}).items()}
    for name in [key_tables] if isinstance(key_tables, str) else key_tables:
        by_name.setdefault(name, {})["ids"] = "key"
    options = Options(
        dict(fused_params or {}), by_name, dict(runtime or {}), metrics_port, metrics_address
    )
    own = [
        _Sharder(kind, options)
        for kind in (ShardedEmbeddingBagCollection, ShardedEmbeddingCollection)
    ]
    taken = {sharder.module_type for sharder in own}
    return own + [each for each in get_default_sharders() if each.module_type not in taken]


def _script_has_no_plan() -> bool:
    """DistributedModelParallel then runs a planner itself, and tells the sharders nothing of it."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not DistributedModelParallel.__init__.__code__:
        frame = frame.f_back
    return frame is not None


def _is_planned(sharding: Any) -> bool:
    spec = sharding.sharding_spec
    return spec is None or [shard.shard_sizes for shard in spec.shards] != [_UNPLANNED]


class _Sharder(BaseEmbeddingSharder):
    def __init__(self, kind: type[ShardedCollection], options: Options) -> None:
        super().__init__(options.fused_params or None)
        self._kind, self._options = kind, options

    @property
    def module_type(self) -> Any:
        return self._kind.replaces

    def shardable_parameters(self, module: Any) -> dict[str, Any]:
        weights = {name: table.weight for name, table in getattr(module, self._kind.member).items()}
        if _script_has_no_plan():
            return {name: torch.empty(_UNPLANNED, device="meta") for name in weights}
        return weights

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return ["table_wise"] if _script_has_no_plan() else list(KINDS)

    def compute_kernels(self, sharding_type: str, compute_device_type: str) -> list[str]:
        offered = super().compute_kernels(sharding_type, compute_device_type)
        return [kernel for kernel in offered if kernel in PLACEMENTS]

    def shard(
        self, module: Any, params: Any, env: Any, device: Any = None, module_fqn: str | None = None
    ) -> ShardedCollection:
        plan = {name: sharding for name, sharding in params.items() if _is_planned(sharding)}
        sharded = self._kind(module, plan, env, torch.device(device or "cpu"), self._options)
        # So the model's `plan` shows what our planner has chosen.
        for name in params.keys() - plan.keys():
            table, shown = sharded.tables.tables[name], params[name]
            shown.sharding_type = next(key for key, kind in KINDS.items() if kind == table.sharding)
            shown.ranks, shown.sharding_spec = list(table.ranks), None
        return sharded
