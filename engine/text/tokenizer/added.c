#include "engine/text/tokenizer/added.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

bool added_set_add(struct added_set *set, const struct added_token *token, struct error *err)
{
    if (token->size == 0)
        return true;
    if (token->size > ADDED_MAX_BYTES)
        return error_set(err, ERROR_UNSUPPORTED,
                         "added token %d is longer than the limit of %d bytes", token->id,
                         ADDED_MAX_BYTES);
    if (set->count == set->capacity) {
        size_t capacity = max_size(set->capacity * 2, 32);
        struct added_token *tokens = reallocarray(set->tokens, capacity, sizeof *tokens);
        if (!tokens)
            return error_no_memory(err, "the added tokens");
        set->tokens = tokens;
        set->capacity = capacity;
    }
    char *text = malloc(token->size);
    if (!text)
        return error_no_memory(err, "the added tokens");
    set->tokens[set->count] = *token;
    set->tokens[set->count++].text = memcpy(text, token->text, token->size);
    return true;
}

static int compare_texts(const void *a, const void *b)
{
    const struct added_token *left = a, *right = b;
    int order = memcmp(left->text, right->text, min_size(left->size, right->size));
    return order ? order : (left->size > right->size) - (left->size < right->size);
}

/* Two tokens can have the same normal form. The first of them is the one that matches. */
static int compare_tokens(const void *a, const void *b)
{
    const struct added_token *left = a, *right = b;
    int order = compare_texts(a, b);
    if (order == 0)
        order = right->special - left->special;
    return order ? order : left->id - right->id;
}

void added_set_finish(struct added_set *set)
{
    if (set->count == 0)
        return;
    qsort(set->tokens, set->count, sizeof *set->tokens, compare_tokens);
    size_t at = 0;
    for (size_t byte = 0; byte < COUNT_OF(set->first); byte++) {
        while (at < set->count && (unsigned char)set->tokens[at].text[0] < byte)
            at++;
        set->first[byte] = at;
    }
}

void added_set_free(struct added_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free((char *)set->tokens[i].text);
    free(set->tokens);
    *set = (struct added_set){0};
}

int32_t added_set_find(const struct added_set *set, const char *text, size_t size)
{
    struct added_token key = {.text = text, .size = size};
    const struct added_token *found =
        set->count ? bsearch(&key, set->tokens, set->count, sizeof key, compare_texts) : NULL;
    return found ? found->id : -1;
}

/* Among tokens that agree up to `depth`, the first whose next byte is `byte` or above. */
static size_t lower_bound(const struct added_set *set, size_t low, size_t high, size_t depth,
                          int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct added_token *token = &set->tokens[middle];
        if (token->size <= depth || (unsigned char)token->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest token that may match at the start of the text, or NULL. */
static const struct added_token *longest_match(const struct added_set *set, struct marked_text text)
{
    const unsigned char *bytes = (const unsigned char *)text.text;
    size_t low = set->first[bytes[0]], high = set->first[bytes[0] + 1];
    const struct added_token *best = NULL;
    bool touches_literal = false;
    for (size_t depth = 1; low < high; depth++) {
        touches_literal |= text.literal && text.literal[depth - 1];
        const struct added_token *shortest = &set->tokens[low];
        if (shortest->size == depth && !(shortest->control && touches_literal))
            best = shortest;
        if (depth == text.size)
            break;
        low = lower_bound(set, low, high, depth, bytes[depth]);
        high = lower_bound(set, low, high, depth, bytes[depth] + 1);
    }
    return best;
}

/* Unicode's word characters: alphabetic ones, marks, digits, connectors and the two joiners. */
static bool is_word_character(uint32_t c)
{
    utf8proc_category_t category = utf8proc_category((int32_t)unicode_stand_in(c));
    bool is_enclosed_letter = (c >= 0x24B6 && c <= 0x24E9) || (c >= 0x1F130 && c <= 0x1F149) ||
                              (c >= 0x1F150 && c <= 0x1F169) || (c >= 0x1F170 && c <= 0x1F189);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || c == 0x200C || c == 0x200D || is_enclosed_letter;
}

static bool stands_alone(struct marked_text text, size_t start, size_t end)
{
    uint32_t before = ' ', after = ' ';
    if (start > 0)
        unicode_last(text.text, start, &before);
    if (end < text.size)
        unicode_first(text.text + end, text.size - end, &after);
    return !is_word_character(before) && !is_word_character(after);
}

/* Remembering the run keeps this linear when the tokens are themselves made of space. */
static size_t skip_space(struct added_scan *scan, size_t from)
{
    if (from >= scan->space_end)
        scan->space_end =
            from + unicode_leading_space(scan->text.text + from, scan->text.size - from);
    return scan->space_end;
}

int32_t added_scan_next(struct added_scan *scan, struct marked_text *before)
{
    const struct marked_text text = scan->text;
    size_t from = scan->consumed;
    while (scan->set->count > 0 && scan->searched < text.size) {
        size_t start = scan->searched;
        const struct added_token *token =
            longest_match(scan->set, marked_slice(text, start, text.size));
        size_t end = scan->searched = start + (token ? token->size : 1);
        if (!token || (token->single_word && !stands_alone(text, start, end)))
            continue;
        /* As in the reference, the search goes on inside the space that a token swallowed. */
        if (token->lstrip)
            start = start <= from ? from
                                  : start - unicode_trailing_space(text.text + from, start - from);
        if (token->rstrip)
            end = skip_space(scan, end);
        if (end <= start)
            continue;
        *before = marked_slice(text, from, max_size(from, start));
        scan->consumed = end;
        return token->id;
    }
    *before = marked_slice(text, from, text.size);
    return -1;
}
