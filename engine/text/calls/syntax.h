/* The ways in which models write tool calls. Each is a table of markers that move one state
 * machine, the one in parser.c. Syntaxes are constant, so any threads may use them. */
#pragma once

#include "engine/text/calls/arguments.h"

enum call_state {
    CALL_START,   /* the reply has had only white space */
    CALL_OUTSIDE, /* content */
    CALL_BETWEEN, /* before, between or after calls, where white space is layout */
    CALL_NAME,
    CALL_INDEX, /* a call's number, which says nothing */
    CALL_BODY,  /* between arguments */
    CALL_KEY,
    CALL_KEYED, /* between a key and its value */
    CALL_VALUE,
    CALL_OBJECT, /* all the arguments, as JSON */
    CALL_JSON,   /* whole calls, as JSON; no marker applies inside its strings */
};

/* Where several markers match, the longest wins. */
struct call_rule {
    const char *marker;
    unsigned from; /* a bit for each state in which it applies */
    enum call_state to;
    enum value_claim claim; /* about the value that it opens */
};

struct call_syntax {
    const struct call_rule *rules; /* ends with a NULL marker */
    struct call_spelling spelling;
    const struct reply_markup *markup; /* of the rest of the reply; NULL for think tags */
    bool is_xtml;    /* "<|" in a marker is a special token's, and names have &amp; and &quot; */
    bool takes_bare; /* a reply that starts with JSON that names a tool needs no marker */
};

extern const struct call_syntax call_syntax_deepseek_v41, call_syntax_deepseek_v4, call_syntax_xtml,
    call_syntax_json_list;

/* The syntax that a template's source or output shows, or NULL. */
const struct call_syntax *call_syntax_in(const char *text);
