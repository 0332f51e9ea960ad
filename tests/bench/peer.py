"""Shimmer beside llama.cpp: the same GGUF, the same threads, alternating runs.

    cd tests && python -m bench.peer --llama-bench PATH [FILE.gguf | Q4_K | Q8_0 | MXFP4]...

A type's name stands for a synthetic model with such experts. Shimmer runs through a worker process
whose cache is warm. llama.cpp is credited with the faster of flash attention on and off.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from bench import synthetic_gguf
from bench.rig import run, scratch_folder, shimmer_json
from support.limits import enforced_limit
from support.workers import worker

Rates = dict[str, float]
PROMPT_TOKENS = 256
DRIVE_TOKENS = 8
# Room for the real small model's trunk and llama.cpp's buffers, and for few of its experts.
DRIVE_MEMORY_BYTES = 700 << 20


def llama_rates(options: argparse.Namespace, model: Path, *flags: object) -> Rates:
    rows = json.loads(
        run(*options.launcher, options.llama_bench, "-m", model, "-t", options.threads, "-r", 1,
            "-o", "json", *flags)
    )  # fmt: skip
    rates: Rates = {}
    for row in rows:
        phase = "prefill" if row["n_prompt"] else "decode"
        rates[phase] = max(rates.get(phase, 0), row["avg_ts"])
    return rates


def shimmer_rates(
    options: argparse.Namespace, model: Path, address: str, prompt: int, decoded: int
) -> Rates:
    report = shimmer_json(
        "bench", model, "--workers", address, "--threads", options.threads,
        "--prompt-tokens", prompt, "-n", decoded,
    )  # fmt: skip
    return {phase: report[f"{phase}_tok_s"] for phase in ("prefill", "decode")}


def in_memory(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    flags = "-fa", options.flash, "-p", PROMPT_TOKENS, "-n", options.tokens
    theirs = llama_rates(options, model, *flags)
    # Like llama-bench, decode from an empty context.
    prefill = shimmer_rates(options, model, address, PROMPT_TOKENS, 0)["prefill"]
    decode = shimmer_rates(options, model, address, 0, options.tokens)["decode"]
    return {"prefill": prefill, "decode": decode}, theirs


def at_depth(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    flags = "-fa", options.flash, "-p", 0, "-n", options.tokens, "-d", options.depth
    theirs = llama_rates(options, model, *flags)
    return shimmer_rates(options, model, address, options.depth, options.tokens), theirs


def from_drive(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with enforced_limit(DRIVE_MEMORY_BYTES) as launcher:
        limited = argparse.Namespace(**vars(options) | {"launcher": launcher})
        theirs = llama_rates(limited, model, "-p", 0, "-n", DRIVE_TOKENS, "-ub", 8, "-b", 8)
    return shimmer_rates(options, model, address, 0, DRIVE_TOKENS), theirs


def compare(options: argparse.Namespace, name: str, model: Path) -> None:
    measure = from_drive if options.drive else at_depth if options.depth else in_memory
    cache = ("--cache", 0) if options.drive else ()
    with worker(model, "--threads", options.threads, *cache) as started:
        if not options.drive:
            shimmer_rates(options, model, started.address, PROMPT_TOKENS, options.tokens)
        rounds = [measure(options, model, started.address) for _ in range(options.rounds)]
    for phase in rounds[0][1]:
        ours, theirs = (statistics.median(each[side][phase] for each in rounds) for side in (0, 1))
        print(
            f"| {name} | {phase} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f}x |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(synthetic_gguf.TRUNKS))
    parser.add_argument("--llama-bench", required=True, type=Path, help="built for this CPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=32, help="to decode")
    parser.add_argument("--layers", type=int, default=4, help="of a synthetic model")
    parser.add_argument("--flash", default="0,1", help="llama.cpp's settings to try")
    parser.add_argument("--depth", type=int, help="decode after this many tokens")
    parser.add_argument("--drive", action="store_true", help="decode with experts on the drive")
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"))
    parser.set_defaults(launcher=())
    options = parser.parse_args()
    if not options.llama_bench.is_file():
        sys.exit(f"There is no {options.llama_bench}; build llama.cpp's llama-bench first.")
    print("| Model | | Shimmer, tok/s | llama.cpp | Ratio |\n| --- | --- | --- | --- | --- |")
    with scratch_folder(options.scratch) as scratch:
        for name in options.models:
            if name not in synthetic_gguf.TRUNKS:
                compare(options, Path(name).name, Path(name))
                continue
            model = scratch / "synthetic.gguf"
            synthetic_gguf.write(model, name, options.layers)
            compare(options, f"synthetic, {name}", model)
            model.unlink()


if __name__ == "__main__":
    main()
