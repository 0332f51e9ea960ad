"""tiktoken.model, against the tiktoken library and the vendor's recorded ids."""

import base64
import json
import random
import shutil

import pytest
import tiktoken

from support.programs import FIXTURES, shimmer, vendor_file
from support.runs import refusal
from support.text import ask, random_texts

TINY = FIXTURES / "kimi-k3"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, TAIL = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
PATTERN = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{TAIL}|{LEAD}{UPPER}+{LOWER}*{TAIL}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def library(folder):
    lines = map(str.split, (folder / "tiktoken.model").read_text().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    named = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    special = {
        named.get(str(id_), {"content": f"<|reserved_token_{id_}|>"})["content"]: id_
        for id_ in range(len(ranks), len(ranks) + 256)
    }
    return tiktoken.Encoding("kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=special)


@pytest.fixture(params=["tiny", "real"])
def folder(request):
    return TINY if request.param == "tiny" else vendor_file("models/kimi-k3")


@pytest.fixture
def editable(tmp_path):
    for name in ("tiktoken.model", "tokenizer_config.json"):
        shutil.copyfile(TINY / name, tmp_path / name)
    return tmp_path / "tiktoken.model"


def assert_same_ids(folder, texts):
    encoding = library(folder)
    for text, ids in zip(texts, ask(folder, "encode", texts), strict=True):
        assert ids == encoding.encode(text, allowed_special="all"), ascii(text)


def test_the_vendors_vectors():
    path = vendor_file("models/kimi-k3/tokenizer-vectors.json")
    cases = json.loads(path.read_text())["cases"]
    prompts = [["", case["text"]] for case in cases]
    assert ask(path.parent, "prompt", prompts) == [case["ids"] for case in cases]


def test_random_text_equals_the_library(folder):
    extras = ["<|open|>", "[EOS]", "<|reserved_token_600|>", "<|reserved_token_163700|>"]
    assert_same_ids(folder, random_texts(5, 4000, extras))


def test_any_neighbours_that_spell_a_token_join(editable):
    """With ranks in no order, no list of merges with one pair for each token gives these ids."""
    rng = random.Random(3)
    words = set()
    while len(words) < 256:
        words.add("".join(rng.choices("abc", k=rng.randint(2, 6))))
    tokens = [bytes([byte]) for byte in range(256)] + [word.encode() for word in sorted(words)]
    rng.shuffle(tokens)
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    editable.write_text("".join(lines))
    texts = ["".join(rng.choices("abc", k=rng.randrange(200))) for _ in range(500)]
    assert_same_ids(editable.parent, texts)


@pytest.mark.parametrize(
    "parts",
    [
        ["so " + "x" * 24_999 + "t", "he end"],
        ["a " + "é" * 24_999 + "t", "he"],
        ["a" + "\x1c " * 12_500, "  the"],
        ["the " * 99_999 + "so t", "he end"],
    ],
    ids=["run", "characters", "spaces", "part"],
)
def test_long_text_is_cut_as_the_vendor_cuts_it(parts):
    encoding = library(TINY)
    expected = [id_ for part in parts for id_ in encoding.encode(part)]
    assert ask(TINY, "encode", ["".join(parts)]) == [expected]


def test_tags_are_control_tokens_whatever_the_config_says():
    assert ask(TINY, "find", ["<|open|>"]) == [[515, True]]
    assert ask(TINY, "prompt", [["<|sep|>", "<|sep|>"]]) == [
        [517, *library(TINY).encode_ordinary("<|sep|>")]
    ]


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(editable, codec):
    editable.write_bytes(editable.read_text().replace("\n", "\r\n").encode(codec))
    done = shimmer("tokenize", editable.parent, stdin="the end")
    assert json.loads(done.stdout) == library(TINY).encode("the end")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "", "has no token"),
        (lambda text: text[: text.rindex(" ")], "line 512"),
        (lambda text: text.replace("Ig== 1", "I!== 1"), "line 2"),
        (lambda text: text.replace("Ig== 1", "Ig== 0"), "two tokens"),
        (lambda text: text.replace("Ig== 1", "Ig== " + "9" * 30), "line 2"),
        (lambda text: text.replace("Ig== 1\n", ""), "511 tokens"),
        (lambda text: "".join(text.splitlines(True)[:400]), "download both files again"),
        (lambda text: "A" * 8000 + " 0\n", "3072 bytes"),
    ],
)
def test_a_damaged_file_is_refused(editable, change, words):
    editable.write_text(change(editable.read_text()))
    message = refusal("tokenize", editable.parent)
    assert words in message
    assert "tiktoken.model" in message


def test_special_tokens_need_their_names(editable):
    (editable.parent / "tokenizer_config.json").unlink()
    assert "tokenizer_config.json" in refusal("tokenize", editable.parent)
