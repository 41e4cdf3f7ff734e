"""For same_bits.py: drives the library in each of its ways, and prints a hash of all results."""

import hashlib
import itertools
import sys

import numpy as np

import tbe_runtime as tbe

digest = hashlib.sha256()
for pooling, sharding, bad_ids in itertools.product(
    ["sum", "mean", "none"], ["table", "row"], ["row0", "skip"]
):
    shape = {"rows": 50, "dim": 6, "pooling": pooling, "sharding": sharding}
    tables = [{"name": "a", **shape}, {"name": "b", "placement": "cached", **shape}]
    settings = {"tables": tables, "optimizer": {"type": "adam"}, "runtime": {"bad_ids": bad_ids}}
    with tbe.Embeddings(settings) as emb:
        draws = np.random.default_rng(emb.rank)
        for step in range(12):
            offsets = np.cumsum([0, *draws.integers(4, size=2 * draws.integers(1, 9))])
            ids = draws.integers(52, size=offsets[-1])
            if step % 2 == 0:
                weighted = pooling != "none" and step % 4 == 0
                weights = draws.random(len(ids), np.float32) if weighted else None
                out, ticket = emb.forward(ids, offsets, weights)
                of_weights = emb.backward(ticket, out - 1, step % 3 > 0, weight_gradient=weighted)
                digest.update(of_weights.tobytes() if weighted else b"")
            else:
                emb.start_prepare(ids, offsets)
                emb.start_forward(emb.wait())
                out, ticket = emb.wait()
                emb.start_backward(ticket, out - 1, step % 3 > 0)
                emb.wait()
            digest.update(out.tobytes())
        digest.update(emb.read_table("a").tobytes() + emb.read_table_state("b").tobytes())
sys.stdout.write(digest.hexdigest() + "\n")
