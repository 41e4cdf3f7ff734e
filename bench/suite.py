"""Runs the comparisons, and writes results.json and speed.png. `make bench` sets it up."""

import argparse
import dataclasses
import json
import re
from pathlib import Path

import growth
import keys
import many_ranks
import one_rank
import reader
import serving
from chart import draw
from deferred import deferred
from figures import Figure
from recording import BUILD

SECTIONS = {
    section.__name__: section
    for section in (
        one_rank.fbgemm,
        one_rank.others,
        one_rank.small,
        one_rank.adam,
        one_rank.decay,
        one_rank.hot,
        one_rank.growth,
        deferred,
        keys.keys,
        keys.mch,
        keys.stream,
        many_ranks.ranks,
        many_ranks.model,
        many_ranks.sharding,
        many_ranks.exchange,
        many_ranks.deduplication,
        many_ranks.prediction,
        reader.reader,
        serving.saves,
        serving.predictor,
        growth.limits,
    )
}


def processor() -> str:
    named = re.search("model name\\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else "an unnamed processor"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, help="the other sections keep their earlier results"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    parser.add_argument("--out", type=Path, default=BUILD / "bench")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    args.out.mkdir(parents=True, exist_ok=True)
    file = args.out / "results.json"
    sections = json.loads(file.read_text())["sections"] if args.only and file.exists() else {}
    figures: list[Figure] = []
    for name in args.only or SECTIONS:
        sections[name] = []
        for figure in SECTIONS[name](args.rounds):
            print(figure, flush=True)
            figures.append(figure)
            sections[name].append(
                dataclasses.asdict(figure) | {"ratio": figure.ratio, "met": figure.met}
            )
        results = {"version": 1, "processor": processor(), "sections": sections}
        file.write_text(json.dumps(results, indent=1) + "\n")
    if "fbgemm" in sections:
        draw(sections["fbgemm"], processor(), args.out / "speed.png")
    held = [figure for figure in figures if figure.at_least or figure.at_most]
    print(f"{sum(figure.met for figure in held)} of {len(held)} targets are met; see {args.out}")


if __name__ == "__main__":
    main()
