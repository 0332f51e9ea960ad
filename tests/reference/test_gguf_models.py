"""GGUF files from llama.cpp's converter, against the references of the checkpoints they are of."""

import numpy as np
import pytest

from support.checkpoints import reference
from support.programs import FIXTURES
from support.runs import TOLERANCE, run

FILES = sorted(FIXTURES.glob("gguf/*.gguf"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_precise_logits_and_greedy_tokens_match_the_checkpoints_reference(file):
    tokens, greedy, logits = reference(FIXTURES / file.stem)
    result = run(file, "--precise", tokens=tokens, n=len(greedy))
    np.testing.assert_allclose(result.logits[: len(tokens)], logits, rtol=0, atol=TOLERANCE)
    assert result.tokens == greedy
