"""Shimmer beside llama.cpp: the same GGUF, the same threads, alternating runs.

    cd tests && python -m bench.peer --llama-bench PATH [FILE.gguf | Q4_K | Q8_0 | MXFP4]...

A type's name stands for a synthetic model with such experts. Shimmer runs through a worker process
whose cache is warm: its own local one, and for the rows marked so, one that it reaches over TCP.
 llama.cpp is credited with the faster of flash attention on and off.
"""

import argparse
import json
import mmap
import os
import re
import shutil
import sys
from pathlib import Path
from statistics import median

from gguf import GGUFReader

from bench import synthetic_gguf
from bench.rig import run, scratch_folder, shimmer_json
from support.programs import BUILD
from support.workers import worker

Rates = dict[str, float]
PROMPT_TOKENS = 256
DRIVE_TOKENS = 8


def llama_rates(options: argparse.Namespace, model: Path, *flags: object) -> Rates:
    """By phase and setting of flash attention."""
    rows = json.loads(
        run(options.llama_bench, "-m", model, "-t", options.threads, "-r", 1,
            "-o", "json", *flags)
    )  # fmt: skip
    return {
        f"{'prefill' if row['n_prompt'] else 'decode'} {row['flash_attn']}": row["avg_ts"]
        for row in rows
    }


def shimmer_rates(
    options: argparse.Namespace, model: Path, address: str | None, prompt: int, decoded: int
) -> Rates:
    # A new worker would read back the last one's hot set while it is being timed.
    shutil.rmtree(Path(os.environ["SHIMMER_HOME"]) / "hot", ignore_errors=True)
    workers = ("--workers", address) if address else ("--warm-up",)
    report = shimmer_json(
        "bench", model, *workers, "--threads", options.threads,
        "--prompt-tokens", prompt, "-n", decoded,
    )  # fmt: skip
    return {phase: report[f"{phase}_tok_s"] for phase in ("prefill", "decode")}


def in_memory(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    flags = "-fa", options.flash, "-p", PROMPT_TOKENS, "-n", options.tokens
    theirs = llama_rates(options, model, *flags)
    # Like llama-bench, decode from an empty context.
    ours = {
        "decode": shimmer_rates(options, model, None, 0, options.tokens)["decode"],
        "prefill": shimmer_rates(options, model, None, PROMPT_TOKENS, 0)["prefill"],
        "decode over TCP": shimmer_rates(options, model, address, 0, options.tokens)["decode"],
    }
    return ours, theirs


def at_depth(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    flags = "-fa", options.flash, "-p", 0, "-n", options.tokens, "-d", options.depth
    theirs = llama_rates(options, model, *flags)
    ours = shimmer_rates(options, model, address, options.depth, options.tokens)
    return {"decode": ours["decode"]}, theirs


def expert_pages(model: Path) -> str:
    """The offset and size of the whole pages of each tensor of experts."""
    words = []
    for tensor in GGUFReader(model).tensors:
        if "_exps." in tensor.name:
            skipped = -tensor.data_offset % mmap.PAGESIZE
            size = (tensor.n_bytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
            words += [tensor.data_offset + skipped, size]
    return " ".join(map(str, words))


def from_drive(options: argparse.Namespace, model: Path, address: str) -> tuple[Rates, Rates]:
    with model.open("rb") as file:
        os.fsync(file.fileno())
    output = run(
        "env", f"LD_PRELOAD={BUILD}/tests/libdrop_pages.so", f"DROP_FILE={model.resolve()}",
        f"DROP_RANGES={expert_pages(model)}", options.llama_bench, "-m", model,
        "-t", options.threads, "-r", 1, "-p", 0, "-n", DRIVE_TOKENS,
    )  # fmt: skip
    seconds = [float(text) for text in re.findall(r"decoded in (\S+)", output)[-DRIVE_TOKENS:]]
    if not seconds:
        sys.exit("--drive needs a llama-bench that calls llama_process in a shared libllama.")
    theirs = {"decode": len(seconds) / sum(seconds)}
    return {"decode": shimmer_rates(options, model, address, 0, DRIVE_TOKENS)["decode"]}, theirs


def compare(options: argparse.Namespace, name: str, model: Path) -> None:
    measure = from_drive if options.drive else at_depth if options.depth else in_memory
    cache = ("--cache", 0) if options.drive else ()
    with worker(model, "--threads", options.threads, *cache) as started:
        if not options.drive:
            shimmer_rates(options, model, started.address, PROMPT_TOKENS, options.tokens)
        rounds = [measure(options, model, started.address) for _ in range(options.rounds)]
    for phase in rounds[0][0]:
        ours = [each[0][phase] for each in rounds]
        settings = [key for key in rounds[0][1] if key.startswith(phase.split()[0])]
        theirs = max(([each[1][key] for each in rounds] for key in settings), key=median)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        print(
            f"| {name} | {phase} | {median(ours):.3g} | {median(theirs):.3g} "
            f"| {median(ours) / median(theirs):.2f}x | {min(ratios):.2f} to {max(ratios):.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(synthetic_gguf.TRUNKS))
    parser.add_argument("--llama-bench", required=True, type=Path, help="built for this CPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128, help="to decode")
    parser.add_argument("--layers", type=int, default=4, help="of a synthetic model")
    parser.add_argument("--flash", default="0,1", help="llama.cpp's settings to try")
    parser.add_argument("--depth", type=int, help="decode after this many tokens")
    parser.add_argument("--drive", action="store_true", help="decode with experts on the drive")
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"))
    options = parser.parse_args()
    if not options.llama_bench.is_file():
        sys.exit(f"There is no {options.llama_bench}; build llama.cpp's llama-bench first.")
    print("| Model | | Shimmer, tok/s | llama.cpp | Ratio | Single rounds |\n" + "| --- " * 6 + "|")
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
