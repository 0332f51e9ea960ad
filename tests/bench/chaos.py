"""Seeded faults, one after another, in one answer whose every logit is checked.

cd tests && sudo python -m bench.chaos [--faults 200] [--seed 1]
"""

import argparse
import random
import time
from pathlib import Path

from bench import rig
from support.chaos import FAULTS, faulty_cluster, run_chaos
from support.programs import FIXTURES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", type=Path, default=FIXTURES / "qwen3_moe")
    options = parser.parse_args()
    started = time.monotonic()
    with (
        rig.scratch_folder(Path("/var/tmp")) as scratch,
        faulty_cluster(scratch, options.model, namespaces=True) as (comparison, inject),
    ):
        counts = run_chaos(comparison, inject, random.Random(options.seed), FAULTS, options.faults)
    print(", ".join(f"{count} {fault}" for fault, count in sorted(counts.items())))
    print(f"{comparison.n_bytes} bytes of logits were equal, in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
