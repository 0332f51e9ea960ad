"""The tiny model that sees, and the pictures that the vendor's code was shown."""

import json

from support.checkpoints import DEEPSEEK, copy, editing_json

FACTS = json.loads((DEEPSEEK / "image.json").read_text())
PICTURE, SMALL_PICTURE = DEEPSEEK / "image.png", DEEPSEEK / "image-small.png"
PLACEHOLDER = 511


def with_vision(target, changes):
    """A copy of the model whose vision_config has other values."""
    with editing_json(copy(DEEPSEEK, target) / "config.json") as config:
        config["vision_config"].update(changes)
    return target
