"""Workers on emulated drives, the ways they fail, and an answer to hold against a healthy one."""

import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.checkpoints import PROMPT
from support.programs import SHIMMER
from support.runs import ids
from support.stores import bank_files, flip_byte, read_index
from support.workers import PATIENCE_S, CannotMountError, background, emulated_drive, worker

FAIL, STALL = signal.SIGUSR1, signal.SIGUSR2  # Each switches a drive's fault on, and then off.
PAGE = 4096
NOTICED = "Going on without it|Using another copy"
BACK = "(?<!until it) is back"


@contextlib.contextmanager
def drive_in(folder, mb_per_s):
    """A new drive that shows `folder`/backing as `folder`/mount. Without FUSE, the test skips."""
    backing, mount = folder / "backing", folder / "mount"
    backing.mkdir(parents=True)
    mount.mkdir()
    try:
        with emulated_drive(backing, mount, mb_per_s) as drive:
            yield drive
    except CannotMountError as error:
        pytest.skip(str(error))


class Machine:
    """A worker without a cache, and its drive. Each fault lasts for a `with` block."""

    def __init__(self, stack, folder, *flags, mb_per_s=2000, **placing):
        self.folder, self.flags, self.placing = folder, flags, placing
        self.drive = stack.enter_context(drive_in(folder, mb_per_s))
        self.life = stack.enter_context(contextlib.ExitStack())
        self.start()

    def start(self):
        self.life.close()
        flags = "--store", self.folder / "mount", "--cache", 0, *self.flags
        self.worker = self.life.enter_context(worker(None, *flags, **self.placing))
        self.address = self.placing["listen"] = self.worker.address

    @contextlib.contextmanager
    def killed(self):
        self.worker.kill()
        yield
        self.start()

    @contextlib.contextmanager
    def stopped(self):
        self.worker.process.send_signal(signal.SIGSTOP)
        yield
        self.worker.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def _switched(self, fault):
        self.drive.send_signal(fault)
        try:
            yield
        finally:
            self.drive.send_signal(fault)

    def read_errors(self):
        return self._switched(FAIL)

    def hung_drive(self):
        return self._switched(STALL)

    @contextlib.contextmanager
    def flipped_bytes(self):
        """A bit in every page of records."""
        files = bank_files(self.folder / "backing")

        def flip():
            for path in files:
                for offset in range(read_index(path).data_start, path.stat().st_size, PAGE):
                    flip_byte(path, offset)

        flip()
        yield
        flip()


class Answer:
    """An endless answer that advances only as its logits are read."""

    def __init__(self, stack, model, *flags, launcher=()):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.mkfifo(folder / "logits")
        self.pipe = os.open(folder / "logits", os.O_RDWR)
        stack.callback(os.close, self.pipe)
        fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, PAGE)
        self.log_path = folder / "log"
        command = [*launcher, SHIMMER, "run", model, "--tokens", ids(PROMPT), *flags]
        command += ["--ignore-eos", "--temp", 1, "--seed", 1, "--logits-out", folder / "logits"]
        log = stack.enter_context(self.log_path.open("wb"))
        self.process = stack.enter_context(
            background(*command, stdout=subprocess.DEVNULL, stderr=log)
        )

    @property
    def log(self):
        return self.log_path.read_text()

    def read(self, size):
        data, deadline = b"", time.monotonic() + 2 * PATIENCE_S
        while len(data) < size:
            assert self.process.poll() is None, self.log
            assert time.monotonic() < deadline, f"the answer hangs:\n{self.log}"
            if select.select([self.pipe], [], [], 0.1)[0]:
                data += os.read(self.pipe, size - len(data))
        return data


class Comparison:
    """An answer whose every logit must equal that of another, which meets no faults."""

    def __init__(self, answer, healthy):
        self.answer, self.healthy, self.n_bytes = answer, healthy, 0
        self.advance(8)

    def advance(self, pages):
        assert self.answer.read(pages * PAGE) == self.healthy.read(pages * PAGE), self.answer.log
        self.n_bytes += pages * PAGE

    def _count(self, address, words):
        return len(re.findall(rf"worker {re.escape(address)}\b.*({words})", self.answer.log))

    def _advance_until(self, address, words, before):
        deadline = time.monotonic() + 2 * PATIENCE_S
        while self._count(address, words) == before:
            assert time.monotonic() < deadline, f"no '{words}' in:\n{self.answer.log}"
            self.advance(1)
            time.sleep(0.02)  # So that the context outlasts the wait.

    def endure(self, address, fault):
        """The answer must notice the fault, go on, and take the worker back once it is over."""
        before = self._count(address, NOTICED)
        with fault:
            self._advance_until(address, NOTICED, before)
            self.advance(4)
        # A bad drive's worker comes and goes while the fault lasts.
        while self._count(address, BACK) < self._count(address, "Going on without it"):
            self._advance_until(address, BACK, self._count(address, BACK))
        self.advance(4)
