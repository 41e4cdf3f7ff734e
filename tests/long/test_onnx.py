"""A plain copy of a model goes through ONNX, and ONNX Runtime gives the model's outputs."""

import onnxruntime
import pytest
import torch
from torch import nn

import tbe_runtime.torch as tbe

RUNTIME = {"backend": "cpu"}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        tables = [
            {"name": "a", "rows": 9, "dim": 4, "pooling": "mean", "init_range": 1},
            {"name": "b", "ids": "key", "dim": 2, "init_range": 1},
        ]
        self.many = tbe.Embeddings({"tables": tables, "runtime": RUNTIME})
        self.many.tables.set_keys("b", [-4, 0, 2, 5, 7, 2**50])
        self.one = tbe.Embedding(9, 3, padding_idx=0, runtime=RUNTIME)
        self.bag = tbe.EmbeddingBag(9, 3, runtime=RUNTIME)

    def forward(self, ids, offsets):
        return self.many(ids, offsets), self.one(ids), self.bag(ids, offsets[:-1])


def test_onnx_runtime_scores_a_batch_of_another_size(tmp_path):
    model = Model().eval()
    first = torch.tensor([1, 2, 3, 4, 5, 0]), torch.tensor([0, 1, 3, 4, 6])
    second = torch.tensor([8, 0, 7, 7, 1, 2, 6, 3]), torch.tensor([0, 2, 2, 5, 6, 7, 8])
    with pytest.raises(Exception, match="to_plain"):
        torch.onnx.export(model, first, tmp_path / "model.onnx")
    any_length = {0: torch.export.Dim.DYNAMIC}
    torch.onnx.export(
        tbe.to_plain(model), first, tmp_path / "model.onnx", dynamic_shapes=[any_length] * 2
    )
    session = onnxruntime.InferenceSession(
        tmp_path / "model.onnx", providers=["CPUExecutionProvider"]
    )
    outputs = session.run(None, {"ids": second[0].numpy(), "offsets": second[1].numpy()})
    torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), model(*second))
