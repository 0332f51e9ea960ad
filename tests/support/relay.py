"""A way to a worker that a test can cut, or pace."""

import contextlib
import itertools
import math
import select
import socket
import threading

from support.workers import wait_until

READS_PER_LOOK = 8


class Relay(contextlib.AbstractContextManager):
    """Its connections can die without a word, as across a long outage."""

    def __init__(self, target):
        self.target, self.listener = target, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.connections, self.dead, self.is_over = [], set(), False
        self.n_reads, self.most_reads = 0, math.inf  # of the worker's replies
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()
        for end in itertools.chain([self.listener], *self.connections):
            end.close()

    def deaden(self, first):
        """Every connection so far, from the `first` that was made."""
        self.dead.update(*self.connections[first:])

    def hold(self):
        """From now on, the worker's replies pass only during `advance_until`."""
        self.most_reads = self.n_reads

    def advance_until(self, condition, what):
        """Lets a few replies through for each look, so that the work cannot outrun the test."""

        def look():
            self.most_reads = self.n_reads + READS_PER_LOOK
            return condition()

        wait_until(look, what)

    def carry(self):
        while not self.is_over:
            others = {a: b for pair in self.connections for a, b in (pair, pair[::-1])}
            far_ends = {far for _, far in self.connections}
            unheard = self.dead | far_ends if self.n_reads >= self.most_reads else self.dead
            for end in select.select([self.listener, *others.keys() - unheard], [], [], 0.01)[0]:
                self.n_reads += end in far_ends
                if end is self.listener:
                    pair = end.accept()[0], socket.create_connection(self.target.endpoint)
                    for each in pair:
                        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.connections.append(pair)
                elif not self.forward(end, others[end]):
                    self.dead.update((end, others[end]))

    def forward(self, end, other):
        with contextlib.suppress(ConnectionError):
            data = end.recv(1 << 16)
            other.sendall(self.alter(data))
            return bool(data)
        return False

    def alter(self, data):
        return data
