"""Translates a collection, its optimizers and its plan to our settings."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchrec.distributed.utils import (
    add_params_from_parameter_sharding,
    optimizer_type_to_emb_opt_type,
)

from ..errors import ConfigError
from ..torch.fbgemm_settings import (
    BoundsCheckMode,
    CacheAlgorithm,
    OptimType,
    SparseType,
    WeightDecayMode,
    decay_of,
    member,
)
from .options import Options

Values = dict[str, Any]

KINDS = {
    "table_wise": "table",
    "row_wise": "row",
    "column_wise": "column",
    "table_column_wise": "column",
    "table_row_wise": "host",
    "data_parallel": "replicated",
}
#: By compute kernel.
PLACEMENTS = {
    "fused": "resident",
    "dense": "resident",
    "fused_uvm": "offloaded",
    "fused_uvm_caching": "cached",
}
_REFUSED_FIELDS = (
    "num_embeddings_post_pruning",
    "total_num_buckets",
    "use_virtual_table",
    "enable_embedding_update",
    "stash_weights",
)
#: These choose a way to the same result.
_WITHOUT_MEANING = (
    "enforce_hbm",
    "prefetch_pipeline",
    "uvm_host_mapped",
    "uvm_non_rowwise_momentum",
    "embedding_table_index_type",
    "embedding_table_offset_type",
    "foreach",
    "fused",
)
_HYPERPARAMETERS = ("learning_rate", "eps", "beta1", "beta2", "momentum", "eta", "max_norm")
#: FBGEMM decays with these only if a mode is given, or never.
_WITHOUT_DECAY = (OptimType.EXACT_SGD, OptimType.EXACT_ADAGRAD, OptimType.EXACT_ROWWISE_ADAGRAD)


def symmetric_range(config: Any) -> float | None:
    """Returns the range of a table's initial weights, if they are uniform around 0."""
    draw = config.init_fn
    if getattr(draw, "func", None) is not torch.nn.init.uniform_ or draw.keywords.keys() != {*"ab"}:
        return None
    return float(draw.keywords["b"]) if draw.keywords["a"] == -draw.keywords["b"] else None


def _fused_params(weight: Tensor, sharding: Any, shared: Values) -> Values:
    """The plan's win over those of the weight's optimizer, and those over the sharder's."""
    kinds = getattr(weight, "_optimizer_classes", [])
    if len(kinds) > 1:
        raise ConfigError("it has several optimizers in backward, and can have one")
    given = dict(shared)
    if kinds:
        try:
            given["optimizer"] = optimizer_type_to_emb_opt_type(kinds[0])
        except ValueError:
            raise ConfigError(f"the optimizer {kinds[0].__name__} is not supported") from None
        given |= weight._optimizer_kwargs[0]
    if "lr" in given:
        given["learning_rate"] = given.pop("lr")
    if "betas" in given:
        given["beta1"], given["beta2"] = given.pop("betas")
    if sharding is not None and sharding.compute_kernel != "dense":
        given = add_params_from_parameter_sharding(given, sharding)
    return given


def _take_decay(kind: OptimType, given: Values) -> Values:
    rate = given.pop("weight_decay", 0)
    mode = member(WeightDecayMode, given.pop("weight_decay_mode", 0), "weight_decay_mode")
    if rate and kind in _WITHOUT_DECAY and mode == WeightDecayMode.NONE:
        warnings.warn(
            "as in TorchRec, this optimizer ignores weight_decay without a weight_decay_mode",
            stacklevel=1,
        )
        rate = 0
    if mode == WeightDecayMode.L2 and kind not in _WITHOUT_DECAY:
        mode = WeightDecayMode.DECOUPLE
    settings = decay_of(kind, rate, mode, given.pop("global_weight_decay", None))
    return settings if rate or mode else {}


class _Table:
    """One table's settings, in three parts."""

    def __init__(self, config: Any, weight: Tensor, sharding: Any, options: Options) -> None:
        for name in _REFUSED_FIELDS:
            if getattr(config, name, None):
                raise ConfigError(f"{name} is not supported")
        given = _fused_params(weight, sharding, options.fused_params)
        precision = member(SparseType, config.data_type, "data_type")
        #: Those of the table alone.
        self.own: Values = {
            "name": config.name,
            "rows": config.num_embeddings,
            "dim": config.embedding_dim,
            "features": config.feature_names,
            "pooling": config.pooling.name.lower() if hasattr(config, "pooling") else "none",
            "precision": precision.value,
            "init_range": symmetric_range(config) or 0,
            "frozen": not weight.requires_grad,
        }
        if not given.pop("stochastic_rounding", True) and precision != SparseType.FP32:
            self.own["stochastic_rounding"] = False
        if sharding is not None:
            self._follow(sharding)
        self.own |= options.tables.get(config.name, {})
        if self.own.get("ids") == "key" and symmetric_range(config) is None:
            raise ConfigError("a key table takes no init_fn, and a range that is even around 0")

        kind = member(OptimType, given.pop("optimizer", OptimType.EXACT_SGD), "optimizer")
        #: Those of its optimizer.
        self.rule: Values = {"type": kind.value, "learning_rate": 0.01}
        self.rule |= {key: given.pop(key) for key in _HYPERPARAMETERS if key in given}
        limit = given.pop("max_gradient", 1.0)
        if given.pop("gradient_clipping", False):
            self.rule["max_gradient"] = limit
        #: Those that all tables of a collection must agree on.
        self.common = _take_decay(kind, given)
        if self.common:
            self.rule["weight_decay"] = self.common.pop("weight_decay")
        for key, names, usual in [
            ("output_dtype", SparseType, SparseType.FP32),
            ("bounds_check_mode", BoundsCheckMode, None),
            ("cache_algorithm", CacheAlgorithm, None),
        ]:
            if (value := given.pop(key, usual)) is not None:
                self.common[key] = member(names, value, key)
        self.cache_fraction = given.pop("cache_load_factor", 0.2)
        if (
            member(SparseType, given.pop("cache_precision", precision), "cache_precision")
            != precision
        ):
            raise ConfigError("cache_precision is not supported: a cache has the table's own")
        for key, value in given.items():
            if value and key not in _WITHOUT_MEANING:
                raise ConfigError(f"{key} = {value!r} is not supported")

    def _follow(self, sharding: Any) -> None:
        for key, name, known in [
            ("sharding", sharding.sharding_type, KINDS),
            ("placement", sharding.compute_kernel, PLACEMENTS),
        ]:
            if name not in known:
                raise ConfigError(f"the plan's {name} is not supported: choose from {list(known)}")
            self.own[key] = known[name]


def _agreed(tables: list[_Table]) -> Values:
    common: Values = {}
    for table in tables:
        for key, value in table.common.items():
            if common.setdefault(key, value) != value:
                raise ConfigError(
                    f"the tables of a collection must have one {key}, but {table.own['name']!r} "
                    f"has {value}, and an earlier one {common[key]}"
                )
    return common


def _shared_rule(tables: list[_Table]) -> Values:
    """It has the least rate, since a table whose own rate is 0 would stay frozen."""
    first = tables[0].rule
    shared = {k: v for k, v in first.items() if all(each.rule.get(k) == v for each in tables)}
    least = min(table.rule["learning_rate"] for table in tables)
    return shared | {"type": first["type"], "learning_rate": least}


def _cache(tables: list[_Table], algorithm: CacheAlgorithm | None) -> Values:
    """One fraction serves all cached tables, and gives them as much room as their own would."""
    cached = [table for table in tables if table.own.get("placement") == "cached"]
    sizes = [table.own["rows"] * table.own["dim"] or 1 for table in cached]
    if not cached:
        return {}
    room = sum(size * table.cache_fraction for size, table in zip(sizes, cached, strict=True))
    return {"algorithm": algorithm and algorithm.name.lower(), "fraction": room / sum(sizes)}


def translate(
    configs: list[Any],
    weights: Mapping[str, Tensor],
    plan: Mapping[str, Any],
    device: torch.device,
    options: Options,
) -> tuple[Values, torch.dtype, BoundsCheckMode]:
    """Returns the settings, the output's dtype, and what is to happen to bad ids."""
    if device.type not in ("cpu", "cuda"):
        raise ConfigError(f"the device {device.type} is not supported: choose cpu or cuda")
    tables = []
    for config in configs:
        try:
            tables.append(_Table(config, weights[config.name], plan.get(config.name), options))
        except ConfigError as error:
            raise ConfigError(f"table {config.name!r}: {error}") from None
    common, shared = _agreed(tables), _shared_rule(tables)
    output = common.pop("output_dtype")
    dtypes = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
    if output.name not in dtypes:
        raise ConfigError(f"output_dtype = {output.name} is not supported")
    bounds = common.pop("bounds_check_mode", BoundsCheckMode.WARNING)
    cache = _cache(tables, common.pop("cache_algorithm", None))
    settings = {
        "tables": [
            {
                "optimizer" if k == "type" else k: v
                for k, v in table.rule.items()
                if shared.get(k) != v
            }
            | table.own
            for table in tables
        ],
        "optimizer": shared | common,
        "runtime": {
            "backend": device.type,
            "gpu": device.index if device.type == "cuda" else None,
            "bad_ids": bounds.bad_ids,
        }
        | options.runtime,
        "cache": cache,
    }
    return settings, dtypes[output.name], bounds
