"""Requests that share steps get what they would get alone."""

import signal

import pytest

from support.checkpoints import QWEN, name_of
from support.completions import FIXED, NO_CACHE, PAGED, all_together, body_of, complete, some_ids
from support.runs import run
from support.server import serve
from support.workers import endless_model, using, wait_until, worker

LENGTHS = [1, 3, 9, 20, 47, 64, 65, 150]


@pytest.mark.parametrize("model", PAGED + FIXED, ids=name_of)
def test_concurrent_and_cached_requests_equal_their_solo_runs(model):
    def ask(server, i):
        # Every other one begins alike, and samples.
        prompt = (some_ids(0, 40) if i % 2 else []) + some_ids(i + 1, LENGTHS[i])
        return complete(server, prompt, 5 + 2 * i, temperature=i % 2, seed=i)[0]

    numbers = range(len(LENGTHS))
    with serve(model, "--parallel", 1, "--draft", "off", *NO_CACHE) as server:
        solo = [ask(server, i) for i in numbers]
        solo_steps = server.metrics()["steps_total"]
    with serve(model, "--parallel", 6, "--chunk", 24) as server:
        assert all_together(server, lambda i: ask(server, i), numbers) == solo
        assert server.metrics()["steps_total"] < solo_steps
        assert all_together(server, lambda i: ask(server, i), numbers) == solo


def test_a_solo_request_says_what_run_does():
    prompt = some_ids(1, 30)
    with serve(QWEN) as server:
        assert (
            complete(server, prompt, 12)[0]["text"] == run(QWEN, tokens=prompt, n=12).report["text"]
        )


def test_a_long_prompt_does_not_freeze_the_others(tmp_path):
    with serve(endless_model(tmp_path / "model"), "--chunk", 16, "--ctx", 100_000) as server:
        with server.begin("/v1/completions", body_of(some_ids(1, 90_000))):
            server.wait_for_load(running=1)
            complete(server, some_ids(2, 5), 20)
            assert 0 < server.metrics()["prefilled_positions_total"] < 90_000
        server.wait_for_load(running=0)


def test_requests_fail_with_their_worker_and_work_again_once_it_is_back():
    prompt = some_ids(1, 50)
    with worker(QWEN) as first, serve(QWEN, *using(first)) as server:
        expected, _ = complete(server, prompt)
        first.process.send_signal(signal.SIGKILL)
        first.process.wait()
        reply = server.request("POST", "/v1/completions", body_of(prompt))
        assert reply.status == 503
        assert first.address in reply.json()["error"]["message"]
        with worker(QWEN, listen=first.address):
            assert complete(server, prompt) == (expected, len(prompt) - 1)
            wait_until(lambda: server.request("GET", "/health").status == 200, "good health")


def test_shorter_prompts_do_not_starve_a_long_one(tmp_path):
    longer = some_ids(1, 90_000)
    with (
        serve(endless_model(tmp_path / "model"), "--chunk", 16, "--ctx", 100_000) as server,
        server.begin("/v1/completions", body_of(some_ids(2, 80_000))),
    ):
        server.wait_for_load(running=1)
        with server.begin("/v1/completions", body_of(longer)):
            server.wait_for_load(running=2)
            steps = server.metrics()["steps_total"]
            wait_until(lambda: server.metrics()["steps_total"] > steps + 8, "some steps")
        assert complete(server, longer[:10])[1] == 9
