"""The built-in chat formats of DeepSeek V4.1, DeepSeek V4 and Kimi K3."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from support.programs import FIXTURES, shimmer, vendor_file
from support.runs import refusal
from support.text import ask, real_deepseek_tokenizer

KIMI, DEEPSEEK = FIXTURES / "kimi-k3", FIXTURES / "deepseek_v41"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
EFFORT = "Reasoning Effort: {} (range 1-100, the higher the value, the more thorough the reasoning)"
CONFIGS = {
    "v41": {"model_type": "deepseek_v41"},
    "v4": {"model_type": "deepseek_v4"},
    "0731": {"model_type": "deepseek_v4", "dspark_block_size": 5},
    "k3": {"model_type": "kimi_k3"},
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


HI = say("user", "Hi")
EXCHANGE = [
    HI,
    say("assistant", None, reasoning="r", tool_calls=[call("a", "f", ""), call("b", "g", "{")]),
    say("tool", "B", tool_call_id="b"),
    say("tool", [{"type": "text", "text": "A"}], tool_call_id="a"),
]


@pytest.fixture
def model(tmp_path):
    def make(name):
        (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
        return tmp_path

    return make


def render(folder, messages, **request):
    return shimmer("template", folder, stdin=json.dumps({"messages": messages, **request})).stdout


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_deepseeks_vectors(number, tmp_path):
    vectors = vendor_file("models/deepseek-v41/encoding")
    given = json.loads((vectors / f"test_input_{number}.json").read_text())
    request = given if isinstance(given, dict) else {"messages": given, "thinking_mode": "chat"}
    expected = (vectors / f"test_output_{number}.txt").read_text()
    assert render(vectors.parent, **request) == expected
    tokenizer = Tokenizer.from_file(str(real_deepseek_tokenizer(tmp_path) / "tokenizer.json"))
    assert ask(tmp_path, "chat", [request]) == [tokenizer.encode(expected).ids]


def test_a_namespace_goes_into_a_tools_name(model):
    def prompt(tool, made):
        return render(model("v41"), [HI, say("assistant", None, tool_calls=[made])], tools=[tool])

    spelled = {"function": {"name": "n::f", "description": "Of n\nOf f"}}
    expected = prompt(spelled, call("a", "n::f", "{}"))
    space = {"name": "n", "description": "Of n"}
    function = {"name": "f", "description": "Of f"}
    made = {**call("a", "f", "{}"), "namespace": "n"}
    assert prompt({"function": function, "namespace": space}, made) == expected
    assert prompt({"function": {**function, "namespace": space}}, made) == expected
    assert prompt({**spelled, "namespace": "n"}, made) == expected
    request = {"messages": [HI], "tools": [{**spelled, "namespace": "other"}]}
    assert "'namespace' of the tool 'n::f'" in refusal(
        "template", model("v41"), stdin=json.dumps(request)
    )


def test_deepseeks_vector_with_images():
    path = vendor_file("models/deepseek-v41/encoding/test_output_5.txt")
    expected = path.read_text()
    system, user = expected.removesuffix("<｜Assistant｜><think>").split("<｜User｜>")
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    parts = [image if "｜" in t else {"type": "text", "text": t} for t in user.split("\n\n")]
    messages = [say("system", system.split("\n\n")[1]), say("user", parts)]
    assert render(path.parents[1], messages, reasoning_effort="max") == expected


def test_kimis_vectors():
    path = vendor_file("models/kimi-k3/chat-vectors.json")
    cases = json.loads(path.read_text())["cases"]
    requests = [{"thinking_effort": None, **case["request"]} for case in cases]
    for case, request, ids in zip(cases, requests, ask(path.parent, "chat", requests), strict=True):
        text = "".join(segment for segment, _ in case["segments"])
        assert render(path.parent, **request) == text, case["name"]
        assert ids == case["ids"], case["name"]


def test_kimis_fixture_prompt():
    text = (
        "The capital of France is Paris. 你好，世界！ How many experts does each token use, "
        "16 or 896? I'm not sure of it."
    )
    request = {"messages": [say("user", text)], "thinking_effort": None}
    expected = json.loads((KIMI / "reference.json").read_text())["tokens"]
    assert ask(KIMI, "chat", [request]) == [expected]


def test_kimi_tokenizes_each_content_part_alone():
    def request(*texts):
        return {"messages": [say("user", [{"type": "text", "text": text} for text in texts])]}

    empty, parted = ask(KIMI, "chat", [request(), request(*"the")])
    assert len(ask(KIMI, "encode", ["the"])[0]) < len(parted) - len(empty) == 3


def test_kimi_sorts_results_and_names_them(model):
    text = render(model("k3"), EXCHANGE)
    first = text.index('role="tool" tool="f" index="1"<|sep|>A<')
    assert first < text.index('role="tool" tool="g" index="2"<|sep|>B<')
    assert '<|open|>json type="object"<|sep|>{<|close|>json' in text
    assert "`thinking_effort=max`" in text


@pytest.mark.parametrize(
    ("name", "start", "calls", "space", "reasoning"),
    [
        ("v41", f"<｜System｜>{EFFORT.format(75)}\n\n", " calls", " ", "<think>r"),
        ("v4", "", "tool_calls", "", ""),
    ],
)
def test_deepseek_sorts_results_into_one_turn(model, name, start, calls, space, reasoning):
    invoke, parameter = f"｜DSML｜{space}invoke", f"｜DSML｜{space}parameter"
    assert render(model(name), EXCHANGE) == (
        f"{BOS}{start}<｜User｜>Hi<｜Assistant｜>{reasoning}</think>\n\n<｜DSML｜{calls}>\n"
        f'<{invoke} name="f">\n\n</{invoke}>\n<{invoke} name="g">\n'
        f'<{parameter} name="arguments" string="true">{{</{parameter}>\n</{invoke}>\n'
        f"</｜DSML｜{calls}>{EOS}<｜User｜><tool_result>A</tool_result>\n\n"
        "<tool_result>B</tool_result><｜Assistant｜><think>"
    )


def test_deepseek_keeps_old_reasoning_only_with_tools(model):
    messages = [HI, say("assistant", "a", reasoning_content="old"), HI]
    assert f"<｜Assistant｜></think>a{EOS}" in render(model("v41"), messages)
    with_tools = render(model("v41"), messages, tools=TOOLS, thinking=True)
    assert f"<｜Assistant｜><think>old</think>a{EOS}" in with_tools
    assert with_tools == render(model("v41"), [say("developer", ""), *messages], tools=TOOLS)


@pytest.mark.parametrize(
    ("name", "effort", "words"),
    [
        *(("v41", given, EFFORT.format(n)) for given, n in [("low", 50), ("7", 7), (100, 100)]),
        ("v4", "high", f"{BOS}<｜User｜>"),
        ("v4", "max", f"{BOS}Reasoning Effort: Absolute maximum"),
        ("0731", "high", f"{BOS}Reasoning Effort: Absolute maximum"),
        ("0731", "max", f"{BOS}Reasoning Effort: Beyond maximum"),
        ("k3", "low", "`thinking_effort=low`"),
    ],
)
def test_effort(model, name, effort, words):
    assert words in render(model(name), [HI], reasoning_effort=effort)


@pytest.mark.parametrize("name", ["v41", "v4", "k3"])
@pytest.mark.parametrize(
    "off",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"chat_template_kwargs": {"thinking": False}},
        {"thinking": {"type": "disabled"}},
        {"reasoning_effort": "none"},
    ],
    ids=str,
)
def test_thinking_off(model, name, off):
    text = render(model(name), [HI], **off)
    assert text.endswith("<|open|>response<|sep|>" if name == "k3" else "<｜Assistant｜></think>")
    assert "effort" not in text.lower()


@pytest.mark.parametrize("name", ["v41", "v4", "k3"])
@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"reasoning_effort": "medium"}, "low, high or max"),
        ({"reasoning_effort": 101}, "low, high or max"),
        ({"thinking": "perhaps"}, "'thinking' must be"),
        ({"messages": [say("narrator", "x")]}, "narrator"),
        ({"messages": [say("user", [{"type": "input_audio"}])]}, "input_audio"),
        ({"response_format": {"type": "json_schema"}}, "'json_schema'"),
    ],
)
def test_refusals(model, name, request_, words):
    stdin = json.dumps({"messages": [HI], **request_})
    assert words in refusal("template", model(name), stdin=stdin)


@pytest.mark.parametrize(
    ("folder", "marker"), [(KIMI, "<|end_of_msg|>"), (DEEPSEEK, "<｜User｜>")], ids=["k3", "v41"]
)
def test_request_text_stays_text(folder, marker):
    def request(text):
        calls = [call("a", text, {text: text, "list": [text]})]
        messages = [
            say("system", text, name=text),
            say("user", [{"type": "text", "text": text}]),
            say("assistant", text, reasoning_content=text, tool_calls=calls),
            say("tool", text, tool_call_id="a"),
        ]
        schema = {"type": "json_schema", "json_schema": {"schema": {"title": text}}}
        return {"messages": messages, "tools": [{"name": text}], "response_format": schema}

    [[id_, _]] = ask(folder, "find", [marker])
    plain, marked = ask(folder, "chat", [request("x"), request(marker)])
    assert marked.count(id_) == plain.count(id_) > 0


@pytest.mark.parametrize(("fixture", "name"), [(KIMI, "k3"), (DEEPSEEK, "v41")])
def test_tokenizer_files_alone_choose_the_format(fixture, name, tmp_path, model):
    for path in fixture.glob("t*oken*"):
        shutil.copyfile(path, tmp_path / path.name)
    assert render(tmp_path, [HI]) == render(model(name), [HI])


def test_a_template_overrides_the_built_in_format(model):
    (model("k3") / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    assert render(model("k3"), [HI]) == "Hi!"


def test_the_real_models_sample_as_their_vendors_advise(tmp_path):
    def defaults(folder):
        [found] = ask(folder, "defaults", [folder])
        assert (found["temperature"], found["top_p"], found["top_k"]) == (1, 1, 0)
        return set(found["stop"])

    assert defaults(KIMI) == {513, 514, 521}
    assert defaults(vendor_file("models/kimi-k3")) == {163585, 163586, 163593}
    shutil.copyfile(vendor_file("models/deepseek-v41/config.json"), tmp_path / "config.json")
    assert defaults(real_deepseek_tokenizer(tmp_path)) == {1}
