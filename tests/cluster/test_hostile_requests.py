"""Well-formed store and lookup requests whose values no coordinator would send."""

import contextlib
import itertools
import json
import math
import random

import pytest
import zmq
from xxhash import xxh3_64_intdigest

from support import wire
from support.checkpoints import DEEPSEEK, PROMPT
from support.runs import assert_same_bits, run
from support.stores import spread
from support.wire import Fixed, ask, words
from support.workers import PATIENCE_S, storing

U32, U64 = 2**32 - 1, 2**64 - 1
N_WEIGHT_TYPES = 14
BANK_FIELDS = ["experts", "hidden", "width", "gate", "up", "down", "activation"]


class Target:
    """A worker that holds a model with tables."""

    def __init__(self, worker, dealer, record):
        self.worker, self.dealer = worker, dealer
        self.id, self.banks = Fixed(int(record["id"], 16)), record["banks"]
        self.table = len(self.banks) - record["draft_banks"] - 1

    def ref(self, bank=0, drive=0):
        return {1: self.id, 2: drive, 3: bank}

    def refuses(self, kind, body, payload=b""):
        return ask(self.dealer, kind, body, payload)[0] == wire.FAILURE


@contextlib.contextmanager
def connected(worker):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.rcvtimeo = 0, 1000 * PATIENCE_S
        dealer.connect(f"tcp://{worker.address}")
        yield dealer


@pytest.fixture
def target(tmp_path, shimmer_home):
    """Its model must give the same answer after the test as before it."""
    with storing(tmp_path, 1, "--cache", 0) as (worker,), connected(worker) as dealer:
        spread(DEEPSEEK, [worker])
        expected = run("tiny", tokens=PROMPT)
        record = json.loads((shimmer_home / "models" / "tiny" / "spread.json").read_text())
        yield Target(worker, dealer, record)
        assert_same_bits(run("tiny", tokens=PROMPT), expected)


def bank(rows=0, limit=0.0, **changes):
    values = dict(zip(BANK_FIELDS, [2, 64, 128, 0, 0, 0, 0], strict=True)) | changes
    return dict(enumerate([*values.values(), limit, limit, rows], start=1))


def model(*banks, spread_id=7, name=b"hostile"):
    return {1: Fixed(spread_id), 2: Fixed(1), 3: name, 4: list(banks)}


IMPOSSIBLE_BANKS = [
    *(bank(**{field: U32}) for field in BANK_FIELDS),
    *(bank(**{field: 0}) for field in BANK_FIELDS[:3]),
    bank(limit=math.nan),
    bank(hidden=65536, width=8192),
    bank(rows=U64),
    bank(rows=1),
    bank(rows=256, hidden=U32),
    bank(rows=256, hidden=0),
    bank(rows=256, width=0),
    bank(rows=U32, width=U32, experts=1),
]


def test_impossible_models_are_refused(target, tmp_path):
    for description in [
        *map(model, IMPOSSIBLE_BANKS),
        model(),
        model(*[bank()] * 1025),
        model(*[bank(experts=16384)] * 65),
        model(bank()) | {6: 1},
        model(bank()) | {6: U32},
        model(bank(), spread_id=0),
        model(bank(), spread_id=target.id),
        model(bank(), name=b"x" * 3_000_000),
    ]:
        assert target.refuses(wire.CREATE, description), str(description)[:200]
    assert len(list((tmp_path / "0").glob("*/model"))) == 1


def test_impossible_probes_are_refused(target):
    for probe in [
        *({1: each, 2: 0.001} for each in IMPOSSIBLE_BANKS),
        *({1: bank(), 2: seconds} for seconds in (0.0, -1.0, 1e9, math.inf, math.nan)),
        *({1: bank(), 2: 0.001, 3: drive} for drive in (1, 16, U32)),
    ]:
        assert target.refuses(wire.PROBE, probe), probe


def test_shapes_that_split_a_block_of_weights_harm_nothing(target):
    rng = random.Random(3)
    for kind, (hidden, width) in itertools.product(range(N_WEIGHT_TYPES), [(1, 33), (257, 1)]):
        shape = bank(hidden=hidden, width=width, gate=kind, up=kind, down=kind)
        if rng.random() < 0.3:
            shape[5] = rng.randrange(N_WEIGHT_TYPES)
        ask(target.dealer, wire.PROBE, {1: shape, 2: 1e-30})
    assert target.worker.process.poll() is None, target.worker.log


def test_banks_and_drives_that_do_not_exist_are_refused(target):
    sets = bytes(8 * target.banks[0]["experts"])
    for ref in [
        *(target.ref(bank=number) for number in (len(target.banks), 65536, U32)),
        *(target.ref(drive=number) for number in (1, 16, U32)),
        target.ref() | {1: Fixed(0)},
    ]:
        assert target.refuses(wire.BEGIN, ref, sets)
        assert target.refuses(wire.COMMIT, ref) and target.refuses(wire.VERIFY, ref)
        for kind in wire.PUT, wire.GET:
            assert target.refuses(kind, {1: ref, 2: 0, 3: 1})
    assert target.refuses(wire.INVENTORY, {1: Fixed(U64)})


def test_slices_that_do_not_fit_their_bank_are_refused(target):
    ref, n_experts = target.ref(), target.banks[0]["experts"]
    assert target.refuses(wire.COMMIT, ref)
    for sets in b"", bytes(8 * n_experts - 1), bytes(8 * n_experts + 8), b"\xff" * 8 * n_experts:
        assert target.refuses(wire.BEGIN, ref, sets)
    record = ask(target.dealer, wire.GET, {1: ref, 2: 0, 3: 1})[2]
    assert not target.refuses(wire.BEGIN, ref, words(1, *[0] * (n_experts - 1)))
    for expert, slices in (n_experts, 1), (U32, 1), (0, 2**63), (0, U64):
        assert target.refuses(wire.GET, {1: ref, 2: expert, 3: slices})
        assert target.refuses(wire.PUT, {1: ref, 2: expert, 3: slices, 5: words(1)}, record)
    for fields, payload in [
        ({2: 1, 5: words(1)}, record),
        ({5: words(1)}, record),
        ({5: words(1)}, record[:-1]),
        ({5: words(1), 4: U64}, record),
        ({5: words(*range(1000))}, record),
        ({}, record),
    ]:
        assert target.refuses(wire.PUT, {1: ref, 2: 0, 3: 1} | fields, payload)


def test_a_bank_that_lacks_slices_is_not_committed(target):
    assert not target.refuses(wire.CREATE, model(bank()))
    ref = {1: Fixed(7), 2: 0, 3: 0}
    assert ask(target.dealer, wire.BEGIN, ref, words(1, 1))[2] == words(1, 1)
    assert target.refuses(wire.COMMIT, ref)
    assert target.refuses(wire.GET, {1: ref, 2: 0, 3: 1})


def test_impossible_lookups_are_refused(target):
    lookup, n_rows = {1: target.id, 2: target.table}, target.banks[target.table]["table_rows"]
    assert not target.refuses(wire.LOOKUP, lookup, words(0, n_rows - 1))
    for rows in words(n_rows), words(U64), words(*[0] * 500, 2**32), words(0)[:7], bytes(40 << 20):
        assert target.refuses(wire.LOOKUP, lookup, rows), rows[:16]
    for change in {1: Fixed(0)}, {2: 0}, {2: len(target.banks)}, {2: U32}:
        assert target.refuses(wire.LOOKUP, lookup | change, words(0))


def test_pings_are_answered_during_a_long_lookup(tmp_path):
    """Of a table that is a hole, whose reads end at once."""
    with storing(tmp_path, 1) as (worker,), connected(worker) as dealer:
        ref, n_rows = {1: Fixed(7), 2: 0, 3: 0}, 300_000
        hole = xxh3_64_intdigest(bytes(12), seed=xxh3_64_intdigest(bytes(4096))) | 1
        for request in [
            (wire.CREATE, model(bank(rows=1, experts=1, width=1, hidden=1))),
            (wire.BEGIN, ref, words(1)),
            (wire.PUT, {1: ref, 2: 0, 3: 1, 4: 1, 5: words(hole)}),
            (wire.COMMIT, ref),
        ]:
            assert ask(dealer, *request)[0] == wire.DONE
        wire.send(dealer, wire.LOOKUP, {1: Fixed(7), 2: 0}, bytes(8 * n_rows))
        for _ in range(2):  # The first may be taken in together with the lookup.
            assert ask(dealer, wire.PING, {})[0] == wire.PONG
        assert wire.receive(dealer)[2] == bytes(4 * n_rows)
