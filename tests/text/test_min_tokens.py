"""The count that refuses a long prompt early is never above the real one."""

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from support.text import ask, random_texts, save

TEXTS = [*random_texts(5, 50), " " * 999, "\u1fbe\u0308\u0301" * 99, " " * 999 + "@", "ab" * 99]


@pytest.mark.parametrize("kind", ["plain", "nfc", "strip", "split", "swallow"])
def test_the_bound_holds(tmp_path, kind):
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab", "ÎĲ"]
    merges = [("a", "b"), ("Î", "Ĳ")]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, merges))
    steps = [pre_tokenizers.WhitespaceSplit()] if kind == "split" else []
    steps += [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if kind in ("nfc", "strip"):
        tokenizer.normalizer = normalizers.NFC() if kind == "nfc" else normalizers.Strip()
    if kind == "swallow":
        tokenizer.add_tokens([AddedToken("@", lstrip=True)])
    bounds = ask(save(tokenizer, tmp_path), "min_tokens", TEXTS)
    for text, bound in zip(TEXTS, bounds, strict=True):
        assert bound <= len(tokenizer.encode(text).ids), text
    assert bounds[-1] == {"plain": 99, "nfc": 24}.get(kind, 0)
