"""Four workers with two copies of a model, and an answer that has to outlast their faults."""

import collections
import contextlib
import json
import os
from pathlib import Path

from support.faults import Answer, Comparison, Machine
from support.network import network
from support.programs import shimmer
from support.workers import using

FAULTS = ["killed", "stopped", "partition", "hung_drive", "read_errors", "flipped_bytes"]
N_WORKERS = 4
CONTEXT = "--ctx", 200_000, "--threads", 1


@contextlib.contextmanager
def faulty_cluster(folder, model, namespaces):
    """Yields the comparison, and a function that makes a fault of a worker for it to endure."""
    with contextlib.ExitStack() as stack:
        key = "--key-file", folder / "cluster.key"
        shimmer("key", "new", key[1])
        hosts, placings, launcher = [], [{} for _ in range(N_WORKERS)], ()
        if namespaces:
            lan = stack.enter_context(network())
            launcher = lan.machine().launcher
            hosts = [lan.machine() for _ in range(N_WORKERS)]
            placings = [{"launcher": host.launcher, "listen": f"{host.host}:0"} for host in hosts]
        machines = [
            Machine(stack, folder / str(i), *key, "--threads", 1, **placing)
            for i, placing in enumerate(placings)
        ]
        flags = "--name", "tiny", "--copies", 2, *using(*machines), *key
        shimmer("spread", model, *flags, launcher=launcher)

        # On a busy machine a worker may seem slow, and then nobody would ask it anything.
        manifest = json.loads(
            (Path(os.environ["SHIMMER_HOME"]) / "models/tiny/spread.json").read_text()
        )
        busy = [i for i, share in enumerate(manifest["shares"]) if share["share"] > 0.1]

        def inject(fault, choice):
            number = busy[choice % len(busy)]
            victim = hosts[number] if fault == "partition" else machines[number]
            return machines[number].address, getattr(victim, fault)()

        answer = Answer(stack, "tiny", *CONTEXT, *key, "--verbose", launcher=launcher)
        yield Comparison(answer, Answer(stack, model, *CONTEXT, "--draft", "off")), inject


def run_chaos(comparison, inject, random, faults, count):
    counts = collections.Counter()
    for _ in range(count):
        fault = random.choice(faults)
        comparison.endure(*inject(fault, random.randrange(N_WORKERS)))
        counts[fault] += 1
    return counts
