"""What the benchmarks share: a scratch folder, emulated drives and networks, and targets."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from support.programs import REAL_MODEL, SHIMMER, WORKER
from support.workers import background, emulated_drive, wait_for_output

Report = dict[str, Any]
SCRATCH_VARIABLE = "SHIMMER_BENCH_SCRATCH"
COORDINATOR = "coordinator"


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Holds all that a benchmark writes, Shimmer's state included."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="shimmer-bench-", dir=parent) as name:
        os.environ["SHIMMER_HOME"] = f"{name}/home"
        yield Path(name).resolve()


def isolate(parent: Path) -> Path:
    """Runs this script again in network, mount and process namespaces of its own, and returns a
    scratch folder there. However it ends, the kernel then removes every link, mount and process."""
    if SCRATCH_VARIABLE in os.environ:
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        run("ip", "link", "set", "lo", "up")
        return Path(os.environ[SCRATCH_VARIABLE])
    if os.geteuid() != 0:
        sys.exit("This benchmark makes namespaces and mounts; run it as root.")
    unshare = "setpriv --pdeathsig KILL unshare --net --mount --pid --mount-proc --kill-child"
    with scratch_folder(parent) as scratch:
        environment = {**os.environ, SCRATCH_VARIABLE: str(scratch)}
        with background(
            *unshare.split(), sys.executable, *sys.orig_argv[1:], env=environment
        ) as inner:
            sys.exit(inner.wait())


def run(*command: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def shimmer_json(*arguments: object, launcher: Sequence[str] = ()) -> Report:
    report: Report = json.loads(run(*launcher, SHIMMER, *arguments, "--json"))
    return report


def total(phase: Report, counter: str) -> float:
    return float(sum(worker[counter] for worker in phase["workers"]))


def hit_rate(phase: Report) -> float:
    return total(phase, "cache_hits") / (total(phase, "cache_hits") + total(phase, "cache_misses"))


@contextlib.contextmanager
def at_speed(folder: Path, mb_per_s: float) -> Iterator[Path]:
    """Where `folder` can be read at this speed."""
    with (
        tempfile.TemporaryDirectory(dir="/run") as mount,
        emulated_drive(folder, mount, mb_per_s),
    ):
        yield Path(mount)


def inside(machine: str) -> list[str]:
    return ["nsenter", f"--net=/run/netns/{machine}"]


@contextlib.contextmanager
def worker_on(machine: str, address: str, *flags: object) -> Iterator[str]:
    command = [*inside(machine), WORKER, "--quiet", "--listen", f"{address}:0", *flags]
    command.append("--insecure")
    with (
        tempfile.TemporaryFile("w+") as log,
        background(*command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        wait_for_output(process.stdout)
        words = process.stdout.readline().split()
        if not words:
            log.seek(0)
            sys.exit(f"The worker did not start:\n{log.read()}")
        yield words[-1]


def build_network(machines: Sequence[str]) -> dict[str, str]:
    """Gives the coordinator and each machine a namespace, all on one switch. Only after isolate."""
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    addresses = {name: f"10.0.0.{i}" for i, name in enumerate([COORDINATOR, *machines], 1)}
    for name, address in addresses.items():
        run("ip", "netns", "add", name)
        run(*f"ip link add {name} up master switch type veth peer name eth0 netns {name}".split())
        run(*inside(name), "ip", "address", "add", f"{address}/24", "dev", "eth0")
        for device in ("eth0", "lo"):
            run(*inside(name), "ip", "link", "set", device, "up")
    return addresses


@contextlib.contextmanager
def held_link(mb_per_s: float) -> Iterator[None]:
    """Holds the coordinator's link to this rate each way. The bucket is two frames, so that idle
    time earns next to nothing."""
    ends = [([], COORDINATOR), (inside(COORDINATOR), "eth0")]
    limits = ["rate", f"{mb_per_s * 8e6:.0f}bit", "burst", 3100, "limit", "32mb"]
    for launcher, device in ends:
        run(*launcher, "tc", "qdisc", "add", "dev", device, "root", "tbf", *limits)
    yield
    for launcher, device in ends:
        run(*launcher, "tc", "qdisc", "del", "dev", device, "root")


class Targets:
    """Prints each figure against its target, and remembers whether any missed."""

    def __init__(self) -> None:
        self.missed = False

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at least {target:g}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at most {target:g}", value <= target)

    def holds(self, claim: str, met: bool) -> None:
        self.missed |= not met
        print(f"{'met   ' if met else 'MISSED'}  {claim}", flush=True)

    def _judge(self, what: str, value: float, target: str, met: bool) -> None:
        self.holds(f"{what}: {value:.2f} ({target})", met)


def real_model_folder() -> Path:
    """Call it first before isolate, after which nothing can be downloaded."""
    disable_progress_bars()
    isolated = SCRATCH_VARIABLE in os.environ
    patterns = ["*.json", "*.safetensors"]
    return Path(snapshot_download(REAL_MODEL, allow_patterns=patterns, local_files_only=isolated))
