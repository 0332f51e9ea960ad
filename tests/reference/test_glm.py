"""GLM-5's configs and GGUF forms. Its logits are checked with those of every tiny checkpoint."""

import json
import re

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize, quantize

from support import gguf_files
from support.checkpoints import ABSENT, changed, reference
from support.gguf_files import BOOL, F32, GGUF, U32, Tensor, tensor_of, values_of
from support.programs import FIXTURES, shimmer, vendor_file
from support.runs import TOLERANCE, assert_same_bits, refusal, run

GLM = FIXTURES / "glm_moe_dsa"
FILE = GGUF / "glm_moe_dsa.gguf"
TOKENS = reference(GLM)[0][:40]
INDEX_TOPK = 24
Q8_0 = GGMLQuantizationType.Q8_0
TYPES = "glm-dsa.attention.indexer.types"


def test_the_reference_depends_on_the_indexer_from_its_top_k_on(tmp_path):
    tokens, _, logits = reference(GLM)
    sees_all = changed(GLM, tmp_path / "model", {"index_topk": 2048})
    errors = np.abs(run(sees_all, "--precise", tokens=tokens, n=0).logits - logits).max(axis=1)
    assert errors[:INDEX_TOPK].max() < TOLERANCE < errors[INDEX_TOPK:].min()


@pytest.mark.parametrize(
    "changes",
    [
        {"indexer_types": ABSENT, "index_topk_pattern": "FFSFS"},
        {"indexer_types": None, "index_topk_pattern": ["full", "full", "shared", "full", "shared"]},
        {"indexer_types": ABSENT, "index_topk_freq": 2},
        {"index_topk_pattern": "FSSSS", "index_topk_freq": 4, "first_k_dense_replace": 0},
        {"mlp_layer_types": ABSENT},
        {"rope_parameters": ABSENT, "rope_theta": 8000, "dtype": ABSENT, "norm_topk_prob": ABSENT},
        {"n_routed_experts": ABSENT, "num_experts": 4},
    ],
)
def test_spellings_of_a_config_give_the_same_bits(changes, tmp_path):
    respelled = changed(GLM, tmp_path / "model", changes)
    assert_same_bits(run(respelled, tokens=TOKENS), run(GLM, tokens=TOKENS))


@pytest.mark.parametrize(
    "changes",
    [
        {"indexer_types": ["shared"] * 5},
        {"indexer_types": ["full"]},
        {"index_topk_pattern": "FFS", "indexer_types": ABSENT},
        {"index_topk_pattern": "FFSF?", "indexer_types": ABSENT},
        {"index_topk": 0},
        {"index_topk": 2**31},
        {"index_head_dim": 4},
        {"index_n_heads": ABSENT},
        {"q_lora_rank": None},
        {"qk_rope_head_dim": 0},
        {"num_key_value_heads": 1},
        {"topk_group": 3, "n_group": 2},
        {"n_shared_experts": 1000},
        {"scoring_func": "softmax"},
        {"indexer_rope_interleave": False},
        {"attention_bias": True},
    ],
    ids=",".join,
)
def test_a_wrong_config_is_refused_by_its_key(changes, tmp_path):
    message = refusal("run", changed(GLM, tmp_path / "model", changes), "--tokens", 5)
    assert "config.json" in message
    assert next(iter(changes)) in message


@pytest.mark.parametrize("name", ["glm-5.2", "glm-5.3"])
def test_plan_sizes_the_real_config(name, tmp_path):
    def sizes(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        report = json.loads(shimmer("plan", tmp_path / "config.json", "--json").stdout)
        return report["expert_bytes"], report["coordinator"]["disk_bytes"]

    config = json.loads(vendor_file(f"models/{name}/config.json").read_text())
    config["num_nextn_predict_layers"] = 0  # The published sizes leave it out.
    n_weights = 75 * 256 * 3 * 6144 * 2048
    scale_bytes = 4 * n_weights // 128**2
    fp8 = sizes(config)
    assert fp8 == (n_weights + scale_bytes, pytest.approx(20.6e9, abs=0.05e9))
    del config["indexer_types"], config["mlp_layer_types"]
    assert sizes(config) == fp8
    del config["quantization_config"]
    assert sizes(config) == (2 * n_weights, pytest.approx(37.2e9, abs=0.05e9))


def as_q8_0(tensor):
    """The tensor in Q8_0, and what that means in F32."""
    blocks = quantize(values_of(tensor), Q8_0)
    return Tensor(tensor.shape, Q8_0, blocks.tobytes()), tensor_of(dequantize(blocks, Q8_0))


def rounded(pattern, folder):
    """Two files, in which the matching tensors are quantised and are their exact values."""
    stored, meant = gguf_files.load(FILE), gguf_files.load(FILE)
    for name in filter(re.compile(pattern).search, list(stored.tensors)):
        stored.tensors[name], meant.tensors[name] = as_q8_0(stored.tensors[name])
    return gguf_files.save(stored, folder / "q8.gguf"), gguf_files.save(meant, folder / "f32.gguf")


def precise_logits(model, *flags):
    return run(model, "--precise", *flags, tokens=TOKENS, n=0).logits


def test_every_matrix_of_the_attention_may_be_quantised(tmp_path):
    stored, meant = rounded(r"(attn_(q_a|q_b|kv_a_mqa|[kv]_b|k|output)|proj)\.weight", tmp_path)
    expected = precise_logits(meant)
    np.testing.assert_allclose(precise_logits(stored), expected, rtol=0, atol=TOLERANCE)
    assert np.abs(precise_logits(FILE) - expected).max() > TOLERANCE


def test_a_quantised_trunk_leaves_the_indexer_the_latents_and_the_router(tmp_path):
    """Rounding the right matrices beforehand leaves the flag nothing more to round."""
    plain = r"(^|\d\.)(output|attn_(q_a|q_b|output)|ffn_(gate|up|down)(_shexp)?)\.weight"
    stored, _ = rounded(plain, tmp_path)
    np.testing.assert_array_equal(precise_logits(stored, "--trunk", "q8"), precise_logits(stored))
    assert not np.array_equal(precise_logits(FILE, "--trunk", "q8"), precise_logits(FILE))


def run_gguf(model, path):
    return run(gguf_files.save(model, path), "--ctx", 64, tokens=TOKENS)


@pytest.mark.parametrize(
    ("context", "types"),
    [(202752, [True] * 5), (1048576, [True, True, True, False, False])],
    ids=["5.1", "5.2"],
)
def test_an_older_gguf_has_the_indexers_of_its_model(context, types, tmp_path):
    model = gguf_files.load(FILE)
    for name in [name for name in model.tensors if name.startswith("blk.0.indexer.")]:
        for layer in (2, 4):
            model.tensors[name.replace("0", str(layer), 1)] = model.tensors[name]
    # Tensors that its types do not call for change nothing.
    assert_same_bits(run_gguf(model, tmp_path / "copies.gguf"), run(FILE, tokens=TOKENS))
    model.keys |= {"glm-dsa.context_length": (U32, context), TYPES: (BOOL, types)}
    stated = run_gguf(model, tmp_path / "stated.gguf")
    assert not np.array_equal(stated.logits, run(FILE, tokens=TOKENS).logits)
    del model.keys[TYPES]
    assert_same_bits(run_gguf(model, tmp_path / "older.gguf"), stated)


def test_a_gguf_without_router_settings_has_ggufs_defaults(tmp_path):
    model = gguf_files.load(FILE)
    del model.keys["glm-dsa.expert_weights_norm"], model.keys["glm-dsa.expert_weights_scale"]
    plain = changed(GLM, tmp_path / "model", {"norm_topk_prob": False, "routed_scaling_factor": 1})
    file = gguf_files.save(model, tmp_path / "model.gguf")
    np.testing.assert_allclose(precise_logits(file), precise_logits(plain), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (TYPES, (BOOL, [True, False]), "indexer_types"),
        (TYPES, (BOOL, [True] * 5), "layers.2.self_attn.indexer"),
        ("glm-dsa.attention.key_length_mla", (U32, 4), "qk_nope_head_dim"),
        ("glm-dsa.expert_gating_func", (U32, 1), "sigmoid"),
        ("glm-dsa.rope.scaling.yarn_log_multiplier", (F32, 0.1), "yarn_log_multiplier"),
    ],
)
def test_wrong_gguf_metadata_is_refused(key, value, cause, tmp_path):
    model = gguf_files.load(FILE)
    model.keys[key] = value
    message = refusal("run", gguf_files.save(model, tmp_path / "wrong.gguf"), "--tokens", 5)
    assert "wrong.gguf" in message
    assert cause in message
