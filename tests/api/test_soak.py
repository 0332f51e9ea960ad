"""A short soak. It checks statuses, answers, slots and descriptors as it goes."""

from bench.soak import soak


def test_a_crowd_leaves_nothing_behind():
    outcome = soak(n_requests=150, n_clients=15)
    assert outcome.kinds == {"left": 50, "malformed": 10, "answered": 90}
