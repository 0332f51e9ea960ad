#include "engine/text/grammar/lexicon.h"
#include "engine/text/grammar/matcher.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct grammar {
    const struct lexicon *lexicon;
    struct rules rules;
    struct matcher matcher;
    uint32_t state;
    bool is_over;
    bool has_mask;    /* `allowed` is for `state` */
    uint8_t *allowed; /* [vocab + 1]: the last takes the writes of trie nodes without a token */
    uint32_t *path;   /* the state at each depth of a walk */
};

static void move_to(struct grammar *grammar, uint32_t state)
{
    matcher_settle(&grammar->matcher, &state);
    grammar->state = state;
    grammar->has_mask = false;
    grammar->is_over = matcher_is_complete(&grammar->matcher, state);
    for (int byte = 0; byte <= UINT8_MAX && grammar->is_over; byte++)
        grammar->is_over = matcher_move(&grammar->matcher, state, (uint8_t)byte) == MATCHER_DEAD;
}

/* Takes over the rules, which are whole only if `compiled`. */
static struct grammar *grammar_new(const struct lexicon *lexicon, struct rules *rules,
                                   bool compiled, enum phase phase, struct error *err)
{
    struct grammar *grammar = compiled ? calloc(1, sizeof *grammar) : NULL;
    if (grammar) {
        grammar->lexicon = lexicon;
        grammar->rules = *rules;
        grammar->allowed = malloc(lexicon->vocab + 1);
        grammar->path = calloc(lexicon->longest + 1, sizeof *grammar->path);
        uint32_t start;
        if (grammar->allowed && grammar->path &&
            matcher_init(&grammar->matcher, &grammar->rules, phase, &start)) {
            move_to(grammar, start);
            return grammar;
        }
        grammar_free(grammar);
    } else {
        rules_free(rules);
    }
    if (compiled)
        (void)error_no_memory(err, "a grammar");
    return NULL;
}

struct grammar *grammar_of_schema(const struct lexicon *lexicon, const struct json *schema,
                                  struct error *err)
{
    static const char ANY_OBJECT[] = "{\"type\": \"object\"}";
    struct json *own = schema ? NULL : json_parse(ANY_OBJECT, strlen(ANY_OBJECT), "a schema", err);
    struct rules rules = {0};
    bool compiled = (schema || own) && rules_of_schema(&rules, schema ? schema : own, err);
    json_free(own);
    return grammar_new(lexicon, &rules, compiled, PHASE_START, err);
}

struct grammar *grammar_of_choices(const struct lexicon *lexicon, const char *const *choices,
                                   size_t count, struct error *err)
{
    struct rules rules = {0};
    bool compiled = rules_of_words(&rules, choices, count, err);
    return grammar_new(lexicon, &rules, compiled, PHASE_CHOICE, err);
}

void grammar_free(struct grammar *grammar)
{
    if (!grammar)
        return;
    matcher_free(&grammar->matcher);
    rules_free(&grammar->rules);
    free(grammar->allowed);
    free(grammar->path);
    free(grammar);
}

static void walk(struct grammar *grammar, const struct trie *trie)
{
    const struct trie_node *nodes = trie->nodes;
    uint32_t *path = grammar->path;
    uint8_t *allowed = grammar->allowed;
    path[0] = grammar->state;
    for (uint32_t i = 0, count = trie->count; i < count;) {
        const struct trie_node *node = &nodes[i];
        uint32_t next = matcher_move(&grammar->matcher, path[node->depth], node->byte);
        if (next == MATCHER_DEAD) {
            i = node->skip;
            continue;
        }
        path[node->depth + 1] = next;
        allowed[node->token] = true;
        i++;
    }
}

static void find_allowed(struct grammar *grammar)
{
    const struct lexicon *lexicon = grammar->lexicon;
    bool is_exact;
    uint32_t room = matcher_free_room(&grammar->matcher, grammar->state, &is_exact);
    uint8_t longest = (uint8_t)MIN(room, LEXICON_NOT_PLAIN - 1u);
    uint8_t *restrict allowed = grammar->allowed;
    const uint8_t *restrict lengths = lexicon->lengths;
    for (size_t id = 0, vocab = lexicon->vocab; id < vocab; id++)
        allowed[id] = lengths[id] <= longest;
    if (!is_exact && room < LEXICON_NOT_PLAIN)
        walk(grammar, &lexicon->plain);
    walk(grammar, &lexicon->others);
}

static size_t apply(const uint8_t *restrict allowed, size_t vocab, float *restrict logits)
{
    uint32_t count = 0;
    for (size_t id = 0; id < vocab; id++) {
        float logit = logits[id];
        logits[id] = allowed[id] ? logit : -INFINITY;
        count += allowed[id];
    }
    return count;
}

size_t grammar_mask(struct grammar *grammar, const struct tokens *stop_ids, float *logits)
{
    size_t vocab = grammar->lexicon->vocab;
    if (!grammar->matcher.failed)
        find_allowed(grammar);
    bool is_complete = grammar_is_complete(grammar);
    for (size_t i = 0; stop_ids && i < stop_ids->count; i++)
        if ((size_t)stop_ids->ids[i] < vocab)
            grammar->allowed[stop_ids->ids[i]] = is_complete;
    if (grammar->matcher.failed)
        memset(grammar->allowed, false, vocab);
    grammar->has_mask = true;
    return apply(grammar->allowed, vocab, logits);
}

bool grammar_accept(struct grammar *grammar, int32_t id)
{
    if ((size_t)id >= grammar->lexicon->vocab || (grammar->has_mask && !grammar->allowed[id]))
        return false;
    size_t size;
    const uint8_t *bytes = lexicon_piece(grammar->lexicon, id, &size);
    uint32_t state = size ? grammar->state : MATCHER_DEAD;
    for (size_t i = 0; i < size && state != MATCHER_DEAD; i++)
        state = matcher_move(&grammar->matcher, state, bytes[i]);
    /* What the mask left but is not text can only be a stop token. */
    if (state == MATCHER_DEAD)
        return grammar->has_mask;
    move_to(grammar, state);
    return true;
}

bool grammar_is_complete(const struct grammar *grammar)
{
    return matcher_is_complete(&grammar->matcher, grammar->state);
}

bool grammar_is_over(const struct grammar *grammar)
{
    return grammar->is_over;
}
