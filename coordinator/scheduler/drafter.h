/* Guesses at the tokens that will follow. A guess is kept only if the model draws that very token,
 * so a drafter can change the speed and nothing else. */
#pragma once

#include "engine/models/draft_head.h"

/* Guesses of one grade are right about equally often, and how often is measured. Each kind of
 * drafter has its own levels, the surest last. */
#define DRAFT_LEVELS 8
enum {
    LOOKUP_GRADES = 0,
    HEAD_GRADES = LOOKUP_GRADES + DRAFT_LEVELS,
    DRAFT_GRADES = HEAD_GRADES + DRAFT_LEVELS,
};

struct draft {
    size_t count;
    int32_t ids[MAX_DRAFTS];
    uint8_t grades[MAX_DRAFTS]; /* given that those before are right */
};

struct drafter {
    /* At most `most` tokens to follow `known`. */
    void (*propose)(const struct drafter *drafter, const struct tokens *known, size_t most,
                    struct draft *draft);
};

/* Finds where the latest tokens stood before, and proposes what followed them there. */
extern const struct drafter prompt_lookup;
