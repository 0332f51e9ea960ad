"""Writes a full-size checkpoint as sparse files: each tensor in its place, and most as holes."""

import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
# In the order in which safetensors lays them out.
DTYPE_BYTES = {"F32": 4, "BF16": 2, "F8_E8M0": 1, "F8_E4M3": 1, "I8": 1, "U8": 1}
SCALE_OF_ONE = 127  # As an E8M0 byte.
TILE_SCALE = 1e-4  # Random E4M3 codes have a deviation near 100.


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPE_BYTES[self.dtype]


@dataclass(frozen=True)
class Blueprint:
    """A model's files, and the tensors that a rehearsal gives values to."""

    shards: Callable[[Config], Iterator[tuple[str, list[Tensor]]]]
    published: dict[str, int]  # Some of the keys of SparseCheckpoint.totals.
    token_tables: tuple[str, ...]  # The embedding and the head.
    random: str  # A pattern for the routers and norms.
    # In the layer that holds the sentinel:
    router: str
    bias: str
    experts: str  # Followed by an expert's number.
    expert_path: tuple[str, ...] = ()  # The matrices between the experts and the residual stream.
    side_files: tuple[str, ...] = ()  # Needed besides config.json.


def encode(values: NDArray[np.float32], dtype: str) -> bytes:
    return (values if dtype == "F32" else (values.view("<u4") >> 16).astype("<u2")).tobytes()


def random_bytes(tensor: Tensor, seed: str, rows: int | None = None) -> bytes:
    """Values of a trained model's size, for the whole tensor or so many of its rows."""
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    count = math.prod(tensor.shape) if rows is None else rows * tensor.shape[-1]
    if tensor.name.endswith("scale_inv"):
        return encode((1 + random.random(count, np.float32)) * np.float32(TILE_SCALE), tensor.dtype)
    if tensor.dtype == "F8_E4M3":  # An even code is never NaN.
        return bytes(random.integers(0, 128, count, np.uint8) * np.uint8(2))
    if "scale" in tensor.name:
        return random.integers(SCALE_OF_ONE - 8, SCALE_OF_ONE - 6, count, np.uint8).tobytes()
    if DTYPE_BYTES[tensor.dtype] == 1:
        return random.bytes(count)
    values = random.random(count, np.float32) - np.float32(0.5)
    if len(tensor.shape) == 1:
        return encode(1 + values / 4, tensor.dtype)
    return encode(values * np.float32((12 / tensor.shape[-1]) ** 0.5), tensor.dtype)


class SparseCheckpoint:
    def __init__(self, folder: Path, blueprint: Blueprint, config: Config) -> None:
        """Writes the headers and the index."""
        self.folder = folder
        self.places: dict[str, tuple[Tensor, str, int]] = {}  # With its file, and its offset there.
        self.totals = {"tensors": 0, "tensor_bytes": 0, "file_bytes": 0}
        for file_name, tensors in blueprint.shards(config):
            self._write_shard(file_name, tensors)
        index = {
            "metadata": {"total_size": self.totals["tensor_bytes"]},
            "weight_map": {name: place[1] for name, place in self.places.items()},
        }
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))

    def _write_shard(self, file_name: str, tensors: list[Tensor]) -> None:
        ranks = {dtype: rank for rank, dtype in enumerate(DTYPE_BYTES)}
        tensors = sorted(tensors, key=lambda tensor: (ranks[tensor.dtype], tensor.name))
        header, starts, end = {}, [], 0
        for tensor in tensors:
            starts.append(end)
            end += tensor.size
            header[tensor.name] = {
                "dtype": tensor.dtype,
                "shape": tensor.shape,
                "data_offsets": [starts[-1], end],
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with (self.folder / file_name).open("wb") as file:
            first = file.write(struct.pack("<Q", len(text)) + text)
            file.truncate(first + end)
        for tensor, start in zip(tensors, starts, strict=True):
            self.places[tensor.name] = (tensor, file_name, first + start)
        self.totals["tensors"] += len(tensors)
        self.totals["tensor_bytes"] += end
        self.totals["file_bytes"] += first + end

    def tensor(self, name: str) -> Tensor:
        return self.places[name][0]

    def offset(self, name: str) -> int:
        return self.places[name][2]

    def write(self, name: str, data: bytes, row: int = 0) -> None:
        tensor, file_name, offset = self.places[name]
        with (self.folder / file_name).open("r+b") as file:
            file.seek(offset + row * (tensor.size // tensor.shape[0]))
            file.write(data)

    def settle(self) -> None:
        """Puts what was written on the drive, and takes it out of the page cache."""
        for path in self.folder.glob("*.safetensors"):
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
