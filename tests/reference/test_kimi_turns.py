"""A conversation with a recurrent model: later turns reuse its state, and get the same bits."""

import contextlib
import json
import subprocess

import pytest

from support.checkpoints import reference
from support.kimi import KIMI
from support.programs import BUILD
from support.workers import PATIENCE_S, background, wait_for_output, worker

TOKENS = reference(KIMI)[0]
UNSETTLED = 8  # A prompt's snapshot is this many tokens before its end.


@contextlib.contextmanager
def conversation(experts):
    """Yields a function from a prompt to the answer and the count of positions computed for it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with background(BUILD / "tests" / "turns_driver", KIMI, experts.address, **pipes) as process:

        def ask(prompt):
            print(json.dumps(prompt), file=process.stdin, flush=True)
            wait_for_output(process.stdout)
            answer = json.loads(process.stdout.readline())
            return answer, answer.pop("prefilled", None)

        yield ask
        process.stdin.close()
        assert process.wait(PATIENCE_S) == 0


@pytest.fixture(scope="module")
def experts():
    with worker(KIMI) as started:
        yield started


def afresh(experts, prompt):
    with conversation(experts) as ask:
        answer, prefilled = ask(prompt)
    assert prefilled == len(prompt)
    return answer


def test_only_the_tail_is_computed_again(experts):
    with conversation(experts) as ask:

        def check(prompt, kept):
            answer, prefilled = ask(prompt)
            assert (answer, prefilled) == (afresh(experts, prompt), len(prompt) - kept)
            return answer["tokens"]

        first = TOKENS[:30]
        check(first, kept=0)
        said = check(first, kept=30 - UNSETTLED)  # Asked again.
        second = first + said + TOKENS[30:44]
        check(second, kept=len(first + said) - 1)  # The history is as it was computed.
        third = second[:-3] + TOKENS[50:70]
        check(third, kept=len(second) - UNSETTLED)  # The history has no reasoning.
        check(third[:-15] + TOKENS[70:], kept=len(second) - UNSETTLED)  # The message is edited.
        check(first[:25] + TOKENS[70:], kept=0)  # Its snapshot has given way.
        check(TOKENS[5:8], kept=0)
        check(TOKENS[5:8], kept=0)


def test_a_prompt_that_is_too_long_is_refused_with_its_whole_length(experts):
    with conversation(experts) as ask:
        assert "130 tokens" in ask(TOKENS + TOKENS[:50])[0]["error"]


def test_a_step_that_fails_midway_leaves_no_trace(experts):
    # The first layers are dense, so their states have advanced when the worker is missed.
    with worker(KIMI) as doomed, conversation(doomed) as ask:
        prompt = TOKENS[:30] + ask(TOKENS[:30])[0]["tokens"] + TOKENS[30:50]
        doomed.kill()
        assert doomed.address in ask(prompt)[0]["error"]
        with worker(KIMI, listen=doomed.address):
            assert ask(prompt) == (afresh(experts, prompt), len(prompt) - (30 - UNSETTLED))
