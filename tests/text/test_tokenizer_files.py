"""`shimmer tokenize`, and what it makes of broken or unsupported input."""

import copy
import json
import random

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from support.programs import shimmer
from support.text import drive, save, small_tokenizer


def tiny_document():
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, "Ġ": 3}, [("a", "b")]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace("c", "a"), normalizers.Prepend(" ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(r"\s"), "isolated"), pre_tokenizers.ByteLevel()]
    )
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens(["ba"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 4)])
    return json.loads(tokenizer.to_str())


def changed(document, path, value):
    document = parent = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return document


@pytest.mark.parametrize("text", ["", "\ufeff The fox\r\n\0\n"])
def test_stdin_is_taken_as_it_is(text, tmp_path):
    tokenizer = small_tokenizer()
    result = shimmer("tokenize", save(tokenizer, tmp_path), stdin=text)
    assert json.loads(result.stdout) == tokenizer.encode(text).ids


@pytest.mark.parametrize("broken", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf0\x9f"])
def test_invalid_utf8_names_the_byte(broken, tmp_path):
    result = shimmer("tokenize", save(tiny_document(), tmp_path), stdin=b"ab" + broken, code=1)
    assert f"byte 0x{broken[0]:02X} at offset 2" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    text = json.dumps(tiny_document(), ensure_ascii=False, indent=1)
    (tmp_path / "tokenizer.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    expected = Tokenizer.from_str(text).encode("ab<s>", add_special_tokens=False).ids
    assert json.loads(shimmer("tokenize", tmp_path, stdin="ab<s>").stdout) == expected


def test_a_missing_file_is_named(tmp_path):
    assert "tokenizer.json" in shimmer("tokenize", tmp_path, code=1).stderr


REGEX = ("pre_tokenizer", "pretokenizers", 0, "pattern", "Regex")
REFUSED = [
    (("model", "type"), "Unigram", "'Unigram' is not supported"),
    (("model", "byte_fallback"), True, "byte_fallback"),
    (("model", "dropout"), 0.1, "dropout"),
    (("model", "end_of_word_suffix"), "</w>", "end_of_word_suffix"),
    (("model", "vocab", "b"), 10**30, "token 'b'"),
    (("model", "vocab", "b"), "1", "token 'b'"),
    (("model", "vocab", "b"), 0, "two tokens have the id 0"),
    (("model", "merges", 0), "a z", "'a' and 'z'"),
    (("model", "merges", 0), "b a", "'b' and 'a'"),
    (("model", "merges", 0), ["a"], "merge 0 is not a pair"),
    (("added_tokens", 0, "id"), 2**31, "an added token needs"),
    (("added_tokens", 0, "id"), 1, "the id 1 of another token"),
    (("added_tokens", 0, "content"), "x" * 2000, "limit of 1024 bytes"),
    (("normalizer", "type"), "Precompiled", "normalizer 'Precompiled' is not supported"),
    (("normalizer", "normalizers"), [{"type": "NFC"}] * 33, "limit of 32"),
    (("pre_tokenizer", "type"), "Metaspace", "pre_tokenizer 'Metaspace' is not supported"),
    (("pre_tokenizer",), None, "no ByteLevel"),
    (("post_processor", "type"), "RobertaProcessing", "'RobertaProcessing' is not supported"),
    (("decoder",), {"type": "WordPiece"}, "decoder 'WordPiece' is not supported"),
    (REGEX, r"a\w+", r"at '\w+'"),
    (REGEX, r"a\K", r"at '\K'"),
    (REGEX, "a{1,3}+", "a count"),
    (REGEX, "(?m:.)", "a group"),
    (REGEX, "[[:alpha:]]", "a nested class"),
    (REGEX, "(a", "does not compile"),
]


@pytest.mark.parametrize("path, value, message", REFUSED, ids=[case[2] for case in REFUSED])
def test_refused_by_name(path, value, message, tmp_path):
    folder = save(changed(tiny_document(), path, value), tmp_path)
    error = shimmer("tokenize", folder, code=1).stderr
    assert message in error and "tokenizer.json" in error


def test_a_pattern_that_backtracks_without_end_is_stopped(tmp_path):
    folder = save(changed(tiny_document(), REGEX, r"(a|aa)+\p{N}"), tmp_path)
    assert "too costly" in shimmer("tokenize", folder, stdin="a" * 200, code=1).stderr


def paths_in(value, path=()):
    if path:
        yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def test_no_wrong_value_anywhere_crashes(tmp_path):
    document = tiny_document()
    wrong = [None, True, -1, 10**30, 0.5, "", "\0", [], [[]], {}]
    documents = [changed(document, path, value) for path in paths_in(document) for value in wrong]
    rng = random.Random(1)
    pieces = [*"\\[]^(){}|*+?,-a1é$", "&&", "&&[", r"\p{", r"\s", r"\S", r"\u", r"\x{", "(?<="]
    patterns = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(400)]
    documents += [changed(document, REGEX, pattern) for pattern in patterns]
    requests = []
    for index, each in enumerate(documents):
        requests += [{"open": save(each, tmp_path / str(index))}, {"document": "ab é<s>c ba1"}]
    results = drive(requests)
    for opened, ids in zip(results[::2], results[1::2], strict=True):
        assert isinstance(ids, list) if isinstance(opened, int) else "json" in opened["error"]
