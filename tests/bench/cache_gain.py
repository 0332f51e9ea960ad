"""What a cache of a quarter of the experts, and prefetch, gain on the real small model.

cd tests && python -m bench.cache_gain                     # on the drive that holds the model
cd tests && sudo python -m bench.cache_gain --drive 500    # on an emulated one
"""

import argparse
import contextlib
import os
import statistics
import tempfile
from pathlib import Path

from bench import rig
from support.workers import worker

QUARTER = 24 * 32 * 3 * 1024 * 512 * 2 // 4  # Layers, experts, matrices and their bf16 values.
ALL = "3G"
SET_UPS = [
    ("none", 0, "off"),
    ("a quarter", QUARTER, "off"),
    ("a quarter", QUARTER, "on"),
    ("a quarter", QUARTER, "auto"),
    ("all", ALL, "off"),
    ("all", ALL, "auto"),
]


def measure(model: Path, served: Path, cache: object, prefetch: str, n_tokens: int) -> rig.Report:
    """With a new worker that remembers no hot set. The prompt warms its cache."""
    with tempfile.TemporaryDirectory(dir=os.environ["SHIMMER_HOME"]) as home:
        launcher = ["env", f"SHIMMER_HOME={home}"]
        with worker(served, "--cache", cache, launcher=launcher) as started:
            flags = ["--prompt-tokens", 128, "-n", n_tokens, "--prefetch", prefetch]
            return rig.shimmer_json("bench", model, "--workers", started.address, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--drive", type=float, help="emulate a drive of this many MB/s")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    model = served = rig.real_model_folder()
    with contextlib.ExitStack() as stack:
        if options.drive:
            rig.isolate(Path("/var/tmp"))
            served = stack.enter_context(rig.at_speed(model, options.drive))
        else:
            stack.enter_context(rig.scratch_folder(Path("/var/tmp")))
        os.mkdir(os.environ["SHIMMER_HOME"])
        rounds = [
            [measure(model, served, cache, mode, options.tokens) for _, cache, mode in SET_UPS]
            for _ in range(options.rounds)
        ]
    print("| Cache | Prefetch | Decode tok/s | Range | Hits | Prefetched | Read a token |")
    print("| --- " * 7 + "|")
    for (name, _, mode), reports in zip(SET_UPS, zip(*rounds, strict=True), strict=True):
        rates = [report["decode_tok_s"] for report in reports]
        decode = reports[rates.index(statistics.median_low(rates))]["decode"]
        print(
            f"| {name} | {mode} | {statistics.median_low(rates):.3g} "
            f"| {min(rates):.3g} to {max(rates):.3g} | {rig.hit_rate(decode):.0%} "
            f"| {decode['workers'][0]['prefetched_share']:.0%} "
            f"| {rig.total(decode, 'bytes_read') / decode['tokens'] / 1e6:.0f} MB |"
        )


if __name__ == "__main__":
    main()
