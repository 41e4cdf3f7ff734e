"""A stand-in for FBGEMM's table-batched embeddings. docs/from-fbgemm.md lists the differences."""

from typing import Any

import torch
from torch import Tensor

from .. import embeddings
from ..communicators import in_process_communicators
from ..errors import ConfigError, InputError
from .fbgemm_settings import (
    BoundsCheckMode,
    CacheAlgorithm,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
    decay_of,
    member,
    placement_of,
    refuse_unsupported,
    runtime_of,
)
from .jagged import pick_features
from .module import TableModule

_DTYPES = {SparseType.FP32: "float32", SparseType.FP16: "float16", SparseType.BF16: "bfloat16"}
_WAYS = 32


class SplitTableBatchedEmbeddingBagsCodegen(TableModule):
    """Local to one process. Its arguments and their defaults are FBGEMM's."""

    def __init__(
        self,
        embedding_specs: list[tuple[int, int, Any, Any]],
        feature_table_map: list[int] | None = None,
        cache_algorithm: Any = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,
        cache_precision: Any = None,
        weights_precision: Any = SparseType.FP32,
        output_dtype: Any = SparseType.FP32,
        enforce_hbm: bool = False,
        optimizer: Any = OptimType.EXACT_SGD,
        record_cache_metrics: Any = None,
        gather_uvm_cache_stats: bool | None = False,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        weight_decay_mode: Any = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        *,
        pooling_mode: Any = PoolingMode.SUM,
        device: Any = None,
        bounds_check_mode: Any = BoundsCheckMode.WARNING,
        prefetch_pipeline: bool = False,
        table_names: list[str] | None = None,
        global_weight_decay: Any = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(others | {"cache_reserved_memory": cache_reserved_memory})
        precision = member(SparseType, weights_precision, "weights_precision")
        if (
            cache_precision is not None
            and member(SparseType, cache_precision, "cache_precision") != precision
        ):
            raise ConfigError("cache_precision is not supported: a cache has the table's own")
        dtype = _DTYPES.get(member(SparseType, output_dtype, "output_dtype"), "int8")
        count = len(embedding_specs)
        table_of = list(range(count) if feature_table_map is None else feature_table_map)
        if set(table_of) != set(range(count)):
            raise ConfigError(
                f"feature_table_map must name each of the {count} tables, and no other"
            )
        names = table_names or [str(t) for t in range(count)]
        if len(names) != count:
            raise ConfigError(f"table_names must have {count} names, not {len(names)}")
        tables = [
            {
                "name": names[t],
                "rows": rows,
                "dim": dim,
                "features": [str(f) for f, table in enumerate(table_of) if table == t],
                "pooling": member(PoolingMode, pooling_mode, "pooling_mode").name.lower(),
                "precision": precision.value,
                "stochastic_rounding": stochastic_rounding or precision == SparseType.FP32,
                "placement": placement_of(location),
                "init_range": 0,
            }
            for t, (rows, dim, location, _) in enumerate(embedding_specs)
        ]
        cached = sum(spec[0] for spec in embedding_specs if placement_of(spec[2]) == "cached")
        cache = {
            "algorithm": member(CacheAlgorithm, cache_algorithm, "cache_algorithm").name.lower(),
            "fraction": min(
                1, cache_sets * _WAYS / cached if cache_sets and cached else cache_load_factor
            ),
        }
        kind = member(OptimType, optimizer, "optimizer")
        mode = member(WeightDecayMode, weight_decay_mode, "weight_decay_mode")
        if gradient_clipping and max_gradient <= 0:
            raise ConfigError("gradient_clipping needs a max_gradient above 0")
        rule = decay_of(kind, weight_decay, mode, global_weight_decay) | {
            "type": kind.value,
            "learning_rate": learning_rate,
            "max_gradient": max_gradient if gradient_clipping else 0,
            "max_norm": max_norm,
            "eps": eps,
            "momentum": momentum,
            "eta": eta,
            "beta1": beta1,
            "beta2": beta2,
        }
        bounds = member(BoundsCheckMode, bounds_check_mode, "bounds_check_mode")
        config = {
            "tables": tables,
            "optimizer": rule,
            "runtime": runtime_of(embedding_specs, device, bounds),
            "cache": cache,
        }
        made = embeddings.Embeddings(config, in_process_communicators(1)[0])
        super().__init__(made, dtype, bounds.name.endswith("WARNING"))
        self.embedding_specs = embedding_specs
        self.feature_table_map = table_of
        self.optimizer = optimizer
        self.pooling_mode = pooling_mode
        self.weights_precision = weights_precision
        self.current_device = torch.device("cpu" if made.gpu < 0 else f"cuda:{made.gpu}")

        # Ours are numbered table by table.
        self._order = [int(feature) for feature in made.features]
        self._in_order = self._order == sorted(self._order)
        self._dims = [embedding_specs[table_of[feature]][1] for feature in self._order]
        self._places = [self._order.index(feature) for feature in range(len(table_of))]

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
        total_unique_indices: int | None = None,
    ) -> Tensor:
        if batch_size_per_feature_per_rank is not None:
            raise ValueError("batch_size_per_feature_per_rank is not supported")
        if total_unique_indices is not None:
            raise ValueError("total_unique_indices is not supported")
        if self._in_order:
            return self._step(indices, offsets, per_sample_weights, feature_requires_grad)
        return self._reordered_step(indices, offsets, per_sample_weights, feature_requires_grad)

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: Any = None,
        batch_size_per_feature_per_rank: Any = None,
    ) -> None:
        """Brings a batch's rows into the cache, and keeps them there until its forward."""
        if batch_size_per_feature_per_rank is not None:
            raise ValueError("batch_size_per_feature_per_rank is not supported")
        if not self._in_order:
            places, offsets = pick_features(
                self._handle, (indices, offsets, None), len(self._order), self._order
            )
            indices = indices[places]
        self._trainer.prefetched.append(self.tables.prepare(indices, offsets))

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.tables.tables.values():
            step = 1 + (1 << 22) // table.dim
            for first in range(0, table.rows, step):
                rows = torch.arange(first, min(first + step, table.rows))
                values = torch.empty(len(rows), table.dim, dtype=torch.float32)
                self.tables.write_rows(table.name, rows, values.uniform_(min_val, max_val))

    def split_embedding_weights(self) -> list[Tensor]:
        """Writable views, with the cache flushed and decay settled."""
        return [torch.from_dlpack(self.tables.view(name).weights) for name in self.tables.tables]

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """For each table, writable views of its per-element states and then of its per-row one."""
        all_states = []
        for table in self.tables.tables.values():
            if table.state_width == 0:
                return []
            state = torch.from_dlpack(self.tables.view(table.name).state)
            by_row = "rowwise" in self.tables.optimizer
            states = list(state[:, : table.state_width - by_row].split(table.dim, dim=1))
            all_states.append(
                [each for each in states if each.shape[1]] + ([state[:, -1]] if by_row else [])
            )
        return all_states

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        keys = ["sum"] if "adagrad" in self.tables.optimizer else ["exp_avg", "exp_avg_sq"]
        return [dict(zip(keys, states, strict=False)) for states in self.split_optimizer_states()]

    def get_learning_rate(self) -> float:
        return float(self._trainer.optimizer.param_groups[0]["lr"])

    def set_optimizer_step(self, step: int) -> None:
        self.tables.set_steps(step)

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        names = {"lr": "learning_rate", "lower_bound": "decay_lower_bound"}
        for key in params_dict:
            if key not in (*names, "eps", "beta1", "beta2", "weight_decay"):
                raise InputError(f"the hyperparameter {key} is not supported")
        values = {names.get(key, key): value for key, value in params_dict.items()}
        self._trainer.optimizer.set_hyperparameters(**values)

    def flush(self) -> None:
        self.tables.flush()

    def reset_cache_states(self) -> None:
        self.tables.reset_cache()

    def _reordered_step(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None, flags: Tensor | None
    ) -> Tensor:
        places, offsets = pick_features(
            self._handle, (indices, offsets, weights), len(self._order), self._order
        )
        if weights is not None:
            weights = weights[places]
        if flags is not None:
            if flags.numel() != len(self._order):
                raise ValueError("feature_requires_grad needs a flag for each feature")
            flags = flags[torch.tensor(self._order, device=flags.device)]
        output = self._step(indices[places], offsets, weights, flags)
        if self._features == 0:
            return output[places.argsort()]
        columns = output.split(self._dims, dim=1)
        return torch.cat([columns[place] for place in self._places], dim=1)

    # As in FBGEMM, the module's state holds the optimizer's.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self.tables.tables:
            destination[f"{prefix}optimizer.{name}"] = torch.from_numpy(
                self.tables.read_table_state(name)
            )
        destination[prefix + "iter"] = torch.tensor([self.tables.steps])

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = dict(state_dict)
        states = {name: f"{prefix}optimizer.{name}" for name in self.tables.tables}
        given = {key: rest.pop(key) for key in (*states.values(), prefix + "iter") if key in rest}
        missing_keys += [key for key in (*states.values(), prefix + "iter") if key not in given]
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        for name, key in states.items():
            if key in given:
                self.tables.write_table_state(name, given[key])
        if prefix + "iter" in given:
            self.tables.set_steps(int(given[prefix + "iter"]))
