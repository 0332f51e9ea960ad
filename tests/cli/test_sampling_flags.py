"""Each sampling flag, checked against the logits that the same run wrote."""

import numpy as np
import pytest

from support.checkpoints import PROMPT, SMALLEST, copy, editing_json
from support.runs import run

STEPS = 60


def sample(*flags, model=SMALLEST, temp=1):
    return run(model, *flags, tokens=PROMPT, n=STEPS, temp=temp)


def draws(result):
    """For each token drawn, its probability and those of the tokens that were likelier."""
    for token, logits in zip(result.tokens, result.logits[len(PROMPT) - 1 :], strict=True):
        odds = np.exp(logits.astype(float) - logits.max())
        odds /= odds.sum()
        yield odds[token], odds[odds > odds[token]]


def test_seed_fixes_the_answer_on_any_cluster():
    first = sample("--seed", 7).tokens
    assert sample("--seed", 7, "--local-workers", 3).tokens == first
    assert sample("--seed", 8).tokens != first


def test_answers_differ_without_a_seed():
    assert sample().tokens != sample().tokens


@pytest.mark.parametrize(
    ("flag", "allowed"),
    [
        ("--top-k 3", lambda own, likelier: len(likelier) < 3),
        ("--top-p 0.4", lambda own, likelier: likelier.sum() < 0.4),
        ("--min-p 0.3", lambda own, likelier: own >= 0.3 * likelier.max(initial=own)),
    ],
    ids=["top-k", "top-p", "min-p"],
)
def test_filter_keeps_only_likely_tokens(flag, allowed):
    assert not all(allowed(*draw) for draw in draws(sample("--seed", 1)))
    filtered = list(draws(sample("--seed", 1, *flag.split())))
    assert all(allowed(*draw) for draw in filtered)
    assert any(len(likelier) for _, likelier in filtered)


@pytest.mark.parametrize("flag", ["--repeat-penalty", "--presence-penalty", "--frequency-penalty"])
def test_penalty_follows_its_definition(flag):
    result = sample(flag, 1.25, temp=0)
    for step, logits in enumerate(result.logits[len(PROMPT) - 1 :]):
        counts = np.bincount(np.array(result.tokens[:step], int), minlength=len(logits))
        seen = np.isin(np.arange(len(logits)), PROMPT + result.tokens[:step])
        penalised = {
            "--repeat-penalty": np.where(seen, np.minimum(logits / 1.25, logits * 1.25), logits),
            "--presence-penalty": logits - 1.25 * (counts > 0),
            "--frequency-penalty": logits - 1.25 * counts,
        }
        assert result.tokens[step] == penalised[flag].argmax()
    assert result.tokens != sample(temp=0).tokens


def test_defaults_come_from_generation_config_and_flags_win(tmp_path):
    model = copy(SMALLEST, tmp_path / "model")
    with editing_json(model / "generation_config.json") as config:
        config.update(do_sample=True, temperature=1.7, top_k=5, top_p=0.9)
    by_default = sample("--seed", 1, model=model, temp=None)
    assert by_default.tokens == sample("--seed", 1, "--top-k", 5, "--top-p", 0.9, temp=1.7).tokens
    assert sample(model=model, temp=0).tokens == sample(temp=0).tokens != by_default.tokens
