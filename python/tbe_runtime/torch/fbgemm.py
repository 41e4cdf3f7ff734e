"""A stand-in for FBGEMM's table-batched embeddings. docs/from-fbgemm.md lists the differences."""

import os
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._native import RowPart
from ..communicators import in_process_communicators
from ..errors import ConfigError, InputError
from .arrays import Array, Rows, Steps
from .engine import Engine, collection_of
from .fbgemm_lookups import FrozenLookups, UpdatingLookups
from .fbgemm_settings import (
    UNSUPPORTED_METHODS,
    BoundsCheckMode,
    CacheAlgorithm,
    OptimizerArgs,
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
from .fbgemm_state import Int8Rows, SettledIterations
from .jagged import pick_features
from .lookup_module import LookupModule, dtype_name
from .state_values import check_value, load_value, state_value
from .views import TableView

_DTYPES = {SparseType.FP32: "float32", SparseType.FP16: "float16", SparseType.BF16: "bfloat16"}
_WAYS = 32


class SplitTableBatchedEmbeddingBagsCodegen(LookupModule):
    """Tables that are local to one process. The arguments and their defaults are FBGEMM's."""

    __jit_unused_properties__ = ["iter", "optimizer_args"]  # noqa: RUF012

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
        ensemble_mode: Any = None,
        emainplace_mode: Any = None,
        counter_based_regularization: Any = None,
        cowclip_regularization: Any = None,
        pooling_mode: Any = PoolingMode.SUM,
        device: Any = None,
        bounds_check_mode: Any = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        use_experimental_tbe: bool = False,
        prefetch_pipeline: bool = False,
        stats_reporter_config: Any = None,
        table_names: list[str] | None = None,
        optimizer_state_dtypes: Any = None,
        multipass_prefetch_config: Any = None,
        global_weight_decay: Any = None,
        uvm_host_mapped: bool = False,
        extra_optimizer_config: Any = None,
        tbe_input_multiplexer_config: Any = None,
        embedding_table_index_type: torch.dtype = torch.int64,
        embedding_table_offset_type: torch.dtype = torch.int64,
        embedding_shard_info: Any = None,
        enable_raw_embedding_streaming: bool = False,
        res_params: Any = None,
        is_qr_tbe: bool = False,
        preallocated_host_buffers: Any = None,
        **others: Any,
    ) -> None:
        super().__init__()
        refuse_unsupported(locals(), others)
        precision = member(SparseType, weights_precision, "weights_precision")
        if (
            cache_precision is not None
            and member(SparseType, cache_precision, "cache_precision") != precision
        ):
            raise ConfigError("cache_precision is not supported: a cache has the table's own")
        self._dtype = dtype_name(
            _DTYPES.get(member(SparseType, output_dtype, "output_dtype"), "int8")
        )
        count = len(embedding_specs)
        table_of = list(range(count) if feature_table_map is None else feature_table_map)
        if set(table_of) != set(range(count)):
            raise ConfigError(
                f"feature_table_map must name each of the {count} tables, and no other"
            )
        names = table_names or [str(t) for t in range(count)]
        if len(names) != count:
            raise ConfigError(f"table_names must have {count} names, not {len(names)}")
        pooling = member(PoolingMode, pooling_mode, "pooling_mode")
        if pooling == PoolingMode.NONE and len({spec[1] for spec in embedding_specs}) > 1:
            raise ConfigError("without pooling, all tables must have the same dim, as in FBGEMM")
        tables = [
            {
                "name": names[t],
                "rows": rows,
                "dim": dim,
                "features": [str(f) for f, table in enumerate(table_of) if table == t],
                "pooling": pooling.name.lower(),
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
        # FBGEMM's constructor draws nothing from PyTorch's generator either.
        made = Engine(config, in_process_communicators(1)[0], seed=1)
        self._lookups = UpdatingLookups(made, bounds.name.endswith("WARNING"))
        self._connect(self._lookups, FrozenLookups(self._lookups))
        self._trains = True
        self.embedding_specs = embedding_specs
        self.feature_table_map = table_of
        self.optimizer = optimizer
        self.pooling_mode = pooling_mode
        self.weights_precision = weights_precision
        self.current_device = torch.device("cpu" if made.gpu < 0 else f"cuda:{made.gpu}")
        self.table_names = table_names
        self.dims = tuple(spec[1] for spec in embedding_specs)
        self.total_D = sum(self.dims[table] for table in table_of)
        self.max_D = max(self.dims)
        self.use_cpu = made.gpu < 0
        self.weight_decay_mode = weight_decay_mode
        self.stochastic_rounding = stochastic_rounding
        self._first_arguments = OptimizerArgs(
            *(stochastic_rounding, gradient_clipping, max_gradient, max_norm, eps, beta1, beta2),
            *(weight_decay, mode.value, eta, momentum),
            total_hash_size=sum(spec[0] for spec in embedding_specs),
            regularization_mode=mode.value,
        )

        # The engine orders the features table by table, which may not be the caller's order.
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
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        if total_unique_indices is not None:
            raise ValueError("total_unique_indices is not supported")
        if hash_zch_identities is not None or hash_zch_runtime_meta is not None:
            raise ValueError("hash_zch_identities and hash_zch_runtime_meta are not supported")
        if vbe_output is not None or vbe_output_offsets is not None:
            raise ValueError("vbe_output and vbe_output_offsets are not supported")
        if per_sample_weights is not None and self._features == 0:
            raise ValueError("per_sample_weights need pooling: without it, FBGEMM ignores them")
        by_rank = batch_size_per_feature_per_rank
        sizes = self._sizes(by_rank)
        if self._in_order:
            output = self._step(indices, offsets, per_sample_weights, feature_requires_grad, sizes)
        else:
            output = self._reordered_step(
                indices, offsets, per_sample_weights, feature_requires_grad, sizes
            )
        return output if by_rank is None else self._by_rank(output, by_rank)

    def prefetch(
        self,
        indices: Tensor,
        offsets: Tensor,
        forward_stream: Any = None,
        batch_size_per_feature_per_rank: Any = None,
    ) -> None:
        """Brings a batch's rows into the cache, and keeps them there until its forward."""
        sizes = self._sizes(batch_size_per_feature_per_rank)
        if not self._in_order:
            places, offsets = pick_features(
                self._handle, (indices, offsets, None), len(self._order), self._order, sizes
            )
            indices, sizes = indices[places], self._in_engine_order(sizes)
        self._lookups.apply_pending()
        self._lookups.prefetched.append(self.tables.prepare(indices, offsets, batch_sizes=sizes))

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.tables.tables.values():
            step = 1 + (1 << 22) // table.dim
            for first in range(0, table.rows, step):
                rows = torch.arange(first, min(first + step, table.rows))
                values = torch.empty(len(rows), table.dim, dtype=torch.float32)
                self.tables.write_rows(table.name, rows, values.uniform_(min_val, max_val))

    @property
    def iter(self) -> Tensor:
        """A writable view of the count of updates."""
        return TableView(Steps(self.tables))

    @property
    def optimizer_args(self) -> OptimizerArgs:
        now = self.tables.hyperparameters()
        changeable = now.keys() & {"eps", "beta1", "beta2", "weight_decay"}
        return self._first_arguments._replace(**{key: now[key] for key in changeable})  # type: ignore[arg-type]

    def split_embedding_weights(self) -> list[Tensor]:
        """Returns writable views, after it has flushed the cache and applied pending decay."""
        views = []
        for table in self.tables.tables.values():
            view = torch.from_dlpack(self.tables.view(table.name).weights)
            quantized = table.precision == "int8"
            views.append(TableView(Int8Rows(self.tables, table.name), view) if quantized else view)
        return views

    def split_optimizer_states(self) -> list[list[Tensor]]:
        """Gives each table's per-element states, per-row state and `prev_iter`, all writable."""
        all_states = []
        for table in self.tables.tables.values():
            if table.state_width == 0:
                return []
            state = torch.from_dlpack(self.tables.view(table.name).state)
            by_row = "rowwise" in self.tables.optimizer
            parts = state[:, : table.state_width - by_row].split(table.dim, dim=1)
            states = [each for each in parts if each.shape[1]] + ([state[:, -1]] if by_row else [])
            if self.tables.spares_untouched_rows:
                states.append(self._lookups.previous.of(table.name, state.device))
            all_states.append(states)
        return all_states

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        keys = ["sum"] if "adagrad" in self.tables.optimizer else ["exp_avg", "exp_avg_sq"]
        named = []
        for states in self.split_optimizer_states():
            decays = self.tables.spares_untouched_rows
            of_decay = {"prev_iter": states.pop(), "iter": self.iter} if decays else {}
            named.append(dict(zip(keys, states, strict=False)) | of_decay)
        return named

    def get_learning_rate(self) -> float:
        return float(self._lookups.groups.shared["lr"])

    def set_optimizer_step(self, step: int) -> None:
        self.tables.set_steps(step)

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        names = {"lr": "learning_rate", "lower_bound": "decay_lower_bound"}
        for key in params_dict:
            if key not in (*names, "eps", "beta1", "beta2", "weight_decay"):
                raise InputError(f"the hyperparameter {key} is not supported")
        values = {names.get(key, key): value for key, value in params_dict.items()}
        self._lookups.groups.set_hyperparameters(values)

    def flush(self) -> None:
        self.tables.flush()

    def reset_cache_states(self) -> None:
        self.tables.reset_cache()

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        self._trains = requires_grad
        return super().requires_grad_(requires_grad)

    def save(self, folder: str | os.PathLike[str], keep: int = 1) -> None:
        self._lookups.apply_pending()
        self.tables.save(folder, keep)

    def load(self, folder: str | os.PathLike[str]) -> None:
        self.tables.load(folder)
        self._lookups.previous.shown.clear()
        self._lookups.groups.follow_checkpoint({})

    def extra_repr(self) -> str:
        return f"{len(self.tables.tables)} tables, {self.tables.optimizer}, {self.tables.hardware}"

    def _sizes(self, by_rank: list[list[int]] | None) -> list[int] | None:
        if by_rank is None:
            return None
        if self._features == 0:
            raise ValueError("batch_size_per_feature_per_rank needs tables with pooling")
        counts = [len(each) for each in by_rank]
        if len(counts) != len(self._order) or min(counts) != max(counts):
            raise ValueError(
                "batch_size_per_feature_per_rank needs a list for each feature, all equally long"
            )
        if min(counts) == 0 or min([min(each) for each in by_rank]) < 0:
            raise ValueError("batch_size_per_feature_per_rank needs sizes of 0 or more")
        return [sum(each) for each in by_rank]

    def _in_engine_order(self, sizes: list[int] | None) -> list[int] | None:
        if sizes is None:
            return None
        return [sizes[feature] for feature in self._order]

    def _by_rank(self, output: Tensor, by_rank: list[list[int]]) -> Tensor:
        """FBGEMM's output is flat too, but goes rank by rank, and within a rank by feature."""
        ranks = len(by_rank[0])
        if ranks == 1 and self._in_order:
            return output
        sizes: list[int] = []
        for place, feature in enumerate(self._order):
            sizes.extend([bags * self._dims[place] for bags in by_rank[feature]])
        parts = output.split(sizes)
        ordered: list[Tensor] = []
        for rank in range(ranks):
            ordered.extend([parts[place * ranks + rank] for place in self._places])
        return torch.cat(ordered)

    def _step(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None,
        sizes: list[int] | None,
    ) -> Tensor:
        trains = self.training and self._trains
        return self._look_up(indices, offsets, weights, flags, sizes, self._dtype, trains, [])

    def _reordered_step(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None,
        sizes: list[int] | None,
    ) -> Tensor:
        places, offsets = pick_features(
            self._handle, (indices, offsets, weights), len(self._order), self._order, sizes
        )
        if weights is not None:
            weights = weights[places]
        if flags is not None:
            if flags.numel() != len(self._order):
                raise ValueError("feature_requires_grad needs a flag for each feature")
            flags = flags[torch.tensor(self._order, device=flags.device)]
        output = self._step(indices[places], offsets, weights, flags, self._in_engine_order(sizes))
        if sizes is not None:
            return output
        if self._features == 0:
            return output[places.argsort()]
        columns = output.split(self._dims, dim=1)
        return torch.cat([columns[place] for place in self._places], dim=1)

    def _state_arrays(self, prefix: str) -> dict[str, Array]:
        """As in FBGEMM, the module's state holds the optimizer's."""
        tables, names = self.tables, self.tables.tables
        arrays: dict[str, Array] = {
            f"{collection_of(table)}.{n}.weight": Rows(tables, n) for n, table in names.items()
        }
        arrays |= {f"optimizer.{n}": Rows(tables, n, RowPart.STATE) for n in names}
        arrays["iter"] = Steps(tables)
        if tables.spares_untouched_rows:
            arrays |= {f"prev_iter.{n}": SettledIterations(tables, n) for n in names}
        return {prefix + key: array for key, array in arrays.items()}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self._lookups.apply_pending()
        destination.update({k: state_value(v) for k, v in self._state_arrays(prefix).items()})

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *others: Any,
    ) -> None:
        arrays = self._state_arrays(prefix)
        given = {key: array for key, array in arrays.items() if key in state_dict}
        # Version 0.1.0 saved no `prev_iter`.
        missing_keys += [
            key for key in arrays if key not in given and not key.startswith(prefix + "prev_iter.")
        ]
        rest = {key: value for key, value in state_dict.items() if key not in given}
        super()._load_from_state_dict(rest, prefix, local_metadata, strict, missing_keys, *others)
        for key, array in given.items():
            check_value(array, state_dict[key], key)
        self._lookups.previous.shown.clear()
        for key, array in given.items():
            load_value(array, state_dict[key])


def _refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not supported: {advice}")

    return refuse


for _name, _advice in UNSUPPORTED_METHODS.items():
    setattr(SplitTableBatchedEmbeddingBagsCodegen, _name, _refusal(_name, _advice))
