"""`shimmer chat --mcp-server`."""

import json
import os
import pty
import shlex
import signal
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, SHIMMER, real_model, shimmer
from support.scripted import scripted_model
from support.workers import PATIENCE_S, background, wait_for_output, wait_until

CITY = "Oslo\u202e\x9b"
TOOLS = ["get_weather", "get_weather_2", "die", "junk", "hang", "fail", "flood", "wait", "absent"]
# What the model says, by the last message that it is given.
ANSWERS = {
    "ran get_weather": "FINE",
    f"It is 17 degrees and foggy in {CITY}.": "FOGGY",
    "Error: the user did not allow this call.": "DECLINED",
    "Error: ran fail": "FAILED",
    "Error: there is no such tool.": "UNKNOWN",
    "hello": "HELLO",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    scripts = {message: [answer] for message, answer in ANSWERS.items()}
    for name in TOOLS:
        call = json.dumps({"name": name, "arguments": {"city": CITY}}, ensure_ascii=False)
        scripts[name] = [f"<tool_call>\n{call}\n</tool_call>"]
    return scripted_model(tmp_path_factory.mktemp("model"), scripts)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "calls").touch()
    return tmp_path / "calls"


def calls(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def server(argument):
    script = ROOT / "tests" / "support" / "tool_servers.py"
    return ["--mcp-server", shlex.join([sys.executable, "-I", str(script), str(argument)])]


def chat(model, typed, *flags):
    return shimmer("chat", model, "--temp", 0, "--verbose", *flags, stdin=typed)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_servers_of_both_eras_with_a_tool_of_the_same_name(model, log):
    done = chat(model, "get_weather\ny\nget_weather_2\nYES\r\n", *server("sdk"), *server(log))
    assert done.stdout.split() == ["FOGGY", "FINE"]
    assert "speaks 2026-07-28" in done.stderr
    assert "speaks 2025-06-18" in done.stderr
    assert "offers 7 tools" in done.stderr
    assert [(call["name"], call["city"]) for call in calls(log)] == [("get_weather", CITY)]
    assert r'"Oslo\u202e\u009b"' in done.stderr
    assert CITY not in done.stderr


def test_nothing_runs_without_a_yes(model, log):
    typed = "get_weather\n\nget_weather\nn\nget_weather\nyes but no\nget_weather\n"
    assert chat(model, typed, *server(log)).stdout.split() == ["DECLINED"] * 3
    assert calls(log) == []


def test_model_hears_of_errors(model, log):
    assert chat(model, "fail\ny\nabsent\n", *server(log)).stdout.split() == ["FAILED", "UNKNOWN"]


@pytest.mark.parametrize(
    ("tool", "complaint"),
    [
        ("die", "exit code 1, after writing: out of luck"),
        ("junk", "keeps writing lines that are not MCP"),
        ("hang", "--mcp-timeout is 2 seconds"),
        ("flood", "of the result's 100000 bytes"),
    ],
)
def test_chat_outlives_a_bad_server(model, log, tool, complaint):
    flags = [*server(log), "--mcp-timeout", 2, "--ctx", 4096]
    done = chat(model, f"{tool}\ny\n/clear\nget_weather\ny\n", *flags)
    assert complaint in done.stderr
    assert done.stdout.split() == ["FINE"]
    wait_until(lambda: all(has_ended(call["pid"]) for call in calls(log)), "the servers to end")


def test_chat_goes_on_without_a_server_that_cannot_start(model, tmp_path):
    done = chat(model, "hello\n", "--mcp-server", tmp_path / "absent")
    assert "exit code 127" in done.stderr
    assert done.stdout == "HELLO\n"


def test_ctrl_c_cancels_a_call_and_a_fatal_signal_ends_the_server(model, log):
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}

    def press(keys, expect):
        os.write(keyboard, keys)
        seen = b""
        while expect not in seen:
            wait_for_output(keyboard)
            seen += os.read(keyboard, 4096)

    # The line editor passes a signal on to its whole process group, which must not be ours.
    command = [SHIMMER, "chat", model, "--temp", 0, *server(log)]
    with background(*command, start_new_session=True, **streams) as process:
        press(b"", b"> ")
        for count, tool in [(1, b"wait"), (3, b"hang")]:
            press(tool + b"\n", b"[y/N]")
            press(b"y\n", b"")
            wait_until(lambda count=count: len(calls(log)) == count, "the call")
            process.send_signal(signal.SIGINT)
            press(b"", b"> ")
        process.terminate()
        assert process.wait(PATIENCE_S) == -signal.SIGTERM
    os.close(keyboard)
    os.close(terminal)
    assert [call["name"] for call in calls(log)] == ["wait", "cancelled", "hang"]
    wait_until(lambda: has_ended(calls(log)[0]["pid"]), "the server to end")


@pytest.mark.real_model
def test_real_model_uses_a_tool():
    done = chat(real_model(), "What is the weather in Oslo?\ny\n", *server("sdk"), "-n", 40)
    assert '{"city":"Oslo"}' in done.stderr
    assert "17" in done.stdout
