"""The modules that take the place of TorchRec's collections in a sharded model."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torchrec import EmbeddingBagCollection, EmbeddingCollection, JaggedTensor, KeyedTensor
from torchrec.distributed.embedding_sharding import KJTListSplitsAwaitable
from torchrec.distributed.types import LazyGetItemMixin, LazyNoWait, ShardedModule
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.optim.fused import FusedOptimizerModule
from torchrec.sparse.tensor_dict import maybe_td_to_kjt
from torchrec.streamable import Multistreamable

from ..torch.module import Prepared
from .lookups import TwoPhaseEmbeddings
from .optimizer import FusedOptimizer
from .options import Options
from .settings import symmetric_range, translate


class Context(Multistreamable):
    """Carries one batch from `input_dist` to `compute`."""

    def __init__(self) -> None:
        self.prepared: Prepared | None = None

    def record_stream(self, stream: Any) -> None:
        if self.prepared is not None:
            self.prepared._record_stream(stream)


class _Pooled(LazyGetItemMixin, LazyNoWait):
    pass


class ShardedCollection(ShardedModule, FusedOptimizerModule):
    """Its `tables` are a `tbe_runtime.Embeddings`. Each backward pass updates them."""

    #: TorchRec's class, and the name under which that holds its tables.
    replaces: ClassVar[Any]
    member: ClassVar[str]

    def __init__(
        self, module: Any, plan: Mapping[str, Any], env: Any, device: torch.device, options: Options
    ) -> None:
        super().__init__()
        configs = self._configs = self._read(module)
        weights = {name: table.weight for name, table in getattr(module, self.member).items()}
        settings, dtype, bounds = translate(configs, weights, plan, device, options)
        settings["monitoring"] = options.next_monitoring(env)
        inner = TwoPhaseEmbeddings(settings, options.communicator(env), dtype, update="backward")
        options.sharded.append(list(weights))
        # As a child, it would put its own name into the keys of the state dict.
        self._inner: TwoPhaseEmbeddings
        object.__setattr__(self, "_inner", inner)
        self.add_module(self.member, getattr(inner, self.member))
        self.tables = inner.tables
        self._names = [name for names in get_embedding_names_by_table(configs) for name in names]
        self._warns_of_bad_ids = bounds.name.endswith("WARNING")
        self._unchecked: Options | None = options
        self._optimizer = FusedOptimizer(inner._trainer, self.member, plan)
        for parameter in self.parameters():
            parameter._in_backward_optimizers = [self._optimizer]
        for config in configs:
            self._start_rows(config, weights[config.name])
        replicated = [name for name, each in plan.items() if each.sharding_type == "data_parallel"]
        if replicated and env.rank == 0:
            warnings.warn(
                f"the data-parallel tables {replicated} are trained by their fused optimizer. "
                "TorchRec would leave them to the optimizer of the dense parameters",
                stacklevel=1,
            )

    @property
    def fused_optimizer(self) -> FusedOptimizer:
        return self._optimizer

    @property
    def unsharded_module_type(self) -> Any:
        return self.replaces

    def create_context(self) -> Context:
        return Context()

    @torch.compiler.disable
    def input_dist(self, ctx: Context, features: Any) -> KJTListSplitsAwaitable:
        """It sends the ids at once, so the pipeline has nothing left to wait for."""
        if self._unchecked is not None:
            self._unchecked.check_names()
            self._unchecked = None
        ctx.prepared = self._inner.prepare_features(
            maybe_td_to_kjt(features, None), self._is_weighted
        )
        if self._warns_of_bad_ids:
            self.tables.warn_of_bad_ids()
        return KJTListSplitsAwaitable([], ctx)

    @torch.compiler.disable
    def compute(self, ctx: Context, dist_input: Any) -> Any:
        assert ctx.prepared is not None
        self._inner.follow_gradient_division()
        return self._look_up(ctx.prepared)

    def save(self, folder: str | os.PathLike[str], keep: int = 1) -> None:
        """Collective. Writes a checkpoint in tbe's own format, which can hold key tables."""
        self._inner.save(folder, keep)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Collective."""
        self._inner.load(folder)
        self._optimizer.follow_tables()

    def extra_repr(self) -> str:
        return self._inner.extra_repr()

    @abstractmethod
    def _read(self, module: Any) -> list[Any]:
        """Notes the collection's options, and returns the configs of its tables."""

    @abstractmethod
    def _look_up(self, prepared: Prepared) -> Any: ...

    @torch.no_grad()
    def _start_rows(self, config: Any, weight: torch.Tensor) -> None:
        if self.tables.tables[config.name].has_keys:
            return
        rows = getattr(self, self.member)[config.name].weight
        if not weight.is_meta:
            rows.data = weight
        elif symmetric_range(config) is None:
            config.init_fn(rows)


class ShardedEmbeddingBagCollection(ShardedCollection):
    replaces, member = EmbeddingBagCollection, "embedding_bags"

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def output_dist(self, ctx: Context, output: KeyedTensor) -> LazyNoWait:
        return _Pooled(output)

    def _read(self, module: Any) -> list[Any]:
        configs = list(module.embedding_bag_configs())
        self._is_weighted = bool(module.is_weighted())
        self._dims = [config.embedding_dim for config in configs for _ in config.feature_names]
        return configs

    def _look_up(self, prepared: Prepared) -> KeyedTensor:
        return KeyedTensor(self._names, self._dims, self._inner.pooled(prepared))


class ShardedEmbeddingCollection(ShardedCollection):
    replaces, member = EmbeddingCollection, "embeddings"

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def output_dist(self, ctx: Context, output: dict[str, JaggedTensor]) -> LazyNoWait:
        return LazyNoWait(output)

    def _read(self, module: Any) -> list[Any]:
        self._is_weighted, self._needs_ids = False, module.need_indices()
        return list(module.embedding_configs())

    def _look_up(self, prepared: Prepared) -> dict[str, JaggedTensor]:
        features = zip(self._names, self._inner.sequences(prepared), strict=True)
        return {
            name: JaggedTensor(rows, ids if self._needs_ids else None, lengths)
            for name, (rows, ids, lengths) in features
        }
