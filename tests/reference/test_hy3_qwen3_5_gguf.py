"""The forms in which GGUF files of Hy3 and Qwen3.6 are found, made from the converter's own."""

import numpy as np
import pytest

from support import gguf_files
from support.checkpoints import PROMPT, reference
from support.gguf_files import BOOL, GGUF, I32, U32, tensor_of, values_of
from support.programs import FIXTURES
from support.runs import TOLERANCE, assert_same_bits, refusal, run

HY3, QWEN = GGUF / "hy_v3.gguf", GGUF / "qwen3_5_moe.gguf"


def rename(model, old, new):
    assert any(old in name for name in model.tensors)
    model.tensors = {name.replace(old, new): tensor for name, tensor in model.tensors.items()}


def last_block(model):
    count = next(value for name, (_, value) in model.keys.items() if name.endswith(".block_count"))
    return f"blk.{count - 1}."


def without_the_declared_draft(model):
    draft = last_block(model)
    model.tensors = {name: each for name, each in model.tensors.items() if draft not in name}


def with_a_bias_suffix(model):
    rename(model, "exp_probs_b", "exp_probs_b.bias")


def as_ollama_writes(model):
    rename(model, last_block(model), "mtp.layers.0.")
    rename(model, "ssm_dt.bias", "ssm_dt")
    model.tensors["v.blk.0.attn_q.weight"] = tensor_of(np.ones((8, 8)))
    del model.keys["qwen35moe.nextn_predict_layers"]
    del model.keys["qwen35moe.attention.recurrent_layers"]
    model.keys |= {
        "qwen35moe.block_count": (U32, 4),
        "qwen35moe.feed_forward_length": (U32, 0),
        "qwen35moe.attention.head_count_kv": (U32, [0, 0, 0, 2]),
        "qwen35moe.rope.dimension_sections": (I32, [2, 1, 1]),
        "qwen35moe.ssm.v_head_reordered": (BOOL, True),
    }


@pytest.mark.parametrize(
    ("file", "change"),
    [
        (HY3, without_the_declared_draft),
        (HY3, with_a_bias_suffix),
        (QWEN, without_the_declared_draft),
        (QWEN, as_ollama_writes),
    ],
    ids=lambda each: getattr(each, "stem", None),
)
def test_other_forms_give_the_same_bits(file, change, tmp_path):
    model = gguf_files.load(file)
    change(model)
    changed = gguf_files.save(model, tmp_path / "model.gguf")
    assert_same_bits(run(changed, tokens=PROMPT), run(file, tokens=PROMPT))


def test_value_heads_may_be_declared_to_keep_the_checkpoints_order(tmp_path):
    model = gguf_files.load(QWEN)
    model.keys["qwen35moe.ssm.v_head_reordered"] = BOOL, False
    n_heads, n_key_heads, dim = 6, 2, 16
    heads = np.arange(n_heads).reshape(-1, n_key_heads).T.ravel()
    values = np.arange(n_heads * dim).reshape(n_heads, dim)[heads].ravel()
    qk = 2 * n_key_heads * dim
    channels = np.r_[:qk, qk + values]
    orders = {"attn_qkv": channels, "ssm_conv1d": channels, "attn_gate": values}
    orders |= dict.fromkeys(["ssm_a", "ssm_dt", "ssm_alpha", "ssm_beta"], heads)
    orders["ssm_out"] = np.s_[:, values]
    for name, tensor in model.tensors.items():
        if name.startswith("blk.") and (kind := name.split(".")[2]) in orders:
            model.tensors[name] = tensor_of(values_of(tensor)[orders[kind]])
    tokens, _, logits = reference(FIXTURES / QWEN.stem)
    result = run(gguf_files.save(model, tmp_path / "model.gguf"), "--precise", tokens=tokens, n=0)
    np.testing.assert_allclose(result.logits, logits, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("file", [HY3, QWEN], ids=lambda file: file.stem)
def test_a_file_with_only_the_draft_layer_is_refused(file, tmp_path):
    model = gguf_files.load(file)
    draft = last_block(model)
    model.tensors = {
        name: each for name, each in model.tensors.items() if draft in name or "blk." not in name
    }
    message = refusal("run", gguf_files.save(model, tmp_path / "mtp.gguf"), "--tokens", 5)
    assert "mtp.gguf" in message
    assert "only a draft" in message


@pytest.mark.parametrize(
    ("file", "key", "value", "cause"),
    [
        (HY3, "hy_v3.nextn_predict_layers", 4, "block_count"),
        (HY3, "hy_v3.block_count", 2**31, "block_count"),
        (HY3, "hy_v3.expert_gating_func", 1, "sigmoid"),
        (QWEN, "qwen35moe.ssm.time_step_rank", 0, "linear_num_value_heads"),
        (QWEN, "qwen35moe.rope.dimension_count", 34, "rotary_dim"),
    ],
)
def test_wrong_metadata_is_refused(file, key, value, cause, tmp_path):
    model = gguf_files.load(file)
    model.keys[key] = U32, value
    message = refusal("run", gguf_files.save(model, tmp_path / "wrong.gguf"), "--tokens", 5)
    assert "wrong.gguf" in message
    assert cause in message
