"""Gives a tiny checkpoint an MTP head, and computes what the head drafts.

transformers loads no such head, so its decoder layer and output norm are loaded as a model of one
layer, inside transformers' `MtpLayer`. The wiring around that follows vLLM: row i, at position i,
takes the trunk's normed output at i and token i + 1, and a deeper row takes the normed output of
the row before it and its draft.

mtp.json holds `cases`: the `drafts` that follow when `token` is chosen after `position` of the
prompt. mtp-logits.f32 holds their logits, [case][draft][vocab].
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.modeling_layers import MtpLayer

from reference import oracle
from reference.make_fixtures import (
    GREEDY_MARGIN,
    INDEXER_MARGIN,
    ROUTER_MARGIN,
    Tensors,
    save,
    watch_routers,
)

DEPTH = 5
# The drafts after 21 cross GLM's index_topk.
POSITIONS = (0, 9, 21, 40, 62, 74)
ONE_LAYER = {
    "num_hidden_layers": 1,
    "first_k_dense_replace": 0,
    "mlp_layer_types": ["sparse"],
    "indexer_types": ["full"],
}


@dataclass
class Head:
    """Where a family keeps its head. In a name, {} is the number of the trunk's layers."""

    layer: str
    embedding_norm: str
    hidden_norm: str
    projection: str
    output_norm: str
    zeroes_first_embedding: bool
    trunk: str = "model."

    def name(self, part: str, config: dict[str, Any]) -> str:
        return part.format(config.get("text_config", config)["num_hidden_layers"])


def appended_layer(output_norm: str) -> Head:
    layer = "model.layers.{}."
    parts = (f"{layer}{part}.weight" for part in ("enorm", "hnorm", "eh_proj", output_norm))
    embedding_norm, hidden_norm, projection, output_norm = parts
    return Head(layer, embedding_norm, hidden_norm, projection, output_norm, True)


def under(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}


def shuffled(values: torch.Tensor) -> torch.Tensor:
    return values.flatten()[torch.randperm(values.numel())].view_as(values)


def random_layer(head: Head, trunk: Tensors, config: dict[str, Any]) -> Tensors:
    """The head's decoder layer: each tensor has the values of its last namesake, shuffled."""
    n_layers = config.get("text_config", config)["num_hidden_layers"]
    layers = [under(trunk, f"{head.trunk}layers.{i}.") for i in range(n_layers)]
    # GLM's head has an indexer even if the trunk's last layer borrows one.
    indexer = {name: values for name, values in layers[0].items() if ".indexer." in name}
    prefix = head.name(head.layer, config)
    return {prefix + name: shuffled(each) for name, each in sorted((indexer | layers[-1]).items())}


def random_ends(head: Head, trunk: Tensors, config: dict[str, Any]) -> Tensors:
    """What stands before and after the layer."""
    like = trunk[f"{head.trunk}norm.weight"]
    width = len(like)
    norms = (head.embedding_norm, head.hidden_norm, head.output_norm)
    ends = {name: torch.empty(width).uniform_(0.5, 1.5) for name in norms}
    ends[head.projection] = torch.randn(width, 2 * width) * (2 * width) ** -0.5
    return {head.name(part, config): values.to(like.dtype) for part, values in ends.items()}


def load(tensors: Tensors, config: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        save(Path(scratch), tensors, config)
        return oracle.load(Path(scratch))


class Block(torch.nn.Module):  # type: ignore[misc]  # mypy is not shown torch.
    """A model of one layer, which makes its own masks and rotations, as `MtpLayer` calls it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, states: Any, past_key_values: Any, **_: Any) -> Any:
        output = self.model(inputs_embeds=states, past_key_values=past_key_values, use_cache=True)
        return output.last_hidden_state


class Drafter:
    def __init__(self, head: Head, tensors: Tensors, config: dict[str, Any]) -> None:
        def named(part: str) -> torch.Tensor:
            return tensors[head.name(part, config)]

        layer = under(tensors, head.name(head.layer, config))
        alone = {name: each for name, each in tensors.items() if "layers." not in name}
        alone |= {f"{head.trunk}layers.0.{name}": each for name, each in layer.items()}
        alone[f"{head.trunk}norm.weight"] = named(head.output_norm).clone()
        small = json.loads(json.dumps(config))
        text = small.get("text_config", small)
        text.update(ONE_LAYER)
        if "layer_types" in text:
            text["layer_types"] = text["layer_types"][-1:]
        self.head, self.model = head, load(alone, small)

        body = self.model.model
        self.layer = MtpLayer(body.config, lambda *_: Block(body), type(body.norm), 0, False)
        self.layer.requires_grad_(False)
        self.layer.enorm.weight.copy_(named(head.embedding_norm))
        self.layer.hnorm.weight.copy_(named(head.hidden_norm))
        self.layer.eh_proj.weight.copy_(named(head.projection))

        self.selection = None
        if config.get("index_share_for_mtp_iteration"):
            body.layers[0].self_attn.indexer.register_forward_hook(self.keep_first_selection)

    def keep_first_selection(self, _module: Any, _inputs: Any, selection: Any) -> Any:
        """Deeper rows attend to what the first draft's row chose, and so not to themselves."""
        if self.selection is None:
            self.selection = selection[:, -1:]
            return selection
        return self.selection

    def draft(self, states: Any, following: list[int]) -> np.ndarray:
        """The logits of each draft, from the trunk's outputs and the token after each of them."""
        self.selection = None
        cache = DynamicCache(config=self.model.config)
        embed = self.model.model.embed_tokens
        embeddings = embed(torch.tensor([following]))
        if self.head.zeroes_first_embedding:
            embeddings[:, 0] = 0
        rows = []
        for _ in range(DEPTH):
            states = self.layer(embeddings, states, None, None, None, cache)[:, -1:]
            rows.append(self.model.lm_head(states))
            embeddings = embed(rows[-1].argmax(dim=-1))
        return np.asarray(torch.cat(rows, dim=1)[0])


def add_head(
    folder: Path,
    head: Head,
    trunk: Tensors,
    config: dict[str, Any],
    quantise: Callable[[Tensors], tuple[Tensors, Tensors]],
) -> Tensors:
    """Draws heads until one makes no close choice. Writes its reference, and returns it as stored.

    `quantise` gives tensors as they are stored, and as they are meant.
    """
    prompt = json.loads((folder / "reference.json").read_text())["tokens"]
    model = load(trunk, config)
    states = model.model(torch.tensor([prompt])).last_hidden_state
    chosen = model.lm_head(states)[0].argmax(dim=-1).tolist()
    for seed in range(200):
        torch.manual_seed(seed)
        stored, meant = quantise(random_layer(head, trunk, config))
        ends = random_ends(head, trunk, config)
        drafter = Drafter(head, trunk | meant | ends, config)
        scores = watch_routers(drafter.model)
        with oracle.TopMargin(config.get("index_topk")) as indexer:
            logits = np.stack(
                [
                    drafter.draft(states[:, : p + 1], [*prompt[1 : p + 1], chosen[p]])
                    for p in POSITIONS
                ]
            )
        if (
            oracle.margin(np.concatenate(scores), model.config.num_experts_per_tok) > ROUTER_MARGIN
            and indexer.margin > INDEXER_MARGIN
            and oracle.margin(np.concatenate(logits), 1) > GREEDY_MARGIN
        ):
            break
    else:
        raise SystemExit(f"{folder}: no head has safe margins")
    cases = [
        {"position": p, "token": chosen[p], "drafts": rows.argmax(axis=-1).tolist()}
        for p, rows in zip(POSITIONS, logits, strict=True)
    ]
    (folder / "mtp.json").write_text(json.dumps({"cases": cases}) + "\n")
    logits.astype("<f4").tofile(folder / "mtp-logits.f32")
    print(f"{folder.name}: head seed {seed}, deviation {logits.std():.2f}")
    return stored | ends
