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
    """Four whole components, and the most scans. Those added refine every coefficient."""
    file = photo(LARGEST_COSTLY, "CMYK", 16, progressive=True, quality=50)
    # The table's one code, a zero bit, says that 2^14 blocks have no new coefficient.
    table = segment(0xC4, b"\x10\1" + bytes(15) + b"\xe0")
    scan = segment(0xDA, b"\1C\0\1\x3f\x10") + bytes(1 << 20)
    # Padding draws the one warning that the library gives, ahead of those for repeated scans.
    return bytes(file[:-2] + bytes(64) + table + scan * (32 - file.count(b"\xff\xda")) + file[-2:])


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
