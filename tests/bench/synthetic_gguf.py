"""Writes a qwen3moe GGUF with Qwen3-30B's widths, a few of its 48 layers, and random weights."""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter
from numpy.typing import NDArray

HIDDEN, WIDTH, EXPERTS, TOP_K = 2048, 768, 128, 8
HEADS, KV_HEADS, HEAD_DIM = 32, 4, 128
VOCAB_PER_LAYER = 3168  # So that the head keeps its share of a token's work.
POOL_BLOCKS = 100_003  # A prime, so that no two rows are alike.
# Where a block's scales are, and values that keep its weights small and their mean near zero.
SCALES = {
    "Q4_K": (0, np.array([6e-5, 4.5e-4], "<f2")),
    "Q6_K": (208, np.array([1.5e-5], "<f2")),
    "Q8_0": (0, np.array([2.5e-4], "<f2")),
    "MXFP4": (0, np.array([120], "u1")),
}
# The types of attention and of the head, beside each type of experts.
TRUNKS = {"Q4_K": ("Q4_K", "Q6_K"), "Q8_0": ("Q8_0", "Q8_0"), "MXFP4": ("Q8_0", "Q8_0")}


def random_blocks(kind: str, shape: tuple[int, ...], seed: int) -> NDArray[np.uint8]:
    count, size = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    pool = np.random.default_rng(seed).integers(256, size=(POOL_BLOCKS, size), dtype=np.uint8)
    at, scales = SCALES[kind]
    pool[:, at : at + scales.nbytes] = scales.view(np.uint8)
    return np.resize(pool, (*shape[:-1], shape[-1] // count * size))


def write(path: Path, experts: str, layers: int) -> None:
    attention, head = TRUNKS[experts]
    vocab = VOCAB_PER_LAYER * layers
    writer = GGUFWriter(path, "qwen3moe")
    writer.add_block_count(layers)
    writer.add_context_length(40960)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(6144)
    writer.add_expert_feed_forward_length(WIDTH)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(TOP_K)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_DIM)
    writer.add_value_length(HEAD_DIM)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(vocab)
    writer.add_tokenizer_model("none")

    random = np.random.default_rng(1)
    # Embeddings far larger than what the layers add keep the routing varied, token by token.
    floats = {"token_embd": random.standard_normal((vocab, HIDDEN), np.float32) * 16}
    floats["output_norm"] = np.ones(HIDDEN, np.float32)
    matrices: dict[str, tuple[str, tuple[int, ...]]] = {"output": (head, (vocab, HIDDEN))}
    for block in (f"blk.{layer}." for layer in range(layers)):
        norms = {"attn": HIDDEN, "ffn": HIDDEN, "attn_q": HEAD_DIM, "attn_k": HEAD_DIM}
        floats |= {f"{block}{name}_norm": np.ones(n, np.float32) for name, n in norms.items()}
        router = random.standard_normal((EXPERTS, HIDDEN)) / 45
        floats[block + "ffn_gate_inp"] = router.astype(np.float32)
        matrices |= {
            block + "attn_q": (attention, (HEADS * HEAD_DIM, HIDDEN)),
            block + "attn_k": (attention, (KV_HEADS * HEAD_DIM, HIDDEN)),
            block + "attn_v": (attention, (KV_HEADS * HEAD_DIM, HIDDEN)),
            block + "attn_output": (attention, (HIDDEN, HEADS * HEAD_DIM)),
            block + "ffn_gate_exps": (experts, (EXPERTS, WIDTH, HIDDEN)),
            block + "ffn_up_exps": (experts, (EXPERTS, WIDTH, HIDDEN)),
            block + "ffn_down_exps": (experts, (EXPERTS, HIDDEN, WIDTH)),
        }
    for name, values in floats.items():
        writer.add_tensor(f"{name}.weight", values)
    for seed, (name, (kind, shape)) in enumerate(matrices.items()):
        blocks = random_blocks(kind, shape, seed)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
