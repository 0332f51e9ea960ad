"""Seeded damage to a checkpoint gives an answer or an error, never a crash or a hang."""

import json
import random
import subprocess

import pytest

from support.checkpoints import (
    FIXTURES,
    GRANITE,
    OLMOE,
    QWEN,
    copy,
    join_shard,
    name_of,
    shards,
    split_shard,
)
from support.programs import SHIMMER
from support.runs import error_in

ODD_VALUES = [None, True, "", "7", [], [-1], {}, 0, -1, 1, 3, 0.5, 1e308, 2**31 - 1, 2**32, 2**63]


def is_refused(model, damage):
    command = [SHIMMER, "run", model, "--tokens", "5,6,7", "-n", "2", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode in (0, 1), f"{damage}\n{done.stderr}"
    # A worker's crash would reach the user as an ordinary error.
    assert done.returncode == 0 or "signal" not in error_in(done.stderr), f"{damage}\n{done.stderr}"
    return done.returncode == 1


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(text, rng):
    """JSON text with one value replaced or removed, or one byte changed; and what was done."""
    if rng.random() < 0.15:
        at = rng.randrange(len(text))
        changed = text[:at] + rng.randbytes(1) + text[at + 1 :]
        return changed, changed[max(at - 40, 0) : at + 40]
    value = json.loads(text)
    container, key = rng.choice(list(places(value)))
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = rng.choice(ODD_VALUES)
    return json.dumps(value).encode(), f"{key} in {container}"


@pytest.mark.parametrize(
    ("fixture", "name"),
    [
        (GRANITE, "config.json"),
        (OLMOE, "config.json"),
        (QWEN / "variants/yarn", "config.json"),
        (FIXTURES / "qwen3_moe-fused", "config.json"),
        (GRANITE, "model.safetensors.index.json"),
        (GRANITE, "generation_config.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else name_of(value),
)
def test_damaged_json(fixture, name, tmp_path):
    path = copy(fixture, tmp_path / "model") / name
    text, rng, refused = path.read_bytes(), random.Random(name_of(fixture)), 0
    for _ in range(30):
        changed, damage = damaged(text, rng)
        path.write_bytes(changed)
        refused += is_refused(path.parent, damage)
    assert refused > 0


@pytest.mark.parametrize("fixture", [GRANITE, OLMOE], ids=name_of)
def test_damaged_safetensors_header(fixture, tmp_path):
    shard = shards(copy(fixture, tmp_path / "model"))[0]
    (header, data), rng, refused = split_shard(shard), random.Random(1), 0
    for _ in range(40):
        changed, damage = damaged(header, rng)
        join_shard(shard, changed, data)
        refused += is_refused(shard.parent, damage)
    assert refused > 20


@pytest.mark.parametrize("length", [0, 1, 2**31, 2**63, 2**64 - 1])
def test_impossible_header_length(length, tmp_path):
    shard = shards(copy(OLMOE, tmp_path / "model"))[0]
    with shard.open("r+b") as file:
        file.write(length.to_bytes(8, "little"))
    assert is_refused(shard.parent, length)
