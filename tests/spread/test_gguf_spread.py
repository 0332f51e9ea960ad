"""A GGUF model gives the same bits in place and spread, whatever its types."""

import math

import gguf
import numpy as np
import pytest

from support import gguf_files as gg
from support.checkpoints import PROMPT
from support.gguf_files import GGUF
from support.programs import shimmer
from support.runs import TOLERANCE, assert_same_bits, run
from support.stores import spread

TYPES = ["Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q5_1", "Q5_0", "Q4_0", "IQ4_NL", "MXFP4", "IQ4_XS"]
TYPES += ["IQ3_XXS", "IQ2_XS", "Q3_K", "Q2_K", "IQ3_S", "IQ2_S", "IQ2_XXS", "IQ1_S", "IQ1_M"]


@pytest.mark.parametrize("file", sorted(GGUF.glob("*.gguf")), ids=lambda file: file.stem)
def test_a_split_file_is_spread_under_its_own_name_and_may_be_deleted(file, tmp_path):
    expected = run(file, "-p", "Hello there")
    parts = gg.save_split(gg.load(file), tmp_path / "source", "Tiny-Q4_K_M")
    shimmer("spread", parts[1], "--local-workers", 3)
    for part in parts:
        part.unlink()
    actual = run("Tiny-Q4_K_M", "-p", "Hello there")
    assert actual.report["prompt_tokens"] == expected.report["prompt_tokens"]
    assert_same_bits(actual, expected)


def test_parts_that_are_links_to_blobs_are_found_again(tmp_path):
    parts = gg.save_split(gg.load(GGUF / "olmoe.gguf"), tmp_path / "snapshot", "tiny")
    for index, part in enumerate(parts):
        part.symlink_to(part.rename(tmp_path / f"blob{index}"))
    shimmer("spread", parts[0], "--local-workers", 1)
    assert "not at hand" not in shimmer("spread", "tiny", "--local-workers", 2).stderr


def random_tensor(random, type_name, shape):
    """Random blocks, chosen for a sensible size, and their values as the gguf package has them."""
    kind = gguf.GGMLQuantizationType[type_name]
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (2048, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.quants.dequantize(blocks, kind)
        sizes = np.abs(values).max(axis=1)
    chosen = random.choice(
        np.flatnonzero((sizes > 0.01) & (sizes < 0.2)), math.prod(shape) // block_size
    )
    stored = gg.Tensor(shape, int(kind), blocks[chosen].tobytes())
    return stored, gg.tensor_of(values[chosen].reshape(shape))


def mixed_models(first):
    """Two layers whose matrices take the types in turn, and the same model in F32."""
    random = np.random.default_rng(first)
    sizes = {32: 256, 128: 256, 64: 128, 544: 768}  # from the fixture's to whole blocks
    mixed, plain = gg.load(GGUF / "qwen3_moe.gguf"), gg.Model()
    wider = {"embedding_length": 256, "expert_feed_forward_length": 768}
    wider |= {"attention.key_length": 64, "attention.value_length": 64}
    plain.keys = mixed.keys = mixed.keys | {f"qwen3moe.{k}": (gg.U32, v) for k, v in wider.items()}
    for name in sorted(mixed.tensors, key=lambda name: "exps" not in name):
        shape = tuple(sizes.get(size, size) for size in mixed.tensors[name].shape)
        if len(shape) == 1:
            norm = np.ones(64 if "q_norm" in name or "k_norm" in name else shape)
            mixed.tensors[name] = plain.tensors[name] = gg.tensor_of(norm)
        else:
            type_name = TYPES[(first + len(plain.tensors)) % len(TYPES)]
            mixed.tensors[name], plain.tensors[name] = random_tensor(random, type_name, shape)
    return mixed, plain


# Six types go to the experts each time.
@pytest.mark.parametrize("first", range(0, len(TYPES), 4))
def test_every_type_gives_the_same_bits_on_1_and_3_workers(first, tmp_path):
    mixed, plain = mixed_models(first)
    file = gg.save(mixed, tmp_path / "mixed.gguf")
    precise = run(file, "--precise", tokens=PROMPT, n=0)
    decoded = run(gg.save(plain, tmp_path / "plain.gguf"), "--precise", tokens=PROMPT, n=0)
    assert decoded.logits.std() > 0.1
    np.testing.assert_allclose(precise.logits, decoded.logits, rtol=0, atol=TOLERANCE)
    spread(file, None, "--local-workers", 3)
    assert_same_bits(run("tiny", "--precise", tokens=PROMPT, n=0), precise)
    assert_same_bits(run("tiny", tokens=PROMPT), run(file, tokens=PROMPT))
