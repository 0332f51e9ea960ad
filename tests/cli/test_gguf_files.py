"""GGUF files as people have them: split, linked, damaged, and of kinds that Shimmer lacks."""

import json
import random
import shutil
import struct
import subprocess

import numpy as np
import pytest

from support import gguf_files as gg
from support.checkpoints import GRANITE, PROMPT, tokenizer_of
from support.gguf_files import GGUF
from support.programs import SHIMMER, shimmer
from support.runs import assert_same_bits, refusal, run
from support.workers import cluster, using

FILE = GGUF / "granitemoe.gguf"
TEXT = "The user asks   12 things,<|turn|> and Zoë's worker\n\n answers 日本語."
REQUEST = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})


@pytest.fixture
def model():
    return gg.load(FILE)


@pytest.fixture(scope="module")
def expected():
    return run(FILE, tokens=PROMPT)


def refused(path):
    return refusal("run", path, "--tokens", "1,2", "-n", 1)


def test_any_part_or_the_folder_names_a_split_model(model, expected, tmp_path):
    parts = gg.save_split(model, tmp_path / "my models", "tiny")
    for other in ("mmproj-F16.gguf", "imatrix_unsloth.gguf", "._tiny.gguf", "config.json"):
        (parts[0].parent / other).write_text("{}")
    for name in (parts[0], parts[2], parts[0].parent):
        assert_same_bits(run(name, tokens=PROMPT), expected)
    assert_same_bits(run(parts[1].name, tokens=PROMPT, cwd=parts[1].parent), expected)
    with cluster(parts[0].parent, 3) as workers:
        assert_same_bits(run(parts[1], *using(*workers), tokens=PROMPT), expected)


def test_a_file_without_the_suffix_is_known_by_its_start(expected, tmp_path):
    assert_same_bits(run(shutil.copy(FILE, tmp_path / "sha256-1f"), tokens=PROMPT), expected)


def test_a_folder_of_several_models_lists_them():
    message = refused(GGUF)
    assert "granitemoe.gguf" in message
    assert "olmoe.gguf" in message


def test_fused_gate_and_up_and_a_type_for_each_tensor(model, tmp_path):
    gate, up = (model.tensors.pop(f"blk.0.ffn_{each}_exps.weight") for each in ("gate", "up"))
    fused = np.concatenate([gg.values_of(gate), gg.values_of(up)], axis=1)
    model.tensors["blk.0.ffn_gate_up_exps.weight"] = gg.tensor_of(fused)
    name = "blk.1.ffn_up_exps.weight"
    model.tensors[name] = gg.tensor_of(gg.values_of(model.tensors[name]))
    actual = run(gg.save(model, tmp_path / "fused.gguf"), "--precise", tokens=PROMPT)
    np.testing.assert_allclose(
        actual.logits, run(FILE, "--precise", tokens=PROMPT).logits, atol=1e-4
    )


def test_text_is_as_in_the_checkpoint():
    ids = json.loads(shimmer("tokenize", FILE, stdin=TEXT).stdout)
    assert ids == tokenizer_of(GRANITE).encode(TEXT).ids
    prompt = shimmer("template", FILE, stdin=REQUEST).stdout
    assert prompt == "<|turn|>user\nHello<|end_of_turn|>\n<|turn|>assistant\n"


@pytest.mark.parametrize("name", ["kimi-k3", "deepseek_v41"])
def test_built_in_formats_and_their_tokenizers_are_as_in_the_checkpoint(name):
    for command, text in (("template", REQUEST), ("tokenize", TEXT + "<|open|>[EOT] नमस्ते")):
        ours, theirs = (
            shimmer(command, each, stdin=text).stdout
            for each in (GGUF / f"{name}.gguf", GGUF.parent / name)
        )
        assert ours == theirs


def test_the_other_commands_take_a_file(tmp_path):
    assert "granitemoe" in shimmer("plan", FILE).stdout
    assert shimmer("chat", FILE, "-n", 3, "--temp", 0, stdin="Hello\n").stdout.strip()
    assert "perplexity" in shimmer("perplexity", FILE, stdin=TEXT * 3).stdout


def test_stop_ids_sampling_and_bos_come_from_the_file(model, tmp_path):
    greedy = run(FILE, tokens=PROMPT, n=8, temp=None).tokens
    assert greedy == run(FILE, tokens=PROMPT, n=8).tokens
    model.keys["tokenizer.ggml.eot_token_id"] = gg.U32, greedy[1]
    stopped = run(gg.save(model, tmp_path / "a.gguf"), tokens=PROMPT, n=8, ignore_eos=False)
    assert stopped.tokens == greedy[: greedy.index(greedy[1]) + 1]

    model.keys["general.sampling.temp"] = gg.F32, 5.0
    model.keys["general.sampling.top_k"] = gg.I32, 30
    model.keys["tokenizer.ggml.add_bos_token"] = gg.BOOL, True
    model.keys["tokenizer.ggml.bos_token_id"] = gg.U32, 1
    warm = gg.save(model, tmp_path / "b.gguf")
    asked = run(FILE, "--seed", 1, "--top-k", 30, tokens=PROMPT, n=8, temp=5).tokens
    assert run(warm, "--seed", 1, tokens=PROMPT, n=8, temp=None).tokens == asked != greedy
    plain = tokenizer_of(GRANITE).encode("The").ids
    assert run(warm, "--raw", "-p", "The").report["prompt_tokens"] == [1, *plain]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("general.architecture", "mamba", ["'mamba'", "qwen3moe"]),
        ("tokenizer.ggml.pre", "viking", ["'viking'", "qwen2"]),
        ("tokenizer.ggml.model", "llama", ["'llama'", "gpt2"]),
    ],
)
def test_what_is_unknown_is_refused_by_name(model, tmp_path, key, value, words):
    model.keys[key] = gg.STRING, value
    path = gg.save(model, tmp_path / "other.gguf")
    message = refusal("run", path, "-p", "Hello")
    assert all(word in message for word in [str(path), *words]), message


@pytest.mark.parametrize(("number", "words"), [(34, "34 (TQ1_0)"), (139, "type 139")])
def test_an_unknown_type_is_refused_with_those_that_are_known(model, tmp_path, number, words):
    model.tensors["blk.1.ffn_down_exps.weight"].type = number
    message = refused(gg.save(model, tmp_path / "other.gguf"))
    assert all(each in message for each in ("blk.1.ffn_down_exps.weight", words, "Q4_K")), message


@pytest.mark.parametrize("name", ["blk.0.ffn_up_shexp.weight", "blk.0.attn_q.scale"])
def test_a_tensor_that_would_go_unused_is_refused(model, tmp_path, name):
    model.tensors[name] = gg.tensor_of(np.ones(4))
    assert name in refused(gg.save(model, tmp_path / "other.gguf"))


@pytest.mark.parametrize("key", ["engram.layer_ids", "engram.encoding"])
def test_other_layouts_of_deepseek41_are_refused_by_name(tmp_path, key):
    model = gg.load(GGUF / "deepseek_v41.gguf")
    model.keys[f"deepseek41.{key}"] = model.keys.pop("deepseek41.ple.layers")
    assert f"another layout of deepseek41, with the key {key}" in refused(
        gg.save(model, tmp_path / "other.gguf")
    )


@pytest.mark.parametrize("index", range(3))
def test_a_missing_or_truncated_part_is_named(model, tmp_path, index):
    parts = gg.save_split(model, tmp_path, "tiny")
    content = parts[index].read_bytes()
    for size in (3, 100, len(content) - 40):
        parts[index].write_bytes(content[:size])
        message = refused(parts[index - 1])
        assert str(parts[index]) in message
        assert "truncated" in message
    parts[index].unlink()
    assert f"{parts[index]} is missing" in refused(parts[index - 1])


def test_a_renamed_part_is_refused(model, tmp_path):
    parts = gg.save_split(model, tmp_path, "tiny")
    shutil.copy(parts[1], parts[2])
    assert "part 2 of 3" in refused(parts[0])
    assert "part 1 of 3" in refused(parts[0].rename(tmp_path / "tiny.gguf"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "little-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0), "damaged"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**64 - 1), "damaged"),
    ],
)
def test_what_is_no_gguf_says_so(tmp_path, content, words):
    path = tmp_path / "model.gguf"
    path.write_bytes(content)
    message = refused(path)
    assert str(path) in message
    assert words in message


@pytest.mark.parametrize("name", ["granitemoe", "kimi-k3", "deepseek_v41"])
def test_a_corrupt_header_never_crashes_or_hangs(name, tmp_path):
    path = tmp_path / "model.gguf"
    shutil.copyfile(GGUF / f"{name}.gguf", path)
    header = gg.header_of(gg.load(path))
    # The vocabulary is most of a header, and the least varied part of it.
    start, end = header.index(b"tokenizer.ggml.tokens"), header.index(b"tokenizer.ggml.eos")
    generator, codes = random.Random(name), []
    for _ in range(30):
        at = generator.randrange(
            *generator.choice([(start,), (start, end), (end, len(header) - 8)])
        )
        damage = generator.choice(
            [b"\0", b"\xff", b"\xff" * 4, b"\xff" * 8, generator.randbytes(1)]
        )
        with path.open("r+b") as file:
            file.write(header[:at] + damage + header[at + len(damage) :])
        command = [SHIMMER, "run", path, "--raw", "-p", "The", "-n", "1", "--ctx", "64"]
        done = subprocess.run(command, capture_output=True, timeout=60, check=False)
        assert done.returncode == 0 or b"shimmer: error: " in done.stderr, (at, done.stderr)
        assert done.returncode in (0, 1), (at, done.stderr)
        assert b"out of memory" not in done.stderr, at
        codes.append(done.returncode)
    assert codes.count(1) > 10
