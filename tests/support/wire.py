"""Writes requests and reads replies of proto/wire.proto, with any values in their fields.

A message is a dict from field numbers to values: an int is a varint, a float a float, a dict a
message, and a list a repeated field.
"""

import struct

PING, OPEN, STATUS, PROBE, CREATE, INVENTORY = 3, 4, 7, 8, 9, 10
BEGIN, PUT, COMMIT, GET, VERIFY, REMOVE, LOOKUP = range(11, 18)
FAILURE, PONG, DONE = 3, 4, 7


class Fixed(int):
    """A fixed64."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode_field(number, value):
    if isinstance(value, list):
        return b"".join(encode_field(number, each) for each in value)
    if isinstance(value, Fixed):
        return varint(number << 3 | 1) + struct.pack("<Q", value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = encode(value) if isinstance(value, dict) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def encode(message):
    return b"".join(encode_field(*field) for field in message.items())


def send(dealer, kind, body, payload=b""):
    dealer.send_multipart([encode({1: 1, 2: 1, kind: body}), payload])


def receive(dealer):
    """The kind of the next reply, the bytes of its body, and its payload."""
    header, payload = dealer.recv_multipart()
    assert header[:4] == encode({1: 1, 2: 1}), header
    return header[4] >> 3, header[5:], payload


def ask(dealer, kind, body, payload=b""):
    send(dealer, kind, body, payload)
    return receive(dealer)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)
