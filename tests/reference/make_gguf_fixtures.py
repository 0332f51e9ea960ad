"""Converts the tiny checkpoints with llama.cpp's own converter, into tests/fixtures/gguf/.

    python tests/reference/make_gguf_fixtures.py PATH/TO/llama.cpp [NAME ...]

Each is stored in the type of its checkpoint, so nothing is lost and the checkpoint's reference
logits hold for it. Needs torch, transformers and sentencepiece.

kimi-k3.gguf and deepseek_v41.gguf are also the converter's (llama-cpp-python 0.3.38, with MXFP4
experts), but are not made here.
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


# By the name of the checkpoint's folder, which is also that of the GGUF.
CONVERSIONS = {
    "granitemoe": Conversion("bf16"),
    "glm_moe_dsa": Conversion("bf16"),
    "hy_v3": Conversion("bf16"),
    "olmoe": Conversion("f16"),
    "qwen3_moe": Conversion("bf16"),
    "qwen3_5_moe": Conversion("bf16"),
}


def convert(llama_cpp: Path, name: str, conversion: Conversion) -> None:
    script = str(llama_cpp / "convert_hf_to_gguf.py")
    target = FIXTURES / "gguf" / f"{name}.gguf"
    target.parent.mkdir(exist_ok=True)
    arguments = [str(FIXTURES / name), "--outfile", str(target), "--outtype", conversion.outtype]
    text_model = importlib.import_module("conversion.base").TextModel
    with (
        mock.patch.object(text_model, "get_vocab_base_pre", return_value=conversion.pre_tokenizer),
        # This differs only in naming markers that the tiny tokenizer lacks.
        mock.patch.object(text_model, "_set_vocab_glm", text_model._set_vocab_gpt2),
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
