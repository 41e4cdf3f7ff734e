"""Translates the arguments of FBGEMM's table-batched embeddings to our settings.

Enum members are matched by name, so FBGEMM's own enums work as well as these.
"""

import enum
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from ..errors import ConfigError


class EmbeddingLocation(enum.IntEnum):
    DEVICE = 0
    MANAGED = 1
    MANAGED_CACHING = 2
    HOST = 3


class ComputeDevice(enum.IntEnum):
    CPU = 0
    CUDA = 1


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2


class CacheAlgorithm(enum.Enum):
    LRU = 0
    LFU = 1


class BoundsCheckMode(enum.IntEnum):
    FATAL = 0
    WARNING = 1
    IGNORE = 2
    NONE = 3
    V2_IGNORE = 4
    V2_WARNING = 5
    V2_FATAL = 6

    @property
    def bad_ids(self) -> str:
        """Our setting of that name."""
        return "row0" if self.name.endswith(("WARNING", "IGNORE")) else "error"


class WeightDecayMode(enum.IntEnum):
    NONE = 0
    L2 = 1
    DECOUPLE = 2
    DECOUPLE_GLOBAL = 5


class SparseType(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


class EmbOptimType(enum.Enum):
    """The values are our names for the optimizers."""

    EXACT_SGD = "sgd"
    EXACT_ADAGRAD = "adagrad"
    EXACT_ROWWISE_ADAGRAD = "rowwise_adagrad"
    ADAM = "adam"
    PARTIAL_ROWWISE_ADAM = "partial_rowwise_adam"
    LAMB = "lamb"
    PARTIAL_ROWWISE_LAMB = "partial_rowwise_lamb"
    LARS_SGD = "lars_sgd"


OptimType = EmbOptimType


@dataclass
class GlobalWeightDecayDefinition:
    start_iter: int = 0
    lower_bound: float = 0.0


class OptimizerArgs(NamedTuple):
    """Most fields from `counter_halflife` on are unsupported, and keep FBGEMM's defaults."""

    stochastic_rounding: bool
    gradient_clipping: bool
    max_gradient: float
    max_norm: float
    eps: float
    beta1: float
    beta2: float
    weight_decay: float
    weight_decay_mode: int
    eta: float
    momentum: float
    counter_halflife: int = -1
    adjustment_iter: int = -1
    adjustment_ub: float = 1.0
    learning_rate_mode: int = -1
    grad_sum_decay: int = -1
    tail_id_threshold: float = 0
    is_tail_id_thresh_ratio: int = 0
    total_hash_size: int = 0
    weight_norm_coefficient: float = 0.0
    lower_bound: float = 0.0
    regularization_mode: int = 0
    use_rowwise_bias_correction: bool = False


Member = TypeVar("Member", bound=enum.Enum)

#: Each of these arguments is refused unless it has the value here.
UNSUPPORTED = {
    "cache_reserved_memory": 0,
    "ensemble_mode": None,
    "emainplace_mode": None,
    "counter_based_regularization": None,
    "cowclip_regularization": None,
    "use_experimental_tbe": False,
    "stats_reporter_config": None,
    "optimizer_state_dtypes": None,
    "multipass_prefetch_config": None,
    "tbe_input_multiplexer_config": None,
    "embedding_shard_info": None,
    "enable_raw_embedding_streaming": False,
    "res_params": None,
    "is_qr_tbe": False,
    "preallocated_host_buffers": None,
}
_COUNTS = "module.tables.cache_counts(table) has the cache's figures"
_VIEWS = "use the views of split_embedding_weights and split_optimizer_states"
_INTERNAL = "it serves FBGEMM's own kernels"
#: FBGEMM's other methods, and what to do without each.
UNSUPPORTED_METHODS = {
    "get_cache_miss_counter": _COUNTS,
    "get_table_wise_cache_miss": _COUNTS,
    "get_uvm_cache_stats": _COUNTS,
    "print_uvm_cache_stats": _COUNTS,
    "reset_uvm_cache_stats": _COUNTS,
    "get_all_states": _VIEWS,
    "get_optimizer_buffer": _VIEWS,
    "get_states": _VIEWS,
    "reset_embedding_weight_momentum": _VIEWS,
    "ema_inplace": "neither is its optimizer",
    "ensemble_and_swap": "neither is its optimizer",
    "get_prefetch_passes": _INTERNAL,
    "get_table_name_for_logging": _INTERNAL,
    "log": _INTERNAL,
    "prepare_inputs": _INTERNAL,
    "raw_embedding_stream": _INTERNAL,
    "should_log": _INTERNAL,
    "writeback_hook": _INTERNAL,
}


def member(kind: type[Member], value: Any, argument: str) -> Member:
    try:
        return kind[value.name] if isinstance(value, enum.Enum) else kind(value)
    except (KeyError, ValueError):
        given = getattr(value, "name", repr(value))
        raise ConfigError(
            f"{argument} = {given} is not supported: choose from {', '.join(kind.__members__)}"
        ) from None


def refuse_unsupported(arguments: dict[str, Any], unknown: dict[str, Any]) -> None:
    for name in [*unknown, *(n for n, usual in UNSUPPORTED.items() if arguments[n] != usual)]:
        raise ConfigError(f"{name} is not supported")
    if (extra := arguments["extra_optimizer_config"]) is not None:
        for name, value in getattr(extra, "__dict__", {"of this type": True}).items():
            if value:
                raise ConfigError(f"extra_optimizer_config {name} is not supported")


def placement_of(location: Any) -> str:
    placements = {
        EmbeddingLocation.MANAGED: "offloaded",
        EmbeddingLocation.MANAGED_CACHING: "cached",
    }
    return placements.get(member(EmbeddingLocation, location, "location"), "resident")


def runtime_of(specs: Any, device: Any, bounds: BoundsCheckMode) -> dict[str, Any]:
    kinds = {member(ComputeDevice, spec[3], "compute_device").name.lower() for spec in specs}
    if len(kinds) != 1:
        raise ConfigError("embedding_specs needs tables, all with one compute_device")
    backend = kinds.pop()
    chosen = torch.device(backend if device is None else device)
    if chosen.type != backend:
        raise ConfigError(f"device = {chosen} is not supported for tables on the {backend}")
    gpu = chosen.index if backend == "cuda" else None
    if backend == "cuda" and gpu is None and torch.cuda.is_available():
        gpu = torch.cuda.current_device()
    return {
        "backend": backend,
        "gpu": gpu,
        "threads": torch.get_num_threads() if backend == "cpu" else None,
        "bad_ids": bounds.bad_ids,
        "check_gradients": False,
    }


def decay_of(
    kind: EmbOptimType, rate: float, mode: WeightDecayMode, variant: Any
) -> dict[str, Any]:
    if variant is not None and mode != WeightDecayMode.DECOUPLE_GLOBAL:
        raise ConfigError("global_weight_decay needs weight_decay_mode = DECOUPLE_GLOBAL")
    name = "decouple" if mode == WeightDecayMode.NONE else mode.name.lower()
    plain = kind in (OptimType.EXACT_SGD, OptimType.EXACT_ADAGRAD)
    if rate and (plain or (kind == OptimType.EXACT_ROWWISE_ADAGRAD and not mode)):
        warnings.warn(
            f'FBGEMM ignores this weight_decay, and it is applied here as "{name}"', stacklevel=3
        )
    settings: dict[str, Any] = {"weight_decay": rate, "weight_decay_mode": name}
    if mode == WeightDecayMode.DECOUPLE_GLOBAL:
        variant = variant or GlobalWeightDecayDefinition()
        settings["decay_start_step"] = variant.start_iter
        settings["decay_lower_bound"] = variant.lower_bound
        settings["decay_untouched"] = False
    return settings
