"""The tensors of the official checkpoints, from their configs. A model is a function and a row."""

import math
from collections.abc import Callable, Iterator

from bench.sparse_checkpoint import Blueprint, Config, Tensor

Shards = Iterator[tuple[str, list[Tensor]]]


def bf16(name: str, *shape: int) -> list[Tensor]:
    return [Tensor(name, "BF16", shape)]


def f32(name: str, *shape: int) -> list[Tensor]:
    return [Tensor(name, "F32", shape)]


def under(prefix: str, tensors: list[Tensor]) -> list[Tensor]:
    return [Tensor(prefix + each.name, each.dtype, each.shape) for each in tensors]


def weights(shapes: dict[str, tuple[int, ...]]) -> list[Tensor]:
    return [Tensor(f"{name}.weight", "BF16", shape) for name, shape in shapes.items()]


def ffn_shapes(hidden: int, width: int) -> list[tuple[str, int, int]]:
    return [("w1", width, hidden), ("w2", hidden, width), ("w3", width, hidden)]


def mlp(hidden: int, width: int) -> list[Tensor]:
    wide = (width, hidden)
    return weights({"gate_proj": wide, "up_proj": wide, "down_proj": (hidden, width)})


def latent_attention(c: Config) -> list[Tensor]:
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    q_rank, kv_rank = c["q_lora_rank"], c["kv_lora_rank"]
    plain, rope, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    return weights(
        {
            "q_a_proj": (q_rank, hidden),
            "q_a_layernorm": (q_rank,),
            "q_b_proj": (heads * (plain + rope), q_rank),
            "kv_a_proj_with_mqa": (kv_rank + rope, hidden),
            "kv_a_layernorm": (kv_rank,),
            "kv_b_proj": (heads * (plain + value), kv_rank),
            "o_proj": (hidden, heads * value),
        }
    )


# ---- DeepSeek V4.1 Flash ----


def fp8(name: str, rows: int, cols: int, tile_rows: int = 32) -> list[Tensor]:
    return [
        Tensor(f"{name}.weight", "F8_E4M3", (rows, cols)),
        Tensor(f"{name}.scale", "F8_E8M0", (rows // tile_rows, cols // 32)),
    ]


def v41_block(c: Config, n_experts: int) -> list[Tensor]:
    hidden, head, q_rank = c["hidden_size"], c["head_dim"], c["q_lora_rank"]
    heads, streams, groups = c["num_attention_heads"], c["hc_mult"], c["o_groups"]
    mixes, o_width = streams * (streams + 2), groups * c["o_lora_rank"]
    tensors = [
        *fp8("attn.wq_a", q_rank, hidden),
        *fp8("attn.wq_b", heads * head, q_rank),
        *fp8("attn.wkv", head, hidden),
        *fp8("attn.wo_a", o_width, heads * head // groups),
        *fp8("attn.wo_b", hidden, o_width),
        *weights({"attn.q_norm": (q_rank,), "attn.kv_norm": (head,)}),
        *f32("attn.attn_sink", heads),
        *bf16("ffn.gate.weight", n_experts, hidden),
        *f32("ffn.gate.bias", n_experts),
        *f32("ffn.gate.bias_vl", n_experts),
    ]
    for part in ("attn", "ffn"):
        tensors += bf16(f"{part}_norm.weight", hidden)
        tensors += f32(f"hc_{part}_fn", mixes, streams * hidden)
        tensors += f32(f"hc_{part}_base", mixes) + f32(f"hc_{part}_scale", 3)
    for name, rows, cols in ffn_shapes(hidden, c["moe_intermediate_size"]):
        tensors += fp8(f"ffn.shared_experts.{name}", rows, cols)
        for expert in range(n_experts):
            stem = f"ffn.experts.{expert}.{name}"
            tensors.append(Tensor(f"{stem}.weight", "I8", (rows, cols // 2)))
            tensors.append(Tensor(f"{stem}.scale", "F8_E8M0", (rows, cols // 32)))
    return tensors


def v41_layer(c: Config, layer: int) -> list[Tensor]:
    hidden, head, key = c["hidden_size"], c["head_dim"], c["index_head_dim"]
    tensors = v41_block(c, c["n_routed_experts"])
    if layer in c["kv_source_layer_ids"]:
        tensors += weights({"attn.compressor.wkv": (head, hidden), "attn.compressor.norm": (head,)})
        tensors += weights({"attn.indexer.wk": (key, head), "attn.indexer.k_norm": (key,)})
        if c["compress_ratios"][layer] > 1:
            tensors += bf16("attn.compressor.wgate.weight", head, hidden)
    if layer in c["index_source_layer_ids"]:
        tensors += fp8("attn.indexer.wq_b", c["index_n_heads"] * key, c["q_lora_rank"])
        tensors += bf16("attn.indexer.weights_proj.weight", c["index_n_heads"], hidden)
    return under(f"layers.{layer}.", tensors)


def v41_draft_stage(c: Config, stage: int) -> list[Tensor]:
    hidden, rank = c["hidden_size"], c["dspark_markov_rank"]
    tensors = v41_block(c, c["dspark_n_routed_experts"])
    if stage == 0:
        tensors += fp8("main_proj", hidden, hidden * len(c["dspark_target_layer_ids"]))
        tensors += bf16("main_norm.weight", hidden)
    if stage == c["num_nextn_predict_layers"] - 1:
        table = (c["vocab_size"], rank)
        tensors += weights({"markov_head.embed": table, "markov_head.head": table})
        tensors += weights({"norm": (hidden,), "confidence_head.proj": (1, hidden + rank)})
    return under(f"mtp.{stage}.", tensors)


def v41_engram(c: Config, layer: int, rows: int) -> list[Tensor]:
    hidden, streams, width = c["hidden_size"], c["hc_mult"], c["engram_head_dim"]
    lookups = (c["engram_max_ngram_size"] - 1) * c["engram_n_heads"]
    tensors = fp8("embed", rows, width, tile_rows=1)
    tensors += fp8("wkv", (streams + 1) * hidden, lookups * width)
    tensors += bf16("q_weight", streams, hidden) + bf16("k_weight", streams, hidden)
    return under(f"layers.{layer}.engram.", tensors)


def v41_vision(v: Config, text_hidden: int) -> list[Tensor]:
    def linear(name: str, rows: int, cols: int) -> list[Tensor]:
        return bf16(f"{name}.weight", rows, cols) + bf16(f"{name}.bias", rows)

    hidden, width = v["hidden_size"], v["intermediate_size"]
    block = linear("attn.wqkv", 3 * hidden, hidden) + linear("attn.wo", hidden, hidden)
    block += weights({"norm1": (hidden,), "norm2": (hidden,)})
    block += weights({"mlp.w1": (2 * width, hidden), "mlp.w2": (hidden, width)})
    tensors = linear("vision.patch_embed.proj", hidden, 3 * v["patch_size"] ** 2)
    tensors += bf16("vision.norm.weight", hidden)
    tensors += linear("aligner.w1", text_hidden, hidden * v["downsample_ratio"] ** 2)
    tensors += linear("aligner.w2", text_hidden, text_hidden)
    for number in range(v["num_hidden_layers"]):
        tensors += under(f"vision.blocks.{number}.", block)
    return tensors


def deepseek_v41(config: Config) -> Shards:
    c = config["text_config"]
    vocab, hidden = c["vocab_size"], c["hidden_size"]
    marks = [Tensor(f"image_{name}", "BF16", (hidden,)) for name in ("start", "end", "newline")]
    tables = zip(c["engram_layer_ids"], c["engram_num_embeddings"], strict=True)
    shards = [
        v41_vision(config["vision_config"], hidden),
        bf16("embed.weight", vocab, hidden) + marks,
        *(v41_layer(c, layer) for layer in range(c["num_hidden_layers"])),
        weights({"head": (vocab, hidden), "norm": (hidden,)}),
        *(v41_draft_stage(c, stage) for stage in range(c["num_nextn_predict_layers"])),
        *(v41_engram(c, layer, rows) for layer, rows in tables),
    ]
    for number, tensors in enumerate(shards, 1):
        yield f"model-{number:05}-of-{len(shards):05}.safetensors", tensors


# ---- Kimi K3, without its two shards of vision ----

K3 = "language_model.model."
K3_MOE = f"{K3}layers.1.block_sparse_moe."


def k3_linear_attention(c: Config) -> list[Tensor]:
    hidden, kda = c["hidden_size"], c["linear_attn_config"]
    head, width = kda["head_dim"], kda["num_heads"] * kda["head_dim"]
    tensors = weights({f"{name}_proj": (width, hidden) for name in "qkvg"})
    tensors += weights({"o_proj": (hidden, width), "b_proj": (kda["num_heads"], hidden)})
    tensors += weights({"f_a_proj": (head, hidden), "f_b_proj": (width, head)})
    for name in "qkv":
        tensors += f32(f"{name}_conv1d.weight", width, 1, kda["short_conv_kernel_size"])
    return tensors + f32("dt_bias", width) + f32("A_log", head) + f32("o_norm.weight", head)


def k3_full_attention(c: Config) -> list[Tensor]:
    width = c["num_attention_heads"] * c["v_head_dim"]
    return latent_attention(c) + bf16("g_proj.weight", width, c["hidden_size"])


def k3_moe(c: Config) -> list[Tensor]:
    hidden, latent = c["hidden_size"], c["routed_expert_hidden_size"]
    width, count = c["moe_intermediate_size"], c["num_experts"]
    tensors = bf16("gate.weight", count, hidden) + f32("gate.e_score_correction_bias", count)
    bridge = {"down_proj": (latent, hidden), "norm": (latent,), "up_proj": (hidden, latent)}
    tensors += under("routed_expert_", weights(bridge))
    tensors += under("shared_experts.", mlp(hidden, c["num_shared_experts"] * width))
    for expert in range(count):
        for name, rows, cols in ffn_shapes(latent, width):
            stem = f"experts.{expert}.{name}"
            tensors.append(Tensor(f"{stem}.weight_packed", "U8", (rows, cols // 2)))
            tensors.append(Tensor(f"{stem}.weight_scale", "U8", (rows, cols // 32)))
    return tensors


def k3_mixer(name: str, hidden: int) -> list[Tensor]:
    return weights({f"{name}_res_norm": (hidden,), f"{name}_res_proj": (1, hidden)})


def kimi_k3(config: Config) -> Shards:
    c = config["text_config"]
    vocab, hidden, n_layers = c["vocab_size"], c["hidden_size"], c["num_hidden_layers"]

    def file_name(number: int) -> str:
        return f"model-{number:05}-of-{n_layers + 3:06}.safetensors"

    dense = under("mlp.", mlp(hidden, c["intermediate_size"]))
    moe = under("block_sparse_moe.", k3_moe(c))
    for layer in range(n_layers):
        full = layer + 1 in c["linear_attn_config"]["full_attn_layers"]
        tensors = under("self_attn.", (k3_full_attention if full else k3_linear_attention)(c))
        tensors += weights({"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)})
        tensors += k3_mixer("self_attention", hidden) + k3_mixer("mlp", hidden)
        tensors += dense if layer < c["first_k_dense_replace"] else moe
        yield file_name(layer + 1), under(f"{K3}layers.{layer}.", tensors)
    once = weights({"embed_tokens": (vocab, hidden), "norm": (hidden,)})
    once = under(K3, once + k3_mixer("output_attn", hidden))
    yield file_name(n_layers + 1), once + bf16("language_model.lm_head.weight", vocab, hidden)


# ---- GLM-5.2 in fp8 and Hy3 in bf16, with a file for each layer where the vendors cut by size ----

TILE = 128
DECODER_TABLES = ("model.embed_tokens.weight", "lm_head.weight")


def decoder(c: Config, layer_of: Callable[[Config, int], list[Tensor]], draft_norm: str) -> Shards:
    vocab, hidden, n_layers = c["vocab_size"], c["hidden_size"], c["num_hidden_layers"]
    norms = weights({"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)})
    draft = weights(dict.fromkeys(("enorm", "hnorm", draft_norm), (hidden,)))
    draft += bf16("eh_proj.weight", hidden, 2 * hidden)
    count = n_layers + c["num_nextn_predict_layers"] + 1
    for layer in range(count - 1):
        tensors = norms + layer_of(c, layer) + (draft if layer >= n_layers else [])
        file_name = f"model-{layer + 1:05}-of-{count:05}.safetensors"
        yield file_name, under(f"model.layers.{layer}.", tensors)
    once = [Tensor(name, "BF16", (vocab, hidden)) for name in DECODER_TABLES]
    yield f"model-{count:05}-of-{count:05}.safetensors", once + bf16("model.norm.weight", hidden)


def routed_experts(count: int, expert: list[Tensor]) -> list[Tensor]:
    return [each for number in range(count) for each in under(f"mlp.experts.{number}.", expert)]


def tiled_fp8(tensors: list[Tensor]) -> list[Tensor]:
    """The same tensors, with the matrices quantised."""
    stored = [each for each in tensors if len(each.shape) == 1]
    for each in tensors:
        if len(each.shape) == 2:
            tiles = tuple(math.ceil(size / TILE) for size in each.shape)
            stored.append(Tensor(each.name, "F8_E4M3", each.shape))
            stored += f32(f"{each.name}_scale_inv", *tiles)
    return stored


def glm_layer(c: Config, layer: int) -> list[Tensor]:
    hidden, heads, key = c["hidden_size"], c["index_n_heads"], c["index_head_dim"]
    tensors = under("self_attn.", tiled_fp8(latent_attention(c)))
    if layer >= c["num_hidden_layers"] or c["indexer_types"][layer] == "full":
        indexer = tiled_fp8(weights({"wq_b": (heads * key, c["q_lora_rank"]), "wk": (key, hidden)}))
        indexer += weights({"weights_proj": (heads, hidden), "k_norm": (key,)})
        tensors += under("self_attn.indexer.", indexer + bf16("k_norm.bias", key))
    if layer < c["first_k_dense_replace"]:
        return tensors + under("mlp.", tiled_fp8(mlp(hidden, c["intermediate_size"])))
    count, expert = c["n_routed_experts"], tiled_fp8(mlp(hidden, c["moe_intermediate_size"]))
    tensors += bf16("mlp.gate.weight", count, hidden)
    tensors += f32("mlp.gate.e_score_correction_bias", count)
    return tensors + under("mlp.shared_experts.", expert) + routed_experts(count, expert)


def hy3_layer(c: Config, layer: int) -> list[Tensor]:
    hidden, head = c["hidden_size"], c["head_dim"]
    queries, keys = c["num_attention_heads"] * head, c["num_key_value_heads"] * head
    tensors = weights({"q_proj": (queries, hidden), "o_proj": (hidden, queries)})
    tensors += weights({"k_proj": (keys, hidden), "v_proj": (keys, hidden)})
    tensors = under("self_attn.", tensors + weights({"q_norm": (head,), "k_norm": (head,)}))
    if layer < c["first_k_dense_replace"]:
        return tensors + under("mlp.", mlp(hidden, c["intermediate_size"]))
    count, expert = c["num_experts"], mlp(hidden, c["moe_intermediate_size"])
    tensors += bf16("mlp.router.gate.weight", count, hidden) + f32("mlp.expert_bias", count)
    return tensors + under("mlp.shared_mlp.", expert) + routed_experts(count, expert)


BLUEPRINTS = {
    "deepseek_v41": Blueprint(
        deepseek_v41,
        published={"tensors": 96_085, "tensor_bytes": 510_286_023_000},
        token_tables=("embed.weight", "head.weight"),
        random=r"^(?!mtp|vision).*(norm|ffn\.gate)\.weight$",
        router="layers.1.ffn.gate.weight",
        bias="layers.1.ffn.gate.bias",
        experts="layers.1.ffn.experts.",
        side_files=("tokenizer.json",),
    ),
    "glm_moe_dsa": Blueprint(
        lambda config: decoder(config, glm_layer, "shared_head.norm"),
        published={"tensors": 118_629},  # For GLM-5.3, whose config has the same sizes.
        token_tables=DECODER_TABLES,
        random=r"(norm|mlp\.gate)\.weight$",
        router="model.layers.3.mlp.gate.weight",
        bias="model.layers.3.mlp.gate.e_score_correction_bias",
        experts="model.layers.3.mlp.experts.",
    ),
    "hy_v3": Blueprint(
        lambda config: decoder(config, hy3_layer, "final_layernorm"),
        published={},
        token_tables=DECODER_TABLES,
        random=r"(norm|router\.gate)\.weight$",
        router="model.layers.1.mlp.router.gate.weight",
        bias="model.layers.1.mlp.expert_bias",
        experts="model.layers.1.mlp.experts.",
    ),
    "kimi_k3": Blueprint(
        kimi_k3,
        published={"tensors": 497_052, "file_bytes": 1_560_041_353_768},
        token_tables=(f"{K3}embed_tokens.weight", "language_model.lm_head.weight"),
        random=r"(norm|moe\.gate)\.weight$",
        router=f"{K3_MOE}gate.weight",
        bias=f"{K3_MOE}gate.e_score_correction_bias",
        experts=f"{K3_MOE}experts.",
        expert_path=tuple(f"{K3_MOE}routed_expert_{way}_proj.weight" for way in ("down", "up")),
    ),
}
