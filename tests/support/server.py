"""A running `shimmer serve`, and plain HTTP to it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.programs import SHIMMER
from support.workers import background, wait_for_output, wait_until

READY = "listening on "


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Server:
    def __init__(self, process, url):
        self.process = process
        self.url = url
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def request(self, method, path, body=None, headers=None):
        """One request on a connection of its own. A dict is sent as JSON."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=60)) as link:
            link.request(method, path, data, headers or {})
            response = link.getresponse()
            return Reply(response.status, response.headers, response.read())

    def connect(self):
        return socket.create_connection(self.address, timeout=60)

    def begin(self, path, body):
        """Posts JSON and returns the socket, with the reply unread."""
        data = json.dumps(body).encode()
        link = self.connect()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        link.sendall(head.encode() + data)
        return link

    def metrics(self):
        """Each sample by its name without `shimmer_`, or by (name, label) if it has a label."""
        families = text_string_to_metric_families(self.request("GET", "/metrics").body.decode())
        samples = {}
        for family in families:
            for sample in family.samples:
                name = sample.name.removeprefix("shimmer_")
                samples[(name, *sample.labels.values()) if sample.labels else name] = sample.value
        return samples

    def wait_for_load(self, running, waiting=0):
        def reached():
            now = self.metrics()
            return (now["requests_running"], now["requests_waiting"]) == (running, waiting)

        wait_until(reached, f"{running} running and {waiting} waiting")


@contextlib.contextmanager
def listening(*command, **options):
    """Runs a program that announces its URL. On leaving, it must exit with 0 on SIGTERM."""
    with background(*command, stdout=subprocess.PIPE, text=True, **options) as process:
        wait_for_output(process.stdout)
        line = process.stdout.readline()
        assert line.startswith(READY), f"the server did not start: {line!r}"
        yield Server(process, line.removeprefix(READY).strip())
        process.terminate()
        assert process.wait(timeout=60) == 0


@contextlib.contextmanager
def serve(model, *flags, launcher=(), env=None, **options):
    """`env` adds to the environment. Where no test has set a home, the server gets a fresh one."""
    with tempfile.TemporaryDirectory() as home:
        inherited = {name: text for name, text in os.environ.items() if name != "SHIMMER_API_KEY"}
        merged = {"SHIMMER_HOME": home, **inherited, **(env or {})}
        command = [*launcher, SHIMMER, "serve", model, "--port", 0, *flags]
        with listening(*command, env=merged, **options) as server:
            yield server
