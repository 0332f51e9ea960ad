"""Writes a hy_v3 checkpoint whose answer never repeats, and whose MTP head knows a part of it."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench import synthetic
from bench.synthetic import VOCAB, Widths

# Those of the real small model, but for twice its experts.
WIDTHS = Widths(1024, 512, 8)
LAYERS, EXPERTS = 24, 64


def write_model(folder: Path, known_share: float) -> Path:
    """Each token is followed by the next id. The head turns the embeddings of the tokens that it
    does not know against themselves, and is then both wrong and unsure."""
    hidden = WIDTHS.hidden
    shapes = synthetic.shapes_of(WIDTHS, LAYERS + 1, EXPERTS)
    for layer in range(LAYERS + 1):
        shapes[f"model.layers.{layer}.mlp.e_score_correction_bias"] = (EXPERTS,)
    head = f"model.layers.{LAYERS}."
    shapes |= {f"{head}{name}.weight": (hidden,) for name in ("enorm", "hnorm", "final_layernorm")}
    shapes[f"{head}eh_proj.weight"] = (hidden, 2 * hidden)

    random = np.random.default_rng(1)
    signs = np.repeat([1, -1], hidden // 2)
    is_known = random.random((VOCAB, 1)) < known_share
    embedding = 10 * random.standard_normal((VOCAB, hidden)) * (is_known == (signs > 0))
    given: dict[str, NDArray[np.float64]] = {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": np.roll(embedding, 1, axis=0) / hidden,
        f"{head}eh_proj.weight": np.hstack([10 * np.diag(signs), np.zeros((hidden, hidden))]),
    }
    config = synthetic.config_of(WIDTHS, LAYERS, EXPERTS) | {
        "model_type": "hy_v3",
        "first_k_dense_replace": 0,
        "num_shared_experts": 0,
        "router_scaling_factor": 1.0,
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    synthetic.write_tensors(folder, shapes, "bf16", given)
    return folder
