"""The MCP server, through the official client and as raw JSON-RPC."""

import asyncio
import contextlib
import json
import os
import pty
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from support.programs import SHIMMER, real_model, shimmer
from support.scripted import scripted_model
from support.server import serve
from support.workers import ENDLESS_TOKENS, PATIENCE_S, background, talking_model, wait_for_output

CURRENT = "2026-07-28"
VERSION = "io.modelcontextprotocol/protocolVersion"
META = {VERSION: CURRENT, "io.modelcontextprotocol/clientCapabilities": {}}
ERAS = pytest.mark.parametrize(("mode", "version"), [("auto", CURRENT), ("legacy", "2025-11-25")])
TRANSPORTS = pytest.mark.parametrize("transport", ["stdio", "http"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("model"), {"greet": ["Hel", "lo!"]})


@pytest.fixture(scope="module")
def server(model):
    with serve(model) as running:
        yield running


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    folder = talking_model(tmp_path_factory.mktemp("talker"))
    return [folder, "--ctx", ENDLESS_TOKENS, "--parallel", 2, "--prefix-cache-disk", 0]


def on_stdio(*arguments):
    words = ["serve", *map(str, arguments), "--mcp"]
    return StdioServerParameters(command=str(SHIMMER), args=words, env=dict(os.environ))


def rpc(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def begin_talking(client):
    """Returns the call's task once it has reported progress twice."""
    reports = asyncio.Queue()

    async def on_progress(progress, total, message):
        reports.put_nowait(progress)

    arguments = {"prompt": "Hi", "temperature": 0}
    task = asyncio.create_task(client.call_tool("generate", arguments, None, on_progress))
    assert await reports.get() < await reports.get()
    return task


async def await_running(client, count):
    while (requests := (await use(client, "cluster_status"))["requests"])["running"] != count:
        await asyncio.sleep(0.01)
    return requests


def run(coroutine):
    asyncio.run(asyncio.wait_for(coroutine, 120))


@ERAS
@TRANSPORTS
def test_official_client(model, server, transport, mode, version):
    async def main():
        target = on_stdio(model) if transport == "stdio" else f"{server.url}/mcp"
        async with Client(target, mode=mode) as client:
            assert (client.protocol_version, client.server_info.name) == (version, "shimmer")
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == ["generate", "cluster_status"]
            whole = await use(client, "generate", prompt="greet", system="Be kind.", seed=1)
            assert (whole["text"], whole["finish_reason"]) == ("Hello!", "stop")
            messages = [{"role": "user", "content": "greet"}]
            cut = await use(client, "generate", messages=messages, max_tokens=1, temperature=0)
            assert (cut["text"], cut["finish_reason"]) == ("Hel", "length")
            assert cut["usage"]["completion_tokens"] == 1
            shaped = await use(client, "generate", prompt="x", json_schema={"const": {"a": 1}})
            assert shaped["json"] == {"a": 1}
            assert (await use(client, "cluster_status"))["healthy"]
            for arguments, word in [
                ({}, "prompt"),
                ({"prompt": 1}, "string"),
                ({"prompt": "x", "top": 1}, "top"),
                ({"prompt": "x" * 5000}, "context"),
            ]:
                failed = await client.call_tool("generate", arguments)
                assert failed.is_error
                assert word in failed.content[0].text

    run(main())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@TRANSPORTS
def test_cancelling_stops_the_work_and_only_the_clients_own(talker, transport, mode):
    async def main(target):
        async with contextlib.AsyncExitStack() as stack:
            # Over HTTP they are two clients, whose calls have the same id.
            first = second = await stack.enter_async_context(Client(target, mode=mode))
            if transport == "http":
                second = await stack.enter_async_context(Client(target, mode=mode))
            tasks = await asyncio.gather(begin_talking(first), begin_talking(second))
            tasks[0].cancel()
            assert (await await_running(first, 1))["cancelled"] == 1
            assert not tasks[1].done()
            tasks[1].cancel()
            requests = await await_running(first, 0)
            assert (requests["cancelled"], requests["finished"]) == (2, 0)

    if transport == "stdio":
        run(main(on_stdio(*talker)))
    else:
        with serve(*talker) as running:
            run(main(f"{running.url}/mcp"))


STATUS = rpc("tools/call", name="cluster_status", _meta=META)
HEADERS = {"MCP-Protocol-Version": CURRENT, "Mcp-Method": "tools/call"}
NAMED = HEADERS | {"Mcp-Name": "cluster_status"}
RAW_CASES = {
    "plain name": (STATUS, NAMED, 200, None),
    "encoded name": (STATUS, NAMED | {"Mcp-Name": "=?base64?Y2x1c3Rlcl9zdGF0dXM=?="}, 200, None),
    "no name": (STATUS, HEADERS, 400, -32020),
    "other name": (STATUS, NAMED | {"Mcp-Name": "generate"}, 400, -32020),
    "other method": (STATUS, NAMED | {"Mcp-Method": "ping"}, 400, -32020),
    "no headers": (STATUS, {}, 400, -32020),
    "no capabilities": (rpc("tools/call", _meta={VERSION: CURRENT}), NAMED, 400, -32602),
    "later version": (
        rpc("tools/call", _meta=META | {VERSION: "2099-01-01"}),
        NAMED | {"MCP-Protocol-Version": "2099-01-01"},
        400,
        -32022,
    ),
    "current ping": (rpc("ping", _meta=META), HEADERS | {"Mcp-Method": "ping"}, 404, -32601),
    "2025 ping": (rpc("ping"), {}, 200, None),
    "2025 unknown method": (rpc("prompts/list"), {}, 200, -32601),
    "unknown tool": (rpc("tools/call", name="x"), {}, 200, -32602),
    "null id": (rpc("ping", None), {}, 400, -32600),
    "empty batch": (b"[]", {}, 400, -32600),
    "too many values": (rpc("ping", junk=[{}] * 300_000), {}, 413, -32700),
    "saved as UTF-16": (json.dumps(rpc("ping")).encode("utf-16"), {}, 200, None),
    "not JSON": (b"{", {}, 400, -32700),
    "foreign origin": (rpc("ping"), {"Origin": "https://example.org"}, 403, -32600),
}


@pytest.mark.parametrize("case", RAW_CASES)
def test_raw_http(server, case):
    body, headers, status, code = RAW_CASES[case]
    reply = server.request("POST", "/mcp", body, headers)
    assert (reply.status, reply.json().get("error", {}).get("code")) == (status, code)


def test_http_has_no_sessions_and_no_stream_of_its_own(server):
    reply = server.request("POST", "/mcp", rpc("initialize", protocolVersion="2025-03-26"))
    assert reply.json()["result"]["protocolVersion"] == "2025-03-26"
    assert "Mcp-Session-Id" not in reply.headers
    reply = server.request(
        "POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}
    )
    assert (reply.status, reply.body) == (202, b"")
    assert [server.request(method, "/mcp").status for method in ("GET", "DELETE")] == [405, 405]
    reply = server.request(
        "POST", "/mcp", rpc("tools/call", name="generate", arguments={"prompt": "x"})
    )
    assert reply.headers["X-Accel-Buffering"] == "no"


def test_file_on_stdin_is_answered_to_its_end(model, tmp_path):
    greet = rpc("tools/call", "a", name="generate", arguments={"prompt": "greet"})
    lines = [
        "\ufeff" + json.dumps([greet, rpc("ping")]),
        "",
        "{",
        "x" * (33 << 20),
        json.dumps(greet),
    ]
    (tmp_path / "in").write_text("\r\n".join(lines))
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        command = [SHIMMER, "serve", model, "--mcp"]
        subprocess.run(command, stdin=source, stdout=sink, timeout=PATIENCE_S, check=True)
    batch, broken, long, last = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert {answer["id"] for answer in batch} == {"a", 1}
    assert broken["error"]["code"] == -32700
    assert "32 MiB" in long["error"]["message"]
    assert last["result"]["content"][0]["text"] == "Hello!"


def test_end_of_a_pipe_ends_the_server_and_its_calls(talker):
    endless = rpc("tools/call", 2, name="generate", arguments={"prompt": "Hi", "temperature": 0})
    typed = f"{json.dumps(endless)}\n{json.dumps(rpc('ping'))}\n"
    assert json.loads(shimmer("serve", *talker, "--mcp", stdin=typed).stdout)["id"] == 1


def test_terminal_on_stdio(model):
    keyboard, terminal = pty.openpty()
    with background(SHIMMER, "serve", model, "--mcp", stdin=terminal, stdout=terminal) as process:
        os.write(keyboard, json.dumps(rpc("ping")).encode() + b"\n\x04")
        assert process.wait(PATIENCE_S) == 0
    seen = b""
    while b'"result":{}' not in seen:
        wait_for_output(keyboard)
        seen += os.read(keyboard, 4096)
    os.close(keyboard)
    os.close(terminal)


def test_signal_ends_the_server_on_stdio(model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with background(SHIMMER, "serve", model, "--mcp", **pipes) as process:
        process.stdin.write(json.dumps(rpc("ping")).encode() + b"\n")
        wait_for_output(process.stdout)
        process.terminate()
        assert process.wait(PATIENCE_S) == 0


@pytest.mark.real_model
def test_real_model_remembers_a_turn():
    async def main(target):
        async with Client(target) as client:
            messages = [{"role": "user", "content": "My name is Ada. Say hi."}]
            first = await use(client, "generate", messages=messages, max_tokens=6, temperature=0)
            messages += [{"role": "assistant", "content": first["text"]}]
            messages += [{"role": "user", "content": "What is my name?"}]
            second = await use(client, "generate", messages=messages, max_tokens=12, temperature=0)
            assert "Ada" in second["text"]
            assert second["usage"]["cached_tokens"] >= first["usage"]["prompt_tokens"]

    run(main(on_stdio(real_model())))
