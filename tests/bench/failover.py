"""What a lost worker and encryption cost: the real small model, twice over four emulated drives.

cd tests && sudo python -m bench.failover
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path
from statistics import median

from bench import rig
from support.faults import Answer, Machine
from support.programs import SHIMMER

NAME = "real"


def token_times(answer: Answer, row_bytes: int, count: int) -> list[float]:
    times = []
    for _ in range(count):
        started = time.monotonic()
        answer.read(row_bytes)
        times.append(time.monotonic() - started)
    return times


def decode_rate(n_tokens: int, *flags: object) -> float:
    flags += "--prompt-tokens", 0, "-n", n_tokens, "--prefetch", "off"
    return float(rig.shimmer_json("bench", NAME, *flags)["decode_tok_s"])


def measure_stall(victim: Machine, row_bytes: int, targets: rig.Targets) -> None:
    stalls = []
    with contextlib.ExitStack() as stack:
        answer = Answer(stack, NAME, "--draft", "off")
        token_times(answer, row_bytes, 10)
        usual = median(token_times(answer, row_bytes, 3))
        for _ in range(3):
            time.sleep(usual / 2)
            with victim.killed():
                stalls.append(max(token_times(answer, row_bytes, 3)) + usual / 2 - usual)
            token_times(answer, row_bytes, 3)
    targets.at_most("the longest stall after a kill, in seconds", max(stalls), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--drive", type=float, default=150, help="each emulated drive's MB/s")
    parser.add_argument("--tokens", type=int, default=10)
    options = parser.parse_args()
    model = rig.real_model_folder()
    scratch = rig.isolate(Path("/var/tmp"))
    targets = rig.Targets()
    with contextlib.ExitStack() as stack:
        machines = [Machine(stack, scratch / str(i), mb_per_s=options.drive) for i in range(4)]
        addresses = ",".join(machine.address for machine in machines)
        rig.run(SHIMMER, "spread", model, "--name", NAME, "--workers", addresses, "--copies", 2)
        four = decode_rate(options.tokens)
        with machines[0].killed():
            three = decode_rate(options.tokens)
        print(f"Four workers: {four:.3f} tok/s; three survivors: {three:.3f} tok/s")
        targets.at_least("the share of the speed that three keep", three / four, 0.65)
        vocab = json.loads((model / "config.json").read_text())["vocab_size"]
        measure_stall(machines[1], 4 * vocab, targets)

        rig.run(SHIMMER, "key", "new", scratch / "key")
        rates: dict[bool, list[float]] = {False: [], True: []}
        for keyed in (True, False) * 2:
            flags = ("--key-file", scratch / "key") if keyed else ()
            for machine in machines:
                machine.flags = flags
                machine.start()
            rates[keyed].append(decode_rate(options.tokens, *flags))
        clear, encrypted = median(rates[False]), median(rates[True])
        print(f"In the clear: {clear:.3f} tok/s; encrypted: {encrypted:.3f} tok/s")
        targets.at_most("the cost of encryption, in percent", 100 * (1 - encrypted / clear), 5)
    sys.exit(targets.missed)


if __name__ == "__main__":
    main()
