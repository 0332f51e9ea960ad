"""Asks transformers, in f32, what a checkpoint should compute."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    ).requires_grad_(False)


def decode_greedily(model: Any, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
    """The greedy tokens, and a row of logits after every token but the last of them."""
    greedy: list[int] = []
    rows = []
    pending, cache = prompt, None
    while len(greedy) < count:
        output = model(torch.tensor([pending]), past_key_values=cache, use_cache=True)
        rows.append(output.logits[0].numpy())
        pending, cache = [int(rows[-1][-1].argmax())], output.past_key_values
        greedy += pending
    return greedy, np.concatenate(rows)


def margin(scores: np.ndarray, rank: int) -> float:
    """The smallest gap, over the rows, between the `rank` best scores and the next."""
    ordered = -np.sort(-scores, axis=-1)
    return float((ordered[:, rank - 1] - ordered[:, rank]).min())


class TopMargin(TorchFunctionMode):  # type: ignore[misc]  # mypy is not shown torch.
    """Watches every `scores.topk(rank)` for the smallest margin, masked scores aside."""

    def __init__(self, rank: int | None) -> None:
        self.rank, self.margin = rank, np.inf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.rank and func is torch.Tensor.topk and args[1:] == (self.rank,):
            scores = args[0].flatten(end_dim=-2).numpy()
            contested = scores[(scores > -1e30).sum(axis=-1) > self.rank]
            if len(contested):
                self.margin = min(self.margin, margin(contested, self.rank))
        return func(*args, **(kwargs or {}))
