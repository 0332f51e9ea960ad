"""No token is computed twice, and reuse changes no bit."""

import functools
import os
import shutil
import stat
from pathlib import Path

import pytest

from support.checkpoints import DEEPSEEK, QWEN, changed, name_of
from support.completions import FIXED, NO_CACHE, PAGED, all_together, body_of, complete, some_ids
from support.programs import FIXTURES
from support.relay import Relay
from support.runs import run
from support.server import serve
from support.workers import using, wait_until, worker

UNSETTLED = 8
FIRST = some_ids(1, 150)
both_kinds = pytest.mark.parametrize("model", [QWEN, DEEPSEEK], ids=name_of)


def fresh(model, *prompts, flags=()):
    with serve(model, *NO_CACHE, *flags) as server:
        return [complete(server, prompt)[0] for prompt in prompts]


@functools.cache
def second_turn(model):
    return FIRST + run(model, tokens=FIRST, n=6).tokens + some_ids(2, 20)


def folder():
    return Path(os.environ["SHIMMER_HOME"]) / "prefixes"


def repeated(model):
    """What is cached when FIRST is sent again."""
    return len(FIRST) - (UNSETTLED if model in FIXED else 1)


@pytest.mark.parametrize("model", PAGED + FIXED, ids=name_of)
def test_a_conversation_goes_on_across_restarts(model):
    second = second_turn(model)
    # As when the next turn drops the reasoning, and with it the end of the prompt.
    replayed = FIRST[:-3] + some_ids(3, 20)
    third = [*second[:-2], *some_ids(4, 70)]
    expected = fresh(model, FIRST, second, replayed, third)
    with serve(model) as server:
        assert complete(server, FIRST) == (expected[0], 0)
        assert complete(server, FIRST) == (expected[0], repeated(model))
    with serve(model) as server:
        assert complete(server, second) == (expected[1], len(FIRST) + 5)
        lost = UNSETTLED if model in FIXED else 3
        assert complete(server, replayed) == (expected[2], len(FIRST) - lost)
    with serve(model, "--ctx", 300) as server:
        lost = UNSETTLED if model in FIXED else 2
        assert complete(server, third) == (expected[3], len(second) - lost)


@pytest.mark.parametrize("model", [QWEN, DEEPSEEK, FIXTURES / "kimi-k3"], ids=name_of)
def test_a_client_that_leaves_during_prefill_resumes_from_what_was_computed(model):
    prompt, context = some_ids(1, 1500), ("--ctx", 2000)
    with (
        worker(model) as far,
        Relay(far) as relay,
        serve(model, *using(relay), "--parallel", 1, "--chunk", 2, *context) as server,
    ):

        def leave_after(count):
            """Returns the positions that have been prefilled in all."""
            with server.begin("/v1/completions", body_of(prompt)):
                relay.advance_until(
                    lambda: server.metrics()["prefilled_positions_total"] > count, "the prefill"
                )
            relay.advance_until(lambda: server.metrics()["requests_running"] == 0, "the cancel")
            return server.metrics()["prefilled_positions_total"]

        relay.hold()
        first = leave_after(20)
        assert first < len(prompt) - UNSETTLED
        assert server.metrics()["prefix_cache_memory_bytes"] > 0
        done = leave_after(first + 20)
        assert server.metrics()["reused_positions_total"] == first
    # A shorter prompt wants logits for which DeepSeek has left out work.
    shorter = prompt[: int(done) + 2]
    expected = fresh(model, prompt, shorter, flags=context)
    with serve(model, *context) as server:
        assert complete(server, shorter)[0] == expected[1]
        answer, cached = complete(server, prompt)
        assert answer == expected[0]
        assert cached > done - UNSETTLED


@both_kinds
def test_parallel_requests_share_a_system_prompt(model):
    prompts = [FIRST + some_ids(seed, 20) for seed in range(10, 16)]
    with serve(model, "--parallel", 6) as server:
        answers = all_together(server, functools.partial(complete, server), prompts)
    assert [answer for answer, _ in answers] == fresh(model, *prompts)
    paid = sum(cached < len(FIRST) for _, cached in answers)
    assert paid == (2 if model in FIXED else 1)


@pytest.mark.parametrize("model", [DEEPSEEK, FIXTURES / "kimi-k3"], ids=name_of)
def test_requests_in_turn_share_a_system_prompt_from_its_third_use_on(model):
    prompts = [FIRST[:50] + some_ids(seed, 20) for seed in range(10, 16)]
    with serve(model) as server:
        answers = [complete(server, prompt) for prompt in prompts]
    assert answers == list(zip(fresh(model, *prompts), [0, 0, 50, 50, 50, 50], strict=True))


def test_another_conversation_does_not_cost_the_first_its_state():
    with serve(QWEN, "--prefix-cache-disk", 0) as server:
        complete(server, FIRST)
        assert complete(server, FIRST[:100] + some_ids(5, 30))[1] == 100
        assert complete(server, FIRST)[1] == repeated(QWEN)
    assert not folder().exists()


def test_memory_is_bounded_and_what_leaves_it_comes_back_from_disk():
    prompts = [some_ids(seed, 150) for seed in range(4)]
    with serve(QWEN, "--parallel", 1, "--ctx", 192, "--prefix-cache", "1K") as server:
        expected = [complete(server, prompt)[0] for prompt in prompts[:1]]
        one_state = server.metrics()["prefix_cache_memory_bytes"]
        expected += [complete(server, prompt)[0] for prompt in prompts[1:]]
        assert server.metrics()["prefix_cache_memory_bytes"] == one_state > 0
        assert [complete(server, prompt) for prompt in prompts] == [(e, 149) for e in expected]


def test_the_disk_is_private_and_bounded_and_the_oldest_goes_first():
    prompts = [some_ids(seed, 150) for seed in range(5)]
    with serve(QWEN) as server:
        complete(server, prompts[0])
    (file,) = folder().iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder(), file)] == [0o700, 0o600]
    limit = int(file.stat().st_blocks * 512 * 2.5)
    with serve(QWEN, "--prefix-cache", 0, "--prefix-cache-disk", limit) as server:
        for prompt in prompts[1:]:
            complete(server, prompt)
        assert [complete(server, prompts[i])[1] for i in (4, 3, 0)] == [149, 149, 0]
    assert 0 < sum(path.stat().st_blocks * 512 for path in folder().iterdir()) <= limit


def test_an_idle_server_saves_without_being_stopped():
    with serve(QWEN) as first:
        complete(first, FIRST)
        wait_until(lambda: first.metrics()["prefix_cache_disk_bytes"] > 0, "the save")
        with serve(QWEN) as second:
            assert complete(second, FIRST)[1] == repeated(QWEN)


@pytest.mark.parametrize("place", ["header", "ids", "state", "cut", "later version"])
def test_a_file_that_cannot_be_trusted_is_not_used(place):
    with serve(QWEN) as server:
        expected, _ = complete(server, FIRST)
    (file,) = folder().iterdir()
    data = bytearray(file.read_bytes())
    if place == "cut":
        del data[-100:]
    else:
        data[{"header": 33, "ids": 4096 + 4 * 153, "state": -1, "later version": 9}[place]] ^= 1
    file.write_bytes(data)
    with serve(QWEN) as server:
        assert complete(server, FIRST) == (expected, 0)
    assert file.exists() == (place == "later version")


def test_a_state_serves_only_the_same_model_and_precision(tmp_path):
    other = changed(QWEN, tmp_path / "other", {"rms_norm_eps": 0.01})
    for model, flags in [
        (QWEN, ()),
        (QWEN, ("--precise",)),
        (QWEN, ("--trunk", "q8")),
        (other, ()),
    ]:
        with serve(model, *flags) as server:
            assert complete(server, FIRST)[1] == 0
    assert len(list(folder().iterdir())) == 4


def test_a_home_that_cannot_be_written_costs_only_the_cache(tmp_path):
    (tmp_path / "file").touch()
    with serve(QWEN, env={"SHIMMER_HOME": str(tmp_path / "file")}) as server:
        assert [complete(server, FIRST)[1] for _ in range(2)] == [0, repeated(QWEN)]


def save_at_once(*flags):
    return serve(QWEN, "--prefix-cache", 0, *flags)


def test_servers_on_one_folder_share_its_limit_and_its_files():
    prompts = [some_ids(seed, 150) for seed in range(4)]
    with save_at_once() as server:
        complete(server, FIRST)
    (file,) = folder().iterdir()
    limit = ("--prefix-cache-disk", int(file.stat().st_blocks * 512 * 2.5))
    with save_at_once(*limit) as one, save_at_once(*limit) as other:
        for server, prompt in zip([one, one, other, other], prompts, strict=True):
            complete(server, prompt)
        assert len(list(folder().iterdir())) == 2
        complete(one, prompts[0])
        assert complete(one, prompts[3])[1] == 149


def test_the_folder_may_be_deleted_under_a_server():
    with save_at_once() as server:
        complete(server, some_ids(7, 150))
        shutil.rmtree(folder())
        assert [complete(server, FIRST)[1] for _ in range(2)] == [0, repeated(QWEN)]
        (file,) = folder().iterdir()
        assert server.metrics()["prefix_cache_disk_bytes"] == file.stat().st_blocks * 512
