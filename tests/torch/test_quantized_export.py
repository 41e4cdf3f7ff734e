"""PyTorch's quantized EmbeddingBag on what tbe export writes, inside a DLRM built by the docs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch.ao.nn import quantized

import tbe_runtime

ROOT = Path(__file__).resolve().parents[2]
TBE = Path(os.environ.get("TBE_BUILD", ROOT / "build")) / "bin/tbe"
JOBS = Path(os.environ.get("TBE_REAL_JOBS", ROOT.parent / "shared/jobs"))
CRITEO = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


def tbe(*arguments):
    subprocess.run([TBE, *arguments], check=True, stdout=sys.stderr, timeout=300)


def exported(run, precision):
    tbe("export", run, run.parent / "tables.safetensors", "--precision", precision)
    return load_file(run.parent / "tables.safetensors")


def quantized_bag(packed):
    """As docs/serving.md has it."""
    scale, bias = packed[:, -8:].contiguous().view(torch.float32).T
    weight = torch._make_per_channel_quantized_tensor(
        packed[:, :-8].contiguous(), scale, -bias / scale, 0
    )
    return quantized.EmbeddingBag(*weight.shape, _weight=weight, include_last_offset=True)


def test_the_module_and_the_operator_read_each_row_within_its_bound(tmp_path):
    rows = torch.randn(40, 12, generator=torch.Generator().manual_seed(0))
    rows[:3] = torch.tensor([0, 7, -1e-8])[:, None]
    tables = tbe_runtime.Embeddings({"tables": [{"name": "t", "rows": 40, "dim": 12}]})
    tables.write_table("t", rows.numpy())
    tables.save(tmp_path / "saved")
    packed = exported(tmp_path / "saved", "int8")["embedding_bags.t.weight"]
    ids, offsets = torch.arange(40), torch.arange(41)
    operator = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
    bound = (rows.amax(1) - rows.amin(1))[:, None] / 509
    for read in (quantized_bag(packed)(ids, offsets), operator(packed, ids, offsets[:-1])):
        assert ((read - rows).abs() <= bound).all()


def dlrm(dense, numbers, pooled):
    def mlp(name, x):
        for layer in (0, 1):
            x = x @ dense[f"dense.{name}.{layer}.weight"].T + dense[f"dense.{name}.{layer}.bias"].T
            x = x if (name, layer) == ("top", 1) else x.relu()
        return x

    if numbers is not None:
        pooled = [
            mlp("bottom", (numbers.sign() * numbers.abs().log1p()).nan_to_num().float()),
            *pooled,
        ]
    vectors = torch.stack(pooled, 1)
    later, earlier = torch.tril_indices(len(pooled), len(pooled), -1)
    dots = (vectors @ vectors.mT)[:, later, earlier]
    return mlp("top", torch.cat([*pooled, dots], 1)).sigmoid()[:, 0].numpy()


@pytest.mark.skipif(not JOBS.exists(), reason="the data is not on this machine")
@pytest.mark.parametrize(
    ("name", "file", "form"),
    [
        ("movietweetings", "ratings.csv.gz", {}),
        ("criteo", "kaggle-sample.tsv.gz", {"sep": "\t", "names": CRITEO}),
    ],
)
def test_int8_keeps_the_auc_on_real_data(tmp_path, name, file, form):
    tbe("train", "--config", JOBS / f"{name}.toml", "--out", run := tmp_path / "run")
    frame = pd.read_csv(JOBS.parent / "data" / name / file, dtype=str, **form)
    frame = frame[-len(frame) // 5 :]
    predictor = tbe_runtime.Predictor(run)
    inputs = {key: torch.from_numpy(value) for key, value in predictor.onnx_inputs(frame).items()}
    numbers = inputs.pop("numbers", None)
    dense = load_file(max(run.glob("checkpoints/*/rank-00000.safetensors")))

    def scores(precision, make_bag):
        tables, pooled = exported(run, precision), []
        for key, ids in inputs.items():
            bag = make_bag(tables[f"embedding_bags.{key.removeprefix('ids.')}.weight"])
            ends = (ids >= 0).sum(1).cumsum(0)
            pooled.append(bag(ids[ids >= 0], torch.cat([torch.tensor([0]), ends])))
        return dlrm(dense, numbers, pooled)

    def plain_bag(weight):
        return torch.nn.EmbeddingBag.from_pretrained(
            weight.float(), mode="sum", include_last_offset=True
        )

    np.testing.assert_allclose(wide := scores("fp32", plain_bag), predictor.score(frame), atol=1e-5)
    labels = frame["label"].astype(int)
    for narrow in (scores("fp16", plain_bag), scores("int8", quantized_bag)):
        cost = roc_auc_score(labels, wide) - roc_auc_score(labels, narrow)
        print(f"{name}: the AUC falls by {cost:.6f}")
        assert (narrow != wide).any()
        assert abs(cost) < 0.002
