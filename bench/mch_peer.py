"""TorchRec's managed collisions (MCH) in front of FBGEMM's tables."""

import torch
from torchrec import JaggedTensor
from torchrec.modules.mc_modules import LRU_EvictionPolicy, MCHManagedCollisionModule

from fbgemm_peer import Fbgemm
from recording import Recording

EVICTION_STEPS = 100


class ManagedCollisions(Fbgemm):
    """It does not reset the rows of evicted ids, which would cost it more."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.remappers = [
            MCHManagedCollisionModule(rows, self.device, LRU_EvictionPolicy(), EVICTION_STEPS)
            for rows in recording.settings["rows"]
        ]

    def look_up(self, step: int) -> torch.Tensor:
        settings = self.recording.settings
        lengths = torch.ones(settings["batch"], dtype=torch.int64)
        parts = self.indices[step].split([bag * settings["batch"] for bag in settings["bags"]])
        rows = [
            remap({"ids": JaggedTensor(ids, lengths=lengths * bag)})["ids"].values()
            for remap, ids, bag in zip(self.remappers, parts, settings["bags"], strict=True)
        ]
        return self.tables(torch.cat(rows), self.offsets[step])
