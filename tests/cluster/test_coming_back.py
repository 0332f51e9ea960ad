"""Workers that come back only if the coordinator starts them or dials them again."""

import contextlib
import os
import re
import signal
import time

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, QWEN, copy
from support.completions import NO_CACHE, body_of, complete, some_ids
from support.faults import BACK
from support.relay import Relay
from support.server import serve
from support.stores import spread
from support.workers import children_of, cluster, using, wait_until


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@contextlib.contextmanager
def logging_server(log, model, *flags):
    with log.open("wb") as file, serve(model, *NO_CACHE, *flags, stderr=file) as server:
        yield server


def count_in(log, words):
    return len(re.findall(words, log.read_text()))


@pytest.mark.parametrize("is_spread", [False, True], ids=["in-place", "spread"])
def test_a_local_worker_that_dies_is_started_again(log, is_spread):
    if is_spread:
        spread(DEEPSEEK, None, "--local-workers", 2)
    with logging_server(log, "tiny" if is_spread else DEEPSEEK) as server:
        expected, _ = complete(server, PROMPT)
        before = children_of(server.process.pid)
        os.kill(before[0], signal.SIGKILL)
        wait_until(lambda: count_in(log, BACK), "the worker to be back")
        assert complete(server, PROMPT)[0] == expected
        complete(server, some_ids(1, 20))  # Table rows that the coordinator has not kept.
        after = children_of(server.process.pid)
        assert len(after) == len(before)
        assert before[0] not in after


def test_a_local_worker_that_cannot_start_is_tried_ever_more_slowly(log, tmp_path):
    model = copy(QWEN, tmp_path / "model")
    with logging_server(log, model) as server:
        hidden = model.rename(tmp_path / "hidden")
        began = time.monotonic()
        os.kill(*children_of(server.process.pid), signal.SIGKILL)
        wait_until(lambda: count_in(log, "exited with") >= 2, "two failed starts")
        assert time.monotonic() - began > 1
        assert server.request("GET", "/health").status == 503
        hidden.rename(model)
        wait_until(lambda: server.request("GET", "/health").status == 200, "the recovery")
        assert server.request("POST", "/v1/completions", body_of(PROMPT)).status == 200


@contextlib.contextmanager
def behind_a_relay(log, model):
    with (
        cluster(model, 2) as (near, far),
        Relay(far) as relay,
        logging_server(log, model, *using(near, relay)) as server,
    ):
        yield server, relay


def test_a_worker_whose_connections_died_silently_is_dialled_again(log):
    with behind_a_relay(log, QWEN) as (server, relay):
        expected, _ = complete(server, PROMPT)
        relay.deaden(0)
        assert complete(server, PROMPT)[0] == expected
        wait_until(lambda: count_in(log, BACK), "the worker to be back")


def test_a_dead_connection_for_tables_does_not_make_a_worker_come_and_go(log):
    with behind_a_relay(log, DEEPSEEK) as (server, relay):
        complete(server, PROMPT)
        relay.deaden(2)
        complete(server, some_ids(1, 20))
        assert count_in(log, f"{relay.address} .*Going on without it") == 1
        wait_until(lambda: count_in(log, BACK), "the worker to be back")
        complete(server, some_ids(2, 20))
        assert count_in(log, f"{relay.address} .*Going on without it") == 1
