"""Makes the tiny checkpoints of GLM-5, as its vendor publishes them and as transformers saves them.

    cd tests && python -m reference.make_glm [NAME...]

Every prompt is several times as long as index_topk, so most rows depend on the indexer's choice.
"""

import re
from typing import Any

import torch

from reference.make_fixtures import Tensors, rope
from reference.make_hy3_qwen3_5 import Layout, fp8_by_tile, make_named
from reference.mtp_heads import appended_layer

PROJECTION = re.compile(r"((?<!weights)_proj|_with_mqa|wq_b|wk)\.weight$")
HEAD = appended_layer("shared_head.norm")

GLM = {
    "num_hidden_layers": 5,
    "first_k_dense_replace": 2,
    "indexer_types": ["full", "full", "shared", "full", "shared"],
    "hidden_size": 32,
    "intermediate_size": 96,
    "moe_intermediate_size": 160,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "routed_scaling_factor": 1.7,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 64,
    "index_n_heads": 12,
    "index_head_dim": 64,
    "index_topk": 24,
    "rms_norm_eps": 1e-2,  # The norms of the latents and of the indexer must not take it.
    **rope(8000.0),
}


def as_zai_ships(tensors: Tensors, config: dict[str, Any]) -> None:
    for name in tensors:
        if name.endswith("e_score_correction_bias"):
            # The real ones are large and close together, and would not survive bf16.
            tensors[name] = tensors[name].float() + 34
    config.update(head_dim=config["qk_nope_head_dim"], num_nextn_predict_layers=1)


TABLE = {
    "glm_moe_dsa": Layout("glm_moe_dsa", GLM, finish=as_zai_ships, head=HEAD),
    # Heads lie across the tiles of kv_b_proj, and most matrices end in a partial one.
    "glm_moe_dsa-fp8": Layout(
        "glm_moe_dsa",
        GLM
        | {
            "num_hidden_layers": 2,
            "first_k_dense_replace": 1,
            "indexer_types": ["full", "shared"],
            "hidden_size": 144,
            "n_routed_experts": 3,
            "q_lora_rank": 136,
            "kv_lora_rank": 160,
            "qk_nope_head_dim": 48,
            "index_head_dim": 16,
            "index_share_for_mtp_iteration": True,
        },
        quantise=fp8_by_tile,
        projections=PROJECTION,
        head=HEAD,
    ),
    "glm_moe_dsa-fused": Layout(
        "glm_moe_dsa",
        GLM
        | {
            "num_hidden_layers": 3,
            "mlp_layer_types": ["sparse", "dense", "sparse"],
            "indexer_types": ["full", "shared", "full"],
            "hidden_size": 36,
            "moe_intermediate_size": 43,
            "n_routed_experts": 9,
            "n_group": 3,
            "topk_group": 2,
            "n_shared_experts": 2,
            "norm_topk_prob": False,
            "q_lora_rank": 19,
            "kv_lora_rank": 21,
            "qk_nope_head_dim": 11,
            "qk_rope_head_dim": 6,
            "v_head_dim": 13,
            "index_n_heads": 35,
            "index_head_dim": 9,
            "index_topk": 17,
            "tie_word_embeddings": True,
            **rope(
                500.0,
                "yarn",
                factor=4.0,
                original_max_position_embeddings=256,
                mscale=1.0,
                mscale_all_dim=0.7,
            ),
        },
        torch.float32,
        fused=True,
    ),
}

if __name__ == "__main__":
    make_named(TABLE, "Makes the tiny checkpoints of GLM-5.")
