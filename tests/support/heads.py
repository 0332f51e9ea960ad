"""Checkpoints with a draft head of their own, and what it drafts."""

import json
import os
import subprocess

import numpy as np

from support.checkpoints import copy, editing_tensors, join_shard, shards, split_shard
from support.programs import BUILD, FIXTURES, WORKER
from support.runs import ids

EXTRAS = "mtp.", "vision.", "aligner.", "image_"  # How V4.1's head and tower are named.
WITH_HEADS = [FIXTURES / name for name in ("hy_v3", "glm_moe_dsa", "qwen3_5_moe", "deepseek_v41")]


def draft(model, chunk, tokens, cases, logits_path):
    """For each case's `position` and `token`, the head's `drafts` and `confidence`.

    A case that is a string is one of the driver's other commands.
    """
    command = [BUILD / "tests" / "head_driver", model, chunk, ids(tokens), logits_path]
    command += [c if isinstance(c, str) else f"{c['position']}:{c['token']}" for c in cases]
    env = os.environ | {"PATH": str(WORKER.parent)}
    done = subprocess.run(
        list(map(str, command)), capture_output=True, timeout=120, check=False, env=env
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def without(fixture, target, *prefixes):
    """A copy in which the tensors that begin so go by names that nothing looks for."""
    for path in shards(copy(fixture, target)):
        text, data = split_shard(path)
        header = {
            ("unused." if name.startswith(prefixes) else "") + name: tensor
            for name, tensor in json.loads(text).items()
        }
        join_shard(path, json.dumps(header).encode(), data)
    for index in target.glob("*.index.json"):
        text = index.read_text()
        for prefix in prefixes:
            text = text.replace(f'"{prefix}', f'"unused.{prefix}')
        index.write_text(text)
    return target


def foreseeing(target, script, misses=()):
    """A Hy3 that answers with `script`, a list of distinct ids, and whose head knows what follows
    each of them but the `misses`. Its layers add nothing."""
    with editing_tensors(copy(FIXTURES / "hy_v3-fused", target)) as tensors:
        for name, tensor in list(tensors.items()):
            tensor[...] = 0
            if name.startswith("model.layers.2."):
                tensors[name.replace(".2.", ".3.")] = tensor.copy()
        hidden = len(tensors["model.norm.weight"])
        axes = np.eye(hidden, dtype=np.float32)
        for name in "norm", "layers.3.enorm", "layers.3.hnorm", "layers.3.final_layernorm":
            tensors[f"model.{name}.weight"] = np.ones(hidden, np.float32)
        tensors["model.embed_tokens.weight"][script[:-1]] = axes[: len(script) - 1]
        tensors["lm_head.weight"][script[1:]] = 10 * axes[: len(script) - 1]
        projection = tensors["model.layers.3.eh_proj.weight"] = np.hstack([axes, 0 * axes])
        projection[[script.index(token) for token in misses]] *= -1
    return target
