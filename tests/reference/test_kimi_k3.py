"""Kimi K3 beyond its fixture's logits: other shapes, bad configs, the real sizes, and spreading."""

import json

import numpy as np
import pytest

from support.checkpoints import copy, editing_json, reference
from support.kimi import KIMI, Weights, forward
from support.programs import shimmer, vendor_file
from support.runs import TOLERANCE, assert_same_bits, refusal, run

TOKENS, _, LOGITS = reference(KIMI)


def fixture_config(changes):
    config = json.loads((KIMI / "config.json").read_text())
    text = config["text_config"]
    for key, value in changes.items():
        linear = text["linear_attn_config"]
        (linear if key in linear else text)[key] = value
    return config


def test_the_numpy_model_matches_the_vendors_logits():
    logits = forward(fixture_config({})["text_config"], Weights(KIMI), TOKENS)
    np.testing.assert_allclose(logits, LOGITS, rtol=0, atol=1e-4)


def test_the_rounded_logits_are_the_numpy_models_with_int8_inputs_to_experts():
    logits = forward(fixture_config({})["text_config"], Weights(KIMI, int8=True), TOKENS)
    stored = np.fromfile(KIMI / "logits-rounded.f32", "<f4").reshape(logits.shape)
    np.testing.assert_allclose(logits, stored, rtol=0, atol=1e-4)


def layers(pattern):
    """`k` is a KDA layer, and `m` an MLA one."""
    kda, mla = ([i + 1 for i, kind in enumerate(pattern) if kind == each] for each in "km")
    return {"num_hidden_layers": len(pattern), "kda_layers": kda, "full_attn_layers": mla}


def mla_shape(heads, q_rank, rank, nope, rope, value):
    return {
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": q_rank,
        "kv_lora_rank": rank,
        "qk_nope_head_dim": nope,
        "qk_rope_head_dim": rope,
        "v_head_dim": value,
    }


SHAPES = {
    "real-heads": layers("kmk")
    | mla_shape(2, 48, 512, 128, 64, 128)
    | {"num_heads": 2, "head_dim": 128, "first_k_dense_replace": 1, "attn_res_block_size": 12},
    "odd-sizes": layers("mkkmk")
    | mla_shape(3, 13, 21, 35, 5, 7)
    | {"hidden_size": 50, "num_heads": 3, "head_dim": 43, "short_conv_kernel_size": 3}
    | {"routed_expert_hidden_size": 19, "moe_intermediate_size": 141, "quantization_config": None}
    | {"intermediate_size": 131, "attn_res_block_size": 2, "first_k_dense_replace": 2},
    "many-heads": layers("km")
    | mla_shape(53, 8, 12, 4, 0, 3)
    | {"num_heads": 70, "head_dim": 8, "short_conv_kernel_size": 1, "first_k_dense_replace": 0}
    | {"attn_res_block_size": 1, "num_experts_per_token": 1, "gate_lower_bound": -2},
    "grouped-experts": layers("kkk")
    | {"num_experts": 12, "num_expert_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
    | {"latent_moe_use_norm": False, "first_k_dense_replace": 0, "moe_layer_freq": 2}
    | {"moe_intermediate_size": 160, "routed_expert_hidden_size": 96, "num_shared_experts": 1},
    "options-off": layers("mm")
    | {"mla_use_output_gate": False, "moe_renormalize": False, "num_shared_experts": 0}
    | {"moe_router_activation_func": "softmax", "latent_moe_use_norm": False}
    | {"tie_word_embeddings": True, "first_k_dense_replace": 1, "rms_norm_eps": 0.01}
    | {"activation_situ_beta": 2, "activation_situ_linear_beta": 3},
}


@pytest.mark.parametrize("changes", SHAPES.values(), ids=SHAPES)
def test_other_shapes(changes, tmp_path):
    config, weights = fixture_config(changes), Weights(seed=1)
    expected = forward(config["text_config"], weights, TOKENS)
    (tmp_path / "config.json").write_text(json.dumps(config))
    weights.save(tmp_path / "model.safetensors")

    precise = run(tmp_path, "--precise", tokens=TOKENS, n=0)
    np.testing.assert_allclose(precise.logits, expected, rtol=0, atol=TOLERANCE)
    otherwise = ["--isa", "scalar", "--threads", 3, "--chunk", 1]
    assert_same_bits(run(tmp_path, *otherwise, tokens=TOKENS), run(tmp_path, tokens=TOKENS))


def test_the_distances_that_the_manual_gives():
    for flags, median, largest in [(["--precise"], 1e-4, 1e-3), ([], 0.1, 2)]:
        errors = np.abs(run(KIMI, *flags, tokens=TOKENS, n=0).logits - LOGITS).max(axis=1)
        print(flags, f"median {np.median(errors):.2g}, largest {errors.max():.2g}")
        assert np.median(errors) < median
        assert errors.max() < largest


@pytest.mark.parametrize("mode", [(), ("--precise",)], ids=["default", "precise"])
def test_spread_equals_in_place(mode):
    shimmer("spread", KIMI, "--name", "kimi", "--local-workers", 3)
    assert_same_bits(run("kimi", *mode, tokens=TOKENS), run(KIMI, *mode, tokens=TOKENS))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("linear_attn_config", None, "linear_attn_config"),
        ("linear_attn_config", [1], "linear_attn_config"),
        ("kda_layers", [0, 1, 2, 4, 5, 6], "kda_layers"),
        ("full_attn_layers", "all", "full_attn_layers"),
        ("num_hidden_layers", 10, "kda_layers"),
        ("num_hidden_layers", 1025, "num_hidden_layers"),
        ("gate_lower_bound", None, "gate_lower_bound"),
        ("use_full_rank_gate", False, "use_full_rank_gate"),
        ("short_conv_kernel_size", 17, "short_conv_kernel_size"),
        ("short_conv_kernel_size", 3, "q_conv1d"),
        ("head_dim", 2048, "head_dim"),
        ("num_heads", 0, "num_heads"),
        ("attn_res_block_size", 0, "attn_res_block_size"),
        ("mla_use_nope", False, "mla_use_nope"),
        ("num_key_value_heads", 2, "num_key_value_heads"),
        ("q_lora_rank", None, "q_lora_rank"),
        ("kv_lora_rank", 32, "kv_a_proj_with_mqa"),
        ("qk_rope_head_dim", -16, "qk_rope_head_dim"),
        ("hidden_act", "silu", "hidden_act"),
        ("activation_situ_beta", 0, "activation_situ_beta"),
        ("moe_router_activation_func", "tanh", "moe_router_activation_func"),
        ("num_experts_per_token", 12, "more experts"),
        ("num_expert_group", 2, "groups"),
        ("num_expert_group", 11, "topk_group"),
        ("moe_layer_freq", 0, "moe_layer_freq"),
        ("first_k_dense_replace", 1, "layers.1.block_sparse_moe"),
        ("first_k_dense_replace", 1.5, "first_k_dense_replace"),
        ("routed_expert_hidden_size", 1 << 40, "routed_expert_hidden_size"),
    ],
)
def test_a_bad_config_is_refused_by_name(key, value, named, tmp_path):
    with editing_json(copy(KIMI, tmp_path / "model") / "config.json") as config:
        config.update(fixture_config({key: value}))
    assert named in refusal("run", tmp_path / "model", "--tokens", "1,2")


def test_the_real_config_gives_the_sizes_of_the_real_files():
    config = vendor_file("models/kimi-k3/config.json")
    plan = json.loads(shimmer("plan", config, "--ctx", 4096, "--json").stdout)
    assert plan["expert_bytes"] == 92 * 896 * 17_547_264
    # The trunk's bytes in each kind of shard: the dense layer, KDA, MLA, and the rest.
    trunk = 2_341_213_184 + 68 * 1_267_744_256 + 24 * 844_335_616 + 4_697_663_488
    assert plan["coordinator"]["disk_bytes"] == trunk
    recurrent, latents = 434_110_464 + 30_523_392, 24 * 576 * 2
    assert plan["coordinator"]["context_bytes"] == 3 * recurrent + 4096 * latents
