"""`shimmer perplexity` against values worked out from logits."""

import json

import numpy as np
import pytest

from support.checkpoints import GRANITE, MODELS, name_of, reference, tokenizer_of
from support.programs import shimmer
from support.runs import TOLERANCE, ids, refusal, run


def perplexity(model, *flags, **options):
    return json.loads(shimmer("perplexity", model, "--json", *flags, **options).stdout)


def losses(tokens, logits):
    """The negative log-probability of each token but the first."""
    rows = logits[:-1].astype(float)
    return np.logaddexp.reduce(rows, axis=1) - rows[np.arange(len(rows)), tokens[1:]]


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_equals_the_value_from_transformers_logits(model):
    tokens, _, logits = reference(model)
    assert perplexity(model, "--precise", "--tokens", ids(tokens)) == {
        "perplexity": pytest.approx(np.exp(losses(tokens, logits).mean()), rel=TOLERANCE),
        "tokens": len(tokens) - 1,
    }


@pytest.mark.parametrize("ctx", [25, 32, 37], ids=["even", "short-last", "one-left-over"])
def test_each_window_starts_afresh(ctx):
    tokens = reference(GRANITE)[0]
    windows = [tokens[start : start + ctx] for start in range(0, len(tokens), ctx)]
    scored = np.concatenate([losses(w, run(GRANITE, tokens=w, n=0).logits) for w in windows])
    assert perplexity(GRANITE, "--ctx", ctx, "--chunk", 9, "--tokens", ids(tokens)) == {
        "perplexity": pytest.approx(np.exp(scored.mean()), rel=1e-5),
        "tokens": len(tokens) - len(windows),
    }


def test_text_from_stdin_or_a_file(tmp_path):
    text = "Each worker reads its share.\nÇa marche, 世界."
    path = tmp_path / "text.txt"
    path.write_text(text, "utf-8-sig")
    expected = perplexity(GRANITE, "--tokens", ids(tokenizer_of(GRANITE).encode(text).ids))
    assert perplexity(GRANITE, stdin=text) == expected
    assert perplexity(GRANITE, "--file", path, "--local-workers", 3) == expected


@pytest.mark.parametrize("text", ["", "a"])
def test_too_little_text_is_refused(text):
    assert "token" in refusal("perplexity", GRANITE, stdin=text)


def test_missing_file_is_named(tmp_path):
    assert "absent.txt" in refusal("perplexity", GRANITE, "--file", tmp_path / "absent.txt")
