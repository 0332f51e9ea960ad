"""`shimmer run --image`, and `/image` in `shimmer chat`."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

from support.checkpoints import (
    DEEPSEEK,
    SMALLEST,
    copy,
    editing_json,
    tokenizer_of,
)
from support.programs import FIXTURES, shimmer
from support.runs import TOLERANCE, assert_same_bits, refusal, run
from support.stores import bank_files, read_index, spread
from support.vision import FACTS, PICTURE, PLACEHOLDER, SMALL_PICTURE, with_vision
from support.workers import storing

START, END = FACTS["span_start"], FACTS["span_start"] + FACTS["span_length"]
TOKENS = FACTS["tokens"][: START + 1] + FACTS["tokens"][END:]
MARK = "<｜deepseek_image｜>"
BOTH = ["--image", PICTURE, "--image", SMALL_PICTURE]
TWO_PLACES = [0, 40, PLACEHOLDER, PLACEHOLDER, 41, 42, 43]


@pytest.fixture(scope="module")
def two_images():
    return run(DEEPSEEK, *BOTH, tokens=TWO_PLACES)


def test_logits_are_the_vendors():
    result = run(DEEPSEEK, "--precise", "--image", PICTURE, tokens=TOKENS, n=1)
    expected = np.fromfile(DEEPSEEK / "image-logits.f32", "<f4").reshape(-1, FACTS["vocab"])
    assert result.report["prompt_tokens"] == FACTS["tokens"]
    np.testing.assert_allclose(result.logits, expected, rtol=0, atol=TOLERANCE)
    print(f"largest error: {np.abs(result.logits - expected).max():.1e}")


def test_raw_text_places_the_image():
    result = run(DEEPSEEK, "--raw", "-p", FACTS["prompt"], "--image", PICTURE, n=1)
    assert result.report["prompt_tokens"] == FACTS["tokens"]


def test_images_come_before_the_message_whose_text_stays_text():
    result = run(DEEPSEEK, "--no-thinking", "-p", f"Why {MARK}?", *BOTH, n=1)
    tokens = result.report["prompt_tokens"]
    assert tokens.count(PLACEHOLDER) == 20 + 17
    text = tokenizer_of(DEEPSEEK).decode(tokens, skip_special_tokens=False)
    assert f"<｜User｜>{MARK * 20}\n\n{MARK * 17}\n\nWhy {MARK}?<｜Assistant｜>" in text


def test_each_image_acts_from_its_own_place(two_images, tmp_path):
    Image.open(SMALL_PICTURE).rotate(180).save(tmp_path / "turned.png")
    other = run(DEEPSEEK, "--image", PICTURE, "--image", tmp_path / "turned.png", tokens=TWO_PLACES)
    same = (other.logits == two_images.logits).all(axis=1)
    assert same.tolist() == [position <= 2 + 20 for position in range(len(same))]


@pytest.mark.parametrize(
    "flags", ["--chunk 1 --threads 3", "--chunk 7 --isa scalar", "--draft on --local-workers 2"]
)
def test_same_bits(two_images, flags):
    assert_same_bits(run(DEEPSEEK, *BOTH, *flags.split(), tokens=TWO_PLACES), two_images)


def test_same_bits_for_an_image_of_several_tiles(tmp_path):
    model = with_vision(tmp_path, {"max_image_tokens": 64, "min_pixels": 90000})
    flags = ["--image", PICTURE, "--tokens", PLACEHOLDER]
    assert_same_bits(run(model, *flags, "--isa", "scalar", "--threads", 3), run(model, *flags))


def test_a_spread_model_sees(two_images, tmp_path):
    with storing(tmp_path, 2) as workers:
        spread(DEEPSEEK, workers)
        assert_same_bits(run("tiny", *BOTH, tokens=TWO_PLACES), two_images)


def test_an_image_reads_no_table(shimmer_home):
    spread(DEEPSEEK, None)
    table = bank_files(shimmer_home / "stores" / "local-1")[7]  # After the seven layers of experts.
    sound = table.read_bytes()
    table.write_bytes(sound[: read_index(table).data_start].ljust(len(sound), b"\0"))
    assert run("tiny", *asking(), n=1).tokens
    assert "is damaged" in refusal("run", "tiny", *asking([PLACEHOLDER, 40]), "-n", 1)


def test_the_context_counts_the_images():
    assert "has 42 tokens" in refusal("run", DEEPSEEK, *asking(TOKENS), "--ctx", 41)


def asking(tokens=(PLACEHOLDER,), image=PICTURE):
    return "--tokens", ",".join(map(str, tokens)), "--image", image


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (asking([1, 2]), "0 image placeholders for 1 image;"),
        (asking([PLACEHOLDER] * 2), "2 image placeholders for 1 image;"),
        (asking(image=DEEPSEEK / "absent.png"), "absent.png: No such file"),
        (asking(image=DEEPSEEK / "config.json"), "PNG or JPEG"),
        (asking(image=DEEPSEEK), "Is a directory"),
    ],
    ids=range(5),
)
def test_bad_requests(arguments, words):
    assert words in refusal("run", DEEPSEEK, *arguments)


def test_an_image_position_cannot_be_typed():
    assert "--tokens" in refusal("run", DEEPSEEK, *asking([PLACEHOLDER, -5]), code=2)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("deepseek_v4", "text alone; leave them out, or use DeepSeek V4.1"),
        ("qwen3_5_moe", "not one that Shimmer runs"),
        ("gguf/deepseek_v41.gguf", "a file of its own, usually mmproj-*.gguf; put that beside"),
    ],
    ids=["text", "other tower", "gguf"],
)
def test_a_model_that_cannot_see_says_why(model, words):
    assert words in refusal("run", FIXTURES / model, "-p", "What is it?", "--image", PICTURE)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("patch_size", 0, "vision_config: patch_size must be"),
        ("downsample_ratio", None, "downsample_ratio is missing"),
        ("num_attention_heads", 64, "multiple of 4"),
        ("max_image_tokens", 3, "at least 4"),
        ("rope_theta", 1e-300, "at least 1"),
        ("max_wh_ratio", 8, "must be null"),
        ("num_hidden_layers", 3, "lack the tensor vision.blocks.2."),
        ("intermediate_size", 40, "vision.blocks.0.mlp.w1.weight"),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_a_damaged_tower_is_named(key, value, words, tmp_path):
    message = refusal("run", with_vision(tmp_path, {key: value}), *asking())
    assert "restored from the official checkpoint" in message
    assert words in message


def test_text_needs_no_tower(tmp_path):
    with editing_json(copy(DEEPSEEK, tmp_path) / "config.json") as config:
        config["image_token_id"] = 512
    assert "image_token_id must be" in refusal("run", tmp_path, *asking())
    assert_same_bits(run(tmp_path, tokens=TOKENS), run(DEEPSEEK, tokens=TOKENS))


def test_chat_keeps_an_image_until_it_is_cleared(tmp_path):
    flags = ["--no-thinking", "--temp", 0, "-n", 6]
    name = shutil.copy(PICTURE, tmp_path / "my picture.png")
    seen, unseen = (
        shimmer("run", DEEPSEEK, *flags, "-p", "What?", *more).stdout
        for more in (["--image", PICTURE], [])
    )
    assert seen != unseen
    typed = f"/image {name}\nWhat?\nWhy?\n/clear\nWhat?\n/clear\n/image '{name}' \nWhat?\n"
    done = shimmer("chat", DEEPSEEK, *flags, "--verbose", stdin=typed)
    assert done.stdout.startswith(seen)
    assert done.stdout.endswith(unseen + seen)
    counts = re.findall(r"(\d+) of (\d+) prompt tokens computed", done.stderr)
    (_, first), (computed, second) = np.array(counts[:2], int)
    assert second - computed >= first - 8


def test_chat_takes_names_as_they_are_typed_and_dropped(tmp_path):
    flags = ["--no-thinking", "--temp", 0, "-n", 6]
    first, second = shutil.copy(PICTURE, tmp_path / "a b.png"), tmp_path / "c.png"
    shutil.copy(SMALL_PICTURE, second)
    forms = [
        f"\ufeff/image {first}\r\n/image {second}\r",
        f"/image\t{first} \n/image {second} ",
        f"/image '{first}' '{second}' ",
        f"/image {tmp_path}/*.png",
    ]
    typed = "".join(f"{form}\nWhat?\n/clear\n" for form in forms)
    expected = shimmer("run", DEEPSEEK, *flags, "-p", "What?", *BOTH).stdout
    assert shimmer("chat", DEEPSEEK, *flags, stdin=typed).stdout == expected * len(forms)


@pytest.mark.parametrize(
    ("typed", "words"),
    [("${a:?}", "cannot open ${a:?}"), (f"{PICTURE} What?", "the message comes next")],
    ids=["shell", "message"],
)
def test_chat_refuses_what_is_no_file(typed, words):
    assert words in refusal("chat", DEEPSEEK, stdin=f"/image {typed}\n")


def test_run_takes_as_many_images_as_a_prompt_may_have():
    arguments = ["--tokens", 1, *["--image", SMALL_PICTURE] * 256]
    assert "0 image placeholders for 256 images" in refusal("run", DEEPSEEK, *arguments)


def test_chat_says_that_a_model_cannot_see():
    assert "cannot see images" in refusal("chat", SMALLEST, stdin=f"/image {PICTURE}\n")
