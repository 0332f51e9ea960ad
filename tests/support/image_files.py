"""Small PNG and JPEG files of every kind, and the parts to build odd ones from."""

import io
import struct
import subprocess
import zlib

import numpy as np
from PIL import Image

from support.programs import BUILD

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# A PNG colour type's samples in a pixel, and its depths.
COLOUR_TYPES = {
    0: (1, [1, 2, 4, 8, 16]),
    2: (3, [8, 16]),
    3: (1, [1, 2, 4, 8]),
    4: (2, [8, 16]),
    6: (4, [8, 16]),
}
# Each pass's first column and row, and its steps.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"


def saved(kind, mode="RGB", size=(30, 27), **options):
    """Noise, as Pillow saves it."""
    noise = np.random.default_rng(0).bytes(4 * size[0] * size[1])
    file = io.BytesIO()
    Image.frombytes(mode, size, noise).save(file, kind, **options)
    return file.getvalue()


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_of(size, packed, colour=2, depth=8, interlaced=False, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour, 0, 0, interlaced))
    return SIGNATURE + header + before + chunk(b"IDAT", packed) + after + chunk(b"IEND")


def png(colour=2, depth=8, interlaced=False, size=(13, 11), before=b"", after=b""):
    """Noise under every filter. Pillow cannot write most of these."""
    rng = np.random.default_rng(0)
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        bits = len(range(left, size[0], across)) * COLOUR_TYPES[colour][0] * depth
        for _ in range(top, size[1] if bits else 0, down):
            rows += bytes([rng.integers(5)]) + rng.bytes((bits + 7) // 8)
    palette = chunk(b"PLTE", rng.bytes(3 << depth)) if colour == 3 else b""
    return png_of(size, zlib.compress(rows), colour, depth, interlaced, palette + before, after)


def segment(marker, data):
    return bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data


def jpeg_with(*segments, **options):
    file = saved("JPEG", **options)
    return file[:2] + b"".join(segments) + file[2:]


def patched(file, mark, offset, data):
    """Overwrites the bytes at an offset from the first `mark`."""
    at = file.index(mark) + offset
    return file[:at] + data + file[at + len(data) :]


def exif(orientation, order=">", long=False):
    """A first directory in which the orientation follows the camera's make."""
    head = (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, 2)
    make = struct.pack(order + "HHI4s", 0x10F, 2, 4, b"Cam")
    value = struct.pack(order + ("HHII" if long else "HHIH2x"), 0x112, 3 + long, 1, orientation)
    return head + make + value + bytes(4)


def exif_segment(data):
    return segment(0xE1, b"Exif\0\0" + data)


def raw_profile(data):
    """EXIF as ImageMagick keeps it in a PNG."""
    digits = (b"Exif\0\0" + data).hex("\n", -36)
    text = f"\nexif\n{len(data) + 6:8}\n{digits}\n".encode()
    return chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(text))


def xmp(orientation):
    return f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()


def run_driver(*arguments, launcher=()):
    """For each file: seconds, the peak bytes so far, and the size or the error."""
    command = [*launcher, BUILD / "tests" / "picture_driver", *arguments]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines()
    return [(float(s), int(peak), said) for s, peak, said in (line.split("\t") for line in lines)]
