"""Makes tests/fixtures/weight-formats: random bytes in every weight format, and their values as
torch (fp8, E8M0) and the gguf package (mxfp4 and GGUF's blocks) read them.

    cd tests && python -m reference.make_weight_formats

A matrix NAME has the tensors of its format, and NAME.values: its first and last rows, as F32.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType
from gguf.quants import dequantize
from safetensors.torch import save_file

FOLDER = Path(__file__).parent.parent / "fixtures" / "weight-formats"
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
# Name, shape, what shares a scale, and the ending and dtype of the scales.
FP8 = [
    ("tile32", (34, 70), (32, 32), "scale", E8M0),
    ("row32", (3, 256), (1, 32), "scale", E8M0),
    ("tile128", (129, 130), (128, 128), "weight_scale_inv", torch.float32),
    ("tile128_bf16", (2, 260), (128, 128), "weight_scale_inv", torch.bfloat16),
    ("tile128_e8m0", (130, 40), (128, 128), "scale", E8M0),
    ("tensor", (3, 40), None, "weight_scale", torch.float32),
    ("tensor_bf16", (3, 40), None, "weight_scale", torch.bfloat16),
]
# Name, bytes and values of a block, and the f16s that it starts with.
GGUF = [("q8_0", 34, 32, 1), ("q4_0", 18, 32, 1), ("q4_k", 144, 256, 2)]


def random_bytes(*shape: int, low: int = 0, high: int = 256) -> Any:
    return torch.randint(low, high, shape, dtype=torch.uint8)


def fp8_tensors() -> dict[str, Any]:
    tensors = {}
    for name, (rows, cols), tile, ending, dtype in FP8:
        codes = random_bytes(rows, cols)
        if name == "row32":
            codes[0] = torch.arange(256)
        codes[codes & 0x7F == 0x7F] = 0  # NaN
        high, wide = tile or (rows, cols)
        grid = (-(-rows // high), -(-cols // wide))
        if dtype == E8M0:
            scales = random_bytes(*grid, low=70, high=200).view(E8M0)
        else:
            scales = torch.rand(grid).to(dtype)
        spread = scales.float().repeat_interleave(high, 0).repeat_interleave(wide, 1)
        tensors[f"{name}.weight"] = codes.view(E4M3)
        tensors[f"{name}.{ending}"] = scales if tile else scales.reshape(())
        tensors[f"{name}.values"] = (codes.view(E4M3).float() * spread[:rows, :cols])[[0, -1]]
    return tensors


def mxfp4_tensors() -> dict[str, Any]:
    packed, scales = random_bytes(2, 64), random_bytes(2, 4, high=250)
    scales[0, :2] = torch.tensor([0, 1])
    codes = torch.stack([packed & 15, packed >> 4], -1).reshape(2, 4, 32)
    blocks = torch.cat([scales[..., None], codes[..., :16] | codes[..., 16:] << 4], -1)
    values = dequantize(blocks.reshape(2, -1).numpy(), GGMLQuantizationType.MXFP4)
    return {
        "mxfp4.weight": packed.view(torch.int8),
        "mxfp4.scale": scales.view(E8M0),
        "mxfp4.values": torch.tensor(values),
        "packed.weight_packed": packed,
        "packed.weight_scale": scales,
        "packed.values": torch.tensor(values),
    }


def gguf_tensors() -> dict[str, Any]:
    tensors = {}
    for name, size, count, n_halves in GGUF:
        blocks = random_bytes(2, 256 // count, size)
        blocks[..., : 2 * n_halves] = (
            torch.randn(2, 256 // count, n_halves).half().view(torch.uint8)
        )
        tensors[f"{name}.blocks"] = blocks.reshape(2, -1)
        values = dequantize(blocks.reshape(2, -1).numpy(), GGMLQuantizationType[name.upper()])
        tensors[f"{name}.values"] = torch.tensor(values)
    return tensors


def rounding_tensors() -> dict[str, Any]:
    """Every E4M3 value and tie, with the floats on either side, and the codes they round to."""
    sizes = np.asarray(torch.arange(127, dtype=torch.uint8).view(E4M3).float())
    ties = (sizes[1:] + sizes[:-1]) / 2
    near = np.concatenate([sizes, ties, np.nextafter(ties, 0), np.nextafter(ties, 1000)])
    values = torch.tensor(np.concatenate([near, -near]))
    return {"e4m3.values": values, "e4m3.codes": values.to(E4M3)}


def fused_tensors() -> dict[str, Any]:
    return {
        "fused": random_bytes(2, 256, 4, high=127).view(E4M3),
        "fused_scale_inv": torch.rand(2, 2, 1),
        "unscaled.weight": random_bytes(2, 4, high=127).view(E4M3),
        "tile64.weight": random_bytes(2, 256, high=127).view(E4M3),
        "tile64.weight_scale_inv": torch.rand(1, 4),
    }


def main() -> None:
    torch.manual_seed(1)
    tensors = (
        fp8_tensors() | mxfp4_tensors() | gguf_tensors() | rounding_tensors() | fused_tensors()
    )
    FOLDER.mkdir(exist_ok=True)
    save_file({name: t.clone() for name, t in tensors.items()}, FOLDER / "model.safetensors")


if __name__ == "__main__":
    main()
