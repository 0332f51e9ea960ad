"""The sampler's probabilities, and a model's generation defaults."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.text import drive, save, small_tokenizer

GOLDEN = json.loads(Path(__file__).with_name("sampler_golden.json").read_text())
GREEDY = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "stop": []}


def distribution(logits, **request):
    return np.array(drive([{"distribution": {"logits": list(map(float, logits)), **request}}])[0])


def softmax(scores):
    weights = np.exp(scores - np.max(scores))
    return weights / weights.sum()


def test_probabilities_equal_those_of_transformers():
    for case in GOLDEN["cases"]:
        found = distribution(GOLDEN["logits"], history=GOLDEN["history"], **case["settings"])
        expected = np.array(case["probabilities"])
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-11, err_msg=str(case))


@pytest.mark.parametrize("top_k, top_p", [(0, 0.9), (40, 1), (256, 0.99), (20_000, 0.5)])
def test_cuts_on_a_large_vocabulary_equal_a_full_sort(top_k, top_p):
    # Rounding makes many ties: top-k keeps all at its cut, and top-p the lowest ids.
    logits = np.random.default_rng(1).normal(0, 1.5, 150_000).round(2).astype(np.float32)
    scores = logits.astype(np.float64)
    if top_k:
        scores[scores < np.sort(scores)[-top_k]] = -np.inf
    order = np.argsort(-scores, kind="stable")
    if top_p < 1:
        scores[order[np.searchsorted(softmax(scores)[order].cumsum(), top_p) + 1 :]] = -np.inf
    found = distribution(logits, top_k=top_k, top_p=top_p)
    np.testing.assert_allclose(found, softmax(scores), rtol=1e-6)


def test_presence_and_frequency_count_only_the_output():
    logits = np.array([1.0, 2.0, -1.0, 0.5])
    history = {"history": [0, 0, 1, 1, 1, 2, 99, -1], "n_prompt": 2}
    found = distribution(logits, presence_penalty=0.5, frequency_penalty=0.25, **history)
    counts = np.array([0, 3, 1, 0])
    np.testing.assert_allclose(found, softmax(logits - 0.25 * counts - 0.5 * (counts > 0)), 1e-6)


def test_greedy_takes_the_lowest_id_after_penalties():
    found = distribution([5, 1, 4, 4], temperature=0, repetition_penalty=2, history=[0])
    assert list(found) == [0, 0, 1, 0]


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({"temperature": 1e-300}, [1, 0, 0, 0]),
        ({"temperature": 1e308}, [0.25] * 4),
        ({"repetition_penalty": 1e-300, "history": [1]}, [0, 1, 0, 0]),
    ],
)
def test_extreme_settings(settings, expected):
    assert list(distribution([3e38, 1, 0, -3e38], **settings)) == pytest.approx(expected)


def defaults(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return drive([{"open": folder}, {"defaults": folder}])[1]


@pytest.mark.parametrize(
    "generation, expected",
    [
        ({}, {}),
        ({"do_sample": True}, {"temperature": 1, "top_k": 50}),
        ({"do_sample": True, "top_k": -1, "temperature": 0.6}, {"temperature": 0.6}),
        ({"temperature": 0.6, "top_k": 20, "top_p": 0.95}, {"top_k": 20, "top_p": 0.95}),
        ({"do_sample": False, "min_p": 0.1, "top_p": None}, {"min_p": 0.1}),
        (
            {"repetition_penalty": 1.05, "eos_token_id": 7},
            {"repetition_penalty": 1.05, "stop": [7]},
        ),
    ],
)
def test_defaults(generation, expected, tmp_path):
    assert defaults(tmp_path, generation_config=generation) == GREEDY | expected


def test_config_serves_only_without_a_generation_config(tmp_path):
    assert defaults(tmp_path) == GREEDY
    assert defaults(tmp_path, config={"do_sample": True, "temperature": 0.5})["temperature"] == 0.5
    assert defaults(tmp_path, generation_config={}) == GREEDY


@pytest.mark.parametrize("eos_token", ["</s>", {"content": "</s>"}])
def test_stop_ids_come_from_every_file(eos_token, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.add_special_tokens(["</s>"])
    found = defaults(
        save(tokenizer, tmp_path),
        generation_config={"eos_token_id": [1, 2]},
        config={"eos_token_id": 2, "text_config": {"eos_token_id": [3]}},
        tokenizer_config={"eos_token": eos_token},
    )
    assert found["stop"] == [1, 2, 3, tokenizer.token_to_id("</s>")]


@pytest.mark.parametrize(
    "key, value",
    [
        ("temperature", -1),
        ("temperature", "0.7"),
        ("temperature", float("nan")),
        ("top_p", 1.5),
        ("top_k", 2.5),
        ("repetition_penalty", 0),
        ("do_sample", "yes"),
        ("eos_token_id", [1, "2"]),
        ("eos_token_id", 2**40),
    ],
)
def test_an_invalid_default_is_named(key, value, tmp_path):
    error = defaults(tmp_path, generation_config={key: value})["error"]
    assert "generation_config.json" in error and key in error
