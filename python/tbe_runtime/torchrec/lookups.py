"""A lookup in two halves, so that a pipeline can run the first a batch ahead."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchrec.distributed.comm_ops import get_gradient_division

from ..torch.engine import Batch
from ..torch.jagged import expand, places_of
from ..torch.module import Embeddings


@dataclass
class Prepared:
    """A batch whose features are in the tables' order, and whose ids have reached their owners."""

    batch: Batch
    ids: Tensor
    #: If the features have their own numbers of bags: for each feature and sample, its bag.
    inverse: Tensor | None

    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.batch, self.ids, self.inverse) if isinstance(each, Tensor)]


class TwoPhaseEmbeddings(Embeddings):
    def prepare(self, features: Any, is_weighted: bool) -> Prepared:
        """Collective."""
        if not hasattr(features, "weights_or_none"):
            self.tables.refuse(f"a KeyedJaggedTensor is needed, not a {type(features).__name__}")
        ids, offsets, weights, sizes = self._unpack(features)
        inverse = None if sizes is None else self._inverse_of(features, sizes)
        if sizes is not None and inverse is None:
            self.tables.refuse("a batch whose keys differ in stride needs inverse indices")
        batch = ids, offsets, weights if is_weighted else None, None, sizes
        return Prepared(self.tables.prepare_batch(batch), ids, inverse)

    def pooled(self, prepared: Prepared) -> Tensor:
        """Collective. Returns a row for each sample."""
        output, (_, offsets, _, _, sizes) = self._finish(prepared), prepared.batch
        if prepared.inverse is None:
            return output
        return expand(self._by_feature(output, offsets, sizes), prepared.inverse)

    def sequences(self, prepared: Prepared) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Collective. Returns each feature's rows, its ids, and each sample's number of those."""
        _, offsets, _, _, sizes = prepared.batch
        rows = self._by_feature(self._finish(prepared), offsets, sizes)
        ids = prepared.ids.split([len(each) for each in rows])
        lengths = offsets.diff().split(sizes or [(len(offsets) - 1) // len(rows)] * len(rows))
        features = list(zip(rows, ids, lengths, strict=True))
        if prepared.inverse is None:
            return features
        return [
            _repeated(*each, bags) for each, bags in zip(features, prepared.inverse, strict=True)
        ]

    def _finish(self, prepared: Prepared) -> Tensor:
        self._trainer.averages = get_gradient_division()
        return self._pool(*prepared.batch)


def _repeated(
    rows: Tensor, ids: Tensor, lengths: Tensor, bags: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each sample the bag that is named for it."""
    starts = lengths.cumsum(0) - lengths
    places = places_of(starts[bags], lengths[bags].long())[0]
    return torch.nn.functional.embedding(places, rows), ids[places], lengths[bags]
