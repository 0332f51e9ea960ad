"""The time and peak memory of decoding a photo, the worst files within the limits, and bad ones.

cd tests && python -m bench.pictures
"""

import base64
import io
import struct
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from support.image_files import chunk, exif, patched, png_of, run_driver, segment

LARGEST, LARGEST_COSTLY = (16320, 12240), (10000, 7000)


def photo(size: tuple[int, int], mode: str = "RGB", grain: int = 3, **options: Any) -> bytes:
    """A JPEG of blurred noise, lying on its side."""
    small = size[0] // grain, size[1] // grain
    noise = Image.frombytes(mode, small, np.random.default_rng(0).bytes(4 * small[0] * small[1]))
    file = io.BytesIO()
    image = noise.resize(size, Image.Resampling.BILINEAR)
    image.save(file, "JPEG", exif=b"Exif\0\0" + exif(6), **options)
    return file.getvalue()


def slowest_png() -> bytes:
    """Eight bytes a pixel under Paeth's filter, on its side."""
    packer = zlib.compressobj(1)
    row = b"\4" + (np.random.default_rng(0).bytes(255) * 600)[: 8 * LARGEST_COSTLY[0]]
    packed = b"".join(packer.compress(row) for _ in range(LARGEST_COSTLY[1])) + packer.flush()
    return bytes(png_of(LARGEST_COSTLY, packed, colour=6, depth=16, before=chunk(b"eXIf", exif(6))))


def slowest_jpeg() -> bytes:
    """Four whole components, and the most scans, nearly all of which refine every coefficient."""
    file = photo(LARGEST_COSTLY, "CMYK", 16, progressive=True, quality=50)
    # Each table has one code, a zero bit: the same mean, or 2^14 blocks with no new coefficient.
    codes = (0x00, 0), (0x10, 0xE0)
    tables = b"".join(segment(0xC4, bytes([kind, 1, *bytes(15), code])) for kind, code in codes)
    scans = [segment(0xDA, b"\4C\0M\0Y\0K\0\0\0\0") + bytes(600_000)]
    for bit in range(7, -1, -1):
        bits = bit if bit == 7 else (bit + 1) << 4 | bit
        scans += [segment(0xDA, bytes([1, ink, 0, 1, 63, bits])) + bytes(1000) for ink in b"CMYK"]
    return bytes(file[: file.index(b"\xff\xda")] + tables + b"".join(scans[:32]) + file[-2:])


def bottomless_png() -> bytes:
    """Its stream goes on after the last row, for 30 GB."""
    packer = zlib.compressobj(9)
    first, further = (
        packer.compress(bytes(30 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12"
    )
    return bytes(png_of((65500, 1), first + further * 1000))


def files() -> Iterator[tuple[str, bytes]]:
    ordinary, largest = photo((4032, 3024)), photo(LARGEST, grain=4)
    yield "12 megapixel JPEG", ordinary
    yield "the same as a .url", b"data:image/jpeg;base64," + base64.b64encode(ordinary)
    yield "200 megapixel JPEG", largest
    yield "the same cut short", largest[:-1000]
    yield (
        "a JPEG that claims 4 gigapixels",
        patched(ordinary, b"\xff\xc0", 5, struct.pack(">HH", 65500, 65500)),
    )
    yield "a PNG that claims 70 megapixels", png_of(LARGEST_COSTLY, zlib.compress(bytes(100)))
    yield "a PNG with 30 GB after its rows", bottomless_png()
    yield "200 megapixel CMYK JPEG", photo(LARGEST, "CMYK", 16, quality=50)
    yield "70 megapixel CMYK JPEG, 32 scans", slowest_jpeg()
    yield "70 megapixel 16-bit RGBA PNG", slowest_png()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, file in files():
            path = Path(folder) / name
            path.write_bytes(file)
            [(seconds, peak, said)] = run_driver("--discard", path)
            path.unlink()
            print(f"{name:34} {len(file) / 1e6:5.1f} MB {seconds:7.3f} s", end=" ")
            print(f"{peak / 1e6:5.0f} MB at the peak  {said[:60]}")


if __name__ == "__main__":
    main()
