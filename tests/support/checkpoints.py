"""The tiny checkpoints, and altered copies of them."""

import contextlib
import json
import math
import shutil
import struct

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from support.programs import FIXTURES

GRANITE = FIXTURES / "granitemoe"  # bf16, sharded, three slices an expert
OLMOE = FIXTURES / "olmoe"  # f16, one file
QWEN = FIXTURES / "qwen3_moe"  # bf16, sharded, five slices an expert
SMALLEST = FIXTURES / "granitemoe-fused"  # f32, one file, untied
DEEPSEEK = FIXTURES / "deepseek_v41"  # mxfp4, with two tables
MODELS = sorted(path.parent for path in FIXTURES.glob("*/logits.f32"))
# The families that were trained with rounded caches, whose references can round as well.
ROUNDED = sorted(path.parent for path in FIXTURES.glob("*/logits-rounded.f32"))
VARIANTS = sorted(FIXTURES.glob("*/variants/*"))
PROMPT = [40, 270, 7, 133, 299, 81, 12, 205, 66]
ABSENT = object()


def name_of(fixture):
    return str(fixture.relative_to(FIXTURES))


def reference(fixture):
    """The prompt, its greedy continuation, and the logits after each token of the prompt."""
    facts = json.loads((fixture / "reference.json").read_text())
    logits = np.fromfile(fixture / "logits.f32", "<f4").reshape(-1, facts["vocab"])
    return facts["tokens"], facts["greedy"], logits


def tokenizer_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def copy(fixture, target):
    """A checkpoint that a test may change. A variant is laid over the weights that it shares."""
    layers = [fixture.parents[1], fixture] if fixture in VARIANTS else [fixture]
    for layer in layers:
        shutil.copytree(
            layer, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("variants")
        )
    return target


def shards(folder):
    return sorted(folder.glob("*.safetensors"))


@contextlib.contextmanager
def editing_json(path):
    value = json.loads(path.read_text())
    yield value
    path.write_text(json.dumps(value, indent=2))


def changed(fixture, target, changes):
    """A copy whose config has other values, or lacks those given as ABSENT."""
    with editing_json(copy(fixture, target) / "config.json") as config:
        text = config.get("text_config", config)
        for key, value in changes.items():
            text[key] = value
            if value is ABSENT:
                del text[key]
    return target


@contextlib.contextmanager
def editing_tensors(folder):
    """The tensors of a one-file checkpoint, saved again at the end. numpy has no bf16."""
    tensors = load_file(folder / "model.safetensors")
    yield tensors
    save_file(tensors, folder / "model.safetensors")


def split_shard(path):
    """A safetensors file's header, as JSON text, and its data."""
    raw = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", raw)[0]
    return raw[8:end], raw[end:]


def join_shard(path, header, data):
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def scripted(target, script):
    """A model that answers any prompt with `script`, a list of distinct ids, over and over.

    Its layers add nothing, and the embedding of each token points at the next one's logit.
    """
    with editing_tensors(copy(SMALLEST, target)) as tensors:
        for tensor in tensors.values():
            tensor[...] = 0
        tensors["model.norm.weight"][:] = 1
        embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        embedding[:, 0] = 1
        embedding[script[:-1]] = np.eye(embedding.shape[1])[1 : len(script)]
        head[script] = 10 * np.eye(head.shape[1])[: len(script)]
    return target


def inflated(target, experts=112, width=8192):
    """A model with 2.4 MB experts, 528 MB in all. They are zeros, and a hole in the file."""
    with editing_json(copy(SMALLEST, target) / "config.json") as config:
        config.update(num_local_experts=experts, num_experts_per_tok=8, intermediate_size=width)
    hidden = config["hidden_size"]
    shapes = {
        "gate_up_proj": [experts, 2 * width, hidden],
        "down_proj": [experts, hidden, width],
    }
    holes = {}
    with editing_tensors(target) as tensors:
        random = np.random.default_rng(1)
        for name in list(tensors):
            if ".router." in name:
                tensors[name] = random.standard_normal((experts, hidden), np.float32)
            elif ".experts." in name:
                holes[name] = shapes[name.rpartition(".")[2]]
                del tensors[name]
    return _add_holes(target, holes)


def wordy(target, vocab):
    """A model whose embedding and head have so many rows, which are a hole at the file's end."""
    with editing_tensors(changed(SMALLEST, target, {"vocab_size": vocab})) as tensors:
        names = "model.embed_tokens.weight", "lm_head.weight"
        holes = {name: [vocab, tensors.pop(name).shape[1]] for name in names}
    return _add_holes(target, holes)


def _add_holes(target, holes):
    path = target / "model.safetensors"
    text, data = split_shard(path)
    header, end = json.loads(text), len(data)
    for name, shape in holes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    join_shard(path, text, data)
    with path.open("r+b") as file:
        file.truncate(8 + len(text) + end)
    return target
