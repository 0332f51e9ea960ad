"""Writes a qwen3_moe checkpoint with experts of real size and next to no trunk."""

import json
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

VOCAB = 1024
HEAD_DIM = 64
TILE_VALUES = 1_000_003  # A prime, so that no two rows of a matrix are alike.


@dataclass(frozen=True)
class WeightType:
    dtype: str
    size: int
    encode: Callable[[NDArray[np.float32]], bytes]


TYPES = {
    "bf16": WeightType("BF16", 2, lambda x: (x.view("<u4") >> 16).astype("<u2").tobytes()),
    "f16": WeightType("F16", 2, lambda x: x.astype("<f2").tobytes()),
    "f32": WeightType("F32", 4, lambda x: x.tobytes()),
}


@dataclass(frozen=True)
class Widths:
    hidden: int
    width: int
    top_k: int


WIDTHS = {
    "deepseek-v4.1": Widths(5120, 2304, 6),
    "qwen3-235b": Widths(4096, 1536, 8),
    "qwen3-30b": Widths(2048, 768, 8),
}


def shapes_of(widths: Widths, layers: int, experts: int) -> dict[str, tuple[int, ...]]:
    hidden, width = widths.hidden, widths.width
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (VOCAB, hidden),
        "model.norm.weight": (hidden,),
        "lm_head.weight": (VOCAB, hidden),
    }
    for layer in range(layers):
        own: dict[str, tuple[int, ...]] = {
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
            **{f"self_attn.{name}_proj": (HEAD_DIM, hidden) for name in "qkv"},
            **{f"self_attn.{name}_norm": (HEAD_DIM,) for name in "qk"},
            "self_attn.o_proj": (hidden, HEAD_DIM),
            "mlp.gate": (experts, hidden),
        }
        for expert in range(experts):
            own[f"mlp.experts.{expert}.gate_proj"] = (width, hidden)
            own[f"mlp.experts.{expert}.up_proj"] = (width, hidden)
            own[f"mlp.experts.{expert}.down_proj"] = (hidden, width)
        shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in own.items()}
    return shapes


def tensor_bytes(
    name: str, shape: tuple[int, ...], kind: WeightType, random: np.random.Generator
) -> bytes:
    """Scaled as in a trained model, so that replies need as many bits. The embedding outweighs
    what the layers add to it, so the routing follows the token."""
    count = math.prod(shape)
    if len(shape) == 1:
        return kind.encode(np.ones(count, np.float32))
    scale = np.float32(1 if "embed" in name else shape[1] ** -0.5)
    tile = kind.encode(random.standard_normal(min(count, TILE_VALUES), np.float32) * scale)
    return (tile * math.ceil(count / TILE_VALUES))[: count * kind.size]


def config_of(widths: Widths, layers: int, experts: int) -> dict[str, object]:
    return {
        "model_type": "qwen3_moe",
        "vocab_size": VOCAB,
        "hidden_size": widths.hidden,
        "moe_intermediate_size": widths.width,
        "num_experts": experts,
        "num_experts_per_tok": widths.top_k,
        "norm_topk_prob": True,
        "num_hidden_layers": layers,
        "num_attention_heads": 1,
        "head_dim": HEAD_DIM,
        "max_position_embeddings": 4096,
    }


def write_tensors(
    folder: Path,
    shapes: dict[str, tuple[int, ...]],
    type_name: str,
    given: dict[str, NDArray[np.float64]],
) -> None:
    """`type_name` is that of the experts; the trunk is bf16. Tensors not `given` are random."""
    kinds = {name: TYPES[type_name if ".experts." in name else "bf16"] for name in shapes}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * kinds[name].size
        header[name] = {"dtype": kinds[name].dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    random = np.random.default_rng(1)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            if name in given:
                file.write(kinds[name].encode(given[name].astype(np.float32)))
            else:
                file.write(tensor_bytes(name, shape, kinds[name], random))


def write_model(folder: Path, widths: Widths, layers: int, experts: int, type_name: str) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config_of(widths, layers, experts)))
    write_tensors(folder, shapes_of(widths, layers, experts), type_name, {})
    return folder
