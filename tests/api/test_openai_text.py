"""What a scripted model says, as the official client sees it: reasoning, stops, tools and JSON."""

import json

import jsonschema
import pytest

from support.checkpoints import tokenizer_of
from support.openai_client import (
    BOTH_WAYS,
    OLD_ROUTE,
    calls,
    chat,
    function,
    openai_client,
    refused,
    said,
    user,
)
from support.scripted import cue, scripted_model

THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
SHELL = 'Run 2 <<tool_call>\n{"name": "run", "arguments": {"line": "ls 2>&1"}}\n</tool_call>'
SCRIPTS = {
    "greet": ["Hello", " there", ", wor", "ld!"],
    "ponder": ["Say no", " END.", "</think>", "\n\n", "Fine", " EN", "D and more"],
    "muse": ["<think>", "Hm.</th", "ink>", "Yes."],
    "emoji": [b"a\xf0\x9f", b"\x98\x80b"],
    "less": ["1 or ", "2 <"],
    "shell": [SHELL[at : at + 11] for at in range(0, len(SHELL), 11)],
    "digits": ['<tool_call>\n{"name": "run", "arguments": {"line": 123', "45}}\n</tool_call>"],
    "overrun": ['{"line": "ok', '"}\n', "Done."],
    "tagged": ["No.", "<tool_call>", '\n{"name": "run", "arguments": {"line": "c"}}\n</tool_call>'],
    "brace": ['"}'],
    "twice": [
        '<tool_call>\n{"name": "run", "arguments": {"line": "a"}}\n</tool_call>\n',
        '<tool_call>\n{"name": "run", "argu',
        'ments": {"line": "b"}}\n</tool_call>',
    ],
}
LINE = {
    "type": "object",
    "properties": {"line": {"type": "string"}},
    "required": ["line"],
    "additionalProperties": False,
}
SIZE = {
    "type": "object",
    "properties": {"unit": {"enum": ["cm", "in"]}, "size": {"type": "integer"}},
    "required": ["unit", "size"],
    "additionalProperties": False,
}
RUN = function("run", LINE)
TOOLS = [RUN, function("run_more", SIZE)]
ANY_OBJECT = {"type": "json_object"}
SHORTEST = '{"":""}'  # What the model makes of any object.
UNENFORCEABLE = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPTS)


@pytest.fixture(scope="module")
def client(model):
    with openai_client(model) as opened:
        yield opened


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def parsed_calls(reply):
    return [(name, json.loads(arguments)) for name, arguments in calls(reply)]


@BOTH_WAYS
def test_an_answer_ends_with_its_turn(client, stream):
    reply = chat(client, "greet", stream)
    assert said(reply) == ("", "Hello there, world!", "stop")
    assert reply.choices[0].message.role == "assistant"
    assert reply.usage.completion_tokens == 5
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 5


def test_a_stream_has_a_chunk_for_each_token_and_ends_with_done(client):
    body = {"messages": user("greet"), "stream": True}
    reply = client.server.request("POST", "/v1/chat/completions", body)
    *events, done = [line[6:] for line in reply.body.decode().splitlines() if line[:5] == "data:"]
    chunks = [json.loads(event) for event in events]
    assert done == "[DONE]"
    assert [chunk["choices"][0]["delta"] for chunk in chunks] == [
        {"role": "assistant", "content": ""},
        *({"content": piece} for piece in SCRIPTS["greet"]),
        {},
    ]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert not any("usage" in chunk for chunk in chunks)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("stop", "content"),
    [
        ("re, w", "Hello the"),
        (["world", "lo there, world!"], "Hello there, "),
        (["here", "there"], "Hello "),
        ("Hello", ""),
        (["there, word", "ld!?", ""], "Hello there, world!"),
    ],
)
def test_stop_strings_span_tokens(client, stream, stop, content):
    assert said(chat(client, "greet", stream, stop=stop)) == ("", content, "stop")


@BOTH_WAYS
def test_text_held_for_a_stop_comes_out_at_the_limit(client, stream):
    reply = chat(client, "greet", stream, stop="there!", max_completion_tokens=2, max_tokens=9)
    assert said(reply) == ("", "Hello there", "length")


@BOTH_WAYS
def test_reasoning_that_the_prompt_opened_is_split_and_not_stopped(client, stream):
    reply = chat(client, "ponder", stream, stop=" END", **THINKING)
    assert said(reply) == ("Say no END.", "Fine", "stop")
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3


@BOTH_WAYS
def test_reasoning_that_the_model_opens_is_split(client, stream):
    assert said(chat(client, "muse", stream)) == ("Hm.", "Yes.", "stop")


@BOTH_WAYS
def test_a_character_in_two_tokens_is_always_valid(client, stream):
    assert said(chat(client, "emoji", stream))[1] == "a😀b"
    reply = chat(client, "emoji", stream, max_tokens=1, logprobs=True)
    assert said(reply) == ("", "a\ufffd", "length")
    assert [bytes(each.bytes) for each in reply.choices[0].logprobs.content] == [b"a\xf0\x9f"]


@pytest.mark.parametrize("role", ["user", "tool"])
def test_an_end_of_turn_marker_in_a_message_stays_text(client, role):
    def length(text):
        messages = [{"role": role, "content": text, "tool_call_id": "1"}, *user("greet")]
        return chat(client, messages).usage.prompt_tokens

    assert length("<|end_of_turn|>") == length("") + len("<|end_of_turn|>")


def test_reasoning_effort_reaches_the_template(client):
    plain, eager = (chat(client, "greet", **more) for more in ({}, {"reasoning_effort": "high"}))
    assert eager.usage.prompt_tokens == plain.usage.prompt_tokens + len("effort: high")


@BOTH_WAYS
def test_the_final_message_is_continued(client, stream):
    messages = [*user("hi"), {"role": "assistant", "content": f"Well, {cue('greet')}"}]
    reply = chat(client, messages, stream, continue_final_message=True)
    assert said(reply) == ("", "Hello there, world!", "stop")


def test_ignore_eos_goes_on_to_the_limit(client):
    reply = chat(client, "greet", ignore_eos=True, max_tokens=9)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (9, "length")


@BOTH_WAYS
def test_markup_neither_leaks_nor_swallows_text(client, stream):
    assert said(chat(client, "less", stream, tools=TOOLS)) == ("", "1 or 2 <", "stop")
    reply = chat(client, "shell", stream, tools=TOOLS)
    assert said(reply) == ("", "Run 2 <", "tool_calls")
    assert parsed_calls(reply) == [("run", {"line": "ls 2>&1"})]


@BOTH_WAYS
def test_an_argument_has_the_type_of_its_schema(client, stream):
    assert parsed_calls(chat(client, "digits", stream, tools=TOOLS)) == [("run", {"line": "12345"})]


@BOTH_WAYS
def test_parallel_calls_can_be_turned_off(client, stream):
    both = chat(client, "twice", stream, tools=TOOLS)
    assert parsed_calls(both) == [("run", {"line": "a"}), ("run", {"line": "b"})]
    assert len({call.id for call in both.choices[0].message.tool_calls}) == 2
    one = chat(client, "twice", stream, tools=TOOLS, parallel_tool_calls=False)
    assert parsed_calls(one) == [("run", {"line": "a"})]
    assert said(one) == ("", "", "tool_calls")


def test_tool_choice_none_makes_no_call(client):
    free = chat(client, "tagged", tools=TOOLS)
    assert parsed_calls(free) == [("run", {"line": "c"})]
    reply = chat(client, "tagged", tools=TOOLS, tool_choice="none")
    assert (calls(reply), said(reply)) == ([], ("", "No.", "stop"))
    assert reply.usage.prompt_tokens == free.usage.prompt_tokens


@BOTH_WAYS
def test_a_named_tool_is_called_after_the_reasoning(client, stream):
    choice = {"type": "function", "function": {"name": "run_more"}}
    reply = chat(client, "ponder", stream, tools=TOOLS, tool_choice=choice, **THINKING)
    assert said(reply) == ("Say no END.", "", "tool_calls")
    [(name, arguments)] = parsed_calls(reply)
    assert name == "run_more"
    jsonschema.validate(arguments, SIZE)


@pytest.mark.parametrize(("bias", "name", "schema"), [(0, "run", LINE), (30, "run_more", SIZE)])
def test_a_required_call_may_pick_a_name_that_starts_another(client, model, bias, name, schema):
    biases = {tokenizer_of(model).token_to_id("_"): bias}
    reply = chat(client, "greet", tools=TOOLS, tool_choice="required", logit_bias=biases)
    [(called, arguments)] = parsed_calls(reply)
    assert called == name
    jsonschema.validate(arguments, schema)


def test_only_a_strict_schema_must_be_enforceable(client):
    reply = chat(client, "greet", tools=[function("f", UNENFORCEABLE)], tool_choice="required")
    assert parsed_calls(reply) == [("f", json.loads(SHORTEST))]
    strict = [function("f", UNENFORCEABLE, strict=True)]
    error = refused(chat, client, "greet", tools=strict, tool_choice="required")
    assert error["param"] == "tools"
    assert "$ref" in error["message"]


@BOTH_WAYS
def test_json_is_enforced_after_the_reasoning(client, stream):
    reply = chat(client, "ponder", stream, response_format=schema_format(SIZE), **THINKING)
    reasoning, content, finish = said(reply)
    assert (reasoning, finish) == ("Say no END.", "stop")
    jsonschema.validate(json.loads(content), SIZE)
    assert said(chat(client, "greet", stream, response_format=ANY_OBJECT))[1] == SHORTEST


def test_a_token_that_runs_past_the_json_still_closes_it(client, model):
    # Without a lone quote to fall back on, the model would fill the string with braces.
    bias = {tokenizer_of(model).token_to_id('"'): -100}
    reply = chat(client, "overrun", response_format=ANY_OBJECT, logit_bias=bias, max_tokens=9)
    assert said(reply) == ("", '{"line": "ok"}', "stop")


def test_a_model_may_open_its_reasoning_before_json(client):
    reply = chat(client, "muse", response_format=ANY_OBJECT)
    assert said(reply) == ("Hm.", SHORTEST, "stop")


@pytest.mark.parametrize("seed", range(4))
def test_json_holds_under_heat_and_penalties(client, seed):
    schema = {"type": "array", "items": {"enum": ["é", 12, None]}, "minItems": 2, "maxItems": 4}
    heat = {"temperature": 50, "repetition_penalty": 100, "top_k": 300, "top_p": 0.99}
    reply = chat(client, "greet", response_format=schema_format(schema), seed=seed, **heat)
    jsonschema.validate(json.loads(said(reply)[1]), schema)


def test_a_bare_number_ends_with_the_turn(client):
    reply = chat(client, "greet", response_format=schema_format({"type": "integer"}))
    assert said(reply) == ("", "1", "stop")


def test_a_schema_that_cannot_be_enforced_is_refused_before_the_stream(client):
    error = refused(chat, client, "greet", True, response_format=schema_format(UNENFORCEABLE))
    assert (error["param"], error["code"]) == ("response_format", "invalid_json_schema")


@OLD_ROUTE
@BOTH_WAYS
def test_a_list_of_prompts_is_echoed_and_completed(client, stream):
    prompts = [cue("greet"), cue("muse")]
    reply = client.completions.create(model="any", prompt=prompts, n=2, echo=True, stream=stream)
    texts = [""] * 4
    for chunk in reply if stream else [reply]:
        for choice in chunk.choices:
            texts[choice.index] += choice.text
    assert texts == [cue(n) + "".join(SCRIPTS[n]) for n in ("greet", "greet", "muse", "muse")]
    if not stream:
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2, 20)
