"""The forward pass of every family against transformers."""

import numpy as np
import pytest

from support.checkpoints import MODELS, VARIANTS, copy, name_of, reference
from support.runs import TOLERANCE, run


@pytest.mark.parametrize("fixture", MODELS + VARIANTS, ids=name_of)
def test_precise_logits_and_greedy_tokens_match_transformers(fixture, tmp_path):
    tokens, greedy, logits = reference(fixture)
    result = run(copy(fixture, tmp_path / "model"), "--precise", tokens=tokens, n=len(greedy))
    np.testing.assert_allclose(result.logits[: len(tokens)], logits, rtol=0, atol=TOLERANCE)
    assert result.tokens == greedy


@pytest.mark.parametrize("fixture", MODELS, ids=name_of)
def test_default_mode_stays_near_transformers(fixture):
    tokens, _, logits = reference(fixture)
    errors = np.abs(run(fixture, tokens=tokens, n=0).logits - logits).max(axis=1)
    # Rounding may change a close choice of expert, which moves a few rows a long way.
    assert np.median(errors) < 0.05 * logits.std()
