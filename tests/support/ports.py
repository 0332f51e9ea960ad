"""Loopback ports that stay a test's own after it has stopped what listened there.

The kernel draws a free port from only some 7,000. Otherwise a test that runs beside this one now
and then gets the port of a dead worker or hub, and answers in its place.
"""

import collections
import socket

MOST_HELD = 128  # More than a test uses.
_holders = collections.deque()


def held_port():
    """It refuses connections, except while a server with SO_REUSEADDR listens on it by number."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _holders.append(holder)
    if len(_holders) > MOST_HELD:
        _holders.popleft().close()
    return holder.getsockname()[1]


def held_address():
    return f"127.0.0.1:{held_port()}"
