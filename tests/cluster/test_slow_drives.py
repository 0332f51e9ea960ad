"""Drives that are slow, stall or fail, emulated by tests/tools/slowdisk.c."""

import contextlib
import os
import socket
import subprocess
import time

import pytest

from support.checkpoints import PROMPT, QWEN
from support.faults import FAIL, STALL, drive_in
from support.relay import Relay
from support.runs import assert_same_bits, error_in, run
from support.stores import shares, spread
from support.workers import (
    PATIENCE_S,
    endless_model,
    mid_answer,
    storing,
    wait_for_output,
    worker,
)

LONGER_THAN_SILENCE_S = 6.5


@contextlib.contextmanager
def worker_on_drive(folder, mb_per_s):
    """A worker without a cache, and the process that is its drive."""
    with (
        drive_in(folder, mb_per_s) as drive,
        worker(None, "--store", folder / "mount", "--cache", 0) as started,
    ):
        yield started, drive


def test_a_read_that_takes_seconds_leaves_the_worker_a_member(tmp_path):
    with worker_on_drive(tmp_path, 500) as (slow, drive):
        spread(endless_model(tmp_path / "model"), [slow])
        with mid_answer("tiny") as coordinator:
            drive.send_signal(STALL)
            try:
                with pytest.raises(subprocess.TimeoutExpired):
                    coordinator.wait(LONGER_THAN_SILENCE_S)
                os.set_blocking(coordinator.stdout.fileno(), False)
                coordinator.stdout.read()
            finally:
                drive.send_signal(STALL)
            wait_for_output(coordinator.stdout)
            assert coordinator.stdout.read(), "the answer ended"


def test_a_read_error_names_the_worker_and_the_file_and_passes(tmp_path):
    with worker_on_drive(tmp_path, 500) as (unlucky, drive):
        spread(endless_model(tmp_path / "model"), [unlucky])
        with mid_answer("tiny") as coordinator:
            drive.send_signal(FAIL)
            message = error_in(coordinator.communicate(timeout=PATIENCE_S)[1].decode())
        for part in unlucky.address, str(tmp_path / "mount"), "bank-", "Input/output error":
            assert part in message
        drive.send_signal(FAIL)
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))


def test_a_worker_ten_times_slower_gets_almost_no_share(tmp_path):
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(worker_on_drive(tmp_path / str(i), mb_per_s))[0]
            for i, mb_per_s in enumerate([30, 3, 30])
        ]
        spread(QWEN, workers)
        assert shares()[1] < 0.05
        assert_same_bits(run("tiny", tokens=PROMPT), run(QWEN, tokens=PROMPT))


class Hiccup(Relay):
    """Stands still once, at the first large message: the probe of the link."""

    has_paused = False

    def forward(self, end, other):
        if not self.has_paused and len(end.recv(1 << 16, socket.MSG_PEEK)) > 4096:
            self.has_paused = True
            time.sleep(0.3)
        return super().forward(end, other)


def test_a_hiccup_of_the_network_does_not_decide_the_shares(tmp_path):
    with storing(tmp_path, 3) as (first, *others), Hiccup(first) as relay:
        spread(QWEN, [relay, *others])
        assert relay.has_paused
        assert shares() == pytest.approx([1 / 3] * 3, abs=0.03)
