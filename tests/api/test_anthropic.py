"""The Messages API, through Anthropic's own client."""

import anthropic
import pytest

from support.programs import real_model
from support.scripted import scripted_model
from support.server import serve

SCRIPTS = {
    "greet": ["Hel", "lo, ", b"\xf0\x9f", b"\x8c\x8d", " wor", "ld"],
    "ponder": ["Let me", " see.", "</think>", "Forty", "-two"],
    "stumble": ['<tool_call>{"name": "weather", "arguments": {"city": "Rome", "oops"'],
    "call": [
        "Looking.",
        "<tool_call>",
        '\n{"name": "weather", ',
        '"arguments": {"city"',
        ': "Oslo"}}\n',
        "</tool_call>",
    ],
}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "The city's name"}},
    "required": ["city"],
}
TOOL = {"name": "weather", "description": "Gives the weather in a city", "input_schema": SCHEMA}
CONTEXT = 1024


def client_of(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key="none", max_retries=0, _strict_response_validation=True
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = scripted_model(tmp_path_factory.mktemp("scripted") / "model", SCRIPTS)
    with serve(model, "--ctx", CONTEXT) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as opened:
        yield opened


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


def answer(client, streams, messages, **fields):
    fields = {"model": "any", "max_tokens": 64, "extra_body": {"temperature": 0}, **fields}
    fields["messages"] = [user(messages)] if isinstance(messages, str) else messages
    if not streams:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as stream:
        return stream.get_final_message()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(client, request):
    return lambda messages, **fields: answer(client, request.param, messages, **fields)


def test_text_and_usage(ask, client):
    fields = {"system": "Be brief. " * 20}
    ask("greet", **fields)
    message = ask("greet", **fields)
    assert [(block.type, block.text) for block in message.content] == [("text", "Hello, 🌍 world")]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    counted = client.messages.count_tokens(model="any", messages=[user("greet")], **fields)
    usage = message.usage
    assert usage.input_tokens + usage.cache_read_input_tokens == counted.input_tokens
    assert usage.cache_read_input_tokens > usage.input_tokens
    assert usage.output_tokens == len(SCRIPTS["greet"]) + 1


def test_why_it_stopped(ask, client):
    message = ask("greet", stop_sequences=["never", "o, "])
    assert message.content[0].text == "Hell"
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "o, ")
    message = ask("greet", max_tokens=2)
    assert (message.content[0].text, message.stop_reason) == ("Hello, ", "max_tokens")

    size = client.messages.count_tokens(model="any", messages=[user("greet")], system="x")
    filler = "x" * (CONTEXT - size.input_tokens - 1)
    assert ask("greet", system=filler).stop_reason == "model_context_window_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        ask("greet", system=filler + "xxx")


def test_thinking(ask):
    message = ask("ponder", thinking={"type": "enabled", "budget_tokens": 32})
    thought, said = message.content
    assert (thought.thinking, said.text) == ("Let me see.", "Forty-two")
    assert thought.signature
    assert message.usage.output_tokens_details.thinking_tokens >= 2
    later = ask([user("ponder"), assistant(message.content), user("greet")])
    assert [block.type for block in later.content] == ["text"]


def test_a_tool_call(ask):
    message = ask("call", tools=[TOOL])
    said, call = message.content
    assert (said.text, call.name, call.input) == ("Looking.", "weather", {"city": "Oslo"})
    assert message.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [text("greet")]}
    later = ask([user("call"), assistant(message.content), user([result])], tools=[TOOL])
    assert later.content[0].text.startswith("Hello")


def test_a_call_that_is_cut_short_is_still_a_block(ask):
    message = ask("call", tools=[TOOL], max_tokens=4)
    assert message.stop_reason == "max_tokens"
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    assert calls == [("weather", {})]


def test_text_amid_a_calls_arguments_follows_its_block(ask):
    call, stray = ask("stumble", tools=[TOOL]).content
    assert call.input == {"city": "Rome"}
    assert "oops" in stray.text


def test_tool_choice(ask):
    for choice in [{"type": "any"}, {"type": "tool", "name": "weather"}]:
        (call,) = ask("greet", tools=[TOOL], tool_choice=choice).content
        assert (call.name, list(call.input)) == ("weather", ["city"])
    assert ask("call", tools=[TOOL], tool_choice={"type": "none"}).stop_reason == "end_turn"


def test_a_format(ask):
    format = {"type": "json_schema", "schema": {"enum": ["only"]}}
    assert ask("greet", output_config={"format": format}).content[0].text == '"only"'


def test_a_last_assistant_message_is_continued(ask):
    begun = [user("call"), assistant("cue:greet;")]
    assert ask(begun).content[0].text == "Hello, 🌍 world"
    assert ask([user("greet"), assistant("")]).content[0].text == "Hello, 🌍 world"


def test_the_order_of_events(client):
    with client.messages.create(
        model="any",
        max_tokens=9,
        messages=[user("ponder")],
        thinking={"type": "adaptive"},
        stream=True,
    ) as stream:
        events = [(event.type, getattr(event, "index", None)) for event in stream]
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert list(dict.fromkeys(events)) == [
        ("message_start", None),
        *[(name, index) for index in (0, 1) for name in block],
        ("message_delta", None),
        ("message_stop", None),
    ]


def test_a_conversation_makes_the_prompt_of_its_openai_twin(server, client):
    """The twin is sent second, and finds all of its prompt cached only if they are the same."""
    use = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Å\0", "n": 1.50}}
    failure = {"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True}
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}
    usage = answer(
        client,
        False,
        [user("one"), user([document]), assistant([use]), user([failure, text("greet")])],
        system=[text("x-anthropic-billing-header: cch=1;"), text("A"), text("B")],
        tools=[{**TOOL, "cache_control": {"type": "ephemeral"}}],
        thinking={"type": "adaptive"},
        output_config={"effort": "xhigh"},
    ).usage
    function = {"name": "weather", "description": TOOL["description"], "parameters": SCHEMA}
    call = {"id": "a", "function": {"name": "weather", "arguments": use["input"]}}
    twin = {
        "messages": [
            {"role": "system", "content": "A\n\nB"},
            user("one\n\nT\n\nD"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "Error:\n\nno"},
            user("greet"),
        ],
        "tools": [{"type": "function", "function": function}],
        "reasoning_effort": "max",
        "chat_template_kwargs": {"enable_thinking": True},
    }
    twins = server.request("POST", "/v1/chat/completions", twin).json()["usage"]
    assert twins["prompt_tokens"] == usage.input_tokens + usage.cache_read_input_tokens
    assert twins["prompt_tokens_details"]["cached_tokens"] == twins["prompt_tokens"] - 1


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
MISTAKES = {
    "no-messages": ({"messages": []}, "at least one"),
    "role": ({"messages": [{"role": "tool", "content": ""}]}, "messages[0]: 'role'"),
    "content": ({"messages": [user(1)]}, "string or a list"),
    "block": ({"messages": [user([text(1)])]}, "messages[0]: content[0]: 'text'"),
    "misplaced": ({"messages": [user([{"type": "tool_use"}])]}, "'tool_use' cannot"),
    "result": ({"messages": [user([{"type": "tool_result"}])]}, "'tool_use_id' is missing"),
    "pdf": ({"messages": [user([{"type": "document", "source": {}}])]}, "of text"),
    "image": ({"messages": [user([IMAGE])]}, "image"),
    "system": ({"system": 1}, "'system'"),
    "max-tokens": ({"max_tokens": "9"}, "'max_tokens'"),
    "stream": ({"stream": 1}, "'stream'"),
    "stops": ({"stop_sequences": "x"}, "'stop_sequences'"),
    "schema": ({"tools": [{"name": "f"}]}, "tools[0]: 'input_schema'"),
    "server-tool": ({"tools": [{"type": "web_search_20250305"}]}, "web_search"),
    "choice": ({"tool_choice": "auto"}, "'tool_choice'"),
    "thinking": ({"thinking": True}, "'thinking'"),
    "effort": ({"output_config": {"effort": "some"}}, "effort"),
    "format": ({"output_config": {"format": {}}}, "format"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_mistakes_are_named(server, case):
    fields, words = MISTAKES[case]
    reply = server.request("POST", "/v1/messages", {"messages": [user("greet")], **fields})
    assert (reply.status, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    assert words in reply.json()["error"]["message"]


@pytest.mark.real_model
def test_the_real_model_chats_and_uses_a_tool():
    with serve(real_model(), "--ctx", 1024) as server, client_of(server) as client:
        chat = [user("My name is Ingrid. Say hi.")]
        chat += [assistant(answer(client, False, chat, system="Be brief.", max_tokens=8).content)]
        chat += [user("What is my name?")]
        second = answer(client, True, chat, system="Be brief.", max_tokens=12)
        assert "Ingrid" in second.content[0].text
        assert second.usage.cache_read_input_tokens > 15

        chat = [user("What is the weather in Oslo?")]
        asked = answer(client, True, chat, tools=[TOOL])
        call = asked.content[-1]
        assert (asked.stop_reason, call.input) == ("tool_use", {"city": "Oslo"})
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "17 degrees, sunny"}
        chat += [assistant(asked.content), user([result])]
        assert "17" in answer(client, False, chat, tools=[TOOL], max_tokens=24).content[0].text


def test_a_limit_may_be_written_as_a_float(ask):
    assert ask("greet", max_tokens=2.0).stop_reason == "max_tokens"


def test_the_model_is_listed(client):
    [listed] = client.models.list()
    assert (listed.display_name, listed.max_input_tokens) == ("model", CONTEXT - 1)
