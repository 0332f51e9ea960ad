"""A tiny checkpoint that says what a test wants, token by token.

    model = scripted_model(folder, {"greet": ["Hel", "lo!"]})

A chat whose last message is "greet" gets those two tokens and then the end of the turn, and so does
the plain prompt `cue("greet")`. With `enable_thinking`, the prompt opens the reasoning first. The
template spells tool calls as Qwen3 does.

The layers add nothing, and each token's embedding points at the next one's logit. So a piece has
one successor in all the scripts together: to say a text twice, cut it differently. Off its scripts
the model ends its turn or, where it may not, closes a JSON value as soon as it can.
"""

import itertools

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from support.checkpoints import SMALLEST, copy, editing_json, editing_tensors

END = "<|end_of_turn|>"
FALLBACKS = [END, '"', "}", "]", ",", ":", "1"]
CALL_TAGS = ("<tool_call>", "</tool_call>")
TEMPLATE = r"""
{%- if tools %}{{ '<|turn|>tools\n' }}{{ tools | tojson }}{{ '<|end_of_turn|>' }}{% endif %}
{%- if reasoning_effort %}{{ 'effort: ' ~ reasoning_effort }}{% endif %}
{%- for message in messages %}
{{- '<|turn|>' + message.role + '\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
{%- endfor %}
{{- '<|end_of_turn|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|turn|>assistant\n' }}
{%- for name in NAMES if name == messages[-1].content %}{{ 'cue:' + name + ';' }}{% endfor %}
{{- '<think>' if enable_thinking else '' }}
{%- endif %}
"""


def cue(name):
    return f"cue:{name};"


def _spelled(piece):
    """A piece in the alphabet of byte-level vocabularies."""
    plain = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    moved = [byte for byte in range(256) if byte not in plain]
    data = piece.encode() if isinstance(piece, str) else piece
    return "".join(chr(byte if byte in plain else 256 + moved.index(byte)) for byte in data)


def _tokenizer(scripts, opener, added, special):
    whole = {*added, *special}
    pieces = [_spelled(p) for script in scripts.values() for p in script if p not in whole]
    words = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *pieces])
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END, "<|turn|>", *special])
    added = [*added, *(cue(name) + ending for name in scripts for ending in ("", opener))]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in added])
    return tokenizer


def _successors(scripts, tokenizer, opener):
    successors = {}
    whole = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for name, script in scripts.items():
        for start in (cue(name), cue(name) + opener):
            chain = [start, *(p if p in whole else _spelled(p) for p in script), END]
            for before, after in itertools.pairwise(map(tokenizer.token_to_id, chain)):
                known = successors.setdefault(before, after)
                assert known == after, f"{tokenizer.id_to_token(before)!r} has two successors"
    return successors


def scripted_model(
    target, scripts, template=TEMPLATE, opener="<think>", added=CALL_TAGS, special=()
):
    """`scripts` gives each name's pieces, as text or bytes. Returns the folder.

    Another `template` brings its `opener` of reasoning, and its `added` and `special` tokens.
    """
    tokenizer = _tokenizer(scripts, opener, added, special)
    successors = _successors(scripts, tokenizer, opener)
    vocab, hidden = tokenizer.get_vocab_size(), (len(successors) // 32 + 1) * 32
    tokenizer.save(str(copy(SMALLEST, target) / "tokenizer.json"))
    (target / "chat_template.jinja").write_text(template.replace("NAMES", repr(list(scripts))))
    (target / "generation_config.json").unlink()
    with editing_json(target / "config.json") as config:
        sizes = {config["hidden_size"]: hidden, config["vocab_size"]: vocab}
        config.update(hidden_size=hidden, vocab_size=vocab, max_position_embeddings=4096)
        config.update(eos_token_id=tokenizer.token_to_id(END))
    with editing_tensors(target) as tensors:
        for name, tensor in tensors.items():
            tensors[name] = np.zeros([sizes.get(size, size) for size in tensor.shape], np.float32)
        tensors["model.norm.weight"][:] = hidden**-0.5
        embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        embedding[:, -1] = 1
        for rank, piece in enumerate(FALLBACKS):
            head[tokenizer.token_to_id(piece)] = 20 - rank
        for state, (before, after) in enumerate(successors.items()):
            embedding[before] = np.arange(hidden) == state
            head[after, state] = 50
    return target
