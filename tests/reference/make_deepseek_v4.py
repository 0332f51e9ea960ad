"""Makes the tiny DeepSeek V4 checkpoints in tests/fixtures, with transformers' logits for them.

    cd tests && python -m reference.make_deepseek_v4

deepseek_v4 has the vendor's names, number formats and config keys. Its logits-rounded.f32 comes
from transformers with the caches and the indexer's queries rounded as the vendor rounds them.
deepseek_v4-saved holds other shapes in the two ways that transformers saves a model.
"""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as modeling
from transformers.utils import logging

from reference import oracle
from reference.make_fixtures import COMMON, FIXTURES, GREEDY_MARGIN, GREEDY_TOKENS, randomise
from reference.tiny_tokenizer import SPECIAL, STOP_IDS, VOCAB, save_tokenizer

CHOICE_MARGIN = 1e-4  # Between the last expert or entry kept and the first one dropped.
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
FP8_NAMES = r"\.(wq_a|wq_b|attn\.wkv|wo_a|wo_b|shared_experts\.w\d)\.weight"
F32_NAMES = r"hc_|\.ape|attn_sink|gate\.bias"

OFFICIAL: dict[str, Any] = {
    "model_type": "deepseek_v4",
    "hidden_size": 160,
    "moe_intermediate_size": 160,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "head_dim": 96,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_groups": 2,
    "o_lora_rank": 96,  # The second group begins inside a tile of scales.
    "n_routed_experts": 5,
    "num_experts_per_tok": 2,
    "num_hash_layers": 1,
    "swiglu_limit": 1.5,
    "sliding_window": 12,
    "compress_ratios": [0, 4, 128, 4, 0],
    "index_n_heads": 24,
    "index_head_dim": 32,
    "index_topk": 9,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 512},
}
SAVED: dict[str, Any] = {
    "model_type": "deepseek_v4",
    "hidden_size": 22,
    "moe_intermediate_size": 18,
    "num_hidden_layers": 3,
    "num_attention_heads": 35,
    "head_dim": 12,
    "partial_rotary_factor": 0.5,
    "q_lora_rank": 9,
    "o_groups": 5,
    "o_lora_rank": 3,
    "hc_mult": 3,
    "hc_sinkhorn_iters": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 3,
    "mlp_layer_types": ["moe", "hash_moe", "moe"],
    "sliding_window": 67,
    "layer_types": [
        "heavily_compressed_attention",
        "compressed_sparse_attention",
        "sliding_attention",
    ],
    "compress_rates": {"compressed_sparse_attention": 3, "heavily_compressed_attention": 7},
    "index_n_heads": 37,
    "index_head_dim": 10,
    "index_topk": 5,
    "rope_theta": 500,
    "compress_rope_theta": 3000,
}


def ceil2(values: torch.Tensor) -> torch.Tensor:
    return torch.exp2(torch.ceil(torch.log2(values)))


def block_scales(values: torch.Tensor, rows: int, cols: int, top: float) -> torch.Tensor:
    peaks = torch.nn.functional.max_pool2d(values.abs()[None], (rows, cols), ceil_mode=True)[0]
    return ceil2(peaks.clamp(min=1e-4) / top)


def spread(scales: torch.Tensor, rows: int, cols: int, like: torch.Tensor) -> torch.Tensor:
    wide = scales.repeat_interleave(rows, 0).repeat_interleave(cols, 1)
    return wide[: like.shape[0], : like.shape[1]]


def to_fp8(values: torch.Tensor, rows: int, cols: int) -> tuple[torch.Tensor, ...]:
    """The codes, the scales and the values that they stand for."""
    scales = block_scales(values, rows, cols, 448)
    each = spread(scales, rows, cols, values)
    codes = (values / each).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * each


def to_fp4(values: torch.Tensor) -> tuple[torch.Tensor, ...]:
    scales = block_scales(values, 1, 32, 6)
    each = spread(scales, 1, 32, values)
    even_first = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    sizes = even_first[((values / each).abs()[..., None] - E2M1[even_first]).abs().argmin(-1)]
    codes = (sizes + 8 * (values < 0)).to(torch.uint8)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int8)
    return packed, scales, E2M1[sizes] * values.sign() * each


def official_name(saved: str) -> str:
    name = saved.removeprefix("model.").replace("embed_tokens", "embed")
    return name.replace("hc_head.hc_", "hc_head_").replace("attn.norm.", "attn.kv_norm.")


def quantise(saved: Path, target: Path) -> None:
    """Writes the vendor's form of a checkpoint, and leaves the same values in the original."""
    tensors, stored = load_file(saved / "model.safetensors"), {}
    for key, values in tensors.items():
        name = official_name(key)
        if ".experts." in name or re.search(FP8_NAMES, name):
            parts = to_fp4(values) if ".experts." in name else to_fp8(values, 128, 128)
            stored[name], scales, tensors[key] = parts
            stored[name.removesuffix("weight") + "scale"] = scales.to(torch.float8_e8m0fnu)
        elif values.is_floating_point() and not re.search(F32_NAMES, name):
            stored[name] = values.bfloat16()
            tensors[key] = stored[name].float()
        else:
            stored[name] = values
    save_file(tensors, saved / "model.safetensors", {"format": "pt"})
    save_file(stored, target / "model.safetensors")


@contextlib.contextmanager
def vendor_rounding(model: Any) -> Iterator[None]:
    """All that the vendor rounds has just been rotated, and its shape tells what it is."""
    config, rotate = model.config, modeling.apply_rotary_pos_emb
    hadamard = torch.ones(1, 1)
    while len(hadamard) < config.index_head_dim:
        hadamard = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), hadamard)

    def rotate_and_round(*arguments: Any) -> torch.Tensor:
        values = rotate(*arguments)
        flat, tail = values.reshape(-1, values.shape[-1]), config.qk_rope_head_dim
        if values.shape[-1] == config.index_head_dim:
            flat = to_fp4(flat @ hadamard / len(hadamard) ** 0.5)[2]
        elif values.shape[1] == 1:
            head = to_fp8(flat[:, :-tail], 1, 64)[2]
            flat = torch.cat([head, flat[:, -tail:].bfloat16().float()], 1)
        return flat.reshape(values.shape)

    with mock.patch.object(modeling, "apply_rotary_pos_emb", rotate_and_round):
        yield


def write_reference(model: Any, target: Path, n_tokens: int) -> list[int]:
    """Draws prompts until one makes no close choice."""
    gaps: list[float] = []
    topk = torch.topk

    def watched_topk(scores: torch.Tensor, k: int, **options: Any) -> Any:
        if k < scores.shape[-1]:
            best = topk(scores, k + 1).values
            gaps.append(float((best[..., -2] - best[..., -1]).nan_to_num(1.0).min()))
        return topk(scores, k, **options)

    for seed in range(200):
        gaps.clear()
        tokens = np.random.default_rng(seed).integers(len(SPECIAL), VOCAB, n_tokens).tolist()
        with (
            mock.patch.object(torch, "topk", watched_topk),
            mock.patch.object(torch.Tensor, "topk", watched_topk),
        ):
            greedy, logits = oracle.decode_greedily(model, tokens, GREEDY_TOKENS)
        if (
            min(gaps) > CHOICE_MARGIN
            and oracle.margin(logits[n_tokens - 1 :], 1) > GREEDY_MARGIN
            and not set(greedy) & set(STOP_IDS)
        ):
            break
    else:
        raise SystemExit(f"{target}: no prompt has safe margins")
    reference = {"tokens": tokens, "greedy": greedy, "vocab": VOCAB}
    (target / "reference.json").write_text(json.dumps(reference) + "\n")
    logits[:n_tokens].astype("<f4").tofile(target / "logits.f32")
    print(f"{target.name}: prompt seed {seed}, deviation {logits.std():.2f}")
    return list(tokens)


def random_model(settings: dict[str, Any]) -> Any:
    torch.manual_seed(1)
    config = AutoConfig.for_model(**json.loads(json.dumps(COMMON | settings)))
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for name, buffer in model.named_buffers():
        if name.endswith("tid2eid"):
            buffer.random_(config.n_routed_experts)  # Some tokens name an expert twice.
        elif name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
    randomise(model.requires_grad_(False))
    return model


def new_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def make_official(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        random_model(OFFICIAL).save_pretrained(scratch)
        quantise(Path(scratch), target)
        model = oracle.load(Path(scratch))
    formats = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    config = COMMON | OFFICIAL | {"expert_dtype": "fp4", "quantization_config": formats}
    (target / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_tokenizer(target)
    tokens = write_reference(model, target, 140)
    with vendor_rounding(model):
        rounded = model(torch.tensor([tokens])).logits[0].numpy()
    rounded.astype("<f4").tofile(target / "logits-rounded.f32")


def make_saved(target: Path) -> None:
    model = random_model(SAVED)
    for name, original in ("default", True), ("in-memory", False):
        model.save_pretrained(target / name, save_original_format=original)
        save_tokenizer(target / name)
    (target / "reference").mkdir()
    write_reference(oracle.load(target / "default"), target / "reference", 90)


def main() -> None:
    logging.disable_progress_bar()
    torch.set_num_threads(1)  # The order of sums, and so the last bits, follow the thread count.
    make_official(new_folder(FIXTURES / "deepseek_v4"))
    make_saved(new_folder(FIXTURES / "deepseek_v4-saved"))


if __name__ == "__main__":
    main()
