"""The tiny GGUF files, and altered copies of them."""

import math
import struct
from dataclasses import dataclass, field

import numpy as np

from support.programs import FIXTURES

GGUF = FIXTURES / "gguf"
TOWER, DSPARK = GGUF / "sides/mmproj-BF16.gguf", GGUF / "sides/dspark-BF16.gguf"  # of V4.1
U16, U32, I32, F32, BOOL, STRING, ARRAY = 2, 4, 5, 6, 7, 8, 9
FORMATS = dict(enumerate("BbHhIif?  Qqd"))
TYPE_F32, TYPE_F16, TYPE_BF16 = 0, 1, 30
ALIGNMENT = 32


@dataclass
class Tensor:
    shape: tuple  # slowest first
    type: int
    data: bytes  # may end in padding


@dataclass
class Model:
    keys: dict = field(default_factory=dict)  # name -> (type, value); an array's is a list
    tensors: dict = field(default_factory=dict)


def _pack(kind, value):
    if isinstance(value, list):
        return struct.pack("<IQ", kind, len(value)) + b"".join(_pack(kind, each) for each in value)
    if kind == STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack("<" + FORMATS[kind], value)


def _padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


def load(path):
    raw, at = path.read_bytes(), 8

    def take(kind):
        nonlocal at
        if kind == STRING:
            size = take(10)
            at += size
            return raw[at - size : at].decode()
        (value,) = struct.unpack_from("<" + FORMATS[kind], raw, at)
        at += struct.calcsize("<" + FORMATS[kind])
        return value

    model, n_tensors, n_keys = Model(), take(10), take(10)
    for _ in range(n_keys):
        name, kind = take(STRING), take(U32)
        if kind == ARRAY:
            kind = take(U32)
            model.keys[name] = kind, [take(kind) for _ in range(take(10))]
        else:
            model.keys[name] = kind, take(kind)
    listed = [
        (take(STRING), [take(10) for _ in range(take(U32))], take(U32), take(10))
        for _ in range(n_tensors)
    ]
    data = raw[at + -at % ALIGNMENT :]
    ends = [*(offset for *_, offset in listed), len(data)][1:]
    for (name, dims, kind, offset), end in zip(listed, ends, strict=True):
        model.tensors[name] = Tensor(tuple(dims[::-1]), kind, data[offset:end])
    return model


def header_of(model):
    header = b"GGUF" + struct.pack("<IQQ", 3, len(model.tensors), len(model.keys))
    for name, (kind, value) in model.keys.items():
        header += _pack(STRING, name) + _pack(U32, ARRAY if isinstance(value, list) else kind)
        header += _pack(kind, value)
    offset = 0
    for name, tensor in model.tensors.items():
        layout = f"<I{len(tensor.shape)}QIQ"
        header += _pack(STRING, name)
        header += struct.pack(layout, len(tensor.shape), *tensor.shape[::-1], tensor.type, offset)
        offset += len(_padded(tensor.data))
    return _padded(header)


def save(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = b"".join(_padded(tensor.data) for tensor in model.tensors.values())
    path.write_bytes(header_of(model) + data)
    return path


def save_split(model, folder, stem, count=3):
    """The first part has only the metadata. Every layer is dealt over the others."""
    paths, tensors = [], list(model.tensors.items())
    for index in range(count):
        keys = {
            "split.no": (U16, index),
            "split.count": (U16, count),
            "split.tensors.count": (I32, len(tensors)),
        }
        part = Model(keys, dict(tensors[index - 1 :: count - 1]))
        name = f"{stem}-{index + 1:05}-of-{count:05}.gguf"
        paths.append(save(part if index else Model(model.keys | keys), folder / name))
    return paths


def values_of(tensor):
    """Of a tensor in F32, F16 or BF16."""
    dtype = {TYPE_F32: "<f4", TYPE_F16: "<f2", TYPE_BF16: "<u2"}[tensor.type]
    values = np.frombuffer(tensor.data, dtype, math.prod(tensor.shape))
    if tensor.type == TYPE_BF16:
        values = (values.astype("<u4") << 16).view("<f4")
    return values.astype("<f4").reshape(tensor.shape)


def tensor_of(values):
    return Tensor(values.shape, TYPE_F32, values.astype("<f4").tobytes())
