"""Drafting changes the speed and nothing else."""

import json
import subprocess

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, QWEN, name_of, scripted
from support.completions import FIXED, PAGED, complete
from support.heads import WITH_HEADS
from support.programs import BUILD
from support.runs import assert_same_bits, refusal, run
from support.server import serve
from support.workers import worker

LOOP = [20, 21, 22, 23, 24]


@pytest.mark.parametrize("model", PAGED + FIXED, ids=name_of)
@pytest.mark.parametrize(
    ("streams", "temperature"),
    [
        (1, 0),
        (3, 1),
        pytest.param(1, 1, marks=pytest.mark.repeats),
        pytest.param(3, 0, marks=pytest.mark.repeats),
    ],
)
def test_forced_drafts_change_no_token_and_no_logit(model, streams, temperature):
    with worker(model) as started:
        command = [BUILD / "tests" / "draft_driver", model, started.address, streams, temperature]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    none, right, wrong, mixed, own = map(json.loads, done.stdout.splitlines())
    assert right["streams"] == wrong["streams"] == mixed["streams"] == none["streams"]
    assert own["streams"] == none["streams"]
    assert model not in WITH_HEADS or own["drafted"] > own["steps"]
    assert right["accepted"] == right["drafted"] > none["drafted"] == 0
    assert wrong["drafted"] > wrong["accepted"] == 0
    assert mixed["drafted"] > mixed["accepted"] > 0
    assert right["steps"] < mixed["steps"] < wrong["steps"] == none["steps"]


@pytest.mark.parametrize("model", [QWEN, DEEPSEEK], ids=name_of)
def test_every_mode_writes_the_same_logits(model):
    off, on, auto = (
        run(model, "--draft", mode, tokens=PROMPT * 3, n=150) for mode in ("off", "on", "auto")
    )
    assert_same_bits(on, off)
    assert_same_bits(auto, off)
    assert on.report["drafted"] > off.report["drafted"] == 0


@pytest.mark.parametrize(("n", "context"), [(40, 100), (41, 100), (1000, 50)])
def test_lookup_finds_a_repeat_and_drafts_nothing_past_the_end(n, context, tmp_path):
    model = scripted(tmp_path / "model", LOOP)
    answer = run(model, "--draft", "on", "--ctx", context, tokens=LOOP * 2, n=n)
    count = min(n, context - 10)
    assert answer.tokens == (LOOP * 10)[:count]
    assert answer.report["accepted"] == answer.report["drafted"] >= count - 5


def test_a_server_counts_drafts_and_reuses_a_state_whose_drafts_were_taken_back():
    prompt = PROMPT * 3
    first = run(DEEPSEEK, "--draft", "off", tokens=prompt, n=100).tokens
    second = prompt + first + PROMPT
    with serve(DEEPSEEK, "--draft", "off", "--prefix-cache-disk", 0) as server:
        expected, _ = complete(server, second)
    with serve(DEEPSEEK, "--draft", "on") as server:
        complete(server, prompt, 100)
        metrics = server.metrics()
        assert metrics["drafted_tokens_total"] > metrics["accepted_tokens_total"]
        assert complete(server, second) == (expected, len(prompt) + 99)


def test_an_unknown_mode_is_a_usage_error():
    assert "auto, on or off" in refusal("run", QWEN, "--tokens", "1", "--draft", "yes", code=2)
