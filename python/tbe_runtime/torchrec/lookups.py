"""A lookup in two halves, so that a pipeline can run the first a batch ahead."""

from typing import Any

import torch
from torch import Tensor
from torchrec.distributed.comm_ops import get_gradient_division

from ..torch.jagged import places_of
from ..torch.module import Embeddings, Prepared


class TwoPhaseEmbeddings(Embeddings):
    def prepare_features(self, features: Any, is_weighted: bool) -> Prepared:
        """Collective."""
        if not hasattr(features, "weights_or_none"):
            self.tables.refuse(f"a KeyedJaggedTensor is needed, not a {type(features).__name__}")
        batch, inverse = self._keyed_batch(features, is_weighted=is_weighted)
        *_, sizes = batch
        if sizes is not None and inverse is None:
            self.tables.refuse("a batch whose keys differ in stride needs inverse indices")
        return Prepared(self.tables, batch, inverse)

    def follow_gradient_division(self) -> None:
        """TorchRec has one switch for the process, which a script may turn at any time."""
        self._trainer.averages = get_gradient_division()

    def pooled(self, prepared: Prepared) -> Any:
        """Collective. Returns a row for each sample."""
        return self._outputs(prepared._batch, prepared._inverse)

    def sequences(self, prepared: Prepared) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Collective. Returns each feature's rows, its ids, and each sample's number of those."""
        _, offsets, _, _, sizes = prepared._batch
        rows = self._by_feature(self._pool(*prepared._batch), offsets, sizes)
        ids = prepared._ids.split([len(each) for each in rows])
        lengths = offsets.diff().split(sizes or [(len(offsets) - 1) // len(rows)] * len(rows))
        features = list(zip(rows, ids, lengths, strict=True))
        if prepared._inverse is None:
            return features
        return [
            _repeated(*each, bags) for each, bags in zip(features, prepared._inverse, strict=True)
        ]


def _repeated(
    rows: Tensor, ids: Tensor, lengths: Tensor, bags: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each sample the bag that is named for it."""
    starts = lengths.cumsum(0) - lengths
    places = places_of(starts[bags], lengths[bags].long())[0]
    return torch.nn.functional.embedding(places, rows), ids[places], lengths[bags]
