"""Spreads models, and reads stores as docs/formats.md describes them."""

import json
import re
import struct
from dataclasses import dataclass

from support.programs import shimmer
from support.workers import using

UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def spread(model, workers, *flags, name="tiny"):
    """Spreads the model, and returns the share of its experts' bytes that were sent."""
    done = shimmer("spread", model, "--name", name, *(using(*workers) if workers else ()), *flags)
    sizes = re.search(r"; ([\d.]+) (\w+) of its ([\d.]+) (\w+) of experts were sent", done.stdout)
    return float(sizes[1]) * UNITS[sizes[2]] / (float(sizes[3]) * UNITS[sizes[4]])


def status(*arguments, code=0):
    return json.loads(shimmer("status", *arguments, "--json", code=code).stdout)


def shares(name="tiny"):
    held = [worker["bytes"] for worker in status(name)["workers"]]
    return [each / sum(held) for each in held]


def bank_files(store):
    return sorted(store.glob("*/bank-????"))


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset, 2 if offset < 0 else 0)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))


@dataclass
class BankIndex:
    bank: int
    slices: list[tuple[int, int]]  # (expert, slice), in the order of the records
    checksums: tuple[int, ...]
    data_start: int


def read_index(path):
    data = path.read_bytes()
    magic, _, bank, n_experts, _ = struct.unpack_from("<8sQIIQ", data)
    assert magic == b"SHMRBNK1"
    sets = struct.unpack_from(f"<{n_experts}Q", data, 32)
    slices = [(expert, s) for expert, held in enumerate(sets) for s in range(64) if held >> s & 1]
    checksums = struct.unpack_from(f"<{len(slices)}Q", data, 32 + 8 * n_experts)
    end = 32 + 8 * n_experts + 8 * len(slices)
    return BankIndex(bank, slices, checksums, -(-end // 4096) * 4096)


def holdings(store):
    """Every (bank, expert, slice) in a store."""
    return {(i.bank, *each) for i in map(read_index, bank_files(store)) for each in i.slices}
