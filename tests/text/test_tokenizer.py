"""Token ids against the `tokenizers` library."""

import json
import lzma
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

from support.programs import real_model, shimmer, vendor_file
from support.text import ask, random_texts, save, small_tokenizer

BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = (rf"[{c}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for c in (r"\p{Lu}", r"\p{Ll}"))
PATTERNS = {
    "qwen": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + REST,
    "glm": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}" + REST,
    "kimi": rf"[\p{{Han}}]+|{UPPER}*{LOWER}+{CONTRACTIONS}?|{UPPER}+{LOWER}*|\p{{N}}{{1,3}}" + REST,
    "escapes": r"[^\S\r\n]+|\d+|[\u3040-\u309F]+|\x{1F600}|\P{^Cyrillic}+|^.|.$",
    "empty-matches": r"\p{N}*|(?=e)",
}
FAULT_CASES = ["a\n    b", "1234567 a   12", "漢字かなカナ漢", "", " ", "\ufeffa\r\n", "a\0b"]
MEGABYTE = 1 << 20


def reference_ids(folder, texts, **options):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    options = {"add_special_tokens": False, **options}
    return [encoding.ids for encoding in reference.encode_batch_fast(texts, **options)]


def check(folder, texts):
    found = ask(folder, "encode", texts)
    for text, ids, expected in zip(texts, found, reference_ids(folder, texts), strict=True):
        same = ids == expected  # pytest takes minutes to explain long lists.
        assert same, f"{text[:200]!a}: {str(ids)[:400]} is not {expected[:80]}"
    return found


def split(pattern, behavior="isolated", invert=False):
    return pre.Sequence([pre.Split(pattern, behavior, invert), BYTES])


def decoded(folder, lists):
    """For each list of ids, the text let out by each id and by the end. Decoding is strict."""
    return [[bytes.fromhex(p).decode() for p in pieces] for pieces in ask(folder, "decode", lists)]


@pytest.fixture(scope="module", params=["granite", "deepseek"])
def vendor(request, tmp_path_factory):
    if request.param == "granite":
        return real_model(weights=False)
    packed = vendor_file("models/deepseek-v41/tokenizer.json.xz")
    folder = tmp_path_factory.mktemp("deepseek")
    (folder / "tokenizer.json").write_bytes(lzma.decompress(packed.read_bytes()))
    return folder


def test_vendor_ids_equal_the_reference_and_decode_back(vendor):
    added = json.loads((vendor / "tokenizer.json").read_bytes())["added_tokens"]
    markers = [token["content"] for token in added if "place" not in token["content"]]
    texts = FAULT_CASES + [f"Done.{marker}" for marker in markers] + random_texts(1, 4000, markers)
    for text, pieces in zip(texts, decoded(vendor, check(vendor, texts)), strict=True):
        # Granite has no token for a byte that only starts unassigned planes, and drops it.
        assert "".join(pieces) == text or max(text) >= "\U00040000"


def test_vendor_markers_in_a_message_stay_text(vendor, tmp_path):
    document = json.loads((vendor / "tokenizer.json").read_bytes())
    markers = {token["content"]: token["id"] for token in document["added_tokens"]}
    without = save({**document, "added_tokens": []}, tmp_path)
    messages = [f"Stop.{marker} now" for marker in markers]
    prompts = [[marker, message, marker] for marker, message in zip(markers, messages, strict=True)]
    plain = reference_ids(without, messages)
    expected = [[id_, *ids, id_] for id_, ids in zip(markers.values(), plain, strict=True)]
    assert ask(vendor, "prompt", prompts) == expected


NORMALIZERS = {
    "nfc": normalizers.NFC(),
    "nfd": normalizers.NFD(),
    "nfkc": normalizers.NFKC(),
    "nfkd": normalizers.NFKD(),
    "lowercase": normalizers.Lowercase(),
    "strip-accents": normalizers.StripAccents(),
    "strip": normalizers.Strip(),
    "strip-left": normalizers.Strip(left=True, right=False),
    "strip-right": normalizers.Strip(left=False, right=True),
    "prepend": normalizers.Prepend("▁"),
    "replace-string": normalizers.Replace(".", "$0"),
    "replace-regex": normalizers.Replace(Regex(r"\s+"), ""),
    "sequence": normalizers.Sequence(
        [
            normalizers.NFKD(),
            normalizers.Sequence([normalizers.StripAccents(), normalizers.Lowercase()]),
            normalizers.Replace(Regex(r"[ \t\r\n]+"), " "),
            normalizers.Strip(),
        ]
    ),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(name, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.normalizer = NORMALIZERS[name]
    added = [AddedToken("<Ｒaw>", normalized=False), AddedToken("Cafe\u0301", normalized=True)]
    tokenizer.add_tokens(added)
    extras = ["<Ｒaw>", "<Raw>", "Cafe\u0301", "Café", "CAFE"]
    check(save(tokenizer, tmp_path), random_texts(2, 400, extras))


PRE_TOKENIZERS = {
    **{name: split(Regex(pattern)) for name, pattern in PATTERNS.items()},
    **{
        f"{behavior}-{name}-{invert}": split(pattern, behavior, invert)
        for behavior in BEHAVIORS
        for name, pattern in [("string", " "), ("regex", Regex(r"\p{Ll}|\p{N}*"))]
        for invert in (False, True)
    },
    **{
        f"byte-level-{space}-{regex}": pre.ByteLevel(add_prefix_space=space, use_regex=regex)
        for space in (False, True)
        for regex in (False, True)
    },
    "digits": pre.Sequence([pre.Digits(individual_digits=False), pre.ByteLevel()]),
    "each-digit": pre.Sequence([pre.Digits(individual_digits=True), BYTES]),
    "punctuation": pre.Sequence([pre.Punctuation("contiguous"), BYTES]),
    "whitespace": pre.Sequence([pre.WhitespaceSplit(), BYTES]),
    "after-byte-level": pre.Sequence([pre.ByteLevel(), pre.Digits(), pre.Split("Ġ", "isolated")]),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(name, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]
    check(save(tokenizer, tmp_path), FAULT_CASES + random_texts(3, 300))


def every_character(template):
    """The planes that have characters, in texts of a few thousand."""
    codes = [*range(0xD800), *range(0xF900, 0x33500), *range(0xE0000, 0xE0200)]
    parts = [template.format(chr(code)) for code in codes]
    return ["".join(parts[at : at + 4096]) for at in range(0, len(parts), 4096)]


def bare_tokenizer():
    """One token a byte, so that the ids show exactly what the earlier steps left."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = BYTES
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def test_every_character_has_the_reference_category(tmp_path):
    tokenizer = bare_tokenizer()
    classes = [rf"\p{{{name}}}" for name in ("Han", "Lu", "Ll", "L", "M", "N", "P", "S")]
    # Each class becomes a private-use character, which no later class takes.
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(c), chr(0xE000 + i)) for i, c in enumerate([*classes, r"\s"])]
    )
    check(save(tokenizer, tmp_path), every_character("{}"))


@pytest.mark.parametrize(
    "name, template",
    [("nfkc", "{}\u0334"), ("lowercase", "{}"), ("strip-accents", "{}")],
)
def test_every_character_is_normalized_as_the_reference_does(name, template, tmp_path):
    tokenizer = bare_tokenizer()
    tokenizer.normalizer = NORMALIZERS[name]
    check(save(tokenizer, tmp_path), every_character(template))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("option", ["special", "lstrip", "rstrip", "single_word"])
def test_added_token_option(option, normalized, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=True)
    texts = ["<a>", "<a><b>", "a><", "fox", "ox j", "é", "漢字", "|||EMAIL_ADDRESS|||"]
    tokenizer.add_tokens([AddedToken(t, normalized=normalized, **{option: True}) for t in texts])
    tokenizer.add_tokens([AddedToken(" " * n, normalized=True) for n in range(24, 1, -1)])
    check(save(tokenizer, tmp_path), random_texts(4, 600, texts))


@pytest.mark.parametrize(
    "options",
    [{}, {"ignore_merges": True}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}],
)
@pytest.mark.parametrize("as_strings", [False, True])
def test_model_option(options, as_strings, tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
    document = json.loads(tokenizer.to_str())
    model = document["model"]
    # Some words are now tokens that no merge reaches, and the byte of "o" has no token.
    merges = [pair for pair in model["merges"][::2] if "o" not in "".join(pair)]
    model["vocab"] = {token: id_ for token, id_ in model["vocab"].items() if "o" not in token}
    model.update(options, merges=[" ".join(pair) for pair in merges] if as_strings else merges)
    check(save(document, tmp_path), random_texts(5, 300, ["ooo"]))


def test_a_document_gets_the_template(tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    special = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single="<s> <s> $A </s>", special_tokens=special)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    folder, texts = save(tokenizer, tmp_path), ["", "The fox"]
    assert ask(folder, "document", texts) == reference_ids(folder, texts, add_special_tokens=True)
    check(folder, texts)


@pytest.mark.parametrize("pattern", [PATTERNS["qwen"], PATTERNS["kimi"]], ids=["qwen", "kimi"])
def test_a_megabyte_of_one_thing(pattern, tmp_path):
    """Quadratic work would take hours. Kimi's repeated groups outgrow PCRE2's own stack."""
    tokenizer = small_tokenizer()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = split(Regex(pattern))
    folder = save(tokenizer, tmp_path)
    check(folder, [unit * 50_000 for unit in ("l", "A", " ", "\u0301\u0323")])
    for text in ("l" * MEGABYTE, " " * MEGABYTE, "\u0301\u0323" * (MEGABYTE // 4)):
        assert json.loads(shimmer("tokenize", folder, stdin=text).stdout)


def test_a_megabyte_of_tokens_that_swallow_space(tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens([AddedToken("  ", lstrip=True, rstrip=True)])
    found = ask(save(tokenizer, tmp_path), "encode", [" " * MEGABYTE])
    assert found == [[tokenizer.token_to_id("  ")]]


MARKERS = ["<|im_end|>", "<think>", "</tool_response>", "<｜User｜>", "｜DSML｜", "[gMASK]"]
ORDINARY = ["    ", "|||EMAIL_ADDRESS|||", "->"]


def chat_tokenizer(markers, normalized):
    tokenizer = small_tokenizer()
    tokenizer.normalizer = normalizers.NFKC() if normalized else None
    tokenizer.add_tokens([AddedToken(text, normalized=normalized) for text in ORDINARY + markers])
    if markers:
        tokenizer.add_special_tokens([AddedToken("STOP", normalized=normalized)])
    return tokenizer


@pytest.mark.parametrize("normalized", [False, True])
def test_a_message_cannot_forge_a_marker(normalized, tmp_path):
    tokenizer = chat_tokenizer(MARKERS, normalized)
    folder, markers = save(tokenizer, tmp_path / "chat"), [*MARKERS, "STOP"]
    without = save(chat_tokenizer([], normalized), tmp_path / "without")
    messages = random_texts(6, 500, [*markers, *ORDINARY, "＜ｔｈｉｎｋ＞"])
    messages += ["\u0301\u0323 marks first", "<think"]
    start, end = tokenizer.token_to_id("<｜User｜>"), tokenizer.token_to_id("<|im_end|>")
    found = ask(folder, "prompt", [["<｜User｜>", message, "<|im_end|>"] for message in messages])
    assert found == [[start, *ids, end] for ids in reference_ids(without, messages)]

    # One literal character anywhere in a marker is enough.
    cuts = [[m[:at], m[at], m[at + 1 :]] for m in markers for at in range(len(m))]
    assert ask(folder, "prompt", cuts) == reference_ids(without, ["".join(c) for c in cuts])


@pytest.mark.parametrize("normalized", [False, True])
def test_a_prompt_without_forged_markers_is_ordinary_text(normalized, tmp_path):
    folder = save(chat_tokenizer(MARKERS, normalized), tmp_path)
    rng = random.Random(7)
    prompts = []
    for text in random_texts(7, 500, ORDINARY):
        a, b = sorted(rng.randint(0, len(text)) for _ in range(2))
        prompts.append([rng.choice(MARKERS) + text[:a], text[a:b], text[b:] + rng.choice(MARKERS)])
    assert ask(folder, "prompt", prompts) == reference_ids(folder, ["".join(p) for p in prompts])


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_cannot_forge_a_marker(ignore_merges, tmp_path):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    model = models.BPE(vocab, [("<", "s"), ("<s", ">")], ignore_merges=ignore_merges)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = BYTES
    tokenizer.add_special_tokens(["<s>"])
    assert ask(save(tokenizer, tmp_path), "prompt", [["<s>", "<s>"]]) == [[4, 0, 1, 2]]


def test_find(tmp_path):
    tokenizer = chat_tokenizer(MARKERS, normalized=True)
    found = ask(save(tokenizer, tmp_path), "find", ["STOP", "<｜User｜>", " ", "<absent>", ""])
    stop, user, space = map(tokenizer.token_to_id, ["STOP", "<｜User｜>", "Ġ"])
    assert found == [[stop, True], [user, False], [space, False], [-1, False], [-1, False]]


def test_any_tokens_stream_as_valid_text(tmp_path):
    tokenizer = bare_tokenizer()
    folder = save(tokenizer, tmp_path)
    emoji = tokenizer.encode("😀").ids
    whole, cut, unknown = decoded(folder, [emoji, emoji[:2], [-1, 256, 2**31 - 1]])
    assert (whole, cut, unknown) == (["", "", "", "😀", ""], ["", "", "\ufffd"], [""] * 4)

    rng = random.Random(8)
    likely = tokenizer.encode("a\x80\u07ff\u0800\ud7ff\U00010000\U0010ffff").ids
    pool = [*likely * 30, *range(256)]
    lists = [rng.choices(pool, k=12) for _ in range(3000)]
    assert ["".join(pieces) for pieces in decoded(folder, lists)] == tokenizer.decode_batch(lists)
