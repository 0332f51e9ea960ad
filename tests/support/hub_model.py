"""A repository for the download tests. Its files have the right names, and noise for content."""

import json
import random
import subprocess
from pathlib import Path

from support.programs import BUILD, shimmer

REPO = "acme/tiny-moe"
MODEL = f"hf://{REPO}"
INDEX = "model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model 00002 of #2.safetensors"


def noise(seed, size):
    return random.Random(seed).randbytes(size)


NEEDED = {
    "config.json": b'{"model_type": "olmoe"}',
    "generation_config.json": b"{}",
    "tokenizer.json": noise(1, 5000),
    "tiktoken.model": noise(2, 3000),
    "tokenizer_config.json": b'{"eos_token": "."}',
    "chat_template.jinja": b"",
    INDEX: json.dumps({"weight_map": {"a": FIRST, "b": SECOND, "c": FIRST}}).encode(),
    FIRST: noise(3, 1_500_000),
    SECOND: noise(4, 70_000),
}
FILES = NEEDED | {
    "README.md": b"# Tiny",
    "pytorch_model.bin": noise(5, 100),
    "consolidated.safetensors": noise(6, 100),
    "original/model.safetensors": noise(7, 100),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def pull(*args, model=MODEL):
    """Downloads, and returns the folder."""
    return Path(shimmer("pull", model, *args).stdout.removesuffix("\n"))


def pull_error(*args, model=MODEL):
    result = shimmer("pull", model, *args, code=1)
    assert result.stdout == ""
    return result.stderr


def driver(*args, code=0):
    """Runs tests/tools/locate_driver.c. Returns its output, or its error if one is expected."""
    command = [BUILD / "tests" / "locate_driver", *map(str, args)]
    done = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr.decode() if code else done.stdout


def fetch_groups(groups):
    return Path(driver("folder", MODEL, groups).decode().removesuffix("\n"))
