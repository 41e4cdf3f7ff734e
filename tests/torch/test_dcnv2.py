"""The worker's DCNv2 beside TorchRec's DLRM_DCN, which is MLPerf's model."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM_DCN

TBE = Path(os.environ.get("TBE_BUILD", Path(__file__).parents[2] / "build")) / "bin/tbe"
STEPS, BATCH, ROWS, RATE = 50, 32, 20, 0.02
JOB = """
tables = [{{name = "a", rows = 20, dim = 8, ids = "index", init_range = 0.3}},
          {{name = "b", rows = 20, dim = 8, ids = "index", init_range = 0.3}}]
data = {{train = "data.csv", dense = ["x", "y"]}}
model = {{type = "dcnv2", bottom = [12], top = [16, 6], cross_layers = 3, cross_rank = 5}}
optimizer = {{type = "adagrad", learning_rate = {rate}, eps = 1e-4}}
dense_optimizer = {{type = "adagrad", learning_rate = {rate}, eps = 1e-4}}
train = {{batch_size = 32, log_every_steps = 1}}
runtime = {{backend = "cpu"}}
"""
NAMES = {
    "tables.{}.weights": "sparse_arch.embedding_bag_collection.embedding_bags.{}.weight",
    "dense.bottom.{}.weight": "dense_arch.model._mlp.{}._linear.weight",
    "dense.bottom.{}.bias": "dense_arch.model._mlp.{}._linear.bias",
    "dense.cross.{}.down.weight": "inter_arch.crossnet.V_kernels.{}",
    "dense.cross.{}.up.weight": "inter_arch.crossnet.W_kernels.{}",
    "dense.cross.{}.up.bias": "inter_arch.crossnet.bias.{}",
    "dense.top.{}.weight": "over_arch.model.0._mlp.{}._linear.weight",
    "dense.top.{}.bias": "over_arch.model.0._mlp.{}._linear.bias",
}
THEIR_NAMES = {a.format(i): b.format(i) for a, b in NAMES.items() for i in "ab012"} | {
    f"dense.top.2.{part}": f"over_arch.model.1.{part}" for part in ("weight", "bias")
}


def train_ours(folder, rate):
    """Returns the losses, and the last weights under TorchRec's names."""
    (folder / "job.toml").write_text(JOB.format(rate=rate))
    out = folder / f"run-{rate}"
    subprocess.run([TBE, "train", "--config", folder / "job.toml", "--out", out], check=True)
    losses = [json.loads(line)["loss"] for line in (out / "history.jsonl").read_text().splitlines()]
    saved = load_file(next(out.glob("checkpoints/*/rank-00000.safetensors")))
    weights = {THEIR_NAMES[name]: value for name, value in saved.items() if name in THEIR_NAMES}
    return losses, {
        name: value.flatten() if "bias" in name else value for name, value in weights.items()
    }


def test_fifty_steps_from_the_same_weights_give_torchrecs_losses_and_weights(tmp_path):
    torch.manual_seed(0)
    ids, counts = torch.randint(ROWS, (STEPS * BATCH, 3)), torch.randint(9, (STEPS * BATCH, 2))
    labels = (ids[:, 0] % 2 == 0) != (counts[:, 0] > 6)
    rows = torch.column_stack([labels, counts, ids]).tolist()
    lines = ["{},{},{},{},{}|{}\n".format(*row) for row in rows]
    (tmp_path / "data.csv").write_text("label,x,y,a,b\n" + "".join(lines))

    tables = [EmbeddingBagConfig(ROWS, 8, name, feature_names=[name]) for name in "ab"]
    model = DLRM_DCN(EmbeddingBagCollection(tables), 2, [12, 8], [16, 6, 1], 3, 5)
    model.load_state_dict(train_ours(tmp_path, 0)[1])
    optimizer = torch.optim.Adagrad(model.parameters(), RATE, eps=1e-4)
    expected = []
    for own_ids, x, y in zip(*(each.split(BATCH) for each in (ids, counts, labels)), strict=True):
        values = torch.cat([own_ids[:, 0], own_ids[:, 1:].flatten()])
        bags = KeyedJaggedTensor(
            ["a", "b"], values, lengths=torch.tensor([1] * BATCH + [2] * BATCH)
        )
        logits = model(x.log1p(), bags).flatten()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    losses, weights = train_ours(tmp_path, RATE)
    assert losses == pytest.approx(expected, abs=1e-5)
    assert losses[-1] < 0.8 * losses[0]
    torch.testing.assert_close(weights, dict(model.state_dict()), atol=1e-4, rtol=0)
