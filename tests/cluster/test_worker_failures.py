"""Workers that are absent, die, fall silent or hold the wrong model."""

import os
import signal
import socket

import pytest

from support.checkpoints import GRANITE, OLMOE, PROMPT, QWEN, copy, editing_tensors, shards
from support.ports import held_address
from support.runs import assert_same_bits, error_in, refusal, run
from support.stores import spread
from support.workers import (
    children_of,
    endless_model,
    mid_answer,
    process_status,
    storing,
    using,
    wait_until,
    worker,
)

GIVE_UP_S = 15  # The coordinator's own patience is about 5 s.


def refusal_by(model, *flags):
    return refusal("run", model, "--tokens", "5,6,7", "-n", 2, *flags, timeout=GIVE_UP_S)


def failure_of(coordinator):
    _, stderr = coordinator.communicate(timeout=GIVE_UP_S)
    assert coordinator.returncode == 1, stderr
    return error_in(stderr.decode())


def test_worker_that_was_never_started_is_named():
    absent = held_address()
    with worker(QWEN) as healthy:
        message = refusal_by(QWEN, "--workers", f"{healthy.address},{absent}")
    assert absent in message
    assert healthy.address not in message


def test_a_dead_workers_port_goes_to_no_other_test():
    with worker(QWEN) as dead:
        dead.kill()
    drawn = set()
    for _ in range(30_000):  # Four times as many as there are to draw from.
        with socket.socket() as other:
            other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            other.bind(("127.0.0.1", 0))
            drawn.add(other.getsockname())
    assert dead.endpoint not in drawn


def test_worker_that_never_greets_is_named():
    with worker(QWEN) as silent:
        silent.process.send_signal(signal.SIGSTOP)
        assert silent.address in refusal_by(QWEN, *using(silent))


def test_killed_worker_with_the_only_copy_is_named_and_serves_again_once_back(tmp_path):
    with storing(tmp_path, 2) as (survivor, victim):
        spread(endless_model(tmp_path / "model"), [survivor, victim])
        expected = run("tiny", tokens=PROMPT)
        with mid_answer("tiny") as coordinator:
            victim.kill()
            message = failure_of(coordinator)
        assert victim.address in message
        assert survivor.address not in message
        with worker(None, "--store", tmp_path / "1", listen=victim.address):
            assert_same_bits(run("tiny", tokens=PROMPT), expected)


def test_stopped_worker_with_the_only_copy_is_named_and_its_late_reply_harms_nobody(tmp_path):
    with storing(tmp_path, 2) as (survivor, victim):
        spread(endless_model(tmp_path / "model"), [survivor, victim])
        expected = run("tiny", tokens=PROMPT)
        with mid_answer("tiny") as coordinator:
            victim.process.send_signal(signal.SIGSTOP)
            message = failure_of(coordinator)
        assert victim.address in message
        assert survivor.address not in message
        victim.process.send_signal(signal.SIGCONT)
        assert_same_bits(run("tiny", tokens=PROMPT), expected)


def test_worker_serves_two_coordinators_and_outlives_one(tmp_path):
    model = endless_model(tmp_path / "model")
    expected = run(model, tokens=PROMPT)
    with worker(model) as shared:
        with mid_answer(model, *using(shared)):
            assert_same_bits(run(model, *using(shared), tokens=PROMPT), expected)
        assert_same_bits(run(model, *using(shared), tokens=PROMPT), expected)


def test_worker_with_another_model_is_refused_naming_both():
    with worker(OLMOE) as stranger:
        message = refusal_by(GRANITE, *using(stranger))
    for name in (stranger.address, OLMOE.name, GRANITE.name):
        assert name in message


def test_worker_with_another_revision_is_refused_naming_both(tmp_path):
    """A fine-tune has the same config, names, shapes and file sizes."""
    with editing_tensors(copy(OLMOE, tmp_path / "fine-tuned")) as tensors:
        for name in tensors:
            if ".experts." in name:
                tensors[name] *= 1.01
    with editing_tensors(copy(OLMOE, tmp_path / "original")):
        pass  # Saved by the same writer, so that the two headers are equal too.
    with worker(tmp_path / "fine-tuned") as stranger:
        message = refusal_by(tmp_path / "original", *using(stranger))
    for name in (stranger.address, "fine-tuned", "original"):
        assert name in message


def test_worker_with_a_copy_under_another_name_is_accepted(tmp_path):
    with worker(copy(QWEN, tmp_path / "elsewhere")) as twin:
        assert_same_bits(run(QWEN, *using(twin), tokens=PROMPT), run(QWEN, tokens=PROMPT))


def test_shard_cut_short_under_a_running_worker_is_named(tmp_path):
    model = copy(OLMOE, tmp_path / "model")
    with worker(model, "--cache", 0) as unlucky:
        os.truncate(shards(model)[0], 100_000)
        message = refusal_by(OLMOE, *using(unlucky))
    assert unlucky.address in message
    assert "model.safetensors" in message


def has_ended(pid):
    try:
        return process_status(pid, "State") == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_local_workers_end_with_the_coordinator(ending, tmp_path):
    with mid_answer(endless_model(tmp_path / "model"), "--local-workers", 3) as coordinator:
        workers = children_of(coordinator.pid)
        assert len(workers) == 3
        coordinator.send_signal(ending)
        wait_until(lambda: all(map(has_ended, workers)), "the local workers to end")


def test_losing_every_local_worker_at_once_is_an_error(tmp_path):
    with mid_answer(endless_model(tmp_path / "model"), "--local-workers", 2) as coordinator:
        workers = children_of(coordinator.pid)
        coordinator.send_signal(signal.SIGSTOP)  # Or it may replace one before the other is killed.
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, workers)), "the local workers to end")
        coordinator.send_signal(signal.SIGCONT)
        assert "closed the connection" in failure_of(coordinator)
