"""Makes the tiny checkpoints of Hy3 and Qwen3.6, in the layouts that their vendors publish and
those that transformers saves.

    cd tests && python -m reference.make_hy3_qwen3_5 [NAME...]

transformers writes each one, and computes its reference logits. It does not quantise on a CPU, so
that is done here; an fp8 model's reference is that of its exact values. mtp_heads.py adds heads.
"""

import argparse
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.utils import logging

from reference.make_fixtures import (
    COMMON,
    FIXTURES,
    Tensors,
    randomise,
    rope,
    save,
    write_reference,
)
from reference.mtp_heads import Head, add_head, appended_layer
from reference.tiny_tokenizer import STOP_IDS, save_tokenizer

FP8_MAX = 448
TILE = 128
PROJECTION = re.compile(r"(_proj|in_proj_qkv|in_proj_z)\.weight$")

HY3 = {
    "num_hidden_layers": 3,
    "hidden_size": 32,
    "intermediate_size": 72,
    "moe_intermediate_size": 288,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "router_scaling_factor": 1.9,
    **rope(30000.0),
}
QWEN = {
    "num_hidden_layers": 4,
    "hidden_size": 32,
    "moe_intermediate_size": 160,
    "shared_expert_intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "eos_token_id": STOP_IDS[0],  # As the vendor's does, it leaves out the end of a turn.
    **rope(500.0, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True),
}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
HY3_HEAD = appended_layer("final_layernorm")
QWEN_HEAD = Head(
    "mtp.layers.0.",
    "mtp.pre_fc_norm_embedding.weight",
    "mtp.pre_fc_norm_hidden.weight",
    "mtp.fc.weight",
    "mtp.norm.weight",
    zeroes_first_embedding=False,
    trunk="model.language_model.",
)


def as_tencent_ships(_: Tensors, config: dict[str, Any]) -> None:
    dense = config.pop("mlp_layer_types").count("dense")
    config.update(first_k_dense_replace=dense, num_nextn_predict_layers=1, route_norm=True)


def as_qwen_ships(_: Tensors, config: dict[str, Any]) -> None:
    config["text_config"]["mtp_num_hidden_layers"] = 1


def fp8_by_tensor(name: str, values: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """The tensors that stand for a matrix, and the values that they mean."""
    scale = (values.abs().max() / FP8_MAX).bfloat16()
    codes = (values / scale.float()).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    unused = name.replace(".weight", ".input_scale")
    stored = {name: codes, f"{name}_scale": scale, unused: torch.tensor(0.25)}
    return stored, codes.float() * scale.float()


def fp8_by_tile(name: str, values: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    peaks = torch.nn.functional.max_pool2d(values.abs()[None], TILE, ceil_mode=True)[0]
    # Tiles of random weights have like peaks, which would hide a scale read from the wrong one.
    scales = peaks / FP8_MAX * torch.empty_like(peaks).uniform_(1, 4)
    spread = torch.kron(scales, torch.ones(TILE, TILE))[: values.shape[0], : values.shape[1]]
    codes = (values / spread).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}, codes.float() * spread


@dataclass
class Layout:
    model_type: str
    config: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    fused: bool = False
    finish: Callable[[Tensors, dict[str, Any]], None] | None = None
    quantise: Callable[[str, torch.Tensor], tuple[Tensors, torch.Tensor]] | None = None
    projections: re.Pattern[str] = PROJECTION  # The names that are quantised.
    head: Head | None = None

    def stored_and_meant(self, tensors: Tensors) -> tuple[Tensors, Tensors]:
        stored, meant = dict(tensors), dict(tensors)
        for name in tensors:
            if self.quantise and self.projections.search(name):
                parts, meant[name] = self.quantise(name, tensors[name].float())
                stored.update(parts)
        return stored, meant


TABLE = {
    "hy_v3": Layout("hy_v3", HY3, finish=as_tencent_ships, head=HY3_HEAD),
    "hy_v3-fp8": Layout("hy_v3", HY3, quantise=fp8_by_tensor, head=HY3_HEAD),
    "hy_v3-fused": Layout(
        "hy_v3",
        HY3
        | {
            "mlp_layer_types": ["sparse", "dense", "sparse"],
            "moe_intermediate_size": 43,
            "num_shared_experts": 2,
            "attention_bias": True,
        },
        torch.float32,
        fused=True,
    ),
    "qwen3_5_moe": Layout("qwen3_5_moe", QWEN, fused=True, finish=as_qwen_ships, head=QWEN_HEAD),
    "qwen3_5_moe-fp8": Layout(
        "qwen3_5_moe",
        QWEN
        | {
            "num_hidden_layers": 2,
            "layer_types": ["linear_attention", "full_attention"],
            "hidden_size": 144,
            "num_experts": 3,
        },
        quantise=fp8_by_tile,
        head=QWEN_HEAD,
    ),
    "qwen3_5_moe-text": Layout(
        "qwen3_5_moe_text",
        QWEN
        | {
            "num_hidden_layers": 3,
            "layer_types": ["full_attention", "linear_attention", "linear_attention"],
            "moe_intermediate_size": 43,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 12,
            "linear_value_head_dim": 21,
            "linear_conv_kernel_dim": 3,
            "attention_bias": True,
            "tie_word_embeddings": True,
            "rms_norm_eps": 1e-3,
            **rope(500.0, partial_rotary_factor=0.5, mrope_section=[3, 3, 2]),
        },
        torch.float32,
        fused=True,
    ),
}


def random_model(layout: Layout) -> Any:
    multimodal = layout.model_type == "qwen3_5_moe"
    text_type = "qwen3_5_moe_text" if multimodal else layout.model_type
    config = AutoConfig.for_model(text_type, **(COMMON | layout.config))
    text = AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    randomise(text.requires_grad_(False))
    for name, values in text.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            values.normal_(0, 0.1)
        elif name.endswith("A_log"):
            values.uniform_(-4, 0)  # Some heads remember the whole prompt.
    if text_type == "qwen3_5_moe_text":
        text.model.norm.weight.uniform_(0.5, 1.5)  # It multiplies by 1 + weight.
    if not multimodal:
        return text
    vision = VISION | {"out_hidden_size": config.hidden_size, "num_position_embeddings": 4}
    whole = AutoConfig.for_model("qwen3_5_moe", text_config=config.to_dict(), vision_config=vision)
    model = AutoModelForImageTextToText.from_config(whole)
    model.model.language_model, model.lm_head = text.model, text.lm_head
    return model


def make(folder: Path, layout: Layout) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(1)
    model = random_model(layout).to(layout.dtype)
    model.save_pretrained(folder, save_original_format=not layout.fused)
    save_tokenizer(folder)
    stored = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    if layout.finish:
        layout.finish(stored, config)
    stored, meant = layout.stored_and_meant(stored)
    with tempfile.TemporaryDirectory() as scratch:
        save(Path(scratch), meant, config)
        write_reference(Path(scratch), folder)
    if layout.head:
        stored |= add_head(folder, layout.head, meant, config, layout.stored_and_meant)
    if layout.quantise:
        tiles = {"weight_block_size": [TILE, TILE]} if layout.quantise is fp8_by_tile else {}
        config["quantization_config"] = {"quant_method": "fp8", **tiles}
    save(folder, stored, config)


def make_named(table: dict[str, Layout], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(table)}")
    names = parser.parse_args().names or table
    logging.disable_progress_bar()
    torch.set_num_threads(1)
    for name in names:
        make(FIXTURES / name, table[name])


if __name__ == "__main__":
    make_named(TABLE, "Makes the tiny checkpoints of Hy3 and Qwen3.6.")
