"""Many clients at once on a tiny checkpoint, some leaving early and some sending nonsense.

    cd tests && python -m bench.soak

Fails if the server crashes, gives a wrong status or answer, keeps a slot, or grows.
"""

import argparse
import http.client
import json
import os
import random
import socket
import struct
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from support.checkpoints import QWEN
from support.server import Server, serve
from support.workers import process_status, wait_until

ROUNDS = 10
MAX_GROWTH_BYTES = 2 << 20
PATHS = ["/v1/chat/completions", "/v1/messages"]
WORDS = ["tell", "me", "about", "drives", "and", "experts", "naïve", "🌍"]
BROKEN_BODIES = [b"", b"{", b"[1]", b"\xff\xfe\xfd", b'{"messages": 1}', b'{"a":' * 500]
BROKEN_HEADS = [b"?\r\n\r\n", b"POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"]


@dataclass
class Outcome:
    kinds: dict[str, int]
    seconds: float
    rss_bytes: list[int]  # after each round
    descriptors: list[int]  # before the first round, and after each


def chat(rng: random.Random) -> dict[str, Any]:
    """Some prompts recur, so that the prefix cache both hits and evicts."""
    words = random.Random(rng.randrange(20)) if rng.random() < 0.5 else rng
    prompt = " ".join(words.choices(WORDS, k=words.randint(1, 12)))
    return {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": words.randint(1, 16),
        "temperature": 0,
        "stream": rng.random() < 0.5,
    }


def stay(server: Server, rng: random.Random, answers: dict[str, Any]) -> None:
    path, body = rng.choice(PATHS), chat(rng)
    reply = server.request("POST", path, body)
    assert reply.status == 200, reply.body
    if body["stream"]:
        assert reply.body.endswith((b"[DONE]\n\n", b'"message_stop"}\n\n')), reply.body
        return
    whole = reply.json()
    said = whole["content"] if path == "/v1/messages" else whole["choices"]
    assert answers.setdefault(path + json.dumps(body), said) == said


def leave(server: Server, rng: random.Random) -> None:
    """Goes mid-request, straight after it, while it is queued, or mid-answer."""
    moment = rng.randrange(4)
    body = {**chat(rng), "max_tokens": 200, **({"stream": True} if moment > 1 else {})}
    with server.begin(rng.choice(PATHS), body) if moment else server.connect() as link:
        if moment == 0:
            link.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        if moment > 1:
            # Both APIs have sent some of the answer, or its end, by their third event.
            with link.makefile("rb") as lines:
                events = (line for line in lines if line.startswith(b"data:"))
                for _ in range(1 if moment == 2 else 3):
                    next(events)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", rng.randrange(2), 0))


def garble(server: Server, rng: random.Random) -> None:
    if rng.random() < 0.7:
        assert server.request("POST", rng.choice(PATHS), rng.choice(BROKEN_BODIES)).status == 400
        return
    with server.connect() as link:
        link.sendall(rng.choice(BROKEN_HEADS))
        response = http.client.HTTPResponse(link)
        response.begin()
        assert response.status in (400, 413)
        response.close()


def soak(n_requests: int, n_clients: int) -> Outcome:
    answers: dict[str, Any] = {}

    def visit(number: int) -> str:
        rng = random.Random(number)
        if number % 3 == 0:
            leave(server, rng)
            return "left"
        if number % 10 == 1:
            garble(server, rng)
            return "malformed"
        stay(server, rng, answers)
        return "answered"

    def count_descriptors() -> int:
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    # Small caches, so that they are full, and evicting, for most of the run.
    flags = ["--prefix-cache", "1M", "--prefix-cache-disk", "2M", "--threads", 1, "--queue", 256]
    with (
        tempfile.TemporaryDirectory() as home,
        serve(QWEN, *flags, env={"SHIMMER_HOME": home}) as server,
        ThreadPoolExecutor(n_clients) as clients,
    ):
        kinds: Counter[str] = Counter()
        rss_bytes, descriptors, began = [], [count_descriptors()], time.monotonic()
        for index in range(ROUNDS):
            first, end = (n_requests * i // ROUNDS for i in (index, index + 1))
            kinds.update(clients.map(visit, range(first, end)))
            server.wait_for_load(0)
            wait_until(lambda: count_descriptors() <= descriptors[0], "descriptors to close")
            descriptors.append(count_descriptors())
            rss_bytes.append(1024 * int(process_status(server.process.pid, "VmRSS")))
        assert server.metrics()["requests_total", "failed"] == 0
        return Outcome(dict(kinds), round(time.monotonic() - began, 1), rss_bytes, descriptors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    outcome = soak(options.requests, options.clients)
    print(json.dumps(asdict(outcome)))
    growth = outcome.rss_bytes[-1] - outcome.rss_bytes[ROUNDS // 2 - 1]
    if growth > MAX_GROWTH_BYTES:
        sys.exit(f"the server grew by {growth} bytes in the second half")


if __name__ == "__main__":
    main()
