"""Damaged messages, in either direction, between a coordinator and a worker of the test's own.

The messages are real ones, caught by a relay and then damaged, so these tests follow the protocol
as it changes.
"""

import contextlib
import itertools
import random
import socket
import subprocess

import pytest
import zmq

from support.checkpoints import GRANITE, PROMPT
from support.programs import SHIMMER
from support.runs import assert_same_bits, error_in, ids, run
from support.workers import PATIENCE_S, background, using, worker


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@pytest.fixture
def target():
    """A worker that must give the same answer after the test as before it."""
    with worker(GRANITE) as started:
        expected = run(GRANITE, *using(started), tokens=PROMPT)
        yield started
        assert started.process.poll() is None, started.log
        assert_same_bits(run(GRANITE, *using(started), tokens=PROMPT), expected)


def connect(context, target):
    dealer = context.socket(zmq.DEALER)
    dealer.rcvtimeo = dealer.sndtimeo = 1000 * PATIENCE_S
    dealer.connect(f"tcp://{target.address}")
    return dealer


def relay(context, target, alter_reply=lambda frames: frames):
    """Passes a short run through to the worker. Returns its requests, exit code and stderr."""
    with context.socket(zmq.ROUTER) as front, connect(context, target) as back:
        address = f"127.0.0.1:{front.bind_to_random_port('tcp://127.0.0.1')}"
        command = [SHIMMER, "run", GRANITE, "--tokens", ids(PROMPT), "-n", 2, "--workers", address]
        requests = []
        with background(*command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while process.poll() is None:
                readable, _, _ = zmq.select([front, back], [], [], 0.02)
                if front in readable:
                    peer, *frames = front.recv_multipart()
                    requests.append(frames)
                    back.send_multipart(frames)
                if back in readable:
                    front.send_multipart([peer, *alter_reply(back.recv_multipart())])
            return requests, process.returncode, process.stderr.read().decode()


def damaged(frames, rng):
    frames = list(frames)
    index = rng.randrange(len(frames))
    frame = frames[index]
    # Headers and sizes come first, so early bytes are the likelier to be hit.
    at = int(len(frame) * rng.random() ** 2)
    frames[index : index + 1] = rng.choice(
        [
            [frame[:at]],
            [frame[:at] + rng.randbytes(1) + frame[at + 1 :]],
            [frame[:at] + bytes([rng.choice([0, 1, 0x7F, 0x80])]) + frame[at + 1 :]],
            [frame[:at] + b"\xff\xff\xff\xff\x0f" + frame[at + 1 :]],
            [frame[:at] + b"\xff" * len(frame[at:])],
            [frame + rng.randbytes(9)],
            [rng.randbytes(len(frame))],
            [frame] * 5,
            [],
        ]
    )
    return frames or [b""]


def test_worker_survives_bytes_that_are_not_zeromq(target):
    rng = random.Random(1)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
    endless_frame = b"\x06" + b"\x7f" + b"\xff" * 7
    for data in [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        greeting[:20],
        greeting + endless_frame,
        greeting + rng.randbytes(500),
        *(rng.randbytes(size) for size in (1, 64, 4000)),
    ]:
        with (
            socket.create_connection(target.endpoint, PATIENCE_S) as peer,
            contextlib.suppress(ConnectionError),
        ):
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(4096):
                pass


def test_worker_survives_damaged_requests(context, target):
    requests, code, stderr = relay(context, target)
    assert code == 0, stderr
    rng = random.Random(2)
    for _ in range(30):
        with connect(context, target) as dealer:
            dealer.send_multipart(requests[0])
            greeting = dealer.recv_multipart()
            for _ in range(30):
                dealer.send_multipart(damaged(rng.choice(requests[1:] + requests[:1]), rng))
            # A second greeting comes after them all, so its answer shows that they were taken in.
            dealer.send_multipart(requests[0])
            while dealer.recv_multipart() != greeting:
                pass


@pytest.mark.parametrize("position", [0, 1], ids=["greeting", "sums"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda frames: [b"\xff" * 40],
        lambda frames: [*frames[:-1], frames[-1][:-1]],
    ],
    ids=["garbage", "cut"],
)
def test_coordinator_names_a_worker_whose_reply_is_damaged(context, target, position, damage):
    count = itertools.count()
    _, code, stderr = relay(
        context, target, lambda frames: damage(frames) if next(count) >= position else frames
    )
    assert code == 1, stderr
    assert "127.0.0.1:" in error_in(stderr)
