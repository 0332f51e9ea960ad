/* What can be worked out about compiled rules: which have values, and which exclude each other. */
#include "engine/text/grammar/rules.h"

#include "engine/base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_WORDS 8192
#define MAX_WORD_BYTES 65536
/* How far down two shapes are searched for something that tells them apart. */
#define OVERLAP_DEPTH 4

bool rules_of_words(struct rules *rules, const char *const *words, size_t count, struct error *err)
{
    if (count == 0 || count > MAX_WORDS)
        return error_set(err, ERROR_INVALID, "give from 1 to %d choices", MAX_WORDS);
    rules->shapes = calloc(count, sizeof *rules->shapes);
    rules->nodes = calloc(1, sizeof *rules->nodes);
    if (!rules->shapes || !rules->nodes)
        return error_no_memory(err, "the choices");
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(words[i]);
        if (size > MAX_WORD_BYTES)
            return error_set(err, ERROR_INVALID, "a choice is over %d bytes", MAX_WORD_BYTES);
        rules->shapes[i].text = arena_copy_text(&rules->arena, words[i]);
        rules->shapes[i].text_size = (uint32_t)size;
    }
    rules->n_nodes = 1;
    rules->nodes[0].count = rules->n_shapes = (uint32_t)count;
    return !rules->arena.failed || error_no_memory(err, "the choices");
}

void rules_free(struct rules *rules)
{
    free(rules->shapes);
    free(rules->nodes);
    arena_free(&rules->arena);
}

bool shape_allows_text(const struct shape *shape, const char *text, size_t size)
{
    uint32_t length = 0, state = 0, c, last;
    for (size_t at = 0, step; at < size; at += step, length++) {
        step = utf8_decode(text + at, size - at, &c);
        if (!step)
            return false;
        if (shape->pattern)
            state = automaton_next(shape->pattern, state, c, &last);
    }
    return length >= shape->min && length <= shape->max &&
           (!shape->pattern || automaton_distance(shape->pattern, state, length) == 0);
}

static uint32_t height_of(const struct rules *rules, const struct shape *shape)
{
    if (shape->is_unwanted)
        return IMPOSSIBLE;
    if (shape->kind != SHAPE_ARRAY && shape->kind != SHAPE_OBJECT)
        return 0;
    uint32_t height = shape->min > shape->n_parts ? rules->nodes[shape->rest].height : 0;
    for (uint32_t i = 0; i < shape->n_parts; i++)
        if (shape->parts[i].required)
            height = MAX(height, rules->nodes[shape->parts[i].value].height);
    return MIN(height + 1, IMPOSSIBLE);
}

void rules_find_heights(struct rules *rules)
{
    for (uint32_t i = 0; i < rules->n_nodes; i++)
        rules->nodes[i].height = IMPOSSIBLE;
    /* Each round settles at least one more height, so there are at most IMPOSSIBLE of them. */
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t i = rules->n_nodes; i-- > 0;) {
            struct node *node = &rules->nodes[i];
            for (uint32_t s = node->first; s < node->first + node->count; s++) {
                uint32_t height = rules->shapes[s].height = height_of(rules, &rules->shapes[s]);
                changed |= height < node->height;
                node->height = MIN(node->height, height);
            }
        }
    }
}

struct search {
    const struct rules *rules;
    int64_t *budget;
    int depth;
};

static bool shapes_overlap(struct search search, const struct shape *a, const struct shape *b);

static bool nodes_overlap(struct search search, uint32_t written, uint32_t other)
{
    const struct node *a = &search.rules->nodes[written], *b = &search.rules->nodes[other];
    const struct shape *shapes = search.rules->shapes;
    search.depth++;
    for (uint32_t i = 0; i < a->count; i++)
        for (uint32_t j = 0; j < b->count; j++)
            if (shapes_overlap(search, &shapes[a->first + i], &shapes[b->first + j]))
                return true;
    return false;
}

static bool same_text(const struct shape *a, const struct shape *b)
{
    return a->text_size == b->text_size && memcmp(a->text, b->text, a->text_size) == 0;
}

static uint32_t find_property(struct search search, const struct shape *object, uint32_t key)
{
    const struct shape *shapes = search.rules->shapes;
    uint32_t i = 0;
    while (i < object->n_parts && !same_text(&shapes[object->parts[i].key], &shapes[key]))
        i++;
    *search.budget -= i;
    return i;
}

static bool objects_overlap(struct search search, const struct shape *a, const struct shape *b)
{
    for (uint32_t i = 0; i < a->required_end && *search.budget >= 0; i++) {
        const struct part *part = &a->parts[i];
        if (part->required &&
            !nodes_overlap(search, part->value,
                           shape_part_node(b, find_property(search, b, part->key))))
            return false;
    }
    for (uint32_t j = 0; j < b->required_end && *search.budget >= 0; j++) {
        if (!b->parts[j].required)
            continue;
        uint32_t i = find_property(search, a, b->parts[j].key);
        if ((i == a->n_parts && !a->writes_rest) ||
            !nodes_overlap(search, shape_part_node(a, i), b->parts[j].value))
            return false;
    }
    return true;
}

static bool arrays_overlap(struct search search, const struct shape *a, const struct shape *b)
{
    uint32_t n_certain = MIN(MAX(a->min, b->min), MAX(a->n_parts, b->n_parts) + 1);
    for (uint32_t i = 0; i < n_certain; i++)
        if (!nodes_overlap(search, shape_part_node(a, i), shape_part_node(b, i)))
            return false;
    return true;
}

static bool shapes_overlap(struct search search, const struct shape *a, const struct shape *b)
{
    *search.budget -= 1 + (a->text_size + b->text_size) / 8;
    if (*search.budget < 0)
        return true;
    if (a->kind != b->kind || a->height == IMPOSSIBLE)
        return false;
    if (a->text && b->text)
        return same_text(a, b);
    if (a->text)
        return shape_allows_text(b, a->text, a->text_size);
    if (b->text)
        return shape_allows_text(a, b->text, b->text_size);
    if (a->kind == SHAPE_NUMBER)
        return a->numbers.least <= b->numbers.most && b->numbers.least <= a->numbers.most;
    if (a->min > b->max || b->min > a->max)
        return false;
    if (a->kind == SHAPE_STRING || search.depth == OVERLAP_DEPTH)
        return true;
    return a->kind == SHAPE_ARRAY ? arrays_overlap(search, a, b) : objects_overlap(search, a, b);
}

bool rules_may_overlap(const struct rules *rules, uint32_t written, uint32_t other, int64_t *budget)
{
    return shapes_overlap((struct search){rules, budget}, &rules->shapes[written],
                          &rules->shapes[other]);
}
