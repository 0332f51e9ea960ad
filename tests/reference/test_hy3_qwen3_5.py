"""The configs of Hy3 and Qwen3.6. Their logits are checked with those of every tiny checkpoint."""

import json

import pytest

from support.checkpoints import ABSENT, changed, copy, editing_json, reference, tokenizer_of
from support.programs import FIXTURES, shimmer, vendor_file
from support.runs import assert_same_bits, refusal, run

HY3, QWEN = FIXTURES / "hy_v3", FIXTURES / "qwen3_5_moe"


@pytest.mark.parametrize(
    ("fixture", "changes"),
    [
        (HY3, {"first_k_dense_replace": ABSENT, "mlp_layer_types": ["dense", "sparse", "sparse"]}),
        (HY3, {"rope_parameters": ABSENT, "rope_theta": 30000, "dtype": ABSENT}),
        (HY3, {"moe_intermediate_size": ABSENT, "expert_hidden_dim": 288}),
        (QWEN, {"layer_types": ABSENT, "full_attention_interval": 4}),
        (QWEN, {"rope_parameters": ABSENT, "rope_theta": 500, "partial_rotary_factor": 0.25}),
    ],
)
def test_spellings_of_a_config_give_the_same_bits(fixture, changes, tmp_path):
    tokens = reference(fixture)[0][:12]
    respelled = changed(fixture, tmp_path / "model", changes)
    assert_same_bits(run(respelled, tokens=tokens), run(fixture, tokens=tokens))


@pytest.mark.parametrize(
    ("fixture", "key", "value"),
    [
        (HY3, "mlp_layer_types", ["dense", "sparse"]),
        (HY3, "first_k_dense_replace", -1),
        (HY3, "num_shared_experts", 1000),
        (HY3, "router_scaling_factor", "2"),
        (HY3, "moe_router_use_sigmoid", False),
        (HY3, "mlp_bias", True),
        (QWEN, "layer_types", ["sliding_attention"] * 4),
        (QWEN, "layer_types", "linear_attention"),
        (QWEN, "full_attention_interval", 0),
        (QWEN, "linear_num_key_heads", 4),
        (QWEN, "linear_key_head_dim", 4096),
        (QWEN, "linear_conv_kernel_dim", 17),
        (QWEN, "shared_expert_intermediate_size", ABSENT),
        (QWEN, "rope_parameters", {"partial_rotary_factor": 2}),
        (QWEN, "attn_output_gate", False),
    ],
)
def test_a_wrong_config_is_refused_by_its_key(fixture, key, value, tmp_path):
    message = refusal("run", changed(fixture, tmp_path / "model", {key: value}), "--tokens", 5)
    assert "config.json" in message
    assert (next(iter(value)) if isinstance(value, dict) else key) in message


def test_qwen_stops_at_the_end_of_a_turn_which_only_its_tokenizer_names(tmp_path):
    tokens, greedy, _ = reference(QWEN)
    at = next(i for i in range(3, len(greedy)) if greedy[i] not in greedy[:i])
    model = copy(QWEN, tmp_path / "model")
    with editing_json(model / "tokenizer_config.json") as settings:
        settings["eos_token"] = tokenizer_of(model).id_to_token(greedy[at])
    result = run(model, "--precise", tokens=tokens, n=len(greedy), ignore_eos=False)
    assert result.tokens == greedy[: at + 1]


@pytest.mark.parametrize(
    ("name", "n_weights", "trunk_bytes", "fp8", "scale_bytes"),
    [
        ("hy3", 79 * 192 * 3 * 4096 * 1536, 17.5e9, {}, 79 * 192 * 3 * 2),
        (
            "qwen3.6-35b-a3b",
            40 * 256 * 3 * 2048 * 512,
            4.9e9,
            {"weight_block_size": [128, 128]},
            40 * 256 * 3 * 16 * 4 * 4,
        ),
    ],
)
def test_plan_sizes_the_real_config(name, n_weights, trunk_bytes, fp8, scale_bytes, tmp_path):
    config = json.loads(vendor_file(f"models/{name}/config.json").read_text())
    # The published sizes leave the MTP head out.
    config.get("text_config", config).update(num_nextn_predict_layers=0, mtp_num_hidden_layers=0)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config))
    report = json.loads(shimmer("plan", path, "--json").stdout)
    assert report["expert_bytes"] == 2 * n_weights
    assert report["coordinator"]["disk_bytes"] == pytest.approx(trunk_bytes, abs=0.05e9)

    path.write_text(json.dumps(config | {"quantization_config": {"quant_method": "fp8", **fp8}}))
    report = json.loads(shimmer("plan", path, "--json").stdout)
    assert report["expert_bytes"] == n_weights + scale_bytes


def test_plan_makes_room_for_the_head_of_hy3():
    report = json.loads(shimmer("plan", vendor_file("models/hy3/config.json"), "--json").stdout)
    stored = sum(machine["disk_bytes"] for machine in [report["coordinator"], *report["workers"]])
    assert stored / 2 == pytest.approx(295e9 + 3.8e9, abs=0.5e9)
