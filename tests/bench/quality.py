"""What int8 inputs cost on a GGUF: perplexity beside llama.cpp, and divergence from --precise.

    cd tests && python -m bench.quality MODEL.gguf TEXT --llama-perplexity PATH

Like llama.cpp, it scores the second half of each window of 512 tokens.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.programs import shimmer
from support.runs import run

WINDOW = 512


def log_odds(model: Path, tokens: list[int], *flags: str) -> NDArray[np.float64]:
    logits = run(model, *flags, tokens=tokens, n=0, timeout=3600).logits
    logits = logits[WINDOW // 2 : -1].astype(np.float64)
    logits -= logits.max(1, keepdims=True)
    result: NDArray[np.float64] = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return result


def run_llama(options: argparse.Namespace, n_scored: int) -> tuple[float, NDArray[np.float64]]:
    """Its perplexity, and its log-odds at the first `n_scored` positions that it scores."""
    with tempfile.NamedTemporaryFile() as saved:
        command = [options.llama_perplexity, "-m", options.model, "-f", options.text]
        command += ["-c", str(WINDOW), "--chunks", str(options.windows)]
        command += ["--kl-divergence-base", saved.name]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        # After a header and the tokens, each row is a step and a floor, then 16-bit multiples.
        vocab = int(np.fromfile(saved.name, "<i4", 1, offset=12)[0])
        row = np.dtype([("step", "<f4"), ("floor", "<f4"), ("odds", "<u2", vocab + vocab % 2)])
        rows = np.fromfile(saved.name, row, n_scored, offset=20 + 4 * WINDOW * options.windows)
    odds = rows["floor"][:, None] + rows["step"][:, None] * rows["odds"][:, :vocab].astype(float)
    return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1]), odds


def divergence(exact: NDArray[np.float64], odds: NDArray[np.float64]) -> float:
    return float((np.exp(exact) * (exact - odds)).sum(1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--llama-perplexity", type=Path)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--precise-windows", type=int, default=4)
    options = parser.parse_args()
    tokens = json.loads(shimmer("tokenize", options.model, stdin=options.text.read_bytes()).stdout)
    if len(tokens) < options.windows * WINDOW:
        parser.error(f"the text has only {len(tokens)} tokens")
    losses, default, precise = [], [], []
    for index in range(options.windows):
        window = tokens[index * WINDOW :][:WINDOW]
        odds = log_odds(options.model, window)
        losses.append(-odds[np.arange(len(odds)), window[WINDOW // 2 + 1 :]].mean())
        if index < options.precise_windows:
            default.append(odds)
            precise.append(log_odds(options.model, window, "--precise"))
    ours, exact = float(np.exp(np.mean(losses))), np.concatenate(precise)
    print(f"Perplexity over {options.windows * WINDOW} tokens: {ours:.4f}")
    print(f"Mean KL divergence from --precise: {divergence(exact, np.concatenate(default)):.4f}")
    if options.llama_perplexity:
        theirs, odds = run_llama(options, len(exact))
        print(f"llama.cpp's perplexity: {theirs:.4f}; ours is {ours / theirs - 1:+.2%} from it")
        print(f"llama.cpp's divergence from --precise: {divergence(exact, odds):.4f}")


if __name__ == "__main__":
    main()
