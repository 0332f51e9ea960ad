"""Makes the tiny random checkpoints in tests/fixtures, with transformers' logits for them.

    cd tests && python -m reference.make_fixtures [NAME...]

Beside the checkpoint, reference.json holds `tokens` (the prompt), `greedy` (what follows it) and
`vocab`, and logits.f32 holds one row after each prompt token. A folder under variants/ has the same
two files for the same weights under another config.json.
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from reference import oracle
from reference.tiny_tokenizer import SPECIAL, STOP_IDS, VOCAB, save_tokenizer

Tensors = dict[str, torch.Tensor]
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
PROMPT_TOKENS = 75
GREEDY_TOKENS = 16
LOGIT_DEVIATION = 2.0
# Rounding must not be able to change a choice of expert, token or position.
ROUTER_MARGIN = 1e-3
GREEDY_MARGIN = 2e-2
INDEXER_MARGIN = 2e-4

COMMON = {
    "vocab_size": VOCAB,
    "max_position_embeddings": 1024,
    "num_hidden_layers": 2,
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": STOP_IDS,
}


@dataclass
class Fixture:
    model_type: str
    dtype: torch.dtype
    config: dict[str, Any]
    shard_size: str = "1GB"
    official_names: bool = True  # Else the fused tensors that transformers keeps in memory.
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def rope(theta: float, kind: str = "default", **settings: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **settings}}


TABLE = {
    "granitemoe": Fixture(
        "granitemoe",
        torch.bfloat16,
        {
            "hidden_size": 48,
            "intermediate_size": 320,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "num_local_experts": 6,
            "num_experts_per_tok": 3,
            "tie_word_embeddings": True,
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.4,
            "residual_multiplier": 0.7,
            "logits_scaling": 1.5,
            **rope(1500.0),
        },
        shard_size="500KB",
    ),
    "granitemoe-fused": Fixture(
        "granitemoe",
        torch.float32,
        {
            "hidden_size": 24,
            "intermediate_size": 40,
            "num_attention_heads": 2,
            "num_local_experts": 4,
            "num_experts_per_tok": 1,
            "attention_bias": True,
            "attention_multiplier": 0.5,
        },
        official_names=False,
    ),
    "olmoe": Fixture(
        "olmoe",
        torch.float16,
        {
            "hidden_size": 40,
            "intermediate_size": 288,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "num_experts": 7,
            "num_experts_per_tok": 3,
            "attention_bias": True,
            **rope(5000.0),
        },
        variants={"clipped-normalised": {"clip_qkv": 1.25, "norm_topk_prob": True}},
    ),
    "qwen3_moe": Fixture(
        "qwen3_moe",
        torch.bfloat16,
        {
            "vocab_size": VOCAB + 6,  # Vendors pad the embedding beyond the tokenizer.
            "hidden_size": 32,
            "head_dim": 32,
            "moe_intermediate_size": 544,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
            **rope(20000.0),
        },
        shard_size="350KB",
        variants={
            "window": {"use_sliding_window": True, "sliding_window": 19},
            "linear": rope(20000.0, "linear", factor=2.5),
            "yarn": rope(20000.0, "yarn", factor=4.0, original_max_position_embeddings=256),
        },
    ),
    "qwen3_moe-fused": Fixture(
        "qwen3_moe",
        torch.float32,
        {
            "hidden_size": 36,
            "head_dim": 14,
            "intermediate_size": 50,
            "moe_intermediate_size": 139,
            "num_hidden_layers": 6,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
            "num_attention_heads": 3,
            "num_key_value_heads": 3,
            "num_experts": 5,
            "num_experts_per_tok": 2,
            "attention_bias": True,
            "tie_word_embeddings": True,
        },
        official_names=False,
    ),
}


def randomise(model: Any) -> None:
    """Gives every parameter a visible effect: the usual ones and zeros would hide mistakes."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.2)
        elif parameter.ndim == 1:
            parameter.uniform_(0.5, 1.5)
        else:
            gain = 2 if "down_proj" in name else 1
            parameter.normal_(0, gain * parameter.shape[-1] ** -0.5)
    model.model.embed_tokens.weight.normal_(0, 0.5)
    # Without mixed signs, a tied model only repeats its input.
    model.model.norm.weight[::2].neg_()
    logits = model(torch.randint(VOCAB, (1, PROMPT_TOKENS))).logits
    model.model.norm.weight.mul_(LOGIT_DEVIATION / logits.std())


def router_scores(router: Any, states: Any, bias: Any = None) -> np.ndarray:
    """What the experts are ranked by. A router that is given a bias adds it to sigmoids."""
    logits = states.flatten(end_dim=-2) @ router.weight.T
    bias = getattr(router, "e_score_correction_bias", bias)
    # A sigmoid moves by at most a quarter of what its logit does.
    return np.asarray(logits if bias is None else 4 * (logits.sigmoid() + bias))


def watch_routers(model: Any) -> list[np.ndarray]:
    """A list that gains the scores of every choice of experts that the model makes."""
    scores: list[np.ndarray] = []
    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(
                lambda router, inputs, _: scores.append(router_scores(router, *inputs))
            )
    return scores


def save(folder: Path, tensors: Tensors, config: dict[str, Any]) -> None:
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_reference(checkpoint: Path, target: Path) -> None:
    """Draws prompts until one makes no close choice and has a varied continuation."""
    model = oracle.load(checkpoint)
    scores = watch_routers(model)
    for seed in range(200):
        scores.clear()
        tokens = np.random.default_rng(seed).integers(len(SPECIAL), VOCAB, PROMPT_TOKENS).tolist()
        with oracle.TopMargin(getattr(model.config, "index_topk", None)) as indexer:
            greedy, logits = oracle.decode_greedily(model, tokens, GREEDY_TOKENS)
        if (
            oracle.margin(np.concatenate(scores), model.config.num_experts_per_tok) > ROUTER_MARGIN
            and indexer.margin > INDEXER_MARGIN
            and oracle.margin(logits[PROMPT_TOKENS - 1 :], 1) > GREEDY_MARGIN
            and len(set(greedy)) >= GREEDY_TOKENS // 2
            and not set(greedy) & set(STOP_IDS)
        ):
            break
    else:
        raise SystemExit(f"{target}: no prompt has safe margins and a varied continuation")
    reference = {"tokens": tokens, "greedy": greedy, "vocab": model.config.vocab_size}
    (target / "reference.json").write_text(json.dumps(reference) + "\n")
    logits[:PROMPT_TOKENS].astype("<f4").tofile(target / "logits.f32")
    print(f"{target.relative_to(FIXTURES)}: prompt seed {seed}, deviation {logits.std():.2f}")


def make(folder: Path, fixture: Fixture) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(1)
    config = AutoConfig.for_model(fixture.model_type, **(COMMON | fixture.config))
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    randomise(model.requires_grad_(False))
    model.to(fixture.dtype).save_pretrained(
        folder, max_shard_size=fixture.shard_size, save_original_format=fixture.official_names
    )
    save_tokenizer(folder)
    write_reference(folder, folder)

    saved = json.loads((folder / "config.json").read_text())
    for name, changes in fixture.variants.items():
        target = folder / "variants" / name
        target.mkdir(parents=True)
        (target / "config.json").write_text(json.dumps(saved | changes, indent=2) + "\n")
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(folder, scratch, dirs_exist_ok=True)
            shutil.copy(target / "config.json", scratch)
            write_reference(Path(scratch), target)


def main() -> None:
    parser = argparse.ArgumentParser(description="Makes the tiny random checkpoints.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(TABLE)}")
    logging.disable_progress_bar()
    torch.set_num_threads(1)  # The order of sums, and so the last bits, follow the thread count.
    for name in parser.parse_args().names or TABLE:
        make(FIXTURES / name, TABLE[name])


if __name__ == "__main__":
    main()
