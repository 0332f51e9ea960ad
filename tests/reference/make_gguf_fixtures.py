"""Converts the tiny checkpoints with llama.cpp's own converter, into tests/fixtures/gguf/.

    python tests/reference/make_gguf_fixtures.py PATH/TO/llama.cpp [NAME ...]

Each is stored in the type of its checkpoint, so nothing is lost and the checkpoint's reference
logits hold for it. Needs torch, transformers and sentencepiece.

kimi-k3.gguf and deepseek_v41.gguf are also the converter's (llama-cpp-python 0.3.38, with MXFP4
experts), but are not made here. The side files of the latter are.
"""

import importlib
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


@dataclass
class Conversion:
    outtype: str
    flags: tuple[str, ...] = ()
    # The converter knows a tokenizer by a hash of its output, and cannot know the tiny one.
    pre_tokenizer: str = "gpt-2"
    checkpoint: str = ""


# By the name of the GGUF, which is also that of the checkpoint's folder unless one is given.
CONVERSIONS = {
    "granitemoe": Conversion("bf16"),
    "glm_moe_dsa": Conversion("bf16"),
    "hy_v3": Conversion("bf16"),
    "olmoe": Conversion("f16"),
    "qwen3_moe": Conversion("bf16"),
    "qwen3_5_moe": Conversion("bf16"),
    "sides/mmproj-BF16": Conversion("bf16", ("--mmproj",), checkpoint="deepseek_v41"),
    "sides/dspark-BF16": Conversion("bf16", ("--dspark",), "joyai-llm", "deepseek_v41"),
}


def convert(llama_cpp: Path, name: str, conversion: Conversion) -> None:
    script = str(llama_cpp / "convert_hf_to_gguf.py")
    target = FIXTURES / "gguf" / f"{name}.gguf"
    target.parent.mkdir(exist_ok=True)
    checkpoint = FIXTURES / (conversion.checkpoint or name)
    arguments = [str(checkpoint), "--outfile", str(target), "--outtype", conversion.outtype]
    tower = importlib.import_module("conversion.deepseek41").DeepseekV41VisionModel
    vision_config = tower.get_vision_config
    text_model = importlib.import_module("conversion.base").TextModel
    gguf = importlib.import_module("gguf")
    name_map = gguf.get_tensor_name_map
    with (
        mock.patch.object(text_model, "get_vocab_base_pre", return_value=conversion.pre_tokenizer),
        # This differs only in naming markers that the tiny tokenizer lacks.
        mock.patch.object(text_model, "_set_vocab_glm", text_model._set_vocab_gpt2),
        # It insists on the real model's limit, which it does not store.
        mock.patch.object(
            tower,
            "get_vision_config",
            lambda self: vision_config(self) | {"max_image_tokens": 1024},
        ),
        # It numbers the aligner's two layers as blocks, of which the tiny tower has too few.
        mock.patch.object(gguf, "get_tensor_name_map", lambda arch, n: name_map(arch, max(n, 3))),
        mock.patch.object(sys, "argv", [script, *arguments, *conversion.flags]),
    ):
        runpy.run_path(script, run_name="__main__")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    llama_cpp = Path(sys.argv[1]).resolve()
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    for name in sys.argv[2:] or CONVERSIONS:
        convert(llama_cpp, name, CONVERSIONS[name])


if __name__ == "__main__":
    main()
