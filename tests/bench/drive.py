"""One worker without a cache, on this machine's drive: its peak memory, and its rate against fio.

cd tests && python -m bench.drive
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from bench.rig import Targets, run, scratch_folder, shimmer_json, total
from bench.synthetic import TYPES, WIDTHS, write_model
from support.workers import worker

MODEL_BYTES = 3e9
ROUND_BYTES = 4e9
CHUNK = 512


def fio_mb_per_s(path: Path, block: str, depth: int) -> float:
    flags = f"--name=drive --readonly --direct=1 --rw=randread --ioengine=io_uring --bs={block} "
    flags += f"--iodepth={depth} --io_size={ROUND_BYTES:.0f} --output-format=json"
    # Huge pages for its buffers, as the worker has: without them fio can be several times slower.
    fio = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", "fio"]
    report = json.loads(run(*fio, *flags.split(), f"--filename={path}"))
    return float(report["jobs"][0]["read"]["bw_bytes"]) / 1e6


def measure(name: str, options: argparse.Namespace, targets: Targets) -> None:
    widths = WIDTHS[name]
    expert_bytes = 3 * widths.hidden * widths.width * TYPES[options.type].size
    layers = 2
    experts = max(int(MODEL_BYTES / expert_bytes / layers), widths.top_k)
    n_tokens = 1 + int(ROUND_BYTES / (layers * widths.top_k * expert_bytes))
    print(f"{name}, {options.type}: {layers} x {experts} experts of {expert_bytes / 1e6:.1f} MB")
    with scratch_folder(options.dir) as scratch:
        model = write_model(scratch / "model", widths, layers, experts, options.type)
        os.sync()
        with worker(model, "--cache", 0) as served:
            bench = ["bench", model, "--workers", served.address]
            shimmer_json(*bench, "--prompt-tokens", CHUNK, "-n", 0)
            shares = []
            for turn in range(options.rounds):
                path = model / "model.safetensors"
                fio = max(fio_mb_per_s(path, "4M", 8), fio_mb_per_s(path, "1M", 32))
                # Without hints, every byte that is read is one that was needed.
                flags = ["--prompt-tokens", 0, "-n", n_tokens, "--seed", turn, "--prefetch", "off"]
                decode = shimmer_json(*bench, *flags)["decode"]
                ours = total(decode, "bytes_read") / decode["seconds"] / 1e6
                print(f"  fio {fio:.0f} MB/s, decoding {ours:.0f} MB/s", flush=True)
                shares.append(100 * ours / fio)
            targets.at_least("median read rate, % of fio's", statistics.median(shares), 80)
            targets.at_most(
                f"peak RSS with a chunk of {CHUNK} tokens, MB", served.peak_rss_bytes / 1e6, 150
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="a folder on the drive")
    parser.add_argument("--widths", choices=WIDTHS, action="append", help="default: all")
    parser.add_argument("--type", choices=TYPES, default="bf16")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    targets = Targets()
    for name in options.widths or WIDTHS:
        measure(name, options, targets)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
