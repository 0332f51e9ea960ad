"""MCP servers for `chat` to start: `sdk` is the official SDK's, and the rest are written raw."""

import json
import os
import sys
import time


def official():
    from mcp.server import MCPServer

    server = MCPServer("test")

    @server.tool()
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return f"It is 17 degrees and foggy in {city}."

    server.run()


def call(name, arguments, log):
    print(json.dumps({"pid": os.getpid(), "name": name, **arguments}), file=log, flush=True)
    if name == "die":
        sys.exit("out of luck")
    while name == "junk":
        print("not JSON", flush=True)
    if name == "hang":
        time.sleep(60)
    text = "x" * 100_000 if name == "flood" else f"ran {name}"
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def of_2025(log):
    """Lists one tool on each page, and never answers a call of `wait`."""
    names = ["get_weather", "die", "junk", "hang", "fail", "flood", "wait"]
    for message in map(json.loads, sys.stdin):
        method, params = message["method"], message.get("params", {})
        answer = {"error": {"code": -32601, "message": "Method not found"}}
        if method == "initialize":
            answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
        elif method == "tools/list":
            page = int(params.get("cursor", 0))
            tools = [{"name": names[page], "inputSchema": {"type": "object"}}]
            more = {"nextCursor": str(page + 1)} if page + 1 < len(names) else {}
            answer = {"result": {"tools": tools, **more}}
        elif method == "tools/call":
            answer = {"result": call(params["name"], params["arguments"], log)}
        elif method == "notifications/cancelled":
            print(json.dumps({"name": "cancelled"}), file=log, flush=True)
        if "id" in message and params.get("name") != "wait":
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "sdk":
        official()
    else:
        with open(sys.argv[1], "a") as calls:
            of_2025(calls)
