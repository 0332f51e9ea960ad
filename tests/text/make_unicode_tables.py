"""Writes engine/text/tokenizer/unicode_tables.h by probing the `tokenizers` library.

The tables hold where it differs from Unicode 14, which the oldest supported PCRE2 knows. Run this
with Python 3.11, whose unicodedata is of that version, and then clang-format the result.
"""

import unicodedata
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers

TARGET = Path(__file__).resolve().parents[2] / "engine/text/tokenizer/unicode_tables.h"
CHARACTERS = [chr(c) for c in range(0x110000) if unicodedata.category(chr(c)) not in ("Cs", "Co")]
EVERYTHING = "".join(CHARACTERS)


def having(name: str) -> set[str]:
    """The characters to which the library's regular expressions give a property."""
    return set(normalizers.Replace(Regex(rf"\P{{{name}}}+"), "").normalize_str(EVERYTHING))


def stand_ins() -> dict[int, int]:
    han = having("Han")
    found = {}
    for category in {unicodedata.category(c) for c in CHARACTERS} - {"Cn"}:
        members = sorted(having(category))
        old = {}
        # The lowest is in an ancient script and the highest Han is rare: no pattern names either.
        for c in members:
            kind = (len(c.encode()), c in han)
            if unicodedata.category(c) == category and (kind not in old or c in han):
                old[kind] = ord(c)
        for c in members:
            if unicodedata.category(c) != category:
                found[ord(c)] = old[len(c.encode()), c in han]
    return found


def inert() -> dict[int, int]:
    kept = set(normalizers.StripAccents().normalize_str(EVERYTHING))
    decompose = normalizers.NFKD().normalize_str
    return {
        ord(c): 1
        for c in CHARACTERS
        if (unicodedata.category(c)[0] == "M" and c in kept)
        or (unicodedata.decomposition(c) and decompose(c) == c)
    }


def lower_case_steps() -> dict[int, int]:
    lower = normalizers.Lowercase().normalize_str
    return {ord(c): ord(lower(c)) - ord(c) for c in CHARACTERS if lower(c) != c.lower()}


def table(name: str, comment: str, values: dict[int, int]) -> str:
    runs: list[list[int]] = []
    for code, value in sorted(values.items()):
        if runs and runs[-1][1:] == [code - 1, value]:
            runs[-1][1] = code
        else:
            runs.append([code, code, value])
    rows = " ".join(f"{{{first:#x}, {last:#x}, {value:#x}}}," for first, last, value in runs)
    return (
        f"\n/* {comment}: {len(values)} characters. */\n"
        f"static const struct unicode_range {name}[] = {{{rows}}};\n"
    )


def main() -> None:
    assert unicodedata.unidata_version == "14.0.0", "run this with Python 3.11"
    TARGET.write_text(
        f"/* Where `tokenizers` {tokenizers.__version__} differs from Unicode 14.\n"
        " * Written by tests/text/make_unicode_tables.py; only unicode.c includes it. */\n"
        "#pragma once\n\n#include <stdint.h>\n\n"
        "struct unicode_range {uint32_t first, last; int32_t value;};\n"
        + table("stand_ins", "An old character of the same category", stand_ins())
        + table("inert", "Marks and compatibility forms unknown to the normalisers", inert())
        + table("lower_case_steps", "The distance to the lower case", lower_case_steps())
    )


if __name__ == "__main__":
    main()
