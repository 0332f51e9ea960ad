"""The real small model against what make_real_golden.py recorded from transformers."""

import json

import numpy as np
import pytest

from support.programs import FIXTURES, real_model, shimmer
from support.runs import TOLERANCE, assert_same_bits, run

pytestmark = pytest.mark.real_model
GOLDEN = FIXTURES / "real-model"


@pytest.mark.parametrize("name", ["question", "code", "languages"])
def test_precise_logits_and_greedy_tokens_match_transformers(name):
    answer = json.loads((GOLDEN / f"{name}.json").read_text())
    golden = np.load(GOLDEN / f"{name}.npz")
    flags = ["--precise", "--local-workers", 2, "--raw", "-p", answer["prompt"]]
    result = run(real_model(), *flags, n=len(answer["greedy"]))
    assert result.report["prompt_tokens"] == answer["tokens"]
    assert result.tokens == answer["greedy"]
    kept = np.take_along_axis(result.logits, golden["columns"], axis=1)
    np.testing.assert_allclose(kept, golden["logits"], rtol=0, atol=TOLERANCE)


def test_bits_do_not_depend_on_the_cluster():
    prompt = ["--raw", "-p", "Once upon a time"]
    other = ["--local-workers", 3, "--threads", 1, "--cache", 0, "--chunk", 3]
    assert_same_bits(run(real_model(), *prompt, *other), run(real_model(), *prompt))


def test_answers_a_question_and_stops():
    question = "What is the capital of France? Answer in one word."
    done = shimmer("run", real_model(), "-p", question, "--temp", 0, "-n", 40, "--json")
    report = json.loads(done.stdout)
    assert "Paris" in report["text"]
    assert report["finish_reason"] == "stop"
