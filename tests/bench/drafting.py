"""What drafting gains or loses on the real small model, with its experts in RAM or on drives.

cd tests && sudo python -m bench.drafting [--drive 400 --rounds 1]
"""

import argparse
import contextlib
import sys
from pathlib import Path
from statistics import median

from bench import rig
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
TASKS = {
    "copy and edit": f"Rename `file` to `stream` in this code. Reply with the code.\n\n{CODE}",
    "free writing": "Write a short story about a lighthouse keeper.",
}
MODES = "off", "auto", "on"


def compare(
    place: str, model: Path, flags: tuple[object, ...], rounds: int, targets: rig.Targets
) -> None:
    for task, prompt in TASKS.items():
        command = "run", model, "-p", prompt, "--temp", 0, *flags, "--draft"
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--drive", type=float, help="read the experts from two of this many MB/s")
    options = parser.parse_args()
    model = rig.real_model_folder()
    rig.isolate(Path("/var/tmp"))
    targets = rig.Targets()
    with contextlib.ExitStack() as stack:
        if options.drive:
            drives = [stack.enter_context(rig.at_speed(model, options.drive)) for _ in range(2)]
            workers = [stack.enter_context(worker(drive, "--cache", 0)) for drive in drives]
            compare("drives", model, (*using(*workers), "-n", 40), options.rounds, targets)
        else:
            flags = *using(stack.enter_context(worker(model))), "-n", 120
            compare("RAM", model, flags, options.rounds, targets)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
