"""The official OpenAI client on a running server, with streams gathered into whole replies."""

import contextlib

import openai
import pytest

from support.server import serve

BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
# The client warns at each use of /v1/completions.
OLD_ROUTE = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@contextlib.contextmanager
def openai_client(model, *flags):
    with (
        serve(model, *flags) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client,
    ):
        client.server = server
        yield client


def user(text):
    return [{"role": "user", "content": text}]


def function(name, parameters=None, **details):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **details}}


def chat(client, messages, stream=False, **fields):
    """One reply. The client's own accumulator puts a stream together."""
    messages = user(messages) if isinstance(messages, str) else messages
    create = client.chat.completions.create
    if not stream:
        return create(model="any", messages=messages, extra_body=fields)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    fields["stream_options"] = {"include_usage": True}
    for chunk in create(model="any", messages=messages, stream=True, extra_body=fields):
        type(chunk).model_validate(chunk.to_dict())
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def said(reply):
    """The reasoning, the content and why it ended."""
    choice = reply.choices[0]
    reasoning = getattr(choice.message, "reasoning_content", "")
    return reasoning, choice.message.content or "", choice.finish_reason


def calls(reply):
    made = reply.choices[0].message.tool_calls or []
    return [(call.function.name, call.function.arguments) for call in made]


def refused(call, *arguments, **fields):
    """The body of a 400."""
    with pytest.raises(openai.BadRequestError) as caught:
        call(*arguments, **fields)
    assert caught.value.body["type"] == "invalid_request_error"
    return caught.value.body
