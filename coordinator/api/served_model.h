/* What answering needs of a model besides its weights. The service owns it. It is constant, except
 * where a member names the one thread that may use it. */
#pragma once

#include "coordinator/api/overruns.h"
#include "engine/models/model.h"
#include "engine/text/chat.h"
#include "engine/text/sampler.h"

#define N_EFFORTS 7

struct served_model {
    const struct model *network; /* the runner's */
    size_t vocab, context;
    struct generation_defaults defaults;
    int32_t call_tag_id; /* a token that opens every tool call and has no other use, or -1 */
    /* The format's word for each of OpenAI's levels of effort, where it refuses OpenAI's. */
    const char *efforts[N_EFFORTS];
    bool takes_one_system;       /* message, which must be the first */
    struct tokenizer *tokenizer; /* may be NULL; only the preparer encodes */
    struct chat_format *format;  /* may be NULL; the preparer's */
    struct lexicon *lexicon;     /* made by the preparer when a request first needs it */
    struct overruns *overruns;   /* the same, and then the scheduler's */
    struct sampler *sampler;     /* the scheduler's */
    float *scores;               /* [vocab]; the scheduler's */
};
