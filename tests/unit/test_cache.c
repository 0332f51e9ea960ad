/* The policy that decides which pieces of experts stay in RAM. */
#include "engine/base/common.h"
#include "worker/cache.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define N_ENTRIES 200

static struct cache cache;
static struct cache_entry entries[N_ENTRIES];

static void reset(size_t budget_bytes)
{
    cache_init(&cache, budget_bytes);
    for (size_t i = 0; i < N_ENTRIES; i++)
        entries[i] = (struct cache_entry){.bytes = 1};
}

/* Returns whether it was a hit. Every victim must be the coldest resident. */
static bool use(struct cache_entry *entry)
{
    cache_touch(&cache, entry, 1);
    if (entry->slot)
        return true;
    for (struct cache_entry *victim; (victim = cache_victim(&cache, entry));) {
        assert_true(victim->heat < entry->heat);
        for (size_t i = 0; i < N_ENTRIES; i++)
            assert_true(!entries[i].slot || entries[i].heat >= victim->heat);
        cache_remove(&cache, victim);
    }
    if (cache_has_room(&cache, entry->bytes))
        cache_insert(&cache, entry);
    return false;
}

/* Each token uses the same entries. Returns the last one's hits. */
static size_t repeat(size_t n_tokens, size_t first, size_t count)
{
    size_t n_hits = 0;
    for (size_t token = 0; token < n_tokens; token++) {
        cache_advance(&cache, 1);
        n_hits = 0;
        for (size_t i = first; i < first + count; i++)
            n_hits += use(&entries[i]);
    }
    return n_hits;
}

static void test_one_pass_over_cold_entries_keeps_the_hot_ones(void **state)
{
    (void)state;
    reset(10);
    repeat(5, 0, 10);
    repeat(1, 10, N_ENTRIES - 10);
    assert_int_equal(repeat(1, 0, 10), 10);
}

static void test_old_uses_fade(void **state)
{
    (void)state;
    reset(10);
    repeat(10000, 0, 10);
    assert_int_equal(repeat(20, 10, 10), 10);
    double uses = cache_uses(&cache, &entries[10]);
    cache_advance(&cache, 16);
    assert_float_equal(cache_uses(&cache, &entries[10]), uses / 2, 1e-4);
}

static void test_what_cannot_fit_evicts_nothing(void **state)
{
    (void)state;
    reset(0);
    assert_int_equal(repeat(3, 0, 10), 0);
    reset(10);
    repeat(1, 0, 10);
    entries[10].bytes = 11;
    assert_int_equal(repeat(50, 10, 1), 0);
    assert_int_equal(cache.count, 10);
}

static void test_the_budget_holds_for_unlike_sizes(void **state)
{
    (void)state;
    reset(1000);
    for (size_t i = 0; i < N_ENTRIES; i++)
        entries[i].bytes = 1 + (size_t)lrand48() % 50;
    for (size_t turn = 0; turn < 20000; turn++) {
        cache_advance(&cache, drand48() / 8);
        use(&entries[(size_t)(drand48() * drand48() * N_ENTRIES)]);
        struct cache_entry *dropped = &entries[lrand48() % N_ENTRIES];
        if (turn % 16 == 0 && dropped->slot)
            cache_remove(&cache, dropped);
        size_t bytes = 0;
        for (size_t i = 0; i < N_ENTRIES; i++)
            bytes += entries[i].slot ? entries[i].bytes : 0;
        assert_int_equal(cache.used_bytes, bytes);
        assert_true(bytes <= 1000);
    }
}

static void test_the_number_of_entries_is_bounded(void **state)
{
    (void)state;
    static struct cache_entry many[CACHE_MAX_ENTRIES + 10];
    reset(GIB);
    for (size_t i = 0; i < COUNT_OF(many); i++) {
        many[i].bytes = 1;
        cache_advance(&cache, 0.01);
        use(&many[i]);
    }
    assert_int_equal(cache.count, CACHE_MAX_ENTRIES);
    assert_true(!many[9].slot && many[10].slot);
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_pass_over_cold_entries_keeps_the_hot_ones),
        cmocka_unit_test(test_old_uses_fade),
        cmocka_unit_test(test_what_cannot_fit_evicts_nothing),
        cmocka_unit_test(test_the_budget_holds_for_unlike_sizes),
        cmocka_unit_test(test_the_number_of_entries_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
