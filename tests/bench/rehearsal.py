"""Loads and decodes a model at its full size, from synthetic sparse files.

Every tensor has its real name, type, shape and place. Routers, norms and a few tokens' rows are
random, so that routing varies; the rest are holes. A hole is read at the speed of memory, so this
proves sizes, offsets and memory, and its times say nothing of a drive.
"""

import argparse
import contextlib
import json
import lzma
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.blueprints import BLUEPRINTS
from bench.rig import Report, Targets, run, scratch_folder, total
from bench.sparse_checkpoint import Blueprint, SparseCheckpoint, random_bytes
from support.limits import enforced_limit
from support.programs import SHIMMER
from support.workers import background, process_status

GB = 1e9
NEEDED_DISK_BYTES = 5 * GB
USED_TOKENS = 256
LOW_EXPERT, HIGH_EXPERT = 0, 99  # The first and the last in a file, whose order is by name.
DECISIVE_BIAS = 100
WORKER_LIMIT_MB = 150


@dataclass(frozen=True)
class Goal:
    expert_gb: float  # For each token.
    ready_s: float | None = None
    coordinator_gb: float | None = None


GOALS = {
    "deepseek_v41": Goal(4.51, ready_s=60, coordinator_gb=12),
    "glm_moe_dsa": Goal(22.65),
    "hy_v3": Goal(23.86),
    "kimi_k3": Goal(25.83),
}


@dataclass
class Outcome:
    report: Report = field(default_factory=dict)
    logits: bytes = b""
    ready_s: float = 0
    coordinator_bytes: int = 0
    worker_bytes: int = 0  # The most of any.


def copy_side_files(vendor: Path, blueprint: Blueprint, folder: Path) -> None:
    for name in ("config.json", *blueprint.side_files):
        if (vendor / name).exists():
            shutil.copyfile(vendor / name, folder / name)
        elif (packed := vendor / f"{name}.xz").exists():
            (folder / name).write_bytes(lzma.decompress(packed.read_bytes()))
        else:
            sys.exit(f"{vendor / name} is missing; fetch it from the model's repository.")


def fill(checkpoint: SparseCheckpoint, blueprint: Blueprint) -> list[int]:
    """Returns the tokens that have rows. The others' logits are zero, so none is ever chosen."""
    pattern = re.compile(blueprint.random)
    for name in [*filter(pattern.search, checkpoint.places), *blueprint.expert_path]:
        checkpoint.write(name, random_bytes(checkpoint.tensor(name), name))
    vocab = checkpoint.tensor(blueprint.token_tables[0]).shape[0]
    tokens = list(range(vocab - 1, 0, -(vocab // USED_TOKENS)))
    for name in blueprint.token_tables:
        for token in tokens:
            checkpoint.write(
                name, random_bytes(checkpoint.tensor(name), f"{name}{token}", 1), token
            )
    row = random_bytes(checkpoint.tensor(blueprint.router), "the sentinel's row", 1)
    for expert in (LOW_EXPERT, HIGH_EXPERT):
        checkpoint.write(blueprint.router, row, expert)
    return tokens


def place_sentinel(
    checkpoint: SparseCheckpoint, blueprint: Blueprint, *, holder: int, chosen: int
) -> None:
    """One expert gets the only values among the experts, and the router always takes one."""
    for expert in (LOW_EXPERT, HIGH_EXPERT):
        prefix = f"{blueprint.experts}{expert}."
        names = [name for name in checkpoint.places if name.startswith(prefix)]
        last = max(map(checkpoint.offset, names))
        assert (last >= 2**32) == (expert == HIGH_EXPERT), f"{prefix} ends at {last}"
        for name in names:
            tensor = checkpoint.tensor(name)
            values = random_bytes(tensor, name.removeprefix(prefix))
            checkpoint.write(name, values if expert == holder else bytes(tensor.size))
        bias = np.float32(DECISIVE_BIAS if expert == chosen else -DECISIVE_BIAS)
        checkpoint.write(blueprint.bias, bias.tobytes(), expert)
    checkpoint.settle()


def note_peaks(pid: int, outcome: Outcome) -> None:
    # A process that has ended has no status, or none of its memory.
    with contextlib.suppress(OSError, TypeError):
        outcome.coordinator_bytes = 1024 * int(process_status(pid, "VmHWM"))
        for child in local_workers(pid):
            outcome.worker_bytes = max(
                outcome.worker_bytes, 1024 * int(process_status(child, "VmHWM"))
            )


def local_workers(pid: int) -> list[str]:
    command = ["pgrep", "--parent", str(pid), "shimmer-worker"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def decode(
    model: object, token: int, count: int, launcher: Sequence[str], scratch: Path, *flags: object
) -> Outcome:
    """`count` steps of one token each, with no expert cache."""
    command = [*launcher, SHIMMER, "run", model, "--tokens", token, "-n", count, "--temp", 0]
    command += flags or ["--draft", "off"]
    command += ["--ignore-eos", "--cache", 0, "--json", "--logits-out", scratch / "logits"]
    outcome, log, started = Outcome(), scratch / "log", time.monotonic()
    with (
        log.open("w") as errors,
        background(*command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        while process.poll() is None:
            note_peaks(process.pid, outcome)
            if not outcome.ready_s and " is ready after " in log.read_text():
                outcome.ready_s = time.monotonic() - started
            time.sleep(0.2)
        if process.returncode != 0:
            sys.exit(f"shimmer ended with {process.returncode}:\n{log.read_text()}")
        outcome.report = json.load(process.stdout)
    outcome.logits = (scratch / "logits").read_bytes()
    for warning in re.findall("warning: (.*)", log.read_text()):
        print(f"        {warning}")
    print(
        f"        ready in {outcome.ready_s:.1f} s, done in {time.monotonic() - started:.1f} s; "
        f"peak memory {outcome.coordinator_bytes / GB:.2f} GB, and a worker's "
        f"{outcome.worker_bytes / 1e6:.0f} MB; tokens {outcome.report['tokens']}",
        flush=True,
    )
    return outcome


def judge_run(outcome: Outcome, goal: Goal, targets: Targets) -> None:
    read_gb = total(outcome.report, "bytes_read") / len(outcome.report["tokens"]) / GB
    targets.at_least("GB of experts read for each token", read_gb, goal.expert_gb - 0.005)
    targets.at_most("the same, as a multiple of what is needed", read_gb / goal.expert_gb, 1.02)
    targets.at_most("a worker's peak MB", outcome.worker_bytes / 1e6, WORKER_LIMIT_MB)
    if goal.ready_s:
        targets.at_most("seconds until ready", outcome.ready_s, goal.ready_s)
    if goal.coordinator_gb:
        peak_gb = outcome.coordinator_bytes / GB
        targets.at_most("the coordinator's peak GB", peak_gb, goal.coordinator_gb)


def used_bytes(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


def rehearse(
    vendor: Path, options: argparse.Namespace, launcher: Sequence[str], targets: Targets
) -> None:
    config = json.loads((vendor / "config.json").read_bytes())
    kind = config.get("model_type")
    if kind not in BLUEPRINTS:
        sys.exit(f"{vendor} holds a {kind}; there are blueprints for {', '.join(BLUEPRINTS)}.")
    blueprint = BLUEPRINTS[kind]
    with scratch_folder(options.scratch) as scratch:
        (folder := scratch / "model").mkdir()
        copy_side_files(vendor, blueprint, folder)
        checkpoint = SparseCheckpoint(folder, blueprint, config)
        token = fill(checkpoint, blueprint)[0]
        place_sentinel(checkpoint, blueprint, holder=HIGH_EXPERT, chosen=HIGH_EXPERT)
        print(
            f"{kind}, synthetic: {checkpoint.totals['file_bytes'] / GB:.0f} GB apparent, "
            f"{used_bytes(folder) / GB:.2f} GB on disk"
        )
        for what, published in blueprint.published.items():
            made = checkpoint.totals[what]
            targets.holds(f"{made:,} {what.replace('_', ' ')}, as published", made == published)

        print("In place, with the sentinel expert past 2^32:")
        high = decode(folder, token, options.tokens, launcher, scratch)
        judge_run(high, GOALS[kind], targets)

        if config.get("text_config", config).get("num_nextn_predict_layers"):
            print("With the model's own drafter:", flush=True)
            drafted = decode(folder, token, 3, launcher, scratch, "--draft", "on")
            targets.holds("a draft is checked", drafted.report["drafted"] > 0)
            size = min(len(drafted.logits), len(high.logits))
            targets.holds("the same logits", drafted.logits[:size] == high.logits[:size])

        if options.image and kind == "deepseek_v41":
            print("With an image:", flush=True)
            shown = "--image", options.image
            seen = decode(folder, config["image_token_id"], 1, launcher, scratch, *shown)
            print(f"        {len(seen.report['prompt_tokens'])} positions")

        if options.workers:
            print(f"Spread over {options.workers} local workers:", flush=True)
            started = time.monotonic()
            flags = ["--name", "rehearsal", "--local-workers", options.workers]
            run(*launcher, SHIMMER, "spread", folder, *flags)
            print(
                f"        spread in {time.monotonic() - started:.0f} s, "
                f"to {used_bytes(scratch / 'home') / GB:.2f} GB on disk"
            )
            spread = decode("rehearsal", token, options.tokens, launcher, scratch)
            judge_run(spread, GOALS[kind], targets)
            targets.holds("the same logits as in place", spread.logits == high.logits)

        print("With the sentinel below 2^32, routed to and then not:")
        for chosen, claim in ((LOW_EXPERT, "the same logits"), (HIGH_EXPERT, "other logits")):
            place_sentinel(checkpoint, blueprint, holder=LOW_EXPERT, chosen=chosen)
            low = decode(folder, token, 1, launcher, scratch)
            targets.holds(claim, high.logits.startswith(low.logits) == (chosen == LOW_EXPERT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", type=Path, nargs="+", help="each with a real config.json, and V4.1's tokenizer"
    )
    parser.add_argument("--scratch", type=Path, default=Path.cwd(), help="where to write")
    parser.add_argument("--tokens", type=int, default=2, help="to decode")
    parser.add_argument("--workers", type=int, default=4, help="to spread over; 0 not to")
    parser.add_argument("--memory-gb", type=float, help="run inside a new cgroup of this size")
    parser.add_argument("--image", type=Path, help="to show to V4.1")
    options = parser.parse_args()
    if (free := shutil.disk_usage(options.scratch).free) < NEEDED_DISK_BYTES:
        sys.exit(
            f"{options.scratch} has {free / GB:.1f} GB free of the {NEEDED_DISK_BYTES / GB} needed."
        )
    targets = Targets()
    with contextlib.ExitStack() as stack:
        launcher = []
        if options.memory_gb:
            try:
                launcher = stack.enter_context(enforced_limit(int(options.memory_gb * GB)))
            except OSError as error:
                sys.exit(f"Cannot make a memory cgroup ({error}); leave out --memory-gb.")
        for vendor in options.folders:
            rehearse(vendor, options, launcher, targets)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
