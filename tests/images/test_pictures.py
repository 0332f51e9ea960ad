"""Files decode to the pixels that Pillow gives, or are refused with a reason."""

import base64
import io
import struct
import zlib
from urllib.parse import quote, quote_from_bytes

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.image_files import (
    COLOUR_TYPES,
    XMP_PREFIX,
    chunk,
    exif,
    exif_segment,
    jpeg_with,
    patched,
    png,
    png_of,
    raw_profile,
    run_driver,
    saved,
    segment,
    xmp,
)
from support.limits import launcher_claiming

PNG, JPEG, PROGRESSIVE = png(), saved("JPEG"), saved("JPEG", progressive=True)
BASELINE_FRAME, PROGRESSIVE_FRAME, SCAN, END = b"\xff\xc0", b"\xff\xc2", b"\xff\xda", b"\xff\xd9"


def pillow(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # Pillow would clip it, which leaves nearly all white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)  # It changes no colour, but draws a warning.
    return image.convert("RGB")


@pytest.fixture
def decode(tmp_path_factory):
    """From files by name to what the driver says of each, and its pixels if it has any."""

    def run(files, suffix=""):
        folder = tmp_path_factory.mktemp("files")
        paths = [folder / f"{number}{suffix}" for number in range(len(files))]
        for path, file in zip(paths, files.values(), strict=True):
            path.write_bytes(file)
        outputs = [path.with_name(path.name + ".rgb") for path in paths]
        return {
            name: (said, output.read_bytes() if output.exists() else None)
            for name, (_, _, said), output in zip(files, run_driver(*paths), outputs, strict=True)
        }

    return run


def check_pixels(results, reference):
    for name, (said, pixels) in results.items():
        image = pillow(reference(name))
        assert said == f"{image.width} x {image.height}", name
        assert pixels == image.tobytes(), name


def check_refusals(decode, cases, suffix=""):
    results = decode({name: file for name, (file, _) in cases.items()}, suffix)
    for name, (said, pixels) in results.items():
        assert pixels is None, name
        assert said.startswith("picture: ") and cases[name][1] in said and "; " in said, name


def test_every_kind_of_png(decode):
    files = {
        (colour, depth, interlaced, size): png(colour, depth, interlaced, size)
        for colour, (_, depths) in COLOUR_TYPES.items()
        for depth in depths
        for interlaced in (False, True)
        for size in ((13, 11), (1, 1), (3, 2))
    }
    files |= {
        "clear palette entries": png(3, 4, before=chunk(b"tRNS", b"\0\x80\0")),
        "a clear grey": png(0, 2, before=chunk(b"tRNS", b"\0\1")),
        "significant bits": png(before=chunk(b"sBIT", b"\5\6\5")),
        "gamma": png(before=chunk(b"gAMA", struct.pack(">I", 100000))),
        "many chunks of pixels": saved("PNG", "RGBA", (200, 200)),
        "animated": saved("PNG", save_all=True, append_images=[Image.new("RGB", (30, 27))]),
    }
    check_pixels(decode(files), files.get)


def test_every_kind_of_jpeg(decode):
    files = {
        (mode, subsampling, progressive, size): saved(
            "JPEG", mode, size, subsampling=subsampling, progressive=progressive
        )
        for mode in ("L", "RGB", "CMYK")
        for subsampling in ("4:4:4", "4:2:2", "4:2:0")
        for progressive in (False, True)
        for size in ((67, 45), (1, 1))
    }
    # Pillow cannot write these, but at this size they have as many blocks as one that it can.
    for name, like, factors in (("4:4:0", 1, 0x12), ("4:1:1", 2, 0x41), ("4:4:1", 2, 0x14)):
        files[name] = patched(saved("JPEG", subsampling=like), BASELINE_FRAME, 11, bytes([factors]))
    files |= {
        "YCCK": patched(saved("JPEG", "CMYK"), b"Adobe", 11, b"\2"),
        "RGB": saved("JPEG", keep_rgb=True),
        "restarts": saved("JPEG", restart_marker_blocks=1),
        "as small as can be": flat("JPEG", "L", optimize=True, progressive=True),
    }
    check_pixels(decode(files), files.get)


def flat(kind, mode, **options):
    file = io.BytesIO()
    Image.new(mode, (1600, 1600)).save(file, kind, **options)
    return file.getvalue()


def test_orientations(decode):
    files = {}
    for turn in range(10):
        for order in "<>":
            data = exif(turn, order)
            files["JPEG", turn, order] = jpeg_with(exif_segment(data), size=(70, 67))
            files["PNG", turn, order] = png(before=chunk(b"eXIf", data))
            files["long", turn, order] = jpeg_with(exif_segment(exif(turn, order, long=True)))
        jpeg_xmp = segment(0xE1, XMP_PREFIX + xmp(6))
        files["EXIF overrules XMP", turn] = jpeg_with(jpeg_xmp, exif_segment(exif(turn)))
    keyword = b"XML:com.adobe.xmp\0"
    files |= {
        "after the pixels": png(after=chunk(b"eXIf", exif(6))),
        "with JPEG's prefix": png(before=chunk(b"eXIf", b"Exif\0\0" + exif(6))),
        "ImageMagick's": png(before=raw_profile(exif(8))),
        "XMP in JPEG": jpeg_with(jpeg_xmp),
        "an XMP element": jpeg_with(segment(0xE1, XMP_PREFIX + b"<tiff:Orientation>3</")),
        "XMP in PNG": png(before=chunk(b"iTXt", keyword + bytes(4) + xmp(5))),
        "packed XMP": png(before=chunk(b"iTXt", keyword + b"\1\0en\0\0" + zlib.compress(xmp(7)))),
        "two of EXIF": jpeg_with(exif_segment(exif(6)), exif_segment(exif(3))),
    }
    check_pixels(decode(files), files.get)


def test_files_as_they_are_really_saved(decode):
    second = {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}
    files = {
        "bytes after a PNG": PNG + b"\r\n" + JPEG,
        "a motion photo": JPEG + b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(9999),
        "MPO": saved("MPO", exif=b"Exif\0\0" + exif(6), **second),
        "a thumbnail": jpeg_with(exif_segment(exif(3) + saved("JPEG", size=(8, 8)))),
        "a large profile": saved("JPEG", icc_profile=bytes(range(256)) * 4000),
        "large XMP": jpeg_with(*[segment(0xE1, b"http://ns.adobe.com/xmp/ext" * 2000)] * 40),
        "a blank page": flat("PNG", "1", optimize=True),
    }
    check_pixels(decode(files), files.get)


# Each draws a warning from libjpeg, and leaves the pixels whole.
ODDITIES = {
    "padding": lambda file: file.replace(SCAN, b"\0\0\0\xff\xff" + SCAN),
    "padding at the end": lambda file: file[:-2] + bytes(40) + END,
    "a future JFIF": lambda file: patched(file, b"JFIF", 5, b"\3"),
    "zeros for a scan's range": lambda file: patched(file, SCAN, 11, bytes(3)),
    "no such transform": lambda file: (
        file[:2] + segment(0xEE, b"Adobe\0d\0\0\0\0\7") + file[2:].replace(b"JFIF", b"JFXY")
    ),
}


def test_an_oddity_of_a_jpeg_is_passed_over_and_hides_no_damage(decode):
    files = {name: odd(JPEG) for name, odd in ODDITIES.items()}
    check_pixels(decode(files), files.get)

    restarts = saved("JPEG", restart_marker_blocks=1)
    damaged = {
        "its end lost": JPEG[:-200] + END,
        "a restart lost": restarts.replace(b"\xff\xd1", b"\xff\xd2"),
        "no such table": patched(JPEG, SCAN, 6, b"\x33"),
    }
    cases = {
        (oddity, damage): (odd(file), "this JPEG file is damaged")
        for oddity, odd in {"none": bytes, **ODDITIES}.items()
        for damage, file in damaged.items()
    }
    check_refusals(decode, cases)


def test_a_surplus_in_a_png_is_passed_over_and_hides_no_damage(decode):
    rows = (b"\0" + bytes(range(12))) * 4
    packed, longer = zlib.compress(rows), zlib.compress(rows * 2)
    files = {"rows": png_of((4, 4), longer), "bytes": png_of((4, 4), packed + bytes(9))}
    check_pixels(decode(files), files.get)

    wrong_sums = {
        "after the last row": png_of((4, 4), packed[:-4] + bytes(4)),
        "in a chunk of its own": png_of((4, 4), packed[:-4], after=chunk(b"IDAT", bytes(4))),
        "after more rows": png_of((4, 4), longer[:-4] + bytes(4)),
    }
    check_refusals(decode, {name: (file, "data check") for name, file in wrong_sums.items()})

    endless = png_of((4, 4), zlib.compress(rows + bytes(100_000), level=0))
    check_refusals(decode, {"endless": (endless, "far more data")})


def test_the_widest_row_of_noise_fits_even_in_tiny_chunks(decode):
    packed = zlib.compress(b"\0" + np.random.default_rng(0).bytes(8 * 65500))
    rest = b"".join(chunk(b"IDAT", packed[at : at + 4]) for at in range(4, len(packed), 4))
    files = {"wide": png_of((65500, 1), packed[:4], colour=6, depth=16, after=rest)}
    check_pixels(decode(files), files.get)


def test_broken_metadata_costs_only_itself(decode):
    bad_exif = [exif(6)[:size] for size in range(34)]
    bad_exif += [b"XX" + exif(6)[2:], patched(exif(6), b"MM", 4, b"\xff" * 4)]
    chunks = [chunk(b"eXIf", data) for data in bad_exif] + [
        chunk(b"tEXt", b"Title\0a")[:-4] + bytes(4),
        chunk(b"tEXt", b"Title\0a") * 5000,
        chunk(b"iCCP", b"large\0\0" + zlib.compress(bytes(20 << 20), 1)),
        chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(2 << 20))),
        chunk(b"zTXt", b"Raw profile type exif\0\0not packed"),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0"),
        chunk(b"gAMA"),
    ]
    files = {("PNG", i): png(before=data, after=data) for i, data in enumerate(chunks)}
    files |= {("JPEG", i): jpeg_with(exif_segment(data)) for i, data in enumerate(bad_exif)}
    check_pixels(decode(files), lambda name: PNG if name[0] == "PNG" else JPEG)


def test_a_file_cut_anywhere_is_refused(decode):
    files = {"PNG": png(size=(3, 2)), "JPEG": saved("JPEG", "L", (8, 8), progressive=True)}
    cases = {
        (kind, size): (file[:size], f"this {kind} file is cut short")
        for kind, file in files.items()
        for size in range(4, len(file))
    }
    check_refusals(decode, cases)


def claiming(width, height, file=JPEG, frame=BASELINE_FRAME, padding=0):
    return patched(file, frame, 5, struct.pack(">HH", height, width))[:-2] + bytes(padding) + END


def test_limits(decode):
    packed = zlib.compress(bytes(100))
    last_scan = PROGRESSIVE[PROGRESSIVE.rindex(SCAN) : -2]
    cases = {
        "a huge PNG": (png_of((10000, 7001), packed), "10000 x 7001 pixels is over the limit"),
        "the hugest PNG": (png_of((2**32 - 1, 2**32 - 1), packed), "of 70 megapixels for PNG"),
        "a long PNG": (png_of((1, 65501), packed), "65500 on a side"),
        "a huge JPEG": (claiming(20000, 10001), "over the limit of 200 megapixels for JPEG"),
        "a hollow PNG": (png_of((10000, 7000), packed), "too little data for its size"),
        "a hollow JPEG": (claiming(16320, 12240), "too little data for its size"),
        "progressive": (
            claiming(10000, 7001, PROGRESSIVE, PROGRESSIVE_FRAME, 200000),
            "over the limit of 70 megapixels",
        ),
        "a scan for each colour": (
            patched(claiming(10000, 7001, padding=200000), SCAN, 4, b"\1"),
            "over the limit of 70 megapixels",
        ),
        "scans": (PROGRESSIVE[:-2] + last_scan * 23 + END, "32 scans"),
        "bytes": (PNG.ljust((64 << 20) + 1), "over the limit of 64 MiB"),
    }
    check_refusals(decode, cases)


def test_what_the_memory_cannot_hold_is_refused(tmp_path):
    """Of 3 megapixels, beside the 67 MB that are kept spare."""

    def photo(mode="RGB", **options):
        file = io.BytesIO()
        Image.new(mode, (2000, 1500)).save(file, "JPEG", **options)
        return file.getvalue()

    rows = zlib.compress(bytes(2001 * 1500))
    cases = [
        (photo(), "2000 x 1500"),
        (png_of((2000, 1500), rows, colour=0), "2000 x 1500"),
        (photo("CMYK"), "need 79.1 MB"),
        (photo(exif=b"Exif\0\0" + exif(6)), "need 85.1 MB"),
        (png_of((2000, 1500), rows, colour=0, before=chunk(b"eXIf", exif(3))), "need 85.1 MB"),
        (photo(progressive=True, subsampling="4:2:0"), "need 85.1 MB"),
        (photo(progressive=True, subsampling="4:4:4"), "need 94.1 MB"),
    ]
    paths = [tmp_path / str(number) for number in range(len(cases))]
    for path, (file, _) in zip(paths, cases, strict=True):
        path.write_bytes(file)
    results = run_driver("--discard", *paths, launcher=launcher_claiming(78_000_000))
    for (_, _, said), (_, words) in zip(results, cases, strict=True):
        assert words in said
        assert ("only 78.0 MB is available" in said) == ("need" in words)


def test_damage_is_refused(decode):
    rows = zlib.compress(bytes(40 * 5))
    pngs = {
        "a changed byte": patched(PNG, b"IDAT", 50, b"\0\0"),
        "rows missing": png_of((13, 11), rows),
        "no palette": png_of((4, 4), rows, colour=3),
        "no such depth": png_of((4, 4), rows, depth=7),
        "no width": png_of((0, 4), rows),
        "no header": PNG.replace(b"IHDR", b"IHDX"),
        "sent as text": PNG.replace(b"\r\n", b"\n"),
    }
    grey = saved("JPEG", "L")
    frame = grey.index(BASELINE_FRAME)
    three_colours = segment(0xC0, grey[frame + 4 : frame + 9] + b"\3\1\x11\0\2\x11\0\3\x11\0")
    jpegs = {
        "only tables": JPEG[: JPEG.index(SCAN)] + END,
        "no height": claiming(30, 0),
        "a scan for one colour of three": grey[:frame] + three_colours + grey[frame + 13 :],
    }
    cases = {name: (file, "this PNG file is damaged") for name, file in pngs.items()}
    cases |= {name: (file, "this JPEG file is damaged") for name, file in jpegs.items()}
    check_refusals(decode, cases)


def test_other_formats_are_named(decode):
    cases = {kind: (saved(kind), kind) for kind in ("GIF", "WebP", "AVIF", "TIFF", "BMP", "PDF")}
    cases |= {
        "JPEG 2000": (saved("JPEG2000"), "JPEG 2000"),
        "HEIC": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC image"),
        "MP4": (b"\0\0\0\x18ftypmp42", "a video"),
        "SVG": (b'\xef\xbb\xbf<?xml version="1.0"?>\r\n<svg/>', "an SVG drawing"),
        "HTML": (b"<!doctype html><html><svg/></html>", "a web page"),
        "12 bits": (patched(JPEG, BASELINE_FRAME, 4, b"\x0c"), "deeper than 8 bits"),
        "arithmetic": (JPEG.replace(BASELINE_FRAME, b"\xff\xc9"), "arithmetic-coded"),
        "text": (b"hello", "not a PNG or JPEG image"),
        "nothing": (b"", "is empty"),
    }
    check_refusals(decode, cases)


def test_data_urls_as_clients_send_them(decode):
    urls = {}
    for extra in range(3):
        file = PNG + bytes(extra)
        digits, head = base64.b64encode(file), b"data:image/png;base64,"
        forms = [
            head + digits,
            head + digits.rstrip(b"="),
            head + base64.encodebytes(file),
            head + base64.encodebytes(file).replace(b"\n", b"\r\n"),
            head + base64.urlsafe_b64encode(file),
            head + quote(digits.decode(), safe="").encode(),
            b"DATA:IMAGE/PNG;BASE64," + digits,
            b"data:image/jpeg;name=a.jpg;charset=utf-8;base64," + digits,
            b"data:;base64," + digits,
            b"\n  data:image/png; base64, " + digits + b" \n",
            b"data:image/png," + quote_from_bytes(file).encode(),
        ]
        urls |= {(extra, number): url for number, url in enumerate(forms)}
    check_pixels(decode(urls, ".url"), lambda _: PNG)


def test_other_urls_are_refused(decode):
    digits, head = base64.b64encode(PNG), b"data:image/png;base64,"
    others = [
        b"https://a.invalid/a.png",
        b"http://a.invalid/",
        b"file:///a.png",
        b"/a.png",
        b"a.png",
    ]
    cases = {url: (url, "only data URLs are accepted") for url in [*others, b"", digits]}
    cases |= {
        "no comma": (b"data:image/png;base64", "no comma"),
        "no data": (head, "is empty"),
        "Python's repr": (head + repr(digits).encode(), "not base64"),
        "twice the head": (head + head + digits, "not base64"),
        "not ASCII": (head + digits[:100] + "……".encode() + digits[106:], "not base64"),
        "half": (head + digits[:301], "cut short"),
        "SVG": (b"data:image/svg+xml,%3Csvg/%3E", "an SVG drawing"),
    }
    check_refusals(decode, cases, ".url")
