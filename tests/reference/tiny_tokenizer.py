"""The small tokenizer and chat template that every tiny checkpoint shares."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = ["<|end_of_text|>", "<|turn|>", "<|end_of_turn|>"]
STOP_IDS = [0, 2]
VOCAB = 301

TEMPLATE = """\
{%- for message in messages %}
{{- '<|turn|>' + message.role + '\\n' + message.content + '<|end_of_turn|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|turn|>assistant\\n' }}
{%- endif %}
"""

CORPUS = """\
The user asks and the assistant answers. The system sets the scene.
A model that fits on no single machine can still run on several of them.
Each worker reads its share of the experts, and the sum of their answers is the same every time.
"""


def save_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    assert tokenizer.get_vocab_size() == VOCAB
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[2]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
