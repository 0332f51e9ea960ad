/* Follows a schema's references and multiplies out its choices. */
#include "engine/text/grammar/compiler.h"
#include "engine/text/grammar/keywords.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A unit is a few nanoseconds of work. */
#define BUDGET 40000000
#define MAX_SHAPES 65536
#define MAX_ALTERNATIVES 8192
/* Of those, the strings with a pattern, each of which is followed through the whole vocabulary. */
#define MAX_PATTERNED 32
#define MAX_EXPANSION_DEPTH 1024
#define TASK_COST 200

/* What is left to do for one product, as a list on the stack. */
struct task {
    enum {
        TAKE,
        ALL_OF,
        ANY_OF,
        ONE_OF,
        ENUM,
        RECORD
    } job;
    struct term term;
    const struct task *next;
    const struct task *cause; /* the schema that led to this one */
};

struct expansion {
    struct compiler *c;
    struct terms terms;
    uint32_t n_products;
    int depth;
};

/* That a shape came from one branch of a oneOf. */
struct branch {
    const struct json *one_of;
    uint32_t node, index, shape;
};

bool compiler_spend(struct compiler *c, size_t cost)
{
    c->budget -= (int64_t)cost;
    if (c->budget >= 0 && c->shapes.size + c->keys.size <= MAX_SHAPES * sizeof(struct shape))
        return true;
    return error_set(c->err, ERROR_UNSUPPORTED,
                     "it is too large once its \"anyOf\", \"oneOf\", \"allOf\" and \"enum\" are "
                     "multiplied out; simplify it");
}

/* Reads one segment of a JSON pointer in a URI's fragment, and returns where it ends. */
static const char *read_segment(const char *at, struct buffer *name)
{
    buffer_truncate(name, 0);
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        buffer_append(name, &byte, 1);
    }
    return at;
}

static bool resolve(struct compiler *c, const char *reference, const struct json **target)
{
    if (reference[0] != '#' || (reference[1] && reference[1] != '/'))
        return error_set(c->err, ERROR_UNSUPPORTED,
                         "\"$ref\": \"%.200s\" is not a path within the schema, such as "
                         "#/$defs/Name",
                         reference);
    struct buffer name = {0};
    *target = c->root;
    for (const char *at = reference + 1; *at && *target;) {
        at = read_segment(at + 1, &name);
        char *end;
        size_t index = strtoul(buffer_text(&name), &end, 10);
        if (json_kind(*target) == JSON_ARRAY && name.size && !*end)
            *target = json_at(*target, index);
        else
            *target = json_get(*target, buffer_text(&name));
    }
    bool ok = buffer_check(&name, "a schema", c->err) && compiler_spend(c, 4 * strlen(reference));
    buffer_free(&name);
    return ok && (*target || error_set(c->err, ERROR_INVALID,
                                       "\"$ref\": \"%.200s\" points to nothing", reference));
}

bool compiler_node(struct compiler *c, struct terms *terms, const char *name, uint32_t *node)
{
    /* All plain references to a definition share its node. A bad one is reported later. */
    for (struct term *term = terms->at; term < terms->at + terms->count; term++) {
        const char *reference =
            term->kind == TERM_SCHEMA ? keywords_lone_reference(term->json) : NULL;
        const struct json *target;
        if (reference && compiler_spend(c, TASK_COST) && resolve(c, reference, &target))
            term->json = target;
    }
    uint32_t count = c->lists.count;
    *node = intern_add(&c->lists, terms->at, terms->count * sizeof *terms->at);
    if (*node == count)
        buffer_append(&c->names, name ? &name : &c->name, sizeof name);
    if (*node == INTERN_FAILED || c->names.failed)
        return error_no_memory(c->err, "a schema");
    return compiler_spend(c, 40 * (size_t)(terms->count + 1));
}

static bool add_product(struct expansion *e)
{
    struct compiler *c = e->c;
    if (++e->n_products > MAX_ALTERNATIVES)
        return error_set(c->err, ERROR_UNSUPPORTED,
                         "\"anyOf\", \"oneOf\" and \"enum\" give one value over %d alternatives; "
                         "simplify them",
                         MAX_ALTERNATIVES);
    uint32_t first = compiler_count_shapes(c);
    if (!compiler_add_shapes(c, &e->terms))
        return false;
    uint32_t node = (uint32_t)(c->nodes.size / sizeof(struct node));
    for (uint32_t i = 0; i < e->terms.count; i++) {
        const struct term *term = &e->terms.at[i];
        for (uint32_t s = first; term->kind == TERM_BRANCH && s < compiler_count_shapes(c); s++) {
            struct branch branch = {term->json, node, term->branch, s};
            buffer_append(&c->branches, &branch, sizeof branch);
        }
    }
    return buffer_check(&c->branches, "a schema", c->err);
}

static bool expand(struct expansion *e, const struct task *task);

static bool too_deep(struct expansion *e)
{
    return error_set(e->c->err, ERROR_UNSUPPORTED,
                     "\"$ref\" and \"allOf\" join over %d schemas for one value; flatten them",
                     MAX_TERMS);
}

static bool record(struct expansion *e, struct term term, const struct task *next)
{
    if (e->terms.count == MAX_TERMS)
        return too_deep(e);
    e->terms.at[e->terms.count++] = term;
    bool ok = expand(e, next);
    e->terms.count--;
    return ok;
}

static bool take_keywords(struct expansion *e, const struct task *task)
{
    static const char *const LISTS[] = {
        [ALL_OF] = "allOf", [ANY_OF] = "anyOf", [ONE_OF] = "oneOf", [ENUM] = "enum"};
    const struct json *schema = task->term.json;
    if (json_get(schema, "not"))
        return true;
    struct task tasks[6], *added = tasks;
    const struct task *next = task->next;
    for (int job = ENUM; job >= ALL_OF; job--) {
        const struct json *list = json_get(schema, LISTS[job]);
        if (list) {
            *added = (struct task){job, {list}, next, task};
            next = added++;
        }
    }
    const char *reference = json_string(json_get(schema, "$ref"), NULL);
    if (reference) {
        *added = (struct task){TAKE, {0}, next, task};
        if (!resolve(e->c, reference, &added->term.json))
            return false;
        next = added++;
    }
    if (json_has(schema, "const")) {
        *added = (struct task){RECORD, {json_get(schema, "const"), TERM_VALUE}, next};
        next = added;
    }
    return record(e, task->term, next);
}

static bool take_schema(struct expansion *e, const struct task *task)
{
    const struct json *schema = task->term.json;
    if (json_kind(schema) == JSON_BOOL)
        return !json_flag(schema, false) || expand(e, task->next);
    if (json_kind(schema) != JSON_OBJECT)
        return error_set(e->c->err, ERROR_INVALID, "a schema must be an object, true or false");
    for (const struct task *cause = task->cause; cause; cause = cause->cause)
        if (cause->term.json == schema)
            return error_set(e->c->err, ERROR_INVALID,
                             "a \"$ref\" leads back to itself with no object or array between");
    for (uint32_t i = 0; i < e->terms.count; i++)
        if (e->terms.at[i].json == schema && e->terms.at[i].kind == TERM_SCHEMA)
            return expand(e, task->next);
    if (!keywords_check(schema, e->c->err) || !take_keywords(e, task))
        return false;
    return !json_flag(json_get(schema, "nullable"), false) ||
           record(e, (struct term){NULL, TERM_VALUE}, task->next);
}

static bool take_all(struct expansion *e, const struct task *task)
{
    if (task->term.branch == json_count(task->term.json))
        return expand(e, task->next);
    struct task others = *task;
    struct task first = {
        TAKE, {json_at(task->term.json, others.term.branch++)}, &others, task->cause};
    return expand(e, &first);
}

static bool take_each(struct expansion *e, const struct task *task)
{
    const struct json *list = task->term.json;
    for (uint32_t i = 0; i < json_count(list); i++) {
        struct task taken = {TAKE, {json_at(list, i)}, task->next, task->cause};
        if (task->job == ENUM) {
            taken.job = RECORD;
            taken.term.kind = TERM_VALUE;
        }
        struct task marked = {RECORD, {list, TERM_BRANCH, i}, &taken};
        if (!expand(e, task->job == ONE_OF ? &marked : &taken))
            return false;
    }
    return true;
}

static bool expand(struct expansion *e, const struct task *task)
{
    if (!compiler_spend(e->c, task && task->job == TAKE ? TASK_COST : TASK_COST / 10))
        return false;
    if (!task)
        return add_product(e);
    if (e->depth == MAX_EXPANSION_DEPTH)
        return too_deep(e);
    e->depth++;
    bool ok = task->job == RECORD   ? record(e, task->term, task->next)
              : task->job == TAKE   ? take_schema(e, task)
              : task->job == ALL_OF ? take_all(e, task)
                                    : take_each(e, task);
    e->depth--;
    return ok;
}

static const char *name_of(const struct compiler *c, uint32_t node)
{
    return ((const char *const *)c->names.data)[node];
}

static bool compile_node(struct compiler *c, uint32_t id)
{
    size_t size;
    const struct term *terms = intern_key(&c->lists, id, &size);
    struct task tasks[MAX_TERMS];
    const struct task *next = NULL;
    for (size_t i = size / sizeof *terms; i-- > 0; next = &tasks[i])
        tasks[i] = (struct task){terms[i].kind == TERM_SCHEMA ? TAKE : RECORD, terms[i], next};
    c->name = name_of(c, id);
    struct node node = {compiler_count_shapes(c)};
    struct expansion expansion = {c};
    if (!expand(&expansion, next))
        return false;
    node.count = compiler_count_shapes(c) - node.first;
    uint32_t n_patterned = 0;
    for (uint32_t i = 0; i < node.count; i++)
        n_patterned += ((const struct shape *)c->shapes.data)[node.first + i].pattern != NULL;
    if (n_patterned > MAX_PATTERNED)
        return error_set(c->err, ERROR_UNSUPPORTED,
                         "one value has over %d alternatives with a \"pattern\"; join them with |",
                         MAX_PATTERNED);
    buffer_append(&c->nodes, &node, sizeof node);
    return buffer_check(&c->nodes, "a schema", c->err);
}

/* A oneOf is written as an anyOf, which is right only if no value meets two of its branches. */
static bool check_branches(struct compiler *c, const struct rules *rules)
{
    const struct branch *all = (const struct branch *)c->branches.data;
    size_t count = c->branches.size / sizeof *all;
    for (size_t i = 0; i < count; i++) {
        const struct branch *a = &all[i];
        c->name = name_of(c, a->node);
        for (size_t j = i + 1; j < count && all[j].node == a->node; j++) {
            const struct branch *b = &all[j];
            bool overlap = a->one_of == b->one_of && a->index != b->index &&
                           (rules_may_overlap(rules, a->shape, b->shape, &c->budget) ||
                            rules_may_overlap(rules, b->shape, a->shape, &c->budget));
            if (!compiler_spend(c, 1))
                return false;
            if (overlap)
                return error_set(c->err, ERROR_UNSUPPORTED,
                                 "a value might meet both branch %u and branch %u of \"oneOf\"; "
                                 "use \"anyOf\", or give each a required \"const\" property",
                                 a->index + 1, b->index + 1);
        }
    }
    return true;
}

/* Follows what is required down to a property that has no value. */
static const char *find_impossible(const struct compiler *c, const struct rules *rules)
{
    uint32_t id = 0;
    for (int depth = 0; depth < RULES_MAX_NESTING && rules->nodes[id].count == 1; depth++) {
        const struct shape *shape = &rules->shapes[rules->nodes[id].first];
        uint32_t i = 0;
        while (i < shape->n_parts && !(shape->parts[i].required &&
                                       rules->nodes[shape->parts[i].value].height == IMPOSSIBLE))
            i++;
        if (i == shape->n_parts)
            break;
        id = shape->parts[i].value;
    }
    return name_of(c, id);
}

/* Puts the names' shapes after all others, so that each node's stay together. */
static bool append_keys(struct compiler *c)
{
    uint32_t first = compiler_count_shapes(c);
    struct shape *shapes = (struct shape *)c->shapes.data;
    for (uint32_t s = 0; s < first; s++)
        for (uint32_t i = 0; shapes[s].kind == SHAPE_OBJECT && i < shapes[s].n_parts; i++)
            shapes[s].parts[i].key += first;
    buffer_append(&c->shapes, buffer_text(&c->keys), c->keys.size);
    return buffer_check(&c->shapes, "a schema", c->err);
}

static bool compile(struct compiler *c, struct rules *rules)
{
    uint32_t id;
    bool ok = compiler_node(c, &(struct terms){{{c->root}}, 1}, NULL, &id);
    for (id = 0; ok && id < c->lists.count; id++)
        ok = compile_node(c, id);
    ok = ok && append_keys(c);
    rules->shapes = (struct shape *)c->shapes.data;
    rules->nodes = (struct node *)c->nodes.data;
    if (!ok || !rules->nodes)
        return false;
    rules->n_shapes = compiler_count_shapes(c);
    rules->n_nodes = c->lists.count;
    rules_find_heights(rules);
    if (rules->nodes[0].height != IMPOSSIBLE)
        return check_branches(c, rules);
    c->name = find_impossible(c, rules);
    return error_set(c->err, ERROR_INVALID,
                     "no value can meet it; look for keywords that contradict each other, or for "
                     "\"required\" properties that nest over %d deep",
                     RULES_MAX_NESTING);
}

bool rules_of_schema(struct rules *rules, const struct json *schema, struct error *err)
{
    struct compiler c = {.root = schema, .arena = &rules->arena, .budget = BUDGET, .err = err};
    bool ok = compile(&c, rules);
    if (!ok && c.name)
        error_format_context(err, "the JSON schema, at property \"%.100s\"", c.name);
    else if (!ok)
        error_format_context(err, "the JSON schema");
    intern_free(&c.lists);
    intern_free(&c.pattern_keys);
    buffer_free(&c.keys);
    buffer_free(&c.names);
    buffer_free(&c.patterns);
    buffer_free(&c.branches);
    return ok;
}
