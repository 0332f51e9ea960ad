"""What is particular to DeepSeek V4.1 and V4. The suites that take every family cover the rest."""

import json
import shutil
import struct

import numpy as np
import pytest

from support.checkpoints import copy, editing_json, join_shard, reference, split_shard
from support.programs import FIXTURES, shimmer, vendor_file
from support.runs import TOLERANCE, assert_same_bits, ids, refusal, run

V41, V4, SAVED = (FIXTURES / f"deepseek_{name}" for name in ("v41", "v4", "v4-saved"))


def configured(fixture, tmp_path, changes):
    model = copy(fixture, tmp_path / "model")
    with editing_json(model / "config.json") as config:
        config.get("text_config", config).update(changes)
    return model


def rounded_logits(fixture):
    shape = reference(fixture)[2].shape
    return np.fromfile(fixture / "logits-rounded.f32", "<f4").reshape(shape)


@pytest.mark.parametrize("naming", ["default", "in-memory"])
def test_v4_in_odd_shapes_as_transformers_saves_it(naming):
    tokens, greedy, logits = reference(SAVED / "reference")
    result = run(SAVED / naming, "--precise", tokens=tokens, n=len(greedy))
    np.testing.assert_allclose(result.logits[: len(tokens)], logits, rtol=0, atol=TOLERANCE)
    assert result.tokens == greedy


@pytest.mark.parametrize("flags", ["--chunk 1 --threads 5", "--chunk 11 --isa scalar"])
def test_odd_shapes_pack_to_the_same_bits(flags):
    model, tokens = SAVED / "default", reference(SAVED / "reference")[0]
    assert_same_bits(run(model, *flags.split(), tokens=tokens), run(model, tokens=tokens))


def minifloats(exponent_bits, fraction_bits):
    """The value of each code."""
    exponents, fractions = np.divmod(
        np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits
    )
    bias = (1 << exponent_bits - 1) - 1
    sizes = (fractions / (1 << fraction_bits) + (exponents > 0)) * 2.0 ** (exponents.clip(1) - bias)
    return np.concatenate([sizes, -sizes])


def widened(fixture, target):
    """A copy whose fp8 and fp4 matrices are f32, and so meet activations that are not rounded."""
    path = copy(fixture, target) / "model.safetensors"
    text, data = split_shard(path)
    header = json.loads(text)

    def codes_of(tensor):
        stored = data[slice(*tensor["data_offsets"])]
        return np.frombuffer(stored, np.uint8).reshape(tensor["shape"])

    new_header, new_data = {}, bytearray()
    for name, tensor in header.items():
        stored = data[slice(*tensor["data_offsets"])]
        if tensor["dtype"] in ("I8", "F8_E4M3"):
            codes = codes_of(tensor)
            scales = 2.0 ** (codes_of(header[name.removesuffix("weight") + "scale"]) - 127.0)
            if tensor["dtype"] == "I8":
                nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
                values, tile = minifloats(2, 1)[nibbles], (1, 32)
            else:
                values, tile = minifloats(4, 3)[codes], (128, 128)
            values *= np.kron(scales, np.ones(tile))[: len(values), : values.shape[1]]
            stored, tensor = values.astype("<f4").tobytes(), {"dtype": "F32", "shape": values.shape}
        new_header[name] = tensor | {"data_offsets": [len(new_data), len(new_data) + len(stored)]}
        new_data += stored
    join_shard(path, json.dumps(new_header).encode(), new_data)
    return target


def test_v4_rounds_its_caches_as_the_vendor_does(tmp_path):
    errors = run(
        widened(V4, tmp_path / "model"), tokens=reference(V4)[0], n=0
    ).logits - rounded_logits(V4)
    # A value on a boundary may round the other way, which moves the rows that attend to it.
    assert np.median(np.abs(errors).max(axis=1)) < TOLERANCE


@pytest.mark.parametrize("fixture", [V41, V4], ids=["v41", "v4"])
def test_distance_of_the_default_mode(fixture):
    """With -s, prints the figures of docs/deepseek.md."""
    tokens, _, logits = reference(fixture)
    for name, rows in (
        ("Shimmer", run(fixture, tokens=tokens, n=0).logits),
        ("reference", rounded_logits(fixture)),
    ):
        rms, largest = np.sqrt(np.mean((rows - logits) ** 2)), np.abs(rows - logits).max()
        print(f"\n{fixture.name}, {name}: {rms:.3f} rms, {largest:.2f} at most")
        assert 0.05 * logits.std() < rms < 0.25 * logits.std()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sliding_window": 1, "index_topk": 1, "candidate_topk_blocks": 1},
        {"sliding_window": 5, "index_topk": 99, "candidate_block_size": 3},
        {"candidate_source_layer_id": -1, "index_source_layer_ids": [1, 4]},
        # The second Engram layer now lies among those that leave rows out.
        {
            "compress_ratios": [0, 3, 3, 3, 0, 3, 3],
            "kv_source_layer_ids": [1],
            "candidate_source_layer_id": 1,
            "sliding_window": 4,
        },
    ],
    ids=["as-is", "smallest", "few-candidates", "no-candidates", "one-source"],
)
def test_the_shortcut_asks_for_fewer_experts_and_gives_the_same_answer(changes, tmp_path):
    model, tokens = configured(V41, tmp_path, changes), reference(V41)[0]
    flags = ["--chunk", 7, "--cache", 0, "--seed", 1, "--draft", "off"]
    whole = run(model, *flags, tokens=tokens, n=12, temp=1)  # It wants every row's logits.
    flags += ["--tokens", ids(tokens), "-n", 12, "--temp", 1, "--ignore-eos", "--json"]
    short = json.loads(shimmer("run", model, *flags).stdout)
    assert short["tokens"] == whole.tokens
    (worker,) = short["workers"]
    asked = whole.total("cache_hits") + whole.total("cache_misses")
    assert worker["cache_hits"] + worker["cache_misses"] < 0.85 * asked


@pytest.mark.parametrize(
    ("fixture", "changes", "named"),
    [
        (V41, {"compress_ratios": [0, 2]}, "compress_ratios"),
        (V41, {"compress_ratios": [0, 2, 1, 2, 1, 1, 1]}, "layer 2"),
        (V41, {"compress_ratios": [0, -2, 2, 2, 1, 1, 1]}, "compress_ratios"),
        (V41, {"kv_source_layer_ids": [3, 4]}, "kv_source_layer_ids"),
        (V41, {"index_source_layer_ids": "all"}, "index_source_layer_ids"),
        (V41, {"candidate_source_layer_id": 6}, "candidate_source_layer_id"),
        (V41, {"candidate_source_layer_id": 3}, "candidate_source_layer_id"),
        (V41, {"candidate_block_size": 0}, "candidate_block_size"),
        (V41, {"engram_layer_ids": [1, 7]}, "engram_layer_ids"),
        (V41, {"engram_layer_ids": [1, 1]}, "engram_layer_ids"),
        (V41, {"engram_num_embeddings": [384]}, "engram_num_embeddings"),
        (V41, {"engram_num_embeddings": [384, 0]}, "engram_num_embeddings"),
        (V41, {"engram_max_ngram_size": 1}, "engram_max_ngram_size"),
        (V41, {"engram_compressed_vocab_size": 394}, "engram_compressed_vocab_size"),
        (V41, {"qk_rope_head_dim": 48}, "index_head_dim"),
        (V41, {"qk_rope_head_dim": 15}, "must be even"),
        (V41, {"o_groups": 3}, "o_groups"),
        (V41, {"hc_mult": 17}, "hc_mult"),
        (V41, {"hc_mult": 2}, "hc_attn_fn"),
        (V41, {"num_key_value_heads": 2}, "num_key_value_heads"),
        (V41, {"num_experts_per_tok": 9}, "experts"),
        (V41, {"scoring_func": "tanh"}, "scoring_func"),
        (V4, {"compress_ratios": None}, "compress_ratios"),
        (V4, {"layer_types": ["full_attention"] * 4}, "layer_types"),
        (V4, {"mlp_layer_types": ["moe"]}, "mlp_layer_types"),
        (V4, {"num_hash_layers": 2}, "layers.1.ffn.gate.tid2eid"),
        (V4, {"compress_rates": {"compressed_sparse_attention": 0}}, "compressed_sparse"),
    ],
)
def test_a_bad_config_is_refused_by_name(fixture, changes, named, tmp_path):
    assert named in refusal("run", configured(fixture, tmp_path, changes), "--tokens", "5,6")


@pytest.mark.parametrize("expert", [-1, 5, 1 << 32])
def test_a_routing_table_must_name_experts_that_exist(expert, tmp_path):
    path = copy(V4, tmp_path / "model") / "model.safetensors"
    header, data = split_shard(path)
    end = json.loads(header)["layers.0.ffn.gate.tid2eid"]["data_offsets"][1]
    join_shard(path, header, data[: end - 8] + struct.pack("<q", expert) + data[end:])
    assert f"names the expert {expert}," in refusal("run", path.parent, "--tokens", "5,6")


def plan_of(config, tmp_path, *flags):
    shutil.copyfile(vendor_file(config), tmp_path / "config.json")
    return json.loads(shimmer("plan", tmp_path, "--json", *flags).stdout)


def test_the_real_v41_config_gives_the_published_sizes(tmp_path):
    short, long = (
        plan_of("models/deepseek-v41/config.json", tmp_path, "--ctx", positions)
        for positions in (1 << 19, 1 << 20)
    )
    assert long["expert_bytes"] == 40 * 384 * 18_800_640
    # The checkpoint's payload, less the experts, DSpark's experts and the two tables.
    rest = 510_286_023_000 - (40 * 384 + 3 * 128) * 18_800_640 - 768_022_850 * 264
    assert long["coordinator"]["disk_bytes"] == pytest.approx(rest, abs=0.001e9)
    growth = long["coordinator"]["context_bytes"] - short["coordinator"]["context_bytes"]
    assert growth == 890 << 19


@pytest.mark.parametrize("name", ["config.json", "config-0731.json"])
def test_the_real_v4_configs_give_the_published_sizes(name, tmp_path):
    assert plan_of(f"models/deepseek-v4/{name}", tmp_path)["expert_bytes"] == 43 * 256 * 13_369_344
