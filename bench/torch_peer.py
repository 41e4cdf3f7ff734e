"""PyTorch's EmbeddingBag with sparse gradients. All tables are one, so a step is one call."""

import torch

from peer import Peer
from recording import Recording

EPS = 1e-8
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.SparseAdam,
}


class EmbeddingBag(Peer):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        settings = recording.settings
        if settings["optimizer"] not in OPTIMIZERS or not settings["dim"]:
            raise SystemExit(f"PyTorch can be compared on one dim, with {', '.join(OPTIMIZERS)}")
        self.shape = (len(settings["rows"]), settings["batch"], settings["dim"])
        rows = torch.tensor(settings["rows"], device=self.device)
        ids = torch.tensor(settings["bags"], device=self.device) * settings["batch"]
        self.indices += (rows.cumsum(0) - rows).repeat_interleave(ids)
        by_table = self.gradient.view(settings["batch"], -1, settings["dim"]).transpose(0, 1)
        self.gradient = by_table.reshape(-1, settings["dim"])

        self.bags = torch.nn.EmbeddingBag(
            sum(settings["rows"]),
            settings["dim"],
            mode="sum",
            sparse=True,
            include_last_offset=True,
            device=self.device,
        )
        torch.nn.init.uniform_(self.bags.weight, -0.01, 0.01)
        eps = {"eps": EPS} if settings["optimizer"] == "adagrad" else {}
        self.optimizer = OPTIMIZERS[settings["optimizer"]](
            self.bags.parameters(), lr=settings["learning_rate"], **eps
        )
        self.updates = 0

    def look_up(self, step: int) -> torch.Tensor:
        by_table = self.bags(self.indices[step], self.offsets[step]).view(self.shape)
        return by_table.transpose(0, 1).flatten(1)

    def take_step(self, step: int) -> None:
        self.bags(self.indices[step], self.offsets[step]).backward(self.gradient)
        self.updates += 1
        if isinstance(self.optimizer, torch.optim.SparseAdam):
            # It adds eps before it corrects the bias, and we after. This makes the two the same.
            group = self.optimizer.param_groups[0]
            group["eps"] = EPS * (1 - group["betas"][1] ** self.updates) ** 0.5
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
