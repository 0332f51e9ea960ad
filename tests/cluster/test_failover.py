"""With a second copy, a fault in mid-answer changes no bit, and the worker rejoins by itself."""

import contextlib
import http.client
import json

import pytest

from support.chaos import FAULTS, faulty_cluster
from support.checkpoints import DEEPSEEK, PROMPT, QWEN, name_of
from support.completions import body_of, complete, some_ids
from support.faults import Machine
from support.runs import assert_same_bits, run
from support.server import serve
from support.stores import bank_files, flip_byte, read_index, spread
from support.workers import cluster, storing, using, wait_until


# DeepSeek's tables have connections and a reader of their own.
@pytest.mark.parametrize(
    "model", [pytest.param(QWEN, marks=pytest.mark.repeats), DEEPSEEK], ids=name_of
)
def test_each_fault_in_mid_answer_leaves_the_logits_as_they_were(model, tmp_path):
    with faulty_cluster(tmp_path, model, namespaces=False) as (comparison, inject):
        for number, fault in enumerate(FAULTS):
            if fault != "partition":
                comparison.endure(*inject(fault, number))


@pytest.mark.repeats
def test_a_partition_in_mid_answer_leaves_the_logits_as_they_were(tmp_path):
    with faulty_cluster(tmp_path, QWEN, namespaces=True) as (comparison, inject):
        comparison.endure(*inject("partition", 1))


@pytest.mark.parametrize("model", [QWEN, DEEPSEEK], ids=name_of)
def test_a_worker_lost_with_two_chunks_in_flight_changes_no_bit(model):
    prompt = some_ids(1, 600)
    flags = "--chunk", 8, "--parallel", 1, "--prefix-cache", 0, "--prefix-cache-disk", 0
    with cluster(model, 3) as workers, serve(model, *using(*workers), *flags) as server:
        expected = complete(server, prompt)
        with server.begin("/v1/completions", body_of(prompt)) as link:
            wait_until(lambda: server.metrics()["prefilled_positions_total"] > 620, "the prefill")
            workers[1].kill()
            assert answer_on(link)["choices"][0] == expected[0]


def answer_on(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return json.loads(response.read())


def test_damage_on_every_worker_is_survived_if_each_slice_has_a_sound_copy(tmp_path):
    with storing(tmp_path, 3, "--cache", 0) as workers:
        spread(QWEN, workers, "--copies", 2)
        # The first expert in one copy, and the last in the other.
        for store in tmp_path.glob("[012]"):
            copies = sorted({path.parent for path in bank_files(store)})
            for path in bank_files(store):
                if read_index(path).slices:
                    flip_byte(path, read_index(path).data_start if path.parent == copies[0] else -1)
        damaged = run("tiny", tokens=PROMPT, n=30)
    assert damaged.stderr.count("Using another copy") >= 2
    assert_same_bits(damaged, run(QWEN, tokens=PROMPT, n=30))


def test_with_one_copy_an_idle_server_notices_and_recovers_without_a_request(tmp_path):
    def health():
        return server.request("GET", "/health")

    with contextlib.ExitStack() as stack:
        machines = [Machine(stack, tmp_path / str(i)) for i in range(2)]
        spread(QWEN, machines)
        server = stack.enter_context(serve("tiny"))
        expected, _ = complete(server, PROMPT)
        with machines[1].killed():
            wait_until(lambda: health().status == 503, "the loss to be noticed")
            reply = server.request("POST", "/v1/completions", body_of(PROMPT))
            assert reply.status == 503
            assert machines[1].address in reply.json()["error"]["message"]
        wait_until(lambda: health().status == 200, "the recovery")
        assert complete(server, PROMPT)[0] == expected
