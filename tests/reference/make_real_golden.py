"""Records what transformers computes, in f32, for the real small model.

    cd tests && python -m reference.make_real_golden [--compare]

All the logits would take 60 MB, so each row keeps its highest few and a seeded sample of the rest.
--compare writes nothing, and holds every logit of `shimmer run --precise` to transformers.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from reference import oracle
from support.programs import FIXTURES, real_model
from support.runs import TOLERANCE, run

GOLDEN = FIXTURES / "real-model"
GREEDY_TOKENS = 32
TOP_COLUMNS = 8
SAMPLED_COLUMNS = 24

# A system message replaces the template's own, which holds today's date.
QUESTION = [
    {"role": "system", "content": "You are a patient teacher."},
    {"role": "user", "content": "Why is the sky blue, and why are sunsets red?"},
]
CODE = 'def merge_sorted(left, right):\n    """Merges two sorted lists into one."""\n'
LANGUAGES = "Français : Le chat dort au soleil. 日本語: 猫は日なたで寝ています。 Deutsch:"


def answers() -> Iterator[tuple[str, dict[str, Any], np.ndarray]]:
    folder = real_model()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = oracle.load(folder)
    question = tokenizer.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True)
    for name, text in {"question": question, "code": CODE, "languages": LANGUAGES}.items():
        tokens = tokenizer.encode(text, add_special_tokens=False)
        greedy, logits = oracle.decode_greedily(model, tokens, GREEDY_TOKENS)
        closest = oracle.margin(logits[len(tokens) - 1 :], 1)
        print(f"{name}: {tokenizer.decode(greedy)!r}, closest choice {closest:.4f}")
        yield name, {"prompt": text, "tokens": tokens, "greedy": greedy}, logits


def record() -> None:
    GOLDEN.mkdir(exist_ok=True)
    random = np.random.default_rng(1)
    for name, answer, logits in answers():
        rows, vocab = logits.shape
        top = np.argsort(-logits, axis=1)[:, :TOP_COLUMNS]
        columns = np.hstack([top, random.integers(vocab, size=(rows, SAMPLED_COLUMNS))])
        kept = np.take_along_axis(logits, columns, axis=1)
        np.savez(GOLDEN / f"{name}.npz", columns=columns.astype("<i4"), logits=kept)
        (GOLDEN / f"{name}.json").write_text(json.dumps(answer) + "\n")


def compare() -> bool:
    agree = True
    for name, answer, logits in list(answers()):  # Lets go of the model before shimmer starts.
        ours = run(real_model(), "--precise", tokens=answer["tokens"], n=GREEDY_TOKENS)
        difference = np.abs(ours.logits - logits).max()
        equal = ours.tokens == answer["greedy"]
        print(f"{name}: {logits.size} logits within {difference:.2e}, same tokens: {equal}")
        agree = agree and equal and difference <= TOLERANCE
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description="Records the real model's expected logits.")
    parser.add_argument("--compare", action="store_true", help="compare every logit instead")
    if not parser.parse_args().compare:
        record()
    elif not compare():
        raise SystemExit("shimmer and transformers disagree")


if __name__ == "__main__":
    main()
