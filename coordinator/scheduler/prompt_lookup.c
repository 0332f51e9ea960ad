#include "coordinator/scheduler/drafter.h"
#include "engine/models/images.h"

#define LEAST_MATCH 2
#define LONGEST_MATCH 24

static uint8_t grade_of(size_t match)
{
    static const size_t bounds[DRAFT_LEVELS - 1] = {3, 4, 5, 7, 10, 15, LONGEST_MATCH};
    uint8_t grade = 0;
    while (grade < COUNT_OF(bounds) && match >= bounds[grade])
        grade++;
    return LOOKUP_GRADES + grade;
}

static void propose(const struct drafter *drafter, const struct tokens *known, size_t most,
                    struct draft *draft)
{
    (void)drafter;
    const int32_t *ids = known->ids;
    size_t count = known->count, longest = 0, after = 0;
    /* The latest of the longest matches. */
    for (size_t end = count - 1; end > longest && longest < LONGEST_MATCH; end--) {
        size_t match = 0;
        while (match < min_size(end, LONGEST_MATCH) &&
               ids[end - 1 - match] == ids[count - 1 - match])
            match++;
        if (match > longest) {
            longest = match;
            after = end;
        }
    }
    draft->count = longest >= LEAST_MATCH ? most : 0;
    /* A stretch that runs up to the present is repeated. */
    for (size_t i = 0; i < draft->count; i++) {
        draft->ids[i] = ids[after + i % (count - after)];
        draft->grades[i] = grade_of(longest + i);
        if (is_image_position(draft->ids[i]))
            draft->count = i;
    }
}

const struct drafter prompt_lookup = {propose};
