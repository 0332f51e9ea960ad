"""Token-level requests to a server, for comparing answers exactly."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

from support.programs import FIXTURES
from support.workers import children_of, wait_until

# One of each way to keep state: pages, an indexer, recurrences, windows with compressors.
PAGED = [FIXTURES / name for name in ("granitemoe", "olmoe", "qwen3_moe", "hy_v3", "glm_moe_dsa")]
FIXED = [FIXTURES / name for name in ("qwen3_5_moe", "kimi-k3", "deepseek_v4", "deepseek_v41")]
NO_CACHE = ("--prefix-cache", 0, "--prefix-cache-disk", 0)


def some_ids(seed, count):
    return random.Random(seed).choices(range(10, 250), k=count)


def body_of(prompt, n=6, **fields):
    return {
        "prompt": prompt,
        "max_tokens": n,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 3,
        **fields,
    }


def complete(server, prompt, n=6, **fields):
    """The choice, whose log-probabilities show any changed bit, and the tokens that were cached."""
    reply = server.request("POST", "/v1/completions", body_of(prompt, n, **fields))
    assert reply.status == 200, reply.body
    answer = reply.json()
    assert answer["usage"]["completion_tokens"] == n
    return answer["choices"][0], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def all_at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(function, arguments))


def all_together(server, function, arguments):
    """Each call makes a request, and the local worker stands still until the server has them all.

    A tiny model may otherwise answer one before the next thread has run."""

    def have_arrived():
        now = server.metrics()
        return now["requests_running"] + now["requests_waiting"] == len(arguments)

    (pid,) = children_of(server.process.pid)
    with ThreadPoolExecutor(len(arguments)) as threads:
        os.kill(pid, signal.SIGSTOP)
        try:
            results = threads.map(function, arguments)
            wait_until(have_arrived, "every request")
        finally:
            os.kill(pid, signal.SIGCONT)
        return list(results)
