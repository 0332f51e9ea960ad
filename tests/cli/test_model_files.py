"""Checkpoints as people really have them: incomplete, moved about, or saved again."""

import json
import os

import numpy as np
import pytest

from support.checkpoints import (
    GRANITE,
    OLMOE,
    PROMPT,
    QWEN,
    SMALLEST,
    copy,
    editing_json,
    editing_tensors,
    join_shard,
    name_of,
    shards,
    split_shard,
)
from support.runs import assert_same_bits, refusal, run


@pytest.fixture
def model(tmp_path):
    return copy(GRANITE, tmp_path / "model")


def refusal_of(model):
    return refusal("run", model, "--tokens", "5,6,7", "-n", 2)


def assert_same_model(changed, original):
    assert_same_bits(run(changed, tokens=PROMPT), run(original, tokens=PROMPT))


@pytest.mark.parametrize("index", [0, -1], ids=["first", "last"])
def test_missing_shard_is_named(model, index):
    shard = shards(model)[index]
    shard.unlink()
    message = refusal_of(model)
    assert shard.name in message
    assert ".weight" not in message


def test_shard_4_kb_short_is_named(model):
    shard = shards(model)[1]
    os.truncate(shard, shard.stat().st_size - 4096)
    message = refusal_of(model)
    assert shard.name in message
    assert any(cause in message for cause in ("short", "truncated", "incomplete"))


def test_git_lfs_pointer_is_named(model):
    shard = shards(model)[1]
    shard.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    message = refusal_of(model)
    assert shard.name in message
    assert "LFS" in message


@pytest.mark.parametrize("name", ["config.json", "model-00002-of-00004.safetensors"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, os.mknod], ids=["pipe", "folder", "empty"])
def test_something_else_in_place_of_a_file_is_named(model, name, make):
    (model / name).unlink()
    make(model / name)
    assert name in refusal_of(model)


def test_missing_folder_and_missing_config_are_named(model):
    assert "nowhere" in refusal_of(model / "nowhere")
    (model / "config.json").unlink()
    assert "config.json" in refusal_of(model)


def test_cache_snapshot_of_symlinks_with_spaces_in_its_path(tmp_path):
    blobs = copy(GRANITE, tmp_path / "my modèles" / "blobs")
    snapshot = blobs.parent / "snapshots" / "a b"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(blobs.iterdir())):
        file.rename(blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert_same_bits(run(f"{snapshot}/", "-p", "Hello"), run(GRANITE, "-p", "Hello"))


def test_relative_path(model):
    assert_same_bits(run(".", tokens=PROMPT, cwd=model), run(GRANITE, tokens=PROMPT))


def test_unused_tensors_are_ignored(tmp_path):
    with editing_tensors(copy(OLMOE, tmp_path / "model")) as tensors:
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(5, np.float32)
        tensors["position_ids"] = np.arange(7)
        tensors["mask"] = np.ones((1, 1, 3, 3, 1), bool)
        tensors["scalar"] = np.array(1.5)
        tensors["empty"] = np.ones((0, 4), np.float32)
    assert_same_model(tmp_path / "model", OLMOE)


def test_tensors_at_odd_offsets(model):
    for shard in shards(model):
        header, data = split_shard(shard)
        join_shard(shard, header + b" ", data)
    assert_same_model(model, GRANITE)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")]
)
def test_files_saved_on_windows(model, encoding, newline):
    for path in [*model.glob("*.json"), model / "chat_template.jinja"]:
        path.write_text(path.read_text("utf-8"), encoding, newline=newline)
    assert_same_bits(run(model, "-p", "Hello"), run(GRANITE, "-p", "Hello"))


@pytest.mark.parametrize("kind_key", ["type", "rope_type"])
@pytest.mark.parametrize("fixture", [GRANITE, OLMOE, QWEN, QWEN / "variants/yarn"], ids=name_of)
def test_vendor_spelling_equals_transformers_5_spelling(fixture, kind_key, tmp_path):
    with editing_json(copy(fixture, tmp_path / "vendor") / "config.json") as config:
        rope = config.pop("rope_parameters")
        kind = rope.pop("rope_type")
        config["rope_theta"] = rope.pop("rope_theta")
        config["rope_scaling"] = None if kind == "default" else {kind_key: kind, **rope}
        config["torch_dtype"] = config.pop("dtype")
        if config["model_type"] == "qwen3_moe":
            config["num_experts"] = config.pop("num_local_experts")
    assert_same_model(tmp_path / "vendor", copy(fixture, tmp_path / "resaved"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "abacus"}, "abacus"),
        ({"hidden_act": "mystery"}, "hidden_act"),
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}}, "spiral"),
        ({"num_experts_per_tok": 7}, "num_experts_per_tok"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"intermediate_size": 256}, "block_sparse_moe"),
        ({"tie_word_embeddings": False}, "lm_head"),
    ],
    ids=json.dumps,
)
def test_config_that_cannot_be_followed_is_refused(model, change, named):
    with editing_json(model / "config.json") as config:
        config.update(change)
    assert named in refusal_of(model)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("part", ["down_proj", "router", "q_proj.weight", "lm_head"])
def test_weights_that_are_not_finite_are_an_error(tmp_path, part, value):
    with editing_tensors(copy(SMALLEST, tmp_path / "model")) as tensors:
        for name in tensors:
            if part in name:
                tensors[name][..., 0] = value
    assert "finite" in refusal_of(tmp_path / "model")
