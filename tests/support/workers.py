"""Starts and stops the real programs in the background, on loopback."""

import contextlib
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.checkpoints import PROMPT, QWEN, SMALLEST, copy, editing_json, scripted, tokenizer_of
from support.ports import held_address
from support.programs import BUILD, SHIMMER, WORKER
from support.runs import ids

PATIENCE_S = 30
ANY_PORT = "127.0.0.1:0"


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def wait_for_output(stream):
    assert select.select([stream], [], [], PATIENCE_S)[0], "gave up waiting for output"


@contextlib.contextmanager
def background(*command, **options):
    """A process that does not outlive the block."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


class CannotMountError(Exception):
    pass


@contextlib.contextmanager
def emulated_drive(backing, mount, mb_per_s):
    """The process that shows the folder `backing` as `mount`, at this speed."""
    command = [BUILD / "tests" / "slowdisk", backing, mount, mb_per_s]
    with background(*command, stdout=subprocess.DEVNULL) as drive:
        wait_until(lambda: os.path.ismount(mount) or drive.poll() is not None, "the drive")
        if drive.poll() is not None:
            raise CannotMountError("FUSE cannot mount here")
        try:
            yield drive
        finally:
            drive.terminate()
            drive.wait(PATIENCE_S)


def process_status(pid, field):
    return re.search(rf"^{field}:\s+(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def children_of(pid):
    children = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process_status(entry.name, "PPid") == str(pid):
                children.append(int(entry.name))
    return children


@dataclass
class Worker:
    process: subprocess.Popen
    address: str
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def endpoint(self):
        host, port = self.address.split(":")
        return host, int(port)

    @property
    def peak_rss_bytes(self):
        return 1024 * int(process_status(self.process.pid, "VmHWM"))

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def worker(model, *flags, listen=ANY_PORT, launcher=(), program=WORKER):
    """A worker that is ready. Unless the test kills it, it must last, and end well on SIGTERM."""
    command = [*launcher, program, *(["--model", model] if model else []), *flags]
    command += ["--listen", held_address() if listen == ANY_PORT else listen] if listen else []
    with (
        tempfile.NamedTemporaryFile() as log,
        background(*command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        started = Worker(process, "", Path(log.name))
        wait_for_output(process.stdout)
        ready = re.fullmatch(r"listening on (\S+)\n", process.stdout.readline())
        assert ready, started.log
        started.address = ready[1]
        yield started
        if process.returncode != -signal.SIGKILL:
            assert process.poll() is None, started.log
            process.send_signal(signal.SIGCONT)
            process.terminate()
            assert process.wait(PATIENCE_S) == 0, started.log


@contextlib.contextmanager
def cluster(model, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(worker(model)) for _ in range(count)]


@contextlib.contextmanager
def storing(folder, count, *flags):
    """Workers with the stores `folder`/0, `folder`/1 and so on."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(worker(None, "--store", folder / str(i), *flags))
            for i in range(count)
        ]


def using(*workers):
    """The flags that send a command to these workers."""
    return "--workers", ",".join(each.address for each in workers)


ENDLESS_TOKENS = 100_000


def endless_model(target):
    """A model with room for an answer that takes minutes."""
    with editing_json(copy(QWEN, target) / "config.json") as config:
        config["max_position_embeddings"] = 2 * ENDLESS_TOKENS
    return target


def talking_model(target):
    """A model that never ends its turn, with room for an answer that takes minutes."""
    scripted(target, [tokenizer_of(SMALLEST).token_to_id("A")])
    with editing_json(target / "config.json") as config:
        config["max_position_embeddings"] = ENDLESS_TOKENS
    return target


@contextlib.contextmanager
def mid_answer(model, *flags):
    """A coordinator that has printed the start of an answer from an `endless_model`."""
    length = ["-n", ENDLESS_TOKENS, "--ctx", ENDLESS_TOKENS + len(PROMPT), "--ignore-eos"]
    command = [SHIMMER, "run", model, "--tokens", ids(PROMPT), *length, *flags]
    with background(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_for_output(process.stdout)
        assert process.stdout.read(1), process.stderr.read()
        yield process
