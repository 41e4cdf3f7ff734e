"""ONNX Runtime on a plain copy of a PyTorch model, and on a worker's model of over 2 GB."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import tbe_runtime
import tbe_runtime.torch as tbe

TBE = Path(os.environ.get("TBE_BUILD", Path(__file__).parents[2] / "build")) / "bin/tbe"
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


def test_a_table_of_over_2_gb_goes_into_external_data(tmp_path):
    ids = np.linspace(0, 4_999_999, 512).astype(int)
    (tmp_path / "data.csv").write_text("label,id\n" + "".join(f"{i % 2},{i}\n" for i in ids))
    (tmp_path / "job.toml").write_text(
        'data.train = "data.csv"\n'
        'tables = [{name = "id", ids = "index", rows = 5_000_000, dim = 128, init_range = 1}]'
    )
    subprocess.run([TBE, "train", "--config", "job.toml", "--out", "run"], cwd=tmp_path, check=True)
    predictor = tbe_runtime.Predictor(tmp_path / "run")
    with pytest.raises(tbe_runtime.InputError, match="does not fit"):
        predictor.to_onnx(tmp_path / "model.onnx", external_data=False)
    predictor.to_onnx(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size > 2**31
    session = onnxruntime.InferenceSession(
        tmp_path / "model.onnx", providers=["CPUExecutionProvider"]
    )
    [scores] = session.run(None, tbe_runtime.OnnxInputs(session)({"id": ids}))
    assert scores.std() > 0.01
    np.testing.assert_allclose(scores, predictor.score({"id": ids}), atol=1e-5)
