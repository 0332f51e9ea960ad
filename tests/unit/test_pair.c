/* The channel to a local worker. */
#include "proto/pair.h"
#include "tests/support/numbers.h"

#include <sys/socket.h>

static bool send_numbered(int end, uint64_t id, const void *payload, size_t size)
{
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request request = REQUEST_WITH(PING, ping, &ping);
    request.id = id;
    return pair_send(end, &request.base, payload, size);
}

static void test_messages_of_every_size_arrive_whole_and_in_order(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, 3 * MIB, 48 * KIB - 6, 48 * KIB - 5, 100};
    static uint8_t payload[3 * MIB];
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)lrand48();
    int ends[2];
    struct error err;
    assert_true(pair_open(ends, &err));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_true(send_numbered(ends[0], i, payload, sizes[i]));
    close(ends[0]);
    bool closed = false;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct message *message = pair_receive(ends[1], &wire__request__descriptor, &closed);
        assert_int_equal(((Wire__Request *)message->header)->id, i);
        assert_int_equal(message->payload_size, sizes[i]);
        assert_memory_equal(message->payload, payload, sizes[i]);
        message_free(message);
    }
    assert_false(closed);
    assert_null(pair_receive(ends[1], &wire__request__descriptor, &closed));
    assert_true(closed);
    assert_false(send_numbered(ends[1], 0, NULL, 0));
    close(ends[1]);
}

static void test_a_packet_that_lies_about_its_size_is_malformed(void **state)
{
    (void)state;
    int ends[2];
    struct error err;
    bool closed = false;
    assert_true(pair_open(ends, &err));
    assert_null(pair_receive(ends[1], &wire__request__descriptor, &closed));
    const uint32_t packet[] = {2, 1000, 0};
    for (size_t size = 1; size <= sizeof packet; size++) {
        assert_int_equal(send(ends[0], packet, size, 0), size);
        struct message *message = pair_receive(ends[1], &wire__request__descriptor, &closed);
        assert_null(message->header);
        message_free(message);
    }
    assert_false(closed);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_of_every_size_arrive_whole_and_in_order),
        cmocka_unit_test(test_a_packet_that_lies_about_its_size_is_malformed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
