"""The Responses API, through OpenAI's own client, which checks each reply against its types."""

import json

import pytest
from openai.types.responses import Response

from support.completions import some_ids
from support.openai_client import chat, function, openai_client, refused, user
from support.scripted import scripted_model
from support.server import serve
from support.workers import endless_model, using, worker

SCRIPTS = {
    "greet": ["Hel", "lo, ", b"\xf0\x9f", b"\x8c\x8d"],
    "ponder": ["Let me", " see.", "</think>", "Forty", "-two"],
    "stumble": ['<tool_call>{"name": "weather", "arguments": {"city": "Rome", "oops"'],
    "call": [
        "Looking.",
        '<tool_call>\n{"name": "weather", "arguments": {"city"',
        ': "Oslo"}}\n</tool_call>\n',
        '<tool_call>\n{"name": "maps__find", "arguments": {}}\n</tool_call>',
    ],
}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
FIND = {"type": "function", "name": "find", "parameters": {"type": "object"}}
MAPS = {"type": "namespace", "name": "maps", "description": "Places", "tools": [FIND]}
TOOLS = [WEATHER, {"type": "web_search"}, MAPS]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPTS)


@pytest.fixture(scope="module")
def client(model):
    with openai_client(model) as opened:
        yield opened


def text_of(item):
    return item.arguments if item.type == "function_call" else item.content[0].text


def streamed(client, **fields):
    events = list(client.responses.create(stream=True, **fields))
    for number, event in enumerate(events):
        type(event).model_validate(event.to_dict())
        assert event.sequence_number == number
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    assert [e.item for e in events if e.type == "response.output_item.done"] == response.output
    deltas = [event for event in events if event.type.endswith(".delta")]
    for item in response.output:
        assert "".join(e.delta for e in deltas if e.item_id == item.id) == text_of(item)
    return response


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(client, request):
    def answer(items, **fields):
        fields = {"model": "any", "input": items, **fields}
        if request.param:
            return streamed(client, **fields)
        return Response.model_validate(client.responses.create(**fields).to_dict())

    return answer


def outline(response):
    return [(item.type, text_of(item)) for item in response.output]


def test_text_and_usage(ask, client):
    twin = chat(client, "greet").usage
    response = ask("greet")
    assert (response.status, response.output_text) == ("completed", "Hello, 🌍")
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens) == (twin.prompt_tokens, 5)
    assert usage.input_tokens_details.cached_tokens == twin.prompt_tokens - 1


def test_the_limit_leaves_it_incomplete(ask):
    response = ask("greet", max_output_tokens=1)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert (response.incomplete_details.reason, response.output_text) == (
        "max_output_tokens",
        "Hel",
    )


def test_reasoning_is_an_item(ask):
    response = ask("ponder", extra_body=THINKING)
    assert outline(response) == [("reasoning", "Let me see."), ("message", "Forty-two")]


def test_calls_keep_their_namespace(ask):
    text, *made = ask("call", tools=TOOLS).output
    assert text_of(text) == "Looking."
    assert [(call.namespace, call.name, json.loads(call.arguments)) for call in made] == [
        (None, "weather", {"city": "Oslo"}),
        ("maps", "find", {}),
    ]


def test_text_amid_a_calls_arguments_follows_its_item(ask):
    assert [kind for kind, _ in outline(ask("stumble", tools=TOOLS))] == [
        "function_call",
        "message",
    ]


def test_a_named_tool_and_a_format_are_enforced(ask):
    (call,) = ask("greet", tools=TOOLS, tool_choice={"type": "function", "name": "weather"}).output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
    held = ask("greet", text={"format": {"type": "json_schema", "name": "a", "schema": CITY}})
    assert json.loads(held.output_text) == {"city": "Oslo"}


def test_the_clients_accumulator_follows_a_stream(client):
    with client.responses.stream(model="any", input="call", tools=TOOLS) as stream:
        assert len(stream.get_final_response().output) == 3


def test_a_conversation_makes_the_prompt_of_its_chat_twin(client):
    output = client.responses.create(model="any", input="call", tools=TOOLS).output
    made = [
        {"id": call.call_id, "function": {"name": name, "arguments": call.arguments}}
        for call, name in zip(output[1:], ["weather", "maps__find"], strict=True)
    ]
    twin = [
        {"role": "system", "content": "Be brief."},
        *user("call"),
        {"role": "assistant", "content": "Looking.", "tool_calls": made},
        *({"role": "tool", "tool_call_id": call["id"], "content": "Cold"} for call in made),
    ]
    tools = [function("weather", CITY), function("maps__find", FIND["parameters"])]
    count = chat(client, twin, tools=tools, reasoning_effort="low").usage.prompt_tokens
    results = [{"type": "function_call_output", "call_id": c["id"], "output": "Cold"} for c in made]
    usage = client.responses.create(
        model="any",
        instructions="Be brief.",
        input=[*user([{"type": "input_text", "text": "call"}]), *output, *results],
        tools=TOOLS,
        reasoning={"effort": "low", "summary": "auto"},
        include=["reasoning.encrypted_content"],
    ).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (count, count - 1)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": []}, "input"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input"),
        ({"input": [{"role": "assistant", "content": "a"}, 5]}, "input"),
        ({"input": user([{"type": "input_image", "image_url": "data:,"}])}, "input"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"tools": [{"type": "function"}]}, "tools"),
    ],
)
def test_mistakes_are_named(client, fields, param):
    assert refused(client.responses.create, extra_body={"input": "a", **fields})["param"] == param


def test_a_lost_worker_fails_the_response(model):
    with worker(model) as lost, openai_client(model, *using(lost)) as client:
        lost.process.kill()
        lost.process.wait()
        assert lost.address in streamed(client, input="greet").error.message


def test_a_client_that_leaves_frees_its_slot(tmp_path):
    model = endless_model(tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with serve(model, "--chunk", 16, "--ctx", 100_000) as server:
        with server.begin("/v1/responses", {"input": str(some_ids(1, 15_000)), "stream": True}):
            server.wait_for_load(running=1)
        server.wait_for_load(running=0)
        assert server.metrics()["prefilled_positions_total"] < 15_000
