"""DeepSeek V4.1's vision: from pixels to embeddings, against the vendor's values and Pillow."""

import json
import math
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.checkpoints import DEEPSEEK, shards, split_shard
from support.programs import BUILD, vendor_file
from support.runs import TOLERANCE
from support.vision import FACTS, with_vision

REAL_SIZES = {"max_image_tokens": 1024, "min_pixels": 295936}


def drive(model, mode, *arguments):
    command = [BUILD / "tests" / "vision_driver", model, mode, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def grids(model, sizes):
    """The box's width and height, and the positions, for each size."""
    lines = drive(model, "grid", *np.ravel(sizes)).splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def noise(rng, size):
    return Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8))


def padded(image, box):
    """The width goes first, as in the vendor's Pillow; later ones may take the height first."""
    size = ImageOps.contain(image, box[:2]).size
    fitted = image.resize((size[0], image.height)).resize(size)
    return np.asarray(ImageOps.pad(fitted, box[:2], color=(127, 127, 127)))


def span_of(model, path):
    drive(model, "span", path)
    return np.fromfile(f"{path}.span", "<f4").reshape(-1, 96)


@pytest.fixture(scope="module")
def real_sizes(tmp_path_factory):
    return with_vision(tmp_path_factory.mktemp("real"), REAL_SIZES)


@pytest.fixture(scope="module")
def weights():
    tensors = {}
    for shard in shards(DEEPSEEK)[:2]:
        header, data = split_shard(shard)
        for name, tensor in json.loads(header).items():
            if tensor.get("dtype") == "BF16":
                codes = np.frombuffer(data[slice(*tensor["data_offsets"])], "<u2")
                values = (codes.astype("<u4") << 16).view("<f4")
                tensors[name] = values.reshape(tensor["shape"]).astype(float)
    return tensors


def test_boxes_of_the_real_model():
    examples = {
        (100, 100): (546, 546, 184),
        (640, 480): (644, 490, 206),
        (1920, 1080): (1708, 966, 968),
        (1, 1 << 27): (42, 21462, 1024),
        (1 << 27, 1): (42882, 42, 1024),
    }
    folder = vendor_file("models/deepseek-v41/config.json").parent
    assert grids(folder, list(examples)) == list(examples.values())


def test_every_shape_gets_whole_patches_within_the_limit(real_sizes):
    sizes = (2 ** np.random.default_rng(0).uniform(0, 17, (3000, 2))).astype(int)
    sizes = np.vstack([sizes, [(1, 1), (1, 1 << 27), (1 << 27, 1)]])
    width, height, positions = np.array(grids(real_sizes, sizes)).T
    assert min(width.min(), height.min()) >= 14
    assert not (width % 14).any()
    assert not (height % 14).any()
    assert positions.max() == 1024


def test_box_holds_the_vendors_pixels(tmp_path):
    drive(DEEPSEEK, "box", shutil.copy(DEEPSEEK / "image.png", tmp_path))
    expected = Image.open(DEEPSEEK / "image-boxed.png").tobytes()
    assert (tmp_path / "image.png.box").read_bytes() == expected


def test_boxes_hold_pillows_pixels(tmp_path):
    rng = np.random.default_rng(1)
    sizes = [(1, 1), (210, 126), (209, 126), (126, 207), (3000, 9), (40, 3000), (1, 90), (90, 1)]
    sizes += rng.integers(8, 500, (40, 2)).tolist()
    images = {tmp_path / f"{i}.png": noise(rng, size) for i, size in enumerate(sizes)}
    for path, image in images.items():
        image.save(path, compress_level=0)
    drive(DEEPSEEK, "box", *images)
    for (path, image), box in zip(images.items(), grids(DEEPSEEK, sizes), strict=True):
        actual = np.fromfile(f"{path}.box", np.uint8)
        assert np.array_equal(actual, padded(image, box).ravel()), image.size


@pytest.mark.parametrize("size", [(20000, 1), (1, 20000)], ids=str)
def test_a_line_too_thin_for_its_box_keeps_one_pixel(size, tmp_path):
    Image.new("RGB", size, "white").save(tmp_path / "line.png")
    drive(DEEPSEEK, "box", tmp_path / "line.png")
    values = np.fromfile(tmp_path / "line.png.box", np.uint8)
    assert set(np.unique(values)) == {127, 255}
    assert (values == 255).sum() == 3 * max(grids(DEEPSEEK, [size])[0][:2])


def tower(weights, pixels):
    """The aligner's output, [rows][columns][96], from whole matrices in f64."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def rotated(heads):
        first, second = np.split(heads, 2, -1)
        turned = (first + 1j * second) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    rows, columns = pixels.shape[0] // 14, pixels.shape[1] // 14
    patches = (pixels / 127.5 - 1).reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3)
    x = linear("vision.patch_embed.proj", patches.reshape(rows * columns, -1))
    places = np.indices((rows, columns)).reshape(2, -1).T
    angles = (places[..., None] * 10000 ** -(np.arange(4) / 4)).reshape(len(x), -1)
    for block in ("vision.blocks.0", "vision.blocks.1"):
        qkv = linear(f"{block}.attn.wqkv", norm(f"{block}.norm1", x))
        q, k, v = qkv.reshape(len(x), 3, 2, 16).transpose(1, 2, 0, 3)
        shares = np.exp(rotated(q) @ rotated(k).transpose(0, 2, 1) / 4)
        heads = shares @ v / shares.sum(-1, keepdims=True)
        x = x + linear(f"{block}.attn.wo", heads.transpose(1, 0, 2).reshape(x.shape))
        gate, up = np.split(linear(f"{block}.mlp.w1", norm(f"{block}.norm2", x)), 2, -1)
        x = x + linear(f"{block}.mlp.w2", gate / (1 + np.exp(-gate)) * up)
    grid = norm("vision.norm", x).reshape(rows, columns, 32)
    grid = np.pad(grid, [(0, -rows % 3), (0, -columns % 3), (0, 0)])
    cells = grid.reshape(len(grid) // 3, 3, -1, 3, 32).transpose(0, 2, 4, 1, 3)
    inner = linear("aligner.w1", cells.reshape(*cells.shape[:2], -1))
    return linear("aligner.w2", inner * (1 + np.vectorize(math.erf)(inner / 2**0.5)) / 2)


def assert_span(span, features, weights):
    lines = [np.vstack([row, weights["image_newline"]]) for row in features]
    expected = np.vstack([weights["image_start"], *lines, weights["image_end"]])
    np.testing.assert_allclose(span, expected, rtol=0, atol=TOLERANCE)
    print(f"largest error: {np.abs(span - expected).max():.1e}")


@pytest.mark.parametrize("name", ["image", "small_image"])
def test_features_are_the_vendors(name, weights, tmp_path):
    facts = FACTS[name]
    path = DEEPSEEK / facts["file"]
    features = np.fromfile(DEEPSEEK / f"{path.stem}-features.f32", "<f4")
    features = features.reshape(facts["rows"], facts["columns"], -1)
    assert_span(span_of(DEEPSEEK, shutil.copy(path, tmp_path)), features, weights)
    # This is what makes `tower` a reference for the sizes that the vendor's values lack.
    pixels = padded(Image.open(path), (facts["box_width"], facts["box_height"]))
    np.testing.assert_allclose(tower(weights, pixels), features, rtol=0, atol=2e-5)


@pytest.mark.parametrize("size", [(434, 406), (14, 5600)], ids=str)
def test_features_of_several_tiles(size, weights, tmp_path):
    model = with_vision(tmp_path / "model", {"max_image_tokens": 1024})
    image = noise(np.random.default_rng(2), size)
    image.save(tmp_path / "large.png", compress_level=0)
    assert_span(span_of(model, tmp_path / "large.png"), tower(weights, np.asarray(image)), weights)
