"""Writes sampler_golden.json: the probabilities that transformers' logits processors leave.

The processors, and their order, are the ones that generate() itself builds from a config.
"""

import itertools
import json
import random
from pathlib import Path

import torch
import transformers

VOCAB = 32
SETTINGS: dict[str, list[float]] = {
    "temperature": [0.6, 1.7],
    "top_k": [0, 9],
    "top_p": [1.0, 0.8],
    "min_p": [0.0, 0.1],
    "repetition_penalty": [1.0, 1.8],
}
EDGES: list[dict[str, float]] = [
    {"top_k": 1},
    {"top_k": 3},  # The third and the fourth are equal.
    {"top_k": 1000},
    {"top_k": 0, "top_p": 0.0},
    {"top_k": 0, "min_p": 1.0},
    {"top_k": 0, "repetition_penalty": 0.5},
]


def main() -> None:
    rng = random.Random(1)
    logits = [round(rng.gauss(0, 2), 3) for _ in range(VOCAB)]
    ranked = sorted(range(VOCAB), key=lambda i: -logits[i])
    logits[ranked[3]] = logits[ranked[2]]
    history = [ranked[rank] for rank in (0, 5, 0, 20, 31, 1)]
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=VOCAB, n_embd=4, n_layer=1, n_head=1)
    )
    grid = [dict(zip(SETTINGS, v, strict=True)) for v in itertools.product(*SETTINGS.values())]
    cases = []
    for settings in grid + EDGES:
        config = transformers.GenerationConfig(do_sample=True, num_beams=1, **settings)
        processors = model._get_logits_processor(config, len(history), device="cpu")
        scores = processors(torch.tensor([history]), torch.tensor([logits], dtype=torch.float64))
        expected = [float(f"{p:.7g}") or 0 for p in scores[0].softmax(-1).tolist()]
        cases.append(json.dumps({"settings": settings, "probabilities": expected}))
    head = {"transformers": transformers.__version__, "logits": logits, "history": history}
    text = json.dumps(head)[:-1] + ', "cases": [\n' + ",\n".join(cases) + "\n]}\n"
    Path(__file__).with_name("sampler_golden.json").write_text(text)


if __name__ == "__main__":
    main()
