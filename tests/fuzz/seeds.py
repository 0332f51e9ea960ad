"""Writes each fuzz target's first inputs to FOLDER/TARGET/, and its dictionary to TARGET.dict.

    cd tests && python -m fuzz.seeds FOLDER

Each target's C file says how its input is laid out.
"""

import base64
import importlib
import json
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from support import gguf_files, image_files, wire
from support.checkpoints import SMALLEST, split_shard
from support.programs import FIXTURES, ROOT
from support.wire import Fixed

Seeds = Iterator[bytes]
HERE = Path(__file__).parent
N_WEIGHT_TYPES = 30
MXFP4, FP8_ROW32 = 3, 10
COMPUTE, HINT, SWEEP = 5, 6, 18
TEXT = "Hello  wörld's 123456\r\n<|turn|>漢字 ﬁ e\u0301😀<|end_of_turn|> <|open|>"
PARAMETERS = {
    "type": "object",
    "properties": {
        "s": {"type": "string"},
        "n": {"type": ["integer", "null"]},
        "o": {"anyOf": [{"$ref": "#/$defs/o"}, {"enum": [1.5, True]}]},
    },
    "$defs": {"o": {"type": "object"}},
    "required": ["s"],
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]


def cases_of(module: str) -> Any:
    return importlib.import_module(f"text.{module}")


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def parts(*items: Any) -> bytes:
    return b"\n@@\n".join(item if isinstance(item, bytes) else compact(item) for item in items)


def safetensors() -> Seeds:
    for config in sorted(FIXTURES.glob("**/config.json")):
        weights = config.with_name("model.safetensors")
        header = split_shard(weights)[0] if weights.exists() else b""
        yield parts(json.loads(config.read_text()), header)
    header = compact({"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}})
    index = {"weight_map": {"a": "model-00001-of-00001.safetensors"}}
    yield parts({}, struct.pack("<Q", len(header)) + header + b"ab", index)


def gguf() -> Seeds:
    for path in sorted(gguf_files.GGUF.glob("*.gguf")):
        model = gguf_files.load(path)
        yield b"\1" + gguf_files.header_of(model)
        # Without the vocabulary, mutations more often hit the sizes.
        model.keys = {key: value for key, value in model.keys.items() if "tokenizer" not in key}
        yield b"\1" + gguf_files.header_of(model)
    files = gguf_files.GGUF / "deepseek_v41.gguf", gguf_files.DSPARK, gguf_files.TOWER
    yield b"\1" + parts(*(gguf_files.header_of(gguf_files.load(path)) for path in files))


def bank(kind: int) -> dict[int, Any]:
    return {1: 2, 2: 256, 3: 256, 4: kind, 5: kind, 6: kind, 7: 0, 8: 7.0, 9: 7.0}


def table(kind: int) -> dict[int, Any]:
    return bank(kind) | {1: 1, 2: 64, 3: 100, 8: 0.0, 9: 0.0, 10: 100}


def stored_model(*banks: dict[int, Any]) -> dict[int, Any]:
    return {1: Fixed(1), 2: Fixed(2), 3: b"tiny", 4: list(banks)}


def store() -> Seeds:
    hot_set = struct.pack("<4Hf4Hf", 0, 1, 0, 0, 2.0, 0, 0, 0, 0, 1.0)
    for first in (bank(0), bank(MXFP4), bank(13), table(FP8_ROW32)):
        model = wire.encode(stored_model(first, bank(2)))
        yield b"\7" + parts(model, wire.words(1, 1, 5, 6), hot_set)
    layer = {"experts": 4, "hidden": 64, "width": 300, "types": [2, 2, 3], "activation": 0}
    yield b"\x08" + compact(
        {"format": 1, "name": "tiny", "source": "/tiny", "complete": True}
        | dict.fromkeys(["id", "fingerprint", "trunk_checksum"], "0123456789abcdef")
        | {"workers": ["local:1"], "leaving": ["local:2"]}
        | {"shares": [{"drive": "0123456789abcdef", "share": 1, "group": 0}]}
        | {"banks": [layer | {"limits": [0, 7], "table_rows": 0}]}
    )
    yield b"\x11\x09SHMRPFX1" + wire.words(1, 0, 64, 20, 19, 4, 12, 0, 0)


def request(kind: int, body: dict[int, Any], payload: bytes = b"", hurry: bool = False) -> bytes:
    header: bytes = wire.encode({1: 1, 2: 1, kind: body})
    return bytes([1 + 2 * hurry, len(header), len(payload)]) + header + payload


def computes(slices: int) -> bytes:
    routes = {5: b"\0\1", 6: bytes([slices, 1]), 7: b"\2\1", 8: b"\0\1\1"}
    body = {1: Fixed(1), 2: 0, 3: 0, 4: 2, 9: struct.pack("<3f", 0.5, 0.25, 1)} | routes
    return (
        request(wire.OPEN, {1: Fixed(2), 2: b"tiny", 3: 0, 4: 1})
        + request(HINT, {1: Fixed(1), 2: 0, 3: b"\1\0"})
        + request(COMPUTE, body, b"\x11\x22\x33\x3c", hurry=True)
        + request(wire.PING, {})
        + request(COMPUTE, body | {3: 1}, b"\x11\x22\x33\x3c")
    )


def wire_requests() -> Seeds:
    model, place = {1: Fixed(1)}, {1: Fixed(1), 2: 0, 3: 0}

    def filled(layer: dict[int, Any], slices: int, zeros: int = 0) -> bytes:
        checksums = wire.words(*[1] * slices.bit_count())
        puts = [{1: place, 2: e, 3: slices, 4: zeros, 5: checksums} for e in range(layer[1])]
        return (
            request(wire.CREATE, stored_model(layer))
            + request(wire.BEGIN, place, wire.words(*[slices] * layer[1]))
            + b"".join(request(wire.PUT, put, b"\x21\x35\x12\x3a") for put in puts)
            + request(wire.COMMIT, place)
        )

    for kind in range(N_WEIGHT_TYPES):
        yield b"\x60" + filled(bank(kind), 1) + computes(1)
    chores = [
        request(wire.STATUS, {}),
        request(wire.INVENTORY, model),
        request(wire.GET, {1: place, 2: 1, 3: 3}),
        request(wire.VERIFY, place),
        request(wire.BEGIN, place, wire.words(1, 2)),
        request(SWEEP, model),
        request(wire.REMOVE, model, hurry=True),
    ]
    yield b"\0" + filled(bank(MXFP4), 3) + computes(3) + b"".join(chores) + computes(3)
    lookup = request(wire.LOOKUP, {1: Fixed(1), 2: 0}, wire.words(0, 99))
    yield b"\0" + filled(table(FP8_ROW32), 1) + lookup
    yield b"\0" + request(wire.PROBE, {1: bank(MXFP4), 2: 1e-4, 3: 0})
    yield b"\1" + computes(1)
    yield b"\x61" + computes(1) + chores[0]
    yield b"\2\x1f\0" + b"\3" + bytes(range(12))
    yield b"\2\x1f\0" + b"\x40" + bytes(range(256))


def tokenizer() -> Seeds:
    cases = cases_of("test_tokenizer")
    text = TEXT.encode()
    for step, table in (("normalizer", cases.NORMALIZERS), ("pre_tokenizer", cases.PRE_TOKENIZERS)):
        for value in table.values():
            changed = Tokenizer.from_file(str(SMALLEST / "tokenizer.json"))
            setattr(changed, step, value)
            yield parts(json.loads(changed.to_str()), b"", text)
    yield parts(json.loads((FIXTURES / "deepseek_v41/tokenizer.json").read_text()), b"", text)
    kimi = FIXTURES / "kimi-k3"
    config = json.loads((kimi / "tokenizer_config.json").read_text())
    yield parts((kimi / "tiktoken.model").read_bytes(), config, text)
    flags = {"single_word": True, "lstrip": True, "rstrip": True, "normalized": True}
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    yield parts(
        {
            "added_tokens": [{"id": 5, "content": "<s>", "special": True} | flags],
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
            "post_processor": {"type": "TemplateProcessing", "single": single}
            | {"special_tokens": {"<s>": {"ids": [5]}}},
            "model": {"type": "BPE", "unk_token": "?", "fuse_unk": True, "byte_fallback": True}
            | {"vocab": {"?": 0, "a": 1, "b": 2, "ab": 3, "<0x63>": 4}, "merges": ["a b"]},
        },
        b"",
        b"ab abc <s> dd",
    )


def jinja() -> Seeds:
    cases = cases_of("test_jinja")
    for source in cases.CASES:
        yield parts(source.encode(), cases.VARIABLES)


def calls() -> Seeds:
    def dsml(block: str, space: str) -> str:
        call, value = f"｜DSML｜{space}invoke", f"｜DSML｜{space}parameter"
        return (
            f'<｜DSML｜{block}>\n<{call} name="f">\n<{value} name="s" string="true">é</{value}>\n'
            f'<{value} name="o" string="false">{{"a": [1]}}</{value}>\n</{call}></｜DSML｜{block}>'
        )

    pairs = "<arg_key>n</arg_key><arg_value>12</arg_value><arg_key>s</arg_key><arg_value>x"
    hy3 = f"<tool_calls>\n<tool_call>f<tool_sep>\n{pairs}</arg_value></tool_call></tool_calls>"
    call = '{"name": "f", "arguments": {"s": "\\u00e9\\n", "o": {"a": [1, null]}}}'
    xtml = (
        '<|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|><|open|>argument key="s" '
        'type="string"<|sep|>x<|close|>argument<|sep|><|close|>call<|sep|><|open|>call tool="f"'
        '<|sep|><|open|>json type="object"<|sep|>{"n": 1}<|close|>json<|sep|><|close|>tools<|sep|>'
    )
    replies = [
        (1, dsml(" calls", " ")),
        (1, dsml("tool_calls", "")),
        (2, re.sub(r"<\|\w+\|>", "\1\\g<0>\1", "<|open|>think<|sep|>hm" + xtml)),
        (0, hy3.replace(">", ":opensource>")),
        (0, hy3),
        (0, f"<tool_call>f{pairs}</arg_value></tool_call>"),
        (0, "<tool_call>\n<function=f>\n<parameter=o>\n{'a': True}\n</parameter>\n</function>"),
        (0, f"<tool_call>\n{call}\n</tool_call>"),
        (0, f"[{call}, {call}]"),
    ]
    for syntax, (markup, reply) in enumerate(replies):
        for opening in ("", "<think>\nhm😀\n</think>\n\nSure.\n\n"):
            yield bytes([syntax, markup, syntax]) + parts((opening + reply).encode(), TOOLS)


def requests() -> Seeds:
    bodies = json.loads((HERE / "requests.json").read_text("utf-8"))
    for api, name in enumerate(["chat", "text", "messages", "messages", "responses", "mcp"]):
        for body in bodies[name]:
            for model in range(4):
                yield bytes([model, api]) + compact(body)
    cases = cases_of("test_grammar")
    schemas = [schema for schema, _ in [*cases.CASES.values(), *cases.REFUSED.values()]]
    schemas += [{"type": "string", "pattern": r"^(?!a)(?:[^a-c\d]{1,3}|\u0062+?)*\w$"}]
    schemas += [{"type": "string", "format": name} for name in ("date-time", "uuid", "email")]
    for schema in schemas:
        if len(text := json.dumps(schema).encode()) < 2000:
            yield b"\0\6" + text


def images() -> Seeds:
    make, tiny = image_files, (9, 5)
    exif, xmp = make.exif(6), make.xmp(7)
    metadata = [
        make.chunk(b"eXIf", make.exif(5, "<")),
        make.raw_profile(exif),
        make.chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp),
    ]
    files = [make.png(size=tiny, before=chunk) for chunk in metadata]
    for colour, (_, depths) in make.COLOUR_TYPES.items():
        files += [make.png(colour, depth, depth != 8, tiny) for depth in depths]
    for mode in ("L", "RGB", "CMYK"):
        files += [
            make.jpeg_with(make.exif_segment(exif), mode=mode, size=tiny, optimize=True),
            make.saved("JPEG", mode, tiny, progressive=True, xmp=xmp, restart_marker_blocks=1),
        ]
    yield from (b"\0" + file for file in files)
    yield b"\1data:image/png;base64," + base64.encodebytes(files[0]).replace(b"=", b"%3D")


def dictionary(sources: list[str]) -> str:
    """The short string constants of the code under test: its keys, names and markers."""
    words = {b"\n@@\n"}
    for path in sorted(path for pattern in sources for path in ROOT.glob(pattern)):
        code = re.sub(rb"#include.*|'\\?.'", b"", path.read_bytes())
        for word in re.findall(rb'"((?:[^"\\\n]|\\.)*)"', code):
            if 1 < len(word) <= 40 and word.count(b" ") < 3 and b"%" not in word:
                words.add(word.replace(b"\\n", b"\n").replace(b'\\"', b'"'))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in w) + '"\n' for w in sorted(words))


TARGETS: dict[str, tuple[Callable[[], Seeds], list[str]]] = {
    "safetensors": (safetensors, ["engine/formats/safetensors.c", "engine/models/**/*.c"]),
    "gguf": (gguf, ["engine/formats/gguf/*.c"]),
    "store": (store, ["coordinator/spread/manifest.c", "worker/**/*.c"]),
    "wire": (wire_requests, []),
    "tokenizer": (tokenizer, ["engine/text/tokenizer/*.c"]),
    "jinja": (jinja, ["engine/text/jinja/*.c"]),
    "calls": (calls, ["engine/text/calls/*.c", "engine/text/reply.c"]),
    "images": (images, ["coordinator/images/*.c"]),
    "requests": (
        requests,
        ["coordinator/api/*.c", "engine/text/grammar/*.c", "engine/text/encodings/*.c"],
    ),
}


def main(folder: Path) -> None:
    for name, (make, sources) in TARGETS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / name / f"{number:03}").write_bytes(seed)
        (folder / f"{name}.dict").write_text(dictionary(sources))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
