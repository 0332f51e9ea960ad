/* Lists and dicts. A dict is searched from the start: those in a conversation have a few keys. */
#include "engine/text/jinja/value.h"

static const struct value no_items[1];

struct value list_new(enum list_flavor flavor)
{
    return (struct value){.kind = VALUE_LIST, .flavor = flavor, .items = no_items};
}

void list_push(struct vm *vm, struct value *list, struct value item)
{
    *list = value_join(vm, *list, (struct value){.kind = VALUE_LIST, .items = &item, .size = 1});
}

/* A merge sort, as qsort is not stable and must not be left by a failing comparison. */
static void sort_indices(struct vm *vm, const struct value *keys, bool reverse, size_t *order,
                         size_t *scratch, size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_indices(vm, keys, reverse, order, scratch, half);
    sort_indices(vm, keys, reverse, order + half, scratch, count - half);
    for (size_t i = 0; i < half; i++)
        scratch[i] = order[i];
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        bool right_first =
            right < count && (reverse ? value_less(vm, keys[scratch[left]], keys[order[right]])
                                      : value_less(vm, keys[order[right]], keys[scratch[left]]));
        order[to] = right_first ? order[right++] : scratch[left++];
    }
}

struct value list_sorted(struct vm *vm, struct value list, struct value keys, bool reverse)
{
    size_t *order = vm_alloc(vm, 2 * list.size * sizeof *order);
    for (size_t i = 0; i < list.size; i++)
        order[i] = i;
    sort_indices(vm, keys.items, reverse, order, order + list.size, list.size);
    struct value sorted = list_new(LIST_PLAIN);
    for (size_t i = 0; i < list.size; i++)
        list_push(vm, &sorted, list.items[order[i]]);
    return sorted;
}

struct value dict_new(void)
{
    return (struct value){.kind = VALUE_DICT, .items = no_items};
}

struct value dict_copy(struct vm *vm, struct value dict)
{
    dict.room = NULL; /* The copy must not settle in the original's room. */
    return value_marked(value_join(vm, dict_new(), dict), dict.literal);
}

static const struct value *find(struct vm *vm, struct value dict, struct value key)
{
    for (size_t i = 0; i < dict.size; i += 2)
        if (value_equal(vm, dict.items[i], key))
            return &dict.items[i + 1];
    return NULL;
}

struct value dict_get(struct vm *vm, struct value dict, struct value key)
{
    const struct value *item = find(vm, dict, key);
    return item ? *item : ABSENT;
}

void dict_add(struct vm *vm, struct value *dict, struct value key, struct value item)
{
    struct value pair[] = {key, item};
    *dict = value_join(vm, *dict, (struct value){.kind = VALUE_LIST, .items = pair, .size = 2});
}

void dict_set(struct vm *vm, struct value *dict, struct value key, struct value item)
{
    struct value *place = (struct value *)find(vm, *dict, key);
    if (place)
        *place = item;
    else
        dict_add(vm, dict, key, item);
}

struct value dict_list(struct vm *vm, struct value dict, enum dict_part part)
{
    struct value list = list_new(LIST_VIEW);
    for (size_t i = 0; i < dict.size; i += 2) {
        struct value pair = list_new(LIST_TUPLE);
        pair.items = &dict.items[i];
        pair.size = 2;
        list_push(vm, &list, part == DICT_ITEMS ? pair : pair.items[part == DICT_VALUES]);
    }
    return list;
}
