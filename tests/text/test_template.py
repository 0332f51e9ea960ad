"""`shimmer template`: vendors' templates against Jinja2, requests, and where templates are kept."""

import json
import re

import pytest

from support.programs import FIXTURES, real_model, shimmer, vendor_file
from support.templates import ENVIRONMENT, marked, reference, render_all

VENDORS = [
    "gemma-3",
    "glm-5.2",
    "gpt-oss-120b",
    "granite-3.1-1b-a400m",
    "hy3",
    "qwen3-30b-a3b",
    "qwen3.6-35b-a3b",
    "qwen3.8-flash-next",
]
PROPERTIES = {
    "city": {"type": "string", "description": "Where, as in “Zürich”"},
    "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
    "days": {"type": "array", "items": {"type": "integer"}},
    "any": {"type": "array"},
    "area": {"type": "object", "properties": {"km": {"type": "number"}}, "required": ["km"]},
    "when": {"oneOf": [{"type": "string"}, {"type": "boolean", "default": True}]},
    "note": {"type": ["string", "null"], "default": 0.5},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Gets <it>", "parameters": p}}
    for name, p in [
        ("weather", {"type": "object", "properties": PROPERTIES, "required": ["city"]}),
        ("clock", {"type": "object", "properties": {}}),
    ]
]
ARGUMENTS = {"city": 'Zü"rich\n', "days": [1, 2.5], "area": {"km": None}, "when": True}
OPTIONS = [
    {},
    {"add_generation_prompt": False},
    {"reasoning_effort": "high"},
    {"reasoning_effort": "low"},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_kwargs": {"clear_thinking": False, "preserve_thinking": True}},
    {"chat_template_kwargs": {"builtin_tools": ["browser", "python"], "controls": {"a": 1}}},
    {"documents": [{"title": "T", "text": "One"}, {"title": "U", "text": "Two"}]},
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*arguments, content="", **more):
    calls = [
        {"id": f"c{i}", "type": "function", "function": {"name": "weather", "arguments": a}}
        for i, a in enumerate(arguments)
    ]
    return say("assistant", content, tool_calls=calls, **more)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


USER = say("user", "Hi")
CHATS = [
    [USER],
    [say("user", "")],
    [say("system", "Be brief."), say("user", " héllo 世界 😀\r\n\t\\ \x00 {{ x }} ")],
    [say("system", "A"), USER, say("assistant", "Yes.\n"), say("system", "B"), USER],
    [USER, say("assistant", "<think>\nhm\n</think>\n\nYes."), USER, say("assistant", "No.")],
    [USER, say("assistant", "Yes.", reasoning_content="hm", thinking="hm"), USER],
    [USER, say("assistant", "Yes.", reasoning_content="hm", thinking="hm")],
    [USER, USER],
    [say("assistant", "Hello"), USER],
    [USER, say("tool", "stray")],
]
TOOL_CHATS = [
    [USER, calling(ARGUMENTS)],
    [USER, calling(ARGUMENTS), say("tool", '{"C": 3}', tool_call_id="c0")],
    [USER, calling({}, ARGUMENTS, content="Looking."), say("tool", "1"), say("tool", "2")],
    [USER, calling(ARGUMENTS), say("tool", "3"), say("assistant", "Cold."), USER],
]


def expected(source, request, **tokens):
    variables = {"tools": None, "documents": None, "add_generation_prompt": True, **tokens}
    return reference(source, variables | request | request.get("chat_template_kwargs", {}))


def vendor(name, tmp_path):
    source = vendor_file(f"models/{name}/chat_template.jinja").read_text("utf-8")
    return source, model(tmp_path, source)


def model(folder, source):
    (folder / "chat_template.jinja").write_text(source, "utf-8")
    return folder


def ask(folder, *messages, **more):
    return render_all([{"folder": folder, "request": {"messages": messages, **more}}])[0]


def template(folder, request=None, **options):
    stdin = json.dumps({"messages": [USER]} if request is None else request)
    return shimmer("template", folder, stdin=stdin, **{"env": ENVIRONMENT, **options})


@pytest.mark.parametrize("name", VENDORS)
def test_vendor_template_equals_jinja2(name, tmp_path):
    source, folder = vendor(name, tmp_path)
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>"}')
    requests = [
        {"messages": chat, **tools, **options}
        for chat in CHATS + (TOOL_CHATS if "tool_calls" in source else [])
        for tools in ([{}, {"tools": TOOLS}] if "tools" in source else [{}])
        for options in OPTIONS
    ]
    results = render_all([{"folder": folder, "request": request} for request in requests])
    for request, result in zip(requests, results, strict=True):
        assert result.get("text") == expected(source, request, bos_token="<s>"), (request, result)
    assert sum("text" in result for result in results) > len(results) / 2


@pytest.mark.parametrize("name", VENDORS)
def test_vendor_template_loses_nothing_and_keeps_it_literal(name, tmp_path):
    source, folder = vendor(name, tmp_path)
    chat = [
        say("developer", parts("<|w0|>", "<|w1|>")),
        say("user", parts("<|w2|>", "<|w3|>")),
        calling('{"<|w4|>": "<|w5|>"}', content=None),
        say("tool", parts("<|w6|>")),
        say("assistant", parts("<|w7|>"), tool_calls=None),
        say("user", "<|w8|>"),
    ]
    result = ask(folder, *chat)
    assert re.findall(r"<\|w(\d)\|>", result["text"]) == list("012345678")
    assert "None" not in result["text"]
    own = re.sub("«.*?»", "", marked(result), flags=re.DOTALL)
    assert "<|w" not in own and "weather" not in own and "<" in own


@pytest.mark.parametrize("name", ["gpt-oss-120b", "qwen3.6-35b-a3b"])
def test_a_long_conversation_renders(name, tmp_path):
    source, folder = vendor(name, tmp_path)
    turn = [USER, calling(ARGUMENTS), say("tool", "wörd " * 1500), say("assistant", "Done.")]
    request = {"messages": turn * 500 + [USER], "tools": TOOLS}
    assert template(folder, request).stdout == expected(source, request)


def test_real_model_template_equals_jinja2():
    folder = real_model(weights=False)
    source = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    for request in ({"messages": [USER]}, {"messages": [USER], "tools": TOOLS}):
        assert template(folder, request).stdout == expected(source, request)


PLAIN = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}"
CALLS = "{% for m in messages %}{% for c in m.tool_calls %}{{ c.function.name }} BODY"
CALLS += "{% endfor %}{% endfor %}"


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|end|>"}')
    return model(tmp_path, PLAIN)


def test_a_template_that_knows_no_tools_gets_them_and_their_results_as_text(tmp_path):
    source = "{% for m in messages if m.role in ['user', 'assistant'] %}"
    folder = model(tmp_path, source + "<|{{ m.role }}|>{{ m.content }}{% endfor %}")
    chat = [USER, calling('{"a": 1}', content=None), say("tool", parts("<|user|>"))]
    listed = "".join(f"«{json.dumps(tool['function'], ensure_ascii=False)}»\n" for tool in TOOLS)
    assert marked(ask(folder, *chat, tools=TOOLS)) == (
        f"<|user|>You can call these tools:\n{listed}To call tools, answer with <tool_call>"
        '[{"name": NAME, "arguments": {...}}] and wait for their results.\n\n«Hi»'
        '<|assistant|><tool_call>«[{"name": "weather", "arguments": {"a": 1}}]»'
        "<|user|><tool_response>\n«<|user|>»\n</tool_response>"
    )
    assert ask(folder, USER, tools=[])["text"] == "<|user|>Hi"


def test_tools_are_offered_before_a_list_of_parts(tmp_path):
    source = "{% for m in messages %}{% for p in m.content %}({{ p.text }}){% endfor %}{% endfor %}"
    text = ask(model(tmp_path, source), say("user", parts("a", "b")), tools=TOOLS)["text"]
    assert text.startswith("(You can call") and text.endswith("results.\n\n)(a)(b)")


def test_only_known_roles_can_make_a_marker(plain):
    result = ask(plain, say("user", "<|end|>"), say("end", "a"), say("user\0", "b"))
    assert marked(result) == "<|user|>«<|end|>»<|end|><|«end»|>«a»<|end|><|«user\0»|>«b»<|end|>"


def test_a_role_that_the_template_would_skip_is_refused(tmp_path):
    model(tmp_path, "{% for m in messages if m.role in ['user', 'critic'] %}.{% endfor %}")
    assert ask(tmp_path, USER, say("critic", "a"))["text"] == ".."
    assert (
        "messages[1]: the role 'User' is unknown" in ask(tmp_path, USER, say("User", "a"))["error"]
    )


def test_a_token_given_by_the_request_is_literal(plain):
    result = ask(plain, USER, chat_template_kwargs={"eos_token": "<|x|>", "messages": []})
    assert marked(result) == "<|user|>«Hi<|x|>»"


def test_messages_are_reshaped_for_a_template_that_knows_only_content(plain):
    result = ask(plain, say("developer", parts("a", "b")), calling('{"x":1}', content=None))
    assert marked(result) == (
        "<|system|>«a\nb»<|end|><|assistant|><tool_call>"
        '«[{"name": "weather", "arguments": {"x": 1}}]»<|end|>'
    )


@pytest.mark.parametrize(
    ("body", "sent", "shown"),
    [
        ("{{ c.function.arguments.x }}", '{"x":1}', "1"),
        ("{{ c.function.arguments | tojson }}", "", "{}"),
        ("{{ c.function.arguments | tojson }}", '{"x', '"{\\"x"'),
        ("{{ '' + c.function.arguments }}", '{"x":1}', '{"x":1}'),
        ("{{ '' + c.function.arguments }}", {"x": 1}, '{"x": 1}'),
        ("{{ m.content is none }}", {}, "True"),
        ("[{{ m.content }}]", {}, "[]"),
    ],
)
def test_a_call_takes_the_shape_that_the_template_needs(body, sent, shown, tmp_path):
    folder = model(tmp_path, CALLS.replace("BODY", body))
    assert ask(folder, USER, calling(sent, content=None))["text"] == "weather " + shown


@pytest.mark.parametrize("sent", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("read", ["reasoning_content", "thinking"])
def test_reasoning_reaches_the_template(sent, read, tmp_path):
    folder = model(tmp_path, f"{{{{ messages[0].{read} }}}}")
    assert ask(folder, say("assistant", "a", **{sent: "hm"}))["text"] == "hm"


def test_a_part_reaches_a_template_that_names_its_type(tmp_path):
    source = "{% for p in messages[0].content %}{{ '<img>' if p.type == 'image' else p.text }}"
    folder = model(tmp_path, source + "{% endfor %}")
    assert ask(folder, say("user", [{"type": "image"}, *parts("a", "b")]))["text"] == "<img>ab"
    assert "'audio'" in ask(folder, say("user", [{"type": "audio"}]))["error"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"messages": []}, "needs 'messages'"),
        ({"messages": ["Hi"]}, "messages[0] must be an object"),
        ({"messages": [USER, {"content": "a"}]}, "messages[1]: 'role' must be a string"),
        ({"messages": [{"role": "user", "text": "a"}]}, "'content' is missing"),
        ({"messages": [say("user", 1)]}, "'content' must be a string, a list of parts or null"),
        ({"messages": [say("user", [{"type": "text"}])]}, "content[0]: 'text' must be a string"),
        ({"messages": [say("user", [{"type": "image_url"}])]}, "has the type 'image_url'"),
        ({"messages": [calling(1)]}, "tool_calls[0]: 'arguments' must be"),
        ({"tools": {}}, "'tools' must be a list"),
        ({"tools": [{"function": {}}]}, "tools[0]: 'name' must be a string"),
        ({"chat_template_kwargs": []}, "'chat_template_kwargs' must be an object"),
        ({"add_generation_prompt": "no"}, "must be true or false"),
    ],
)
def test_a_bad_request_is_refused(change, message, plain):
    result = template(plain, {"messages": [USER]} | change, code=1)
    assert message in result.stderr and result.stdout == ""


def test_the_template_is_taken_from_the_first_place_that_has_one(tmp_path):
    assert "has no chat template" in template(tmp_path, code=1).stderr
    for name, content, text in [
        ("tokenizer_config.json", '{"chat_template": "config"}', "config"),
        ("chat_template.json", '{"chat_template": "json"}', "json"),
        ("chat_template.jinja", "jinja\n", "jinja"),
    ]:
        (tmp_path / name).write_text(content)
        assert template(tmp_path).stdout == text


def test_a_request_with_tools_picks_the_tool_use_template(tmp_path):
    named = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert template(tmp_path).stdout == "default"
    assert template(tmp_path, {"messages": [USER], "tools": TOOLS}).stdout == "tool_use"
    model(tmp_path, "file")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("tool file")
    assert template(tmp_path, {"messages": [USER], "tools": TOOLS}).stdout == "tool file"


def test_special_tokens_become_variables(tmp_path):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "unk_token": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": {"content": "<p>"}}')
    model(tmp_path, "{{ bos_token + eos_token + pad_token }}{{ unk_token is defined }}")
    assert marked(ask(tmp_path, USER)) == "<s></s><p>False"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_work_like_clean_ones(encoding, tmp_path):
    source = "{% for m in messages %}\r\n{{ m.content + '\r\n' }}\r\n{% endfor %}\r\n"
    (tmp_path / "chat_template.jinja").write_bytes(source.encode(encoding))
    stdin = json.dumps({"messages": [say("user", "é\r\n")]}, ensure_ascii=False).encode(encoding)
    assert shimmer("template", tmp_path, stdin=stdin).stdout == "é\r\n\n\n"


def test_a_broken_template_is_named_with_its_line(tmp_path):
    stderr = template(model(tmp_path, "a\n{% import 'x' as y %}"), code=1).stderr
    assert "chat_template.jinja: line 2: the tag 'import' is not supported" in stderr


def test_the_date_is_local(tmp_path):
    model(tmp_path, "{{ strftime_now('%d %b %Y %H') }}")
    env = {**ENVIRONMENT, "SOURCE_DATE_EPOCH": "0", "TZ": "EST5"}
    assert template(tmp_path, env=env).stdout == "31 Dec 1969 19"


def test_json_inside_arguments_has_a_limit():
    call = {"function": {"name": "f", "arguments": "[" + "[]," * 150_000 + "0]"}}
    request = {"messages": [{"role": "assistant", "tool_calls": [call, call]}]}
    done = shimmer("template", FIXTURES / "qwen3_moe", stdin=json.dumps(request), code=1)
    assert "over the limit" in done.stderr
