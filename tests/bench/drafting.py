"""What drafting gains or loses, with the experts in RAM or on drives.

cd tests && sudo python -m bench.drafting [--head] [--drive 400 --rounds 1]
"""

import argparse
import contextlib
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from bench import rig, synthetic_head
from support.workers import using, worker

CODE = '''def load_orders(path):
    """Read the orders from a file, one on each line."""
    orders = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            fields = line.strip().split(",")
            if len(fields) != 3:
                raise ValueError(f"line {number} must have three fields")
            customer, product, quantity = fields
            orders.append({"customer": customer, "product": product, "quantity": int(quantity)})
    return orders
'''
EDIT = f"Rename `file` to `stream` in this code. Reply with the code.\n\n{CODE}"
TASKS = {
    "copy and edit": ("-p", EDIT),
    "free writing": ("-p", "Write a short story about a lighthouse keeper."),
}
KNOWN_SHARES = 0.85, 0.5, 0
MODES = "off", "auto", "on"

Flags = tuple[object, ...]


def compare(task: str, place: str, command: Flags, rounds: int, targets: rig.Targets) -> None:
    command = *command, "--temp", 0, "--draft"
    if place == "RAM":
        rig.shimmer_json(*command, "on")
    runs = [[rig.shimmer_json(*command, mode) for mode in MODES] for _ in range(rounds)]
    assert all(report["tokens"] == runs[0][0]["tokens"] for each in runs for report in each)
    rates = [[report["decode_tok_s"] for report in each] for each in runs]
    auto, on = (median(each[i] / each[0] for each in rates) for i in (1, 2))
    counts = [f"{report['accepted']} of {report['drafted']}" for report in runs[-1]]
    print(
        f"| {place} | {task} | {median(each[0] for each in rates):.3g} "
        f"| {auto:.2f}x | {counts[1]} | {on:.2f}x | {counts[2]} |"
    )
    gains = place == "RAM" and task == "copy and edit"
    targets.at_least(f"auto against off, {task}, {place}", auto, 1.4 if gains else 0.97)


def measure(
    model: Path, tasks: Mapping[str, Flags], options: argparse.Namespace, targets: rig.Targets
) -> None:
    with contextlib.ExitStack() as stack:
        if options.drive:
            drives = [stack.enter_context(rig.at_speed(model, options.drive)) for _ in range(2)]
            workers = [stack.enter_context(worker(drive, "--cache", 0)) for drive in drives]
        else:
            workers = [stack.enter_context(worker(model))]
        place, length = ("drives", 40) if options.drive else ("RAM", 120)
        for task, prompt in tasks.items():
            command = "run", model, *prompt, *using(*workers), "-n", length
            compare(task, place, command, options.rounds, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--drive", type=float, help="read the experts from two of this many MB/s")
    parser.add_argument("--head", action="store_true", help="use synthetic models with MTP heads")
    options = parser.parse_args()
    real_model = None if options.head else rig.real_model_folder()
    scratch = rig.isolate(Path("/var/tmp"))
    targets = rig.Targets()
    if real_model:
        measure(real_model, TASKS, options, targets)
    for share in KNOWN_SHARES if options.head else ():
        model = synthetic_head.write_model(scratch / "model", share)
        measure(model, {f"head right {share:.0%}": ("--tokens", "1,2")}, options, targets)
        shutil.rmtree(model)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
