"""How speed grows with workers, each in a network namespace with an emulated drive of its own.

cd tests && sudo python -m bench.scaling [--only SET_UP]... [--plot FILE.svg]

One conversation, no cache and no prefetch, so that placement alone is measured.
"""

import argparse
import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import rig
from bench.plot import write_plot
from bench.synthetic import TYPES, WIDTHS, write_model
from support.programs import SHIMMER

COUNTS = (1, 2, 4, 8)
LINK_SHARE = 1 / 16  # Of one drive's rate: 2.5 GbE against 5 GB/s.
PROMPT_TOKENS = 64
ON_COORDINATOR = rig.inside(rig.COORDINATOR)


@dataclass(frozen=True)
class SetUp:
    model: str
    placement: str
    workers: int
    slow_workers: int = 0  # Besides those, and ten times slower.

    @property
    def name(self) -> str:
        return f"{self.model}-{self.placement}-{self.workers}" + "+slow" * self.slow_workers


SET_UPS = [
    *(SetUp("synthetic", "sliced", count) for count in COUNTS),
    SetUp("synthetic", "sliced", 4, slow_workers=1),
    *(SetUp("synthetic", "whole", count) for count in COUNTS[1:]),
    *(SetUp("real", "sliced", count) for count in COUNTS),
    SetUp("real", "whole", 4),
]


@dataclass
class Result:
    set_up: str
    link: str
    measured: rig.Report
    planned: rig.Report | None = None
    largest_share: float | None = None


class Cluster:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.machines = [f"worker{i}" for i in range(max(COUNTS))]
        self.addresses = rig.build_network(self.machines)

    def model(self, name: str) -> Path:
        options = self.options
        if name == "real":
            return rig.real_model_folder()
        folder = self.scratch / name
        if not folder.exists():
            write_model(folder, WIDTHS["deepseek-v4.1"], 2, options.experts, options.type)
        return folder

    @contextlib.contextmanager
    def workers(self, set_up: SetUp) -> Iterator[str]:
        rate = self.options.drive
        rates = [rate] * set_up.workers + [rate / 10] * set_up.slow_workers
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.scratch / "stores", ignore_errors=True)
            addresses = []
            for machine, mb_per_s in zip(self.machines, rates, strict=False):
                flag, folder = "--model", self.model(set_up.model)
                if set_up.placement == "sliced":
                    flag, folder = "--store", self.scratch / "stores" / machine
                    folder.mkdir(parents=True)
                drive = stack.enter_context(rig.at_speed(folder, mb_per_s))
                flags = [flag, drive, "--cache", 0, "--threads", 1]
                worker = rig.worker_on(machine, self.addresses[machine], *flags)
                addresses.append(stack.enter_context(worker))
            yield ",".join(addresses)

    def measure(self, set_up: SetUp) -> Iterator[Result]:
        source = self.model(set_up.model)
        sliced = set_up.placement == "sliced"
        # About as long for every count. One worker's layers all take the same time.
        n_tokens = self.options.tokens * set_up.workers
        with self.workers(set_up) as workers:
            model: object = source
            share = None
            if sliced:
                model = set_up.name.replace("+", "-")
                spread = ["spread", source, "--workers", workers, "--name", model]
                rig.run(*ON_COORDINATOR, SHIMMER, *spread)
                sizes = [stored_bytes(store) for store in (self.scratch / "stores").iterdir()]
                share = max(sizes) / sum(sizes)
            links: dict[str, contextlib.AbstractContextManager[None]] = {
                "free": contextlib.nullcontext()
            }
            if sliced and set_up.model == "synthetic" and not set_up.slow_workers:
                links["held"] = rig.held_link(self.options.drive * LINK_SHARE)
            for link, holding in links.items():
                with holding:
                    prompt = ["--prompt-tokens", PROMPT_TOKENS]
                    bench = ["bench", model, *prompt, "-n", n_tokens, "--prefetch", "off"]
                    measured = ask(*bench, "--workers", workers)
                    plan = ["plan", source, "--workers", workers, "--cache", 0]
                    plan += ["--chunk", PROMPT_TOKENS, "--prefetch", "off"]
                    planned = ask(*plan) if sliced else None
                yield Result(set_up.name, link, measured, planned, share)


def ask(*arguments: object) -> rig.Report:
    return rig.shimmer_json(*arguments, launcher=ON_COORDINATOR)


def stored_bytes(store: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in store.rglob("*"))


def read_per_chunk(measured: rig.Report) -> float:
    """As a multiple of all the experts' bytes."""
    bytes_read = rig.total(measured["prefill"], "bytes_read")
    return float(bytes_read / measured["prefill_chunks"] / measured["expert_bytes"])


def most(result: Result, figure: str) -> float:
    return float(max(worker[figure] for worker in result.measured["decode"]["workers"]))


Results = dict[tuple[str, str], Result]


def gain(results: Results, set_up: str, link: str, phase: str = "decode") -> float | None:
    """Against one worker, on the same model and link."""
    result = results.get((set_up, link))
    one = results.get((f"{set_up.split('-')[0]}-sliced-1", link))
    if not result or not one:
        return None
    return float(result.measured[f"{phase}_tok_s"] / one.measured[f"{phase}_tok_s"])


def print_table(results: Results) -> None:
    print("| Set-up | Link | Decode tok/s | Gain | Plan | Prefill tok/s | Gain | Plan ", end="")
    print("| Read a token | Hits |\n" + "| --- " * 10 + "|")
    for (name, link), result in results.items():
        cells = [name, link]
        for phase in ("decode", "prefill"):
            times = gain(results, name, link, phase)
            cells += [
                f"{result.measured[f'{phase}_tok_s']:.3g}",
                f"{times:.2f}x" if times else "",
                f"{result.planned[f'{phase}_tok_s']:.3g}" if result.planned else "",
            ]
        decode = result.measured["decode"]
        cells.append(f"{rig.total(decode, 'bytes_read') / decode['tokens'] / 1e6:.0f} MB")
        print(f"| {' | '.join(cells)} | {rig.hit_rate(decode):.0%} |")


def judge(results: Results, targets: rig.Targets) -> None:
    """Only the figures whose set-ups were run."""
    for name, link, least in [
        ("synthetic-sliced-2", "free", 1.9),
        ("synthetic-sliced-4", "free", 3.6),
        ("synthetic-sliced-8", "free", 6.5),
        ("synthetic-sliced-4", "held", 3.4),
        ("synthetic-sliced-8", "held", 5.3),
        ("real-sliced-4", "free", 3.6),
    ]:
        if times := gain(results, name, link):
            targets.at_least(f"decode gain of {name}, {link} link", times, least)
    for model in ("synthetic", "real"):
        if one := results.get((f"{model}-sliced-1", "free")):
            targets.at_least(f"{one.set_up}, drive busy %", 100 * most(one, "drive_busy_share"), 90)
        if (four := results.get((f"{model}-sliced-4", "free"))) and four.largest_share:
            targets.at_most(f"{four.set_up}, largest stored share %", 100 * four.largest_share, 27)
    four, five = (results.get((f"synthetic-sliced-4{slow}", "free")) for slow in ("", "+slow"))
    if four and five:
        cost = five.measured["decode"]["seconds"] / four.measured["decode"]["seconds"] - 1
        targets.at_most("cost of a worker ten times slower, %", 100 * cost, 3)
    every = results.values()
    reads = max(read_per_chunk(result.measured) for result in every)
    # Reads in place are widened to whole blocks.
    targets.at_most("most read for a prefill chunk, in multiples of the experts", reads, 1.01)
    wire = max(most(result, "wire_bytes_per_hidden_unit") for result in every)
    targets.at_most("most wire bytes per hidden unit, layer and worker", wire, 9)
    for phase in ("decode", "prefill"):
        key = f"{phase}_tok_s"
        if errors := [abs(r.planned[key] / r.measured[key] - 1) for r in every if r.planned]:
            targets.at_most(f"plan's largest error in {phase}, %", 100 * max(errors), 20)


def plot(results: Results, path: Path) -> None:
    lines = {}
    for label, prefix, link in [
        ("sliced", "synthetic-sliced", "free"),
        ("sliced, held link", "synthetic-sliced", "held"),
        ("whole experts", "synthetic-whole", "free"),
    ]:
        gains = {count: gain(results, f"{prefix}-{count}", link) for count in COUNTS}
        lines[label] = {1: 1.0} | {count: times for count, times in gains.items() if times}
    write_plot(path, "Decode gain: emulated drives, synthetic model", lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=[each.name for each in SET_UPS], action="append")
    parser.add_argument("--drive", type=float, default=100, help="each drive's MB/s")
    parser.add_argument("--experts", type=int, default=24, help="in each of the two layers")
    parser.add_argument("--type", choices=TYPES, default="bf16")
    parser.add_argument("--tokens", type=int, default=1, help="to decode, for each worker")
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="for the model and stores")
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    parser.add_argument("--log", type=Path, help="write every report here, as JSON lines")
    options = parser.parse_args()
    set_ups = [each for each in SET_UPS if each.name in (options.only or [each.name])]
    if any(each.model == "real" for each in set_ups):
        rig.real_model_folder()
    cluster = Cluster(options, rig.isolate(options.dir))
    results: Results = {}
    started = time.monotonic()
    for set_up in set_ups:
        for result in cluster.measure(set_up):
            results[result.set_up, result.link] = result
            rate, elapsed = result.measured["decode_tok_s"], time.monotonic() - started
            print(f"{elapsed:4.0f} s  {set_up.name}, {result.link}: {rate} tok/s", file=sys.stderr)
            if options.log:
                options.log.write_text(
                    "".join(json.dumps(asdict(each)) + "\n" for each in results.values())
                )
    print_table(results)
    targets = rig.Targets()
    judge(results, targets)
    if options.plot:
        plot(results, options.plot)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
