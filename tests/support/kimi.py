"""Kimi K3 in f64 NumPy, for shapes that the vendor's fixture does not have.

It is held to that fixture's logits. Unlike the engine, it expands keys and values, and computes a
whole sequence at once.
"""

import json

import numpy as np

from support.checkpoints import join_shard, shards, split_shard
from support.programs import FIXTURES

KIMI = FIXTURES / "kimi-k3"
MODEL = "language_model.model."
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
DTYPES = {"BF16": "<u2", "F32": "<f4", "U8": "u1"}


class Weights:
    """A checkpoint's tensors. With a seed, those that are asked for are made up.

    With `int8`, what meets an MXFP4 matrix is rounded to int8 in blocks of 32.
    """

    def __init__(self, folder=None, seed=None, int8=False):
        self.tensors, self.int8 = {}, int8
        self.random = None if seed is None else np.random.default_rng(seed)
        for path in shards(folder) if folder else []:
            header, data = split_shard(path)
            for name, entry in json.loads(header).items():
                if name != "__metadata__":
                    stored = data[slice(*entry["data_offsets"])]
                    self.tensors[name] = np.frombuffer(stored, DTYPES[entry["dtype"]])

    def values(self, name, *shape, mean=0.0, spread=1.0, dtype="BF16"):
        if self.random and name not in self.tensors:
            made = self.random.normal(mean, spread, shape).astype("<f4")
            self.tensors[name] = made if dtype == "F32" else (made.view("<u4") >> 16).astype("<u2")
        stored = self.tensors[name].ravel()[: np.prod(shape)]
        if stored.dtype == "<u2":
            stored = (stored.astype("<u4") << 16).view("<f4")
        return stored.astype(float).reshape(shape)

    def project(self, name, x, rows, gain=1.0):
        cols = x.shape[-1]
        return x @ self.values(f"{name}.weight", rows, cols, spread=gain / cols**0.5).T

    def project_mxfp4(self, name, x, rows, gain=1.0):
        cols, packed, scale = x.shape[-1], f"{name}.weight_packed", f"{name}.weight_scale"
        if self.random and packed not in self.tensors:
            usual = 127 + round(np.log2(gain / 3 / cols**0.5))
            self.tensors[packed] = self.random.integers(0, 256, (rows, cols // 2), "u1")
            self.tensors[scale] = self.random.integers(
                usual - 1, usual + 2, (rows, cols // 32), "u1"
            )
        if self.int8:
            blocks = x.reshape(-1, 32)
            step = np.abs(blocks).max(axis=1, keepdims=True) / 127
            x = (np.rint(blocks / step) * step).reshape(x.shape)
        codes = self.tensors[packed].ravel()
        values = E2M1[np.stack([codes & 15, codes >> 4], axis=-1)].reshape(-1, 32)
        powers = self.tensors[scale].reshape(-1, 1).astype(float) - 127
        return x @ (values * 2**powers).reshape(rows, cols).T

    def norm(self, name, x, eps):
        weight = self.values(f"{name}.weight", x.shape[-1], mean=1, spread=0.2)
        return weight * x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)

    def save(self, path):
        header, data = {}, b""
        for name, tensor in self.tensors.items():
            dtype = next(key for key, code in DTYPES.items() if tensor.dtype == code)
            span = [len(data), len(data) + tensor.nbytes]
            header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": span}
            data += tensor.tobytes()
        join_shard(path, json.dumps(header).encode(), data)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


def kda(config, w, at, x):
    linear = config["linear_attn_config"]
    heads, dim, taps = linear["num_heads"], linear["head_dim"], linear["short_conv_kernel_size"]
    width, count = heads * dim, len(x)

    def convolved(letter):
        u = np.pad(w.project(f"{at}{letter}_proj", x, width), ((taps - 1, 0), (0, 0)))
        kernel = w.values(f"{at}{letter}_conv1d.weight", width, 1, taps, spread=0.5, dtype="F32")
        y = sum(kernel[:, 0, tap] * u[tap : tap + count] for tap in range(taps))
        return (y * sigmoid(y)).reshape(count, heads, dim)

    def unit(y):
        return y / np.sqrt((y * y).sum(-1, keepdims=True) + 1e-6)

    q, k, v = unit(convolved("q")) / dim**0.5, unit(convolved("k")), convolved("v")
    z = w.project(f"{at}f_b_proj", w.project(f"{at}f_a_proj", x, dim), width)
    z = (z + w.values(f"{at}dt_bias", width, mean=-2, dtype="F32")).reshape(count, heads, dim)
    rates = np.exp(w.values(f"{at}A_log", heads, spread=0.3, dtype="F32"))
    decay = np.exp(linear["gate_lower_bound"] * sigmoid(rates[:, None] * z))
    beta = sigmoid(w.project(f"{at}b_proj", x, heads))
    state, out = np.zeros((heads, dim, dim)), np.zeros_like(v)
    for t in range(count):
        state *= decay[t][:, :, None]
        error = beta[t][:, None] * (v[t] - np.einsum("hi,hij->hj", k[t], state))
        state += k[t][:, :, None] * error[:, None, :]
        out[t] = np.einsum("hi,hij->hj", q[t], state)
    return w.norm(f"{at}o_norm", out, config["rms_norm_eps"]).reshape(count, width)


def mla(config, w, at, x):
    heads, rank, count = config["num_attention_heads"], config["kv_lora_rank"], len(x)
    nope, rope, dim = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    q = w.norm(f"{at}q_a_layernorm", w.project(f"{at}q_a_proj", x, config["q_lora_rank"]), 1e-6)
    q = w.project(f"{at}q_b_proj", q, heads * (nope + rope), gain=2).reshape(count, heads, -1)
    kv = w.project(f"{at}kv_a_proj_with_mqa", x, rank + rope)
    latent, shared = w.norm(f"{at}kv_a_layernorm", kv[:, :rank], 1e-6), kv[:, None, rank:]
    kv = w.project(f"{at}kv_b_proj", latent, heads * (nope + dim)).reshape(count, heads, -1)
    k = np.concatenate([kv[..., :nope], np.repeat(shared, heads, axis=1)], axis=-1)
    scores = np.einsum("thd,shd->hts", q, k) / (nope + rope) ** 0.5
    shares = softmax(np.where(np.tri(count, dtype=bool), scores, -np.inf))
    return np.einsum("hts,shd->thd", shares, kv[..., nope:]).reshape(count, -1)


def ffn(config, project, at, names, x, width):
    gate, up = (project(at + name, x, width, gain=3) for name in names[:2])
    a, b = config["activation_situ_beta"], config["activation_situ_linear_beta"]
    inner = a * np.tanh(gate / a) * sigmoid(gate) * b * np.tanh(up / b)
    return project(at + names[2], inner, x.shape[-1], gain=0.2)


def dense(config, w, at, x, width):
    return ffn(config, w.project, at, ["gate_proj", "up_proj", "down_proj"], x, width)


def top(scores, count):
    return scores >= np.sort(scores)[..., -count, None]


def route(config, w, at, x):
    """Each token's weight for each expert."""
    experts, top_k = config["num_experts"], config["num_experts_per_token"]
    scoring = {"sigmoid": sigmoid, "softmax": softmax}[config["moe_router_activation_func"]]
    scores = scoring(w.project(f"{at}gate", x, experts))
    merits = scores + w.values(
        f"{at}gate.e_score_correction_bias", experts, spread=0.1, dtype="F32"
    )
    groups = merits.reshape(len(x), config["num_expert_group"], -1)
    kept = top(np.sort(groups)[..., -2:].sum(-1), config["topk_group"])
    weights = scores * top(np.where(kept[..., None], groups, -np.inf).reshape(merits.shape), top_k)
    if config["moe_renormalize"] and top_k > 1:
        weights /= weights.sum(-1, keepdims=True) + 1e-20
    return weights * config["routed_scaling_factor"]


def moe(config, w, at, x):
    width = config["moe_intermediate_size"]
    z = w.project(f"{at}routed_expert_down_proj", x, config["routed_expert_hidden_size"])
    project = w.project_mxfp4 if config["quantization_config"] else w.project
    y = sum(
        weight[:, None] * ffn(config, project, f"{at}experts.{e}.", ["w1", "w3", "w2"], z, width)
        for e, weight in enumerate(route(config, w, at, x).T)
    )
    if config["latent_moe_use_norm"]:
        y = w.norm(f"{at}routed_expert_norm", y, config["rms_norm_eps"])
    out = w.project(f"{at}routed_expert_up_proj", y, x.shape[-1])
    if config["num_shared_experts"]:
        out += dense(config, w, f"{at}shared_experts.", x, width * config["num_shared_experts"])
    return out


def attention(config, w, at, x, is_mla):
    out = (mla if is_mla else kda)(config, w, at, x)
    if not is_mla or config["mla_use_output_gate"]:
        out *= sigmoid(w.project(f"{at}g_proj", x, out.shape[-1]))
    return w.project(f"{at}o_proj", out, x.shape[-1])


def forward(config, w, tokens):
    """The logits after each token. `config` is the text_config."""
    eps, vocab = config["rms_norm_eps"], config["vocab_size"]

    def read(sources, at, mix, norm):
        stack = np.stack(sources, axis=1)
        scores = w.project(f"{at}{mix}_res_proj", w.norm(f"{at}{mix}_res_norm", stack, eps), 1)
        return w.norm(at + norm, (softmax(scores[..., 0])[..., None] * stack).sum(1), eps)

    embedding = w.values(f"{MODEL}embed_tokens.weight", vocab, config["hidden_size"])
    blocks, partial = [], embedding[tokens]
    for layer in range(config["num_hidden_layers"]):
        at = f"{MODEL}layers.{layer}."
        x = read([*blocks, partial], at, "self_attention", "input_layernorm")
        if layer % config["attn_res_block_size"] == 0:
            blocks, partial = [*blocks, partial], 0
        is_mla = layer + 1 in config["linear_attn_config"]["full_attn_layers"]
        partial = partial + attention(config, w, f"{at}self_attn.", x, is_mla)
        x = read([*blocks, partial], at, "mlp", "post_attention_layernorm")
        if layer >= config["first_k_dense_replace"] and layer % config["moe_layer_freq"] == 0:
            partial = partial + moe(config, w, f"{at}block_sparse_moe.", x)
        else:
            partial = partial + dense(config, w, f"{at}mlp.", x, config["intermediate_size"])
    x = read([*blocks, partial], MODEL, "output_attn", "norm")
    if config["tie_word_embeddings"]:
        return x @ embedding.T
    return w.project("language_model.lm_head", x, vocab)
