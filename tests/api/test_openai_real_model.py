"""The real small model through the official client."""

import json

import jsonschema
import pytest

from support.openai_client import BOTH_WAYS, calls, chat, function, openai_client, said, user
from support.programs import real_model

pytestmark = pytest.mark.real_model

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    function("get_weather", CITY, description="Get the current weather in a city"),
    function("get_time", CITY, description="Get the local time in a city"),
]


@pytest.fixture(scope="module")
def client():
    with openai_client(real_model(), "--ctx", 1024) as opened:
        yield opened


def test_a_chat_remembers_its_first_turn(client):
    messages = user("My name is Ottilie. Just say hello.")
    first = chat(client, messages, max_tokens=12)
    messages += [first.choices[0].message, *user("What is my name?")]
    second = chat(client, messages, True, max_tokens=16)
    assert "Ottilie" in said(second)[1]
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_an_answer_meets_its_schema(client):
    shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    reply = chat(
        client,
        "What is the capital of France? Answer in JSON.",
        response_format=shape,
        max_tokens=40,
    )
    answer = json.loads(said(reply)[1])
    jsonschema.validate(answer, CITY)
    assert answer["city"] == "Paris"


@BOTH_WAYS
def test_a_tool_round_trip(client, stream):
    messages = user("What is the weather in Paris?")
    choice = "required" if stream else "auto"
    reply = chat(client, messages, stream, tools=TOOLS, tool_choice=choice, max_tokens=48)
    [(name, arguments)] = calls(reply)
    assert (name, json.loads(arguments)) == ("get_weather", {"city": "Paris"})
    assert reply.choices[0].finish_reason == "tool_calls"
    message = reply.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "23 C, sunny"}
    answer = chat(client, [*messages, message, result], stream, tools=TOOLS, max_tokens=24)
    assert "23" in said(answer)[1]
