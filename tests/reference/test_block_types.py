"""Every GGUF type decodes to the very floats that the gguf package gives."""

import subprocess

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize

from support.programs import BUILD

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q5_1", "Q5_0", "Q4_0", "IQ4_NL"]
TYPES += ["MXFP4", "IQ4_XS", "IQ3_XXS", "IQ2_XS", "Q3_K", "Q2_K"]
TYPES += ["IQ3_S", "IQ2_S", "IQ2_XXS", "IQ1_S", "IQ1_M"]
N_VALUES = 1 << 18  # Enough to meet every point of the largest codebook.


@pytest.mark.parametrize("name", TYPES)
def test_random_blocks(name):
    kind = GGMLQuantizationType[name]
    count, size = GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind.value).integers(
        256, size=N_VALUES // count * size, dtype="u1"
    )
    command = [BUILD / "tests" / "decode_blocks", str(kind.value)]
    output = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True).stdout
    with np.errstate(all="ignore"):
        expected = dequantize(blocks, kind)
    # Random bytes make some scales NaN or infinite, and a NaN's own bits are not kept.
    actual, numbers = np.frombuffer(output, "<f4"), ~np.isnan(expected)
    assert numbers.mean() > 0.9
    assert np.isnan(actual[~numbers]).all()
    np.testing.assert_array_equal(actual.view("<u4")[numbers], expected.view("<u4")[numbers])
