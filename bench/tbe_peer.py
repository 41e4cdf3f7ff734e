"""Our own PyTorch module, called as the peers are."""

from typing import Any

import torch

import tbe_runtime.torch
from peer import Peer
from recording import Recording


class Tbe(Peer):
    """By default it updates in backward, as the peers do."""

    def __init__(
        self,
        recording: Recording,
        threads: int,
        communicator: Any = None,
        ranks: int = 1,
        update: str = "backward",
        table: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(recording)
        settings = recording.settings
        sizes = zip(settings["rows"], settings["dims"], settings["bags"], strict=True)
        common = {"precision": settings["precision"], "id_skew": settings["zipf"]} | (table or {})
        config = {
            "tables": [
                {"name": f"t{index}", "rows": rows, "dim": dim, "bag_size": bag} | common
                for index, (rows, dim, bag) in enumerate(sizes)
            ],
            "optimizer": {
                "type": settings["optimizer"],
                "learning_rate": settings["learning_rate"],
            },
            "runtime": {
                "backend": settings["backend"],
                "threads": threads,
                "plan_batch_size": settings["batch"] * ranks,
            },
        }
        self.module = tbe_runtime.torch.Embeddings(config, communicator, update=update)

    def look_up(self, step: int) -> torch.Tensor:
        return self.module(self.indices[step], self.offsets[step])
