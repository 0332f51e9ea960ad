"""`tool_choice`, `response_format` and limits with a scripted model for each syntax of calls."""

import json
import re

import pytest

from support.call_formats import FORMATS, XTML_TOKENS, assistant, written
from support.checkpoints import editing_json, tokenizer_of
from support.openai_client import (
    OLD_ROUTE,
    calls,
    chat,
    function,
    openai_client,
    refused,
    said,
)
from support.scripted import scripted_model

LINE = {"type": "object", "properties": {"line": {"type": "string"}}}
TOOLS = [function("run", LINE), function("run_more", LINE)]
NAMED = {"type": "function", "function": {"name": "run"}}
MARKUP = "</think><tool_call><function=run><tool_call:opensource><｜DSML｜ calls><|open|>tools"
ANSWER = json.dumps({"name": "run", "text": MARKUP}, ensure_ascii=False)
# For each syntax: the tokens with which a call begins, and the last one that is forced.
TOKENS = {
    "deepseek-v4.1": (["\n\n<", "｜DSML｜"], "\n"),
    "deepseek-v4": (["\n\n<", "｜DSML｜"], "\n"),
    "kimi-k3": (["<|open|>", "tools", "<|sep|>"], "<|sep|>"),
    "glm": (["<tool_call>"], "<arg_key>"),
    "hy3": (["<tool_calls:opensource>"], "\n"),
    "qwen3.6": (["<tool_call>"], "\n"),
}


def reply_of(name, tool):
    template = FORMATS[name].template.replace("NAMES", "[]")
    return written(template, assistant("Hm.", "", [(tool, {"line": "12"})]))


@pytest.fixture(scope="module", params=TOKENS)
def client(request, tmp_path_factory):
    name, (opening, last) = request.param, TOKENS[request.param]
    form, is_kimi = FORMATS[name], name == "kimi-k3"
    reply = reply_of(name, "run")
    rest = reply[reply.index(last, reply.index("run")) + len(last) :]
    key_at = rest.index("line") + 2
    rest = [rest[:key_at], rest[key_at:]]
    closing = ["<|close|>", "think", "<|sep|>"] if is_kimi else [form.closer]
    scripts = {
        "closes": ["Hm", ".", *closing, *(rest if is_kimi else [ANSWER])],
        "leaps": ["H", "m.", *opening, *(rest if is_kimi else ["wrong"])],
        "stops": ["Hm."],
        "arguments": [last, *rest],
        "longer": ["n", "_"],
        "answer": [ANSWER],
    }
    added = [each for each in [*opening, last, *closing] if re.fullmatch("<[^|].*>|｜.*", each)]
    added += ["</tool_call>", ANSWER]
    special = [*XTML_TOKENS, *rest] if is_kimi else []
    folder = tmp_path_factory.mktemp("scripted")
    scripted_model(folder, scripts, form.template, form.opener, added, special)
    with openai_client(folder) as opened:
        opened.name = name
        opened.tokenizer = tokenizer_of(folder)
        yield opened


def token_id(client, text):
    return client.tokenizer.token_to_id(text)


def tokens_of(reply):
    return [bytes(each.bytes) for each in reply.choices[0].logprobs.content]


@pytest.mark.parametrize("script", ["closes", "leaps", "stops"])
@pytest.mark.parametrize(
    ("choice", "tool"), [(NAMED, "run"), ("required", "run_more")], ids=["named", "required"]
)
def test_a_call_is_forced_however_the_reasoning_ends(client, script, choice, tool):
    """Left to itself, the model would write "_" after "run"."""
    reply = chat(client, script, True, tools=TOOLS, tool_choice=choice, logprobs=True)
    assert said(reply) == ("Hm.", "", "tool_calls")
    assert calls(reply) == [(tool, '{"line": "12"}')]
    form, expected = FORMATS[client.name], reply_of(client.name, tool)
    if script == "leaps" and client.name.startswith(("deepseek", "kimi")):
        expected = expected.replace(form.closer + form.ending, "")
    assert b"".join(tokens_of(reply)).decode() == expected


def test_a_required_call_may_end_a_name_that_starts_another(client):
    bias = {token_id(client, "_"): -100}
    reply = chat(client, "closes", tools=TOOLS, tool_choice="required", logit_bias=bias)
    assert calls(reply) == [("run", '{"line": "12"}')]


@pytest.mark.parametrize("client", ["glm"], indirect=True)
@pytest.mark.parametrize("choice", [NAMED, "required"], ids=["named", "required"])
def test_glm_may_leave_out_the_arguments(client, choice):
    bias = {token_id(client, "_"): -100, token_id(client, "</tool_call>"): 10}
    reply = chat(client, "closes", tools=TOOLS, tool_choice=choice, logit_bias=bias)
    assert (said(reply), calls(reply)) == (("Hm.", "", "tool_calls"), [("run", "{}")])


def test_a_limit_in_a_key_or_a_name_gives_no_content(client):
    fields = {"tools": TOOLS, "tool_choice": NAMED}
    tokens = tokens_of(chat(client, "closes", logprobs=True, **fields))
    in_name = next(i for i in range(len(tokens)) if tokens[i : i + 3] == [b"r", b"u", b"n"]) + 2
    for limit, made in [(len(tokens) - 1, [("run", "")]), (in_name, [])]:
        reply = chat(client, "closes", max_tokens=limit, **fields)
        assert (said(reply), calls(reply)) == (("Hm.", "", "length"), made)


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["alone", "with_tools"])
def test_markers_in_a_json_answer_are_text(client, tools):
    whole = {token_id(client, ANSWER): 30} if client.name == "kimi-k3" else {}
    json_object = {"type": "json_object"}
    reply = chat(client, "closes", tools=tools, response_format=json_object, logit_bias=whole)
    assert (said(reply), calls(reply)) == (("Hm.", ANSWER, "stop"), [])


def test_json_follows_reasoning_that_has_a_calls_marker(client):
    reply = chat(client, "leaps", response_format={"type": "json_object"})
    assert isinstance(json.loads(said(reply)[1]), dict)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A model that cannot write "Z", and whose longest token has 100 bytes."""
    folder = scripted_model(tmp_path_factory.mktemp("scripted"), {"greet": ["Hello"]})
    with editing_json(folder / "tokenizer.json") as tokenizer:
        words = tokenizer["model"]["vocab"]
        words["x" * 100] = words.pop("Z")
        tokenizer["model"]["ignore_merges"] = True
    with openai_client(folder, "--ctx", "256") as opened:
        yield opened


def test_an_answer_that_no_token_can_go_on_with_is_an_error(plain):
    schema = {"type": "object", "properties": {"a": {"const": "Z"}}, "required": ["a"]}
    as_format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    for fields in (
        {"response_format": as_format},
        {"tools": [function("f", schema)], "tool_choice": "required"},
        {"tools": [function("aZ"), function("bZ")], "tool_choice": "required"},
    ):
        assert "no token" in refused(chat, plain, "greet", **fields)["message"]


@OLD_ROUTE
def test_only_a_prompt_that_cannot_fit_is_refused_by_its_size(plain):
    def complete(prompt):
        return plain.completions.create(model="any", prompt=prompt, max_tokens=1)

    for error in (refused(complete, "a" * 100_000), refused(chat, plain, "a" * 100_000)):
        assert error["code"] == "context_length_exceeded"
        assert "has at least 100" in error["message"]
    assert "has 300 " in refused(complete, "a" * 300)["message"]
    assert complete(("x" * 100 + "1") * 127).usage.prompt_tokens == 254
    assert complete("Z" * 100_000 + "a").usage.prompt_tokens == 1
