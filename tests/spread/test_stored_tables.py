"""Tables that workers hold and read by row."""

import json

import pytest

from support.checkpoints import DEEPSEEK, PROMPT, copy, join_shard, shards, split_shard
from support.programs import shimmer
from support.runs import assert_same_bits, ids, refusal, run
from support.stores import bank_files, read_index, spread

BLOCK_BYTES = 4096
LAST_TABLE = -4  # DSpark's three banks follow it.


@pytest.mark.parametrize(
    "damage",
    [lambda block: bytes([block[0] ^ 1]) + block[1:], lambda block: bytes(len(block))],
    ids=["flipped", "zeroed"],
)
def test_a_damaged_block_is_refused_and_repaired(damage, shimmer_home):
    spread(DEEPSEEK, None, "--local-workers", 2)
    path = bank_files(shimmer_home / "stores" / "local-2")[LAST_TABLE]
    data, start = path.read_bytes(), read_index(path).data_start
    blocks = [data[at : at + BLOCK_BYTES] for at in range(start, len(data), BLOCK_BYTES)]
    path.write_bytes(data[:start] + b"".join(map(damage, blocks)))
    message = refusal("run", "tiny", "--tokens", ids(PROMPT), "-n", 1, "--json")
    assert str(path) in message and "--repair" in message
    assert "--repair" in refusal("verify", "tiny")
    assert 0 < spread("tiny", None, "--repair") < 0.1
    assert_same_bits(run("tiny", tokens=PROMPT), run(DEEPSEEK, tokens=PROMPT))


def test_rows_of_zeros_are_not_taken_for_damage(tmp_path):
    source = copy(DEEPSEEK, tmp_path / "source")
    n_zeroed = 0
    for path in shards(source):
        text, data = split_shard(path)
        data = bytearray(data)
        for name, tensor in json.loads(text).items():
            if ".engram.embed." in name:
                start, end = tensor["data_offsets"]
                data[start : (start + end) // 2] = bytes((end - start) // 2)
                n_zeroed += 1
        join_shard(path, text, data)
    assert n_zeroed > 0
    spread(source, None, "--local-workers", 2)
    assert_same_bits(run("tiny", tokens=range(64)), run(source, tokens=range(64)))
    shimmer("verify", "tiny")
