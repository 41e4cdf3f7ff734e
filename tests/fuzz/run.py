"""usage: run.py BUILD SECONDS [TARGET]...

Runs each libFuzzer target for so long. Corpora and findings stay in BUILD/corpus.
"""

import gzip
import json
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "fixtures/checkpoint-v4/000003-step-5"


def texts():
    plain = 'label,x,a,b\n1,1.5,"p|q",3\nno,NA,12.0,\n0,"1,234",\xe9,4|5\n'
    german = "sep=;\r\nTitle;;;\r\nLabel; X;a;b\r\n1,0;2,5;u;1\r\n;;;\r\n"
    long = "label\tx\ta\tb\n" + "".join(f"{i % 2}\t{i}\t1/2/{i}\t{i % 9}\n" for i in range(40))
    files = [each.encode() for each in (plain, german, long, "1" + "\t7" * 39 + "\r")]
    files += [plain.encode("utf-16"), plain.encode("cp1252"), gzip.compress(files[0])]
    return [bytes([settings]) + each for settings in (0, 1, 2, 4, 6, 13) for each in files]


def shards():
    seeds = []
    for ids in ("ids.a", "hashes.a"):
        header, data = {"__metadata__": {"tbe_samples": "1"}}, b""
        for name, dtype, code, values in [
            ("label", "U8", "B", [0, 1]),
            ("dense.x", "F32", "f", [1.5, -2]),
            (ids, "U64", "Q", [7, 2**63]),
            ("ids.b", "I32", "i", [1, 2, 3]),
            ("offsets.b", "I64", "q", [0, 0, 3]),
        ]:
            span = [len(data), len(data := data + struct.pack(f"<{len(values)}{code}", *values))]
            header[name] = {"dtype": dtype, "shape": [len(values)], "data_offsets": span}
        seeds.append(json.dumps(header).encode() + b"\0" + data)
    return seeds


def messages():
    beat = {"host": "a", "pid": 1, "step": 2, "phase": "p", "waiting": True}
    beat = {"beat": beat | {"meetings": 1, "idle_seconds": 0}}
    order = {"order": {"id": 1, "command": "pause", "arguments": []}}
    joins = [(r, beat | {"token": "TOKEN", "job": "job", "join": r}) for r in (0, 1)]
    rest = [
        [(0, beat | {"report": {"checkpoint_step": 1}}), (0, beat | {"targets": []})],
        [
            (2, order | {"token": "TOKEN"}),
            (0, beat | {"answer": {"id": 1, "status": 0, "text": ""}}),
        ],
        [(1, beat | {"exit": {"status": 1, "error": "", "lasting": False, "secondhand": True}})],
        [("r", {"first_rank": beat["beat"]}), ("r", order), ("r", {"end": ""}), ("r", {"bye": 1})],
        [(0, beat), (1, beat)] * 5,
    ]
    return ["".join(f"{by}{json.dumps(m)}\n" for by, m in joins + each).encode() for each in rest]


def checkpoints():
    return [
        bytes([layer]) + (FIXTURE / (prefix + name)).read_bytes()
        for layer, prefix in enumerate(("layer-00.", "layer-01.", ""))
        for name in ("manifest.json", "rank-00000.safetensors")
    ]


SEEDS = {"text": texts, "shards": shards, "checkpoint": checkpoints, "control": messages}


def fuzz(build, seconds, target):
    corpus = build / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{i}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", "-close_fd_mask=3"]
    flags.append(f"-max_len={1 << 16 if target == 'checkpoint' else 8192}")
    command = [build / f"bin/fuzz-{target}", corpus, f"-artifact_prefix={corpus}-", *flags]
    # In memory, where the targets' fsyncs cost nothing.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        own = {"TMPDIR": scratch, "ASAN_OPTIONS": "malloc_context_size=4:quarantine_size_mb=32"}
        done = subprocess.run(command, capture_output=True, env=os.environ | own)
    lines = done.stderr.decode(errors="replace").splitlines()
    print(f"{target}:", *lines[-60 if done.returncode else -1 :], sep="\n  ", flush=True)
    return done.returncode


if __name__ == "__main__":
    build, seconds, *targets = sys.argv[1:]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(
            any(list(pool.map(lambda each: fuzz(Path(build), seconds, each), targets or SEEDS)))
        )
