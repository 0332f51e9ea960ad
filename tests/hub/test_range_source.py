"""Reading a model from the Hub by byte ranges, without storing it."""

import random

from support.hub import corrupt, drop_after, refuse
from support.hub_model import FILES, FIRST, MODEL, NEEDED, REPO, SECOND, driver, pull


def check_read(*spans):
    words = [word for span in spans for word in span]
    expected = b"".join(NEEDED[name][start : start + size] for name, start, size in spans)
    assert driver("read", MODEL, *words) == expected


def test_the_listing_is_sorted_and_has_sizes():
    kind, *lines = driver("list", MODEL).decode().splitlines()
    assert kind == "ranges"
    assert [line.rsplit(" ", 1)[0] for line in lines] == sorted(n for n in FILES if "/" not in n)
    assert f"{FIRST} 1500000" in lines


def test_ranges_share_connections_and_redirects_and_only_the_pin_is_written(hub, shimmer_home):
    rng = random.Random(0)
    spans = [(FIRST, 1_499_999, 1), (SECOND, 0, 70_000), (FIRST, 5, 0), ("config.json", 0, 23)]
    for name in rng.choices([FIRST, SECOND], k=40):
        start = rng.randrange(len(NEEDED[name]))
        spans.append((name, start, rng.randint(1, len(NEEDED[name]) - start)))
    check_read(*spans)
    assert len(hub.seen("resolve")) == 3
    assert len({(request.server, request.connection) for request in hub.requests}) == 2
    written = {path.name for path in shimmer_home.rglob("*") if path.is_file()}
    assert written == {"pin.lock", "pin-main.json"}


def test_an_expired_address_is_renewed(hub):
    def expire(reply):
        hub.signature += 1
        return reply

    hub.fault("content", expire)
    check_read((FIRST, 0, 10), (FIRST, 10, 10), (FIRST, 20, 10))
    assert len(hub.seen("resolve")) == 2


def test_a_dropped_range_resumes_where_it_broke(hub):
    hub.fault("content", drop_after(300), times=3)
    check_read((FIRST, 0, 10), (FIRST, 1000, 1000))
    starts = [1000, 1300, 1600]
    assert hub.ranges(FIRST)[1:] == [f"bytes={start}-1999" for start in starts]


def test_a_busy_server_is_retried(hub):
    hub.fault("content", refuse(429, Retry_After="0"), times=2)
    check_read((FIRST, 7, 10))


def test_a_remembered_address_can_ask_for_a_wait(hub):
    hub.fault("content", lambda reply: reply)
    hub.fault("content", refuse(429, Retry_After="9000"))
    assert "asks for a wait" in driver("read", MODEL, FIRST, 0, 8, FIRST, 8, 8, code=1)


def test_a_later_run_reads_the_same_commit(hub):
    check_read((FIRST, 0, 10))
    hub.publish(REPO, FILES | {FIRST: NEEDED[FIRST][::-1]})
    check_read((FIRST, 10, 10))


def test_a_server_without_ranges_gives_headers_only(hub):
    hub.serves_ranges = False
    check_read((FIRST, 0, 8), (FIRST, 8, 1000))
    assert "shimmer pull" in driver("read", MODEL, FIRST, 1_400_000, 10, code=1)


def test_a_whole_file_is_checked(hub):
    hub.fault("content", corrupt)
    assert "config.json: what arrived" in driver("read", MODEL, "config.json", 0, 23, code=1)


def test_a_range_past_the_end_is_refused(hub):
    assert "ends before" in driver("read", MODEL, SECOND, 69_999, 2, code=1)
    assert "ends before" in driver("read", MODEL, SECOND, 2**64 - 1, 2, code=1)
    assert hub.seen("resolve") == []


def test_a_complete_model_is_read_from_the_drive(hub):
    folder = pull()
    hub.requests.clear()
    assert driver("list", MODEL).startswith(b"folder\n")
    assert driver("list", folder).startswith(b"folder\n")
    check_read((FIRST, 3, 100))
    assert hub.requests == []
