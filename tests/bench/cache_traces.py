"""The worker's cache on recorded routing, from cold: beside LRU, and with other half-lives.

cd tests && python -m bench.cache_traces TRACE.jsonl...

Each line of a trace is one token: {"layers": [[expert, ...], ...]}.
"""

import argparse
import json
import subprocess
from collections import OrderedDict
from pathlib import Path

import numpy as np

from support.programs import BUILD

HALF_LIFE = 16  # As in worker/cache.c.
HALF_LIVES = [2, 4, 8, 16, 32, 64, 128, 1024]
SHARES = [0.03, 0.06, 0.12, 0.25, 0.5]


def lru_hits(layers: list[list[int]], entries: int) -> int:
    cached: OrderedDict[int, None] = OrderedDict()
    hits = 0
    for experts in layers:
        hits += sum(expert in cached for expert in experts)
        for expert in experts:
            cached[expert] = None
            cached.move_to_end(expert)
        while len(cached) > entries:
            cached.popitem(last=False)
    return hits


def report(path: Path) -> None:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    tokens = [json.loads(line)["layers"] for line in lines if line.strip()]
    n_layers = len(tokens[0])
    n_experts = 1 + max(max(chosen) for token in tokens for chosen in token)
    layers = [
        [layer * n_experts + expert for expert in chosen]
        for token in tokens
        for layer, chosen in enumerate(token)
    ]
    trace = np.array([n for experts in layers for n in (len(experts), *experts)], np.uint32)
    uses = sum(map(len, layers))
    print(f"{path.name}: {len(tokens)} tokens, {n_layers} layers of {n_experts} experts")
    print("cache    LRU" + "".join(f"{life:7}" for life in HALF_LIVES) + "  behind the best")
    for share in SHARES:
        entries = round(share * n_layers * n_experts)
        rates = {}
        for life in HALF_LIVES:
            replay = [BUILD / "tests" / "replay_trace", entries, HALF_LIFE / life / n_layers]
            hits = subprocess.check_output(list(map(str, replay)), input=trace.tobytes())
            rates[life] = int(hits) / uses
        row = "".join(
            f"{rate:7.1%}" for rate in [lru_hits(layers, entries) / uses, *rates.values()]
        )
        print(f"{share:5.0%}{row}{100 * (max(rates.values()) - rates[HALF_LIFE]):10.1f} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, nargs="+")
    for each in parser.parse_args().traces:
        report(each)
