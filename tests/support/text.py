"""The text driver, seeded multilingual text, and small tokenizers trained on it."""

import functools
import json
import lzma
import random
import subprocess

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.programs import BUILD, vendor_file

PHRASES = [
    "The quick brown fox doesn't jump; WE'LL see, I'M sure it'ſ fine.",
    "Größe Straße naïve façade İstanbul ıi Ångström ǅ ΟΔΟΣ οδός",
    "Съешь же ещё этих мягких булок",
    "日本語のテキストとカタカナ、漢字かな。ﾊﾟﾝ々〆ー中文，测试！",
    "한국어 각 \u1100\u1161\u11a8 가\u11a7 \u3131\u314f",
    "مرحبا بالعالم ١٢٣٤ שָׁלוֹם",
    "नमस्ते दुनिया १२३४ ภาษาไทยน้ำ বাংলা \u09c7\u09be",
    "Vie\u0323\u0302t e\u0301 a\u0301\u0323 \u212b \u0344 ﬁ ½ ² Ⅷ ㌀ ﷺ Ａ１",
    "😀 👩‍👩‍👧 🇩🇪 ❤️ 🫨 \U0001fae9 \U00031350 \U00010d40 \U00011935\U00011930",
    "def f(x):\n    return x[0]+1234567  # camelCaseHTTP_2\r\n\t}; 2>&1 $3.14",
]
SPACES = [*" \n\t\r\x0b\x1c\x85\xa0\u180e\u2003\u2028\u200b\u3000\ufeff\0", "   ", "\n\n", " \n "]


def random_character(rng):
    code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


def random_texts(seed, count, extras=()):
    """Cuts of the phrases, spaces, any characters and `extras`, joined in any order."""
    rng = random.Random(seed)

    def part():
        roll = rng.random()
        if roll < 0.2 and extras:
            extra = rng.choice(extras)
            return extra if roll < 0.16 else extra[:-1]
        if roll < 0.45:
            return rng.choice(SPACES) * rng.choice([1, 1, 1, 2, 5])
        if roll < 0.6:
            return random_character(rng)
        phrase = rng.choice(PHRASES)
        start = rng.randrange(len(phrase))
        return phrase[start : start + rng.randint(1, 16)]

    return ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]


@functools.cache
def _trained():
    # Trained without splitting, so that merges span every place where a split could go wrong.
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(random_texts(0, 2000), trainer)
    return tokenizer.to_str()


def small_tokenizer():
    """A fresh byte-level BPE tokenizer with no normaliser, no splits and no added tokens."""
    return Tokenizer.from_str(_trained())


def drive(requests):
    """The result of each request; see tests/tools/text_driver.c."""
    data = json.dumps(requests, ensure_ascii=False, default=str).encode()
    done = subprocess.run(
        [BUILD / "tests" / "text_driver"], input=data, capture_output=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(requests)
    return results


def ask(folder, operation, arguments):
    """The results of one operation of the tokenizer in a folder."""
    opened, *results = drive([{"open": folder}, *({operation: each} for each in arguments)])
    assert isinstance(opened, int), opened
    return results


def save(tokenizer, folder):
    """Writes a Tokenizer, or the content of its file, and returns the folder."""
    folder.mkdir(exist_ok=True)
    text = tokenizer.to_str() if isinstance(tokenizer, Tokenizer) else json.dumps(tokenizer)
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")
    return folder


def real_deepseek_tokenizer(folder):
    """Unpacks the vendor's tokenizer.json, and returns the folder."""
    packed = vendor_file("models/deepseek-v41/tokenizer.json.xz")
    (folder / "tokenizer.json").write_bytes(lzma.decompress(packed.read_bytes()))
    return folder
