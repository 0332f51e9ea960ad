"""What int8 inputs cost on a GGUF: perplexity beside llama.cpp, and divergence from --precise.

    cd tests && python -m bench.quality MODEL.gguf TEXT --llama-perplexity PATH

Like llama.cpp, it scores the second half of each window of 512 tokens.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.programs import shimmer
from support.runs import run

WINDOW = 512


def log_odds(model: Path, tokens: list[int], *flags: str) -> NDArray[np.float64]:
    logits = run(model, *flags, tokens=tokens, n=0, timeout=3600).logits[:-1].astype(np.float64)
    logits -= logits.max(1, keepdims=True)
    result: NDArray[np.float64] = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return result


def llama_perplexity(options: argparse.Namespace) -> float:
    command = [options.llama_perplexity, "-m", options.model, "-f", options.text]
    command += ["-c", str(WINDOW), "--chunks", str(options.windows)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--llama-perplexity", type=Path)
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--precise-windows", type=int, default=2)
    options = parser.parse_args()
    tokens = json.loads(shimmer("tokenize", options.model, stdin=options.text.read_bytes()).stdout)
    if len(tokens) < options.windows * WINDOW:
        parser.error(f"the text has only {len(tokens)} tokens")
    losses, divergences = [], []
    for index in range(options.windows):
        window = tokens[index * WINDOW :][:WINDOW]
        odds = log_odds(options.model, window)
        losses.append(-odds[np.arange(WINDOW - 1), window[1:]][WINDOW // 2 :].mean())
        if index < options.precise_windows:
            exact = log_odds(options.model, window, "--precise")
            divergences.append((np.exp(exact) * (exact - odds)).sum(1).mean())
    ours = float(np.exp(np.mean(losses)))
    print(f"Perplexity over {options.windows * WINDOW} tokens: {ours:.4f}")
    print(f"Mean KL divergence from --precise: {np.mean(divergences):.4f}", flush=True)
    if options.llama_perplexity:
        theirs = llama_perplexity(options)
        print(f"llama.cpp's perplexity: {theirs:.4f}; ours is {ours / theirs - 1:+.2%} from it")


if __name__ == "__main__":
    main()
