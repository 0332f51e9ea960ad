"""Calls that Jinja2 or a vendor's encoder wrote are read back, wherever the stream is cut."""

import functools
import json
import random
import re

import pytest

from support.call_formats import FORMATS, XTML_TOKENS, assistant, read, read_raw, written
from support.openai_client import function
from support.programs import shimmer, vendor_file
from support.scripted import END

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMAS = {
    "text": STRING,
    "count": INTEGER,
    "ratio": {"type": "number"},
    "flag": {"type": "boolean"},
    "nothing": {"type": "null"},
    "record": {"type": "object"},
    "items": {"type": "array"},
    "maybe": {"type": ["string", "null"]},
    "either": {"anyOf": [INTEGER, {"type": "array"}]},
    "code": {"$ref": "#/$defs/a~1b"},
    "level": {"enum": ["1", "2"]},
    "both": {"allOf": [{"type": ["string", "integer"]}, STRING]},
    "loop": {"$ref": "#/$defs/loop"},
}
DEFINITIONS = {"a/b": STRING, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}] * 50}}
TOOLS = [
    function("run", {"type": "object", "properties": SCHEMAS, "$defs": DEFINITIONS}),
    function("ping", {"type": "object", "properties": {}}),
]
REQUEST = {"tools": TOOLS}
TYPED = {
    "text": "12345",
    "count": -9007199254740993,
    "ratio": 1.5e-07,
    "flag": False,
    "nothing": None,
    "record": {"a": ["}", {"b": None}], "é": '"'},
    "items": [1, "two", [], True],
    "maybe": "007",
    "either": [3],
    "code": "true",
    "level": "2",
    "both": "8",
    "loop": 4,
    "unlisted": {"a": 1},
}
STRINGS = [
    *["", " ", "null", "True", "[1]", '{"a": 1}', '"quoted"', "1e5", "ls 2>&1", "2 <", "a &amp; b"],
    *["\n  indented\n\n", "C:\\new\\u00e9", "é😀\t\0", "</think>", "<b>x</b></", "<tool_call>"],
]
MESSAGES = [
    ("Why.", "", [("run", TYPED)]),
    ("a < b", "Run 2 <", [("run", {"text": "a"}), ("ping", {}), ("run", {"maybe": None})]),
    ("Hm.", "Só: 1 or 2 <", []),
    ("Hm.", "", [("unknown", {"a": "b"})]),
    *(("Hm.", "", [("run", {"text": text, "count": 1})]) for text in STRINGS),
]
SHORT = ("Hm.", "So.", [("run", {"text": "é\n2 < 3", "items": [1]}), ("run", {"count": 7})])
EVERY_FORMAT = pytest.mark.parametrize("name", FORMATS)


def same(ours, theirs):
    """Unlike ==, tells 1 from 1.0 and True."""
    assert json.dumps(ours, indent=1) == json.dumps(theirs, indent=1)


def source(name):
    return FORMATS[name].template.replace("NAMES", "[]")


def write(name, *message):
    return written(source(name), assistant(*message))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @functools.cache
    def make(name):
        made = tmp_path_factory.mktemp("format")
        (made / "chat_template.jinja").write_text(source(name))
        return made

    return make


def rendered(folder, *messages, **request):
    request |= {"messages": [{"role": "user", "content": "Go"}, *messages]}
    request |= {"add_generation_prompt": False}
    return shimmer("template", folder, stdin=json.dumps(request)).stdout


def check_round_trips(folder, request, replies, end):
    """A reply that a client sends back reaches the prompt as it was written."""
    for reply, parts in zip(replies, read_raw(folder, request, replies), strict=True):
        reasoning, content, calls = parts
        prompt = rendered(folder, assistant(reasoning, content or None, calls), **request)
        assert prompt.endswith(reply + end)


@EVERY_FORMAT
def test_calls_are_read_as_they_were_rendered(folder, name):
    replies = [write(name, *message) for message in MESSAGES]
    same(read(folder(name), REQUEST, replies), MESSAGES)
    same(read(folder(name), REQUEST, [write(name, *SHORT)], every_cut=True), [SHORT])
    check_round_trips(folder(name), REQUEST, [write(name, *SHORT)], END)


@pytest.mark.parametrize(
    ("model", "end", "settings"),
    [
        ("glm-5.2", "", {}),
        ("hy3", "<｜hy_eos:opensource｜>", {"reasoning_effort": "high"}),
        ("qwen3.6-35b-a3b", "<|im_end|>\n", {}),
        ("qwen3-30b-a3b", "<|im_end|>\n", {}),
    ],
    ids=["glm", "hy3", "qwen3.6", "qwen3"],
)
def test_vendors_templates(model, end, settings):
    path = vendor_file(f"models/{model}/chat_template.jinja")
    request = REQUEST | settings
    replies = [written(path.read_text(), assistant(*m), end, **request) for m in MESSAGES]
    same(read(path.parent, request, replies), MESSAGES)
    # Vendors differ in which of their tags are special tokens.
    tags = {*re.findall(r"</?(?:tool_|arg_|think)[\w:]*>", replies[1])}
    same(read(path.parent, request, replies[:2], special=sorted(tags)), MESSAGES[:2])
    check_round_trips(path.parent, request, replies[:2], end)


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    given = [(each["name"], each["arguments"]) for each in functions]
    return [(n, json.loads(a or "{}") if isinstance(a, str) else a) for n, a in given]


@pytest.mark.parametrize("number", [1, 3])
def test_deepseeks_vectors(number):
    vectors = vendor_file("models/deepseek-v41/encoding")
    given = json.loads((vectors / f"test_input_{number}.json").read_text())
    request = given if isinstance(given, dict) else {"messages": given, "thinking_mode": "chat"}
    turns = [message for message in request["messages"] if message["role"] == "assistant"]
    text = (vectors / f"test_output_{number}.txt").read_text()
    replies = re.findall("<｜Assistant｜></?think>(.*?)<｜end▁of▁sentence｜>", text, re.DOTALL)
    tools = request.get("tools") or [t for m in request["messages"] for t in m.get("tools", [])]
    settings = {"tools": tools, "thinking_mode": request["thinking_mode"]}
    for special in (XTML_TOKENS, ["｜DSML｜"]):
        found = read(vectors.parent, settings, replies, special=special, every_cut=True)
        assert any(calls for _, _, calls in found)
        same([each[1:] for each in found], [(m.get("content", ""), calls_of(m)) for m in turns])


@pytest.mark.parametrize(
    "case", ["tool_call_all_types", "tool_call_empty_args", "tool_calls_parallel", "kitchen_sink"]
)
def test_kimis_vectors(case):
    path = vendor_file("models/kimi-k3/chat-vectors.json")
    [found] = [each for each in json.loads(path.read_text())["cases"] if each["name"] == case]
    turn = next(m for m in found["request"]["messages"] if m["role"] == "assistant")
    text = "".join(segment for segment, _ in found["segments"])
    reply = text.split('role="assistant"<|sep|><|open|>think<|sep|>')[1].split("<|end_of_msg|>")[0]
    expected = (turn.get("reasoning_content", ""), turn["content"], calls_of(turn))
    same(read(path.parent, REQUEST, [reply], every_cut=True), [expected])


@pytest.mark.parametrize(
    ("name", "model_type", "end"),
    [
        ("deepseek-v4.1", "deepseek_v41", "<｜end▁of▁sentence｜>"),
        ("deepseek-v4", "deepseek_v4", "<｜end▁of▁sentence｜>"),
        ("kimi-k3", "kimi_k3", "<|close|>message<|sep|><|end_of_msg|>"),
    ],
    ids=["v41", "v4", "k3"],
)
def test_built_in_formats_render_a_reply_as_it_was_written(tmp_path, name, model_type, end):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    check_round_trips(tmp_path, REQUEST, [write(name, *m) for m in (MESSAGES[0], SHORT)], end)


@pytest.mark.parametrize("vendor", [None, "granite-3.1-1b-a400m"])
def test_calls_reach_a_template_that_knows_only_content(tmp_path, vendor):
    template = "{% for m in messages %}{{ m.role + ': ' + m.content + '\n' }}{% endfor %}"
    if vendor:
        template = vendor_file(f"models/{vendor}/chat_template.jinja").read_text()
    (tmp_path / "chat_template.jinja").write_text(template)
    calls = [{"name": name, "arguments": arguments} for name, arguments in SHORT[2]]
    listed = json.dumps(calls, ensure_ascii=False)
    replies = [f"<tool_call>{listed}", ["", "<|tool_call|>", listed], listed]
    same(read(tmp_path, REQUEST, replies, every_cut=True), [("", "", SHORT[2])] * 3)
    check_round_trips(tmp_path, REQUEST, replies[:1], "<|end_of_text|>\n" if vendor else "\n")
    answers = ["[1, 2]", '{"name": "Ada", "arguments": {}}', '{"age": 3, "name": "run"}', "[a](b)"]
    assert read(tmp_path, REQUEST, answers) == [("", answer, []) for answer in answers]


@EVERY_FORMAT
def test_the_schema_decides_types(folder, name):
    cases = [
        ("text", 12345, "12345"),
        ("text", {"a": 1}, '{"a": 1}'),
        ("code", True, "true"),
        ("count", "42", 42),
        ("count", "2.0", 2.0),
        ("count", 10**30 + 1, 10**30 + 1),
        ("either", "7", 7),
        ("flag", "True", True),
        ("nothing", "None", None),
        ("items", '[1, "a"]', [1, "a"]),
    ]
    unfit = [("count", text) for text in ["many", "007", "1.5", "1 2", "", "true"]]
    unfit += [("ratio", "NaN"), ("flag", "yes"), ("record", "{'a': 1}"), ("items", "[1,]")]
    unfit += [("items", "[" * 101 + "]" * 101), ("either", "{}")]
    cases += [(key, text, text) for key, text in unfit]
    replies = [write(name, "", "", [("run", {key: value})]) for key, value, _ in cases]
    expected = [("", "", [("run", {key: value})]) for key, _, value in cases]
    same(read(folder(name), REQUEST, replies), expected)


@EVERY_FORMAT
def test_a_string_streams_before_it_ends(folder, name):
    reply = write(name, "", "", [("run", {"text": "12345 and more"})]).split(" and more")[0]
    found = read_raw(folder(name), REQUEST, [reply], is_open=True)
    assert found == [("", "", [("run", '{"text": "12345')])]


@EVERY_FORMAT
def test_content_after_calls_is_kept(folder, name):
    reply = write(name, "", "Before.", [("ping", {})]) + "\nAfter."
    assert read(folder(name), REQUEST, [reply]) == [("", "Before.\nAfter.", [("ping", {})])]


@EVERY_FORMAT
def test_without_tools_nothing_is_a_call(folder, name):
    [(_, content, calls)] = read(folder(name), {}, [write(name, "", "", [("run", {"text": "é"})])])
    assert (calls, "run" in content, "é" in content) == ([], True, True)


@EVERY_FORMAT
def test_a_limit_leaks_no_markup(folder, name):
    reply = write(name, *SHORT)
    # A token is never cut, and a call has surely begun only after its first marker.
    start = re.search(r"<tool_calls?[:\w]*>|<｜DSML｜|<\|open\|>tools", reply).end()
    tokens = [range(m.start() + 1, m.end()) for m in re.finditer(r"<\|\w+\|>", reply)]
    ends = [end for end in range(start, len(reply) + 1) if not any(end in t for t in tokens)]
    [(_, _, whole_calls)] = read_raw(folder(name), REQUEST, [reply])
    found = read_raw(folder(name), REQUEST, [reply[:end] for end in ends], is_cut=True)
    for reasoning, content, calls in found:
        assert (reasoning, content) == SHORT[:2]
        # No proper start of a JSON object is valid JSON.
        for (called, arguments), (_, whole) in zip(calls, whole_calls, strict=False):
            assert called == "run"
            assert whole.startswith(arguments)
    assert found[-1][2] == whole_calls


@pytest.mark.parametrize(
    ("name", "reply"),
    [("glm", "Write <tool_call> and then a name"), ("qwen3", "2 <"), ("granite", '[{"na')],
)
def test_a_limit_keeps_what_may_be_prose(folder, name, reply):
    assert read(folder(name), REQUEST, [f"</think>{reply}"], is_cut=True) == [("", reply, [])]


@pytest.mark.parametrize(
    ("name", "reply", "content", "arguments"),
    [
        ("qwen3", "Use <tool_call> tags.", None, None),
        ("qwen3", "<tool_call>\nrun(1)\n</tool_call>", None, None),
        ("qwen3", '<tool_call>{"arguments": {"a": 1}}</tool_call>', None, None),
        ("qwen3", '<tool_call>{"arguments": {"count": 1}, "name": "run"}', "", {"count": 1}),
        ("qwen3", '<tool_call>{"name": "run", "arguments": "{\\"a\\": 1}"}', "", {"a": 1}),
        ("qwen3", '<tool_call>{"name": "run", "arguments": {"a": "\\d\n",}}', "", {"a": "\\d\n"}),
        (
            "qwen3",
            '<tool_call>{"name": "run", "a": "\\ud83d\\ude00\\ud83d"}',
            "",
            {"a": "😀\ufffd"},
        ),
        ("qwen3", '<tool_call>{"name": "run", "arguments": {"a": 1, "ke', "ke", {"a": 1}),
        ("qwen3", '<tool_call>{"name": "run", "arguments": {a: 1}}</tool_call>', "a: 1}", {}),
        ("qwen3.6", "<function=run><parameter=count>1</parameter></function>", "", {"count": 1}),
        ("qwen3.6", "<tool_call>\n<function=run>\n<parameter=text>\nhalf", "", {"text": "half"}),
        ("qwen3.6", "<tool_call>\n<function=run>\nstray</function>", "\nstray", {}),
        ("glm", "A <tool_call> tag ends with </tool_call>.", None, None),
        ("glm", "<tool_call>run\n<arg_key>a</arg_key>\n<arg_value>b", "", {"a": "b"}),
        ("glm", "<tool_call>run<arg_key>lone</arg_key>", "<arg_key>lone</arg_key>", {}),
        ("deepseek-v4", '<｜DSML｜invoke name="run"/>', "", {}),
        ("deepseek-v4", "<｜DSML｜tool_calls>\nno call", None, None),
    ],
)
def test_malformed_calls_lose_nothing(folder, name, reply, content, arguments):
    expected = ("", reply, []) if arguments is None else ("", content, [("run", arguments)])
    same(read(folder(name), REQUEST, [f"</think>{reply}"], every_cut=True), [expected])


def test_kimis_tags_count_only_as_special_tokens(folder):
    text = "<|close|>argument<|sep|><|close|>message<|sep|>"
    texts = re.split(r"(<\|\w+\|>)", write("kimi-k3", "", "HERE", [("run", {"text": "HERE"})]))
    texts = [each.replace("HERE", text) for each in texts]
    assert read(folder("kimi-k3"), REQUEST, [texts]) == [("", text, [("run", {"text": text})])]


@EVERY_FORMAT
def test_mutated_replies_give_objects_and_keep_their_words(folder, name):
    rng = random.Random(name)
    pieces = re.findall(r"<\|\w+\|>|<[^<>]*>|\w+|.", write(name, *SHORT), re.DOTALL)
    replies = []
    for _ in range(150):
        mutant = list(pieces)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(mutant) + 1)
            mutant[at : at + rng.randrange(4)] = rng.sample(pieces, rng.randrange(3))
        mutant.insert(rng.randrange(len(mutant) + 1), "Ж")
        replies.append("".join(mutant))
    for reply, found in zip(replies, read(folder(name), REQUEST, replies), strict=True):
        assert all(isinstance(arguments, dict) for _, arguments in found[2]), reply
    for reply, found in zip(replies, read_raw(folder(name), REQUEST, replies), strict=True):
        assert "Ж" in str(found), reply
    read_raw(folder(name), REQUEST, replies, is_cut=True)
    read(folder(name), REQUEST, replies[:4], every_cut=True)


@EVERY_FORMAT
def test_long_runs_of_half_markers_are_read(folder, name):
    arguments = {"text": "\n</" * 20_000, "items": " [" * 20_000}
    message = ("", "<tool_<｜" * 5_000, [("run", arguments)])
    assert read(folder(name), REQUEST, [write(name, *message)]) == [message]
