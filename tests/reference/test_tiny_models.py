"""The forward pass of every family against transformers."""

import numpy as np
import pytest

from support.checkpoints import MODELS, ROUNDED, VARIANTS, copy, name_of, reference
from support.runs import TOLERANCE, run


@pytest.mark.parametrize("fixture", MODELS + VARIANTS, ids=name_of)
def test_precise_logits_and_greedy_tokens_match_transformers(fixture, tmp_path):
    tokens, greedy, logits = reference(fixture)
    result = run(copy(fixture, tmp_path / "model"), "--precise", tokens=tokens, n=len(greedy))
    np.testing.assert_allclose(result.logits[: len(tokens)], logits, rtol=0, atol=TOLERANCE)
    assert result.tokens == greedy


@pytest.mark.parametrize("fixture", [each for each in MODELS if each not in ROUNDED], ids=name_of)
def test_default_mode_stays_near_transformers(fixture):
    tokens, _, logits = reference(fixture)
    errors = np.abs(run(fixture, tokens=tokens, n=0).logits - logits).max(axis=1)
    # Rounding may change a close choice of expert, which moves a few rows a long way.
    assert np.median(errors) < 0.05 * logits.std()


@pytest.mark.parametrize("fixture", ROUNDED, ids=name_of)
def test_default_mode_is_as_near_as_the_reference_is_when_it_rounds(fixture):
    tokens, _, logits = reference(fixture)
    theirs = np.fromfile(fixture / "logits-rounded.f32", "<f4").reshape(logits.shape) - logits
    ours = run(fixture, tokens=tokens, n=0).logits - logits
    assert np.linalg.norm(ours) <= 1.3 * np.linalg.norm(theirs)
    assert np.abs(ours).max() <= 1.3 * np.abs(theirs).max()
