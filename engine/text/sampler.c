/* The order is that of transformers: penalties, temperature, top-k, top-p, min-p.
 *
 * A token's weight is its probability relative to the likeliest token's, in fixed point. Sums of
 * weights are exact, so the way in which a cut-off is found cannot change the token drawn. */
#include "engine/text/sampler.h"

#include "engine/base/common.h"
#include "engine/kernels/exact_math.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

/* The weights of 2^24 tokens still fit in 64 bits. */
#define MAX_VOCAB ((size_t)1 << 24)
#define TOP_WEIGHT 0x1p39
/* A token that is this far below the top, in nats, has a weight that rounds down to zero. */
#define MAX_GAP 28
#define STEPS_PER_NAT 64
/* One pass over the scores keeps this many running maxima. */
#define N_LANES 256

struct candidate {
    uint64_t weight;
    uint32_t key; /* orders as the score does */
    int32_t id;
};

struct sampler {
    size_t vocab;
    float *scores;                /* [vocab]: logits with penalties */
    uint32_t *counts;             /* [vocab]: zero between calls */
    struct candidate *candidates; /* the tokens still in the draw, by id */
    size_t count;
    struct candidate *scratch; /* [vocab] */
    double step_weights[MAX_GAP * STEPS_PER_NAT];
};

struct sampler *sampler_new(size_t vocab, struct error *err)
{
    if (vocab == 0 || vocab > MAX_VOCAB) {
        error_set(err, ERROR_UNSUPPORTED, "cannot sample from %zu tokens; the limit is 1 to %zu",
                  vocab, MAX_VOCAB);
        return NULL;
    }
    struct sampler *sampler = malloc(sizeof *sampler);
    if (sampler)
        *sampler = (struct sampler){.vocab = vocab,
                                    .scores = calloc(vocab, sizeof(float)),
                                    .counts = calloc(vocab, sizeof(uint32_t)),
                                    .candidates = calloc(vocab, sizeof(struct candidate)),
                                    .scratch = calloc(vocab, sizeof(struct candidate))};
    if (!sampler || !sampler->scores || !sampler->counts || !sampler->candidates ||
        !sampler->scratch) {
        sampler_free(sampler);
        error_no_memory(err, "the sampler");
        return NULL;
    }
    for (size_t step = 0; step < COUNT_OF(sampler->step_weights); step++)
        sampler->step_weights[step] = TOP_WEIGHT * exact_exp(-(double)step / STEPS_PER_NAT);
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->scores);
    free(sampler->counts);
    free(sampler->candidates);
    free(sampler->scratch);
    free(sampler);
}

static float penalized(const struct sampling *sampling, float logit, uint32_t times_generated)
{
    if (logit < -FLT_MAX)
        return logit; /* A token that is ruled out stays so. */
    double score =
        logit < 0 ? logit * sampling->repetition_penalty : logit / sampling->repetition_penalty;
    if (times_generated > 0)
        score -= times_generated * sampling->frequency_penalty + sampling->presence_penalty;
    /* An extreme penalty must still leave a finite score. */
    return score > FLT_MAX ? FLT_MAX : score >= -FLT_MAX ? (float)score : -FLT_MAX;
}

static const float *apply_penalties(struct sampler *sampler, const struct sampling *sampling,
                                    const float *logits, const struct tokens *history,
                                    size_t n_prompt)
{
    if (sampling->repetition_penalty == 1 && sampling->presence_penalty == 0 &&
        sampling->frequency_penalty == 0)
        return logits;
    memcpy(sampler->scores, logits, sampler->vocab * sizeof *logits);
    for (size_t i = n_prompt; i < history->count; i++)
        if ((size_t)history->ids[i] < sampler->vocab)
            sampler->counts[history->ids[i]]++;
    for (size_t i = 0; i < history->count; i++) {
        size_t id = (size_t)history->ids[i];
        if (id < sampler->vocab)
            sampler->scores[id] = penalized(sampling, logits[id], sampler->counts[id]);
    }
    for (size_t i = n_prompt; i < history->count; i++)
        if ((size_t)history->ids[i] < sampler->vocab)
            sampler->counts[history->ids[i]] = 0;
    return sampler->scores;
}

struct score_bounds {
    float top;
    float floor; /* the best N_LANES scores are all this or more */
};

static struct score_bounds bound_scores(const float *scores, size_t vocab)
{
    float maxima[N_LANES];
    for (size_t lane = 0; lane < N_LANES; lane++)
        maxima[lane] = lane < vocab % N_LANES ? scores[vocab - 1 - lane] : -FLT_MAX;
    for (size_t start = 0; start + N_LANES <= vocab; start += N_LANES)
        for (size_t lane = 0; lane < N_LANES; lane++)
            maxima[lane] =
                scores[start + lane] > maxima[lane] ? scores[start + lane] : maxima[lane];
    struct score_bounds bounds = {maxima[0], maxima[0]};
    for (size_t lane = 1; lane < N_LANES; lane++) {
        bounds.top = maxima[lane] > bounds.top ? maxima[lane] : bounds.top;
        bounds.floor = maxima[lane] < bounds.floor ? maxima[lane] : bounds.floor;
    }
    return bounds;
}

/* TOP_WEIGHT * exp(-gap) to one part in 10^11, from a table and a short series. With top-p alone
 * every token needs a weight, and exact_exp for each would cost ten times as much. */
static uint64_t weight_of(const struct sampler *sampler, double gap)
{
    if (!(gap < MAX_GAP))
        return 0;
    int step = (int)(gap * STEPS_PER_NAT);
    double x = (double)step / STEPS_PER_NAT - gap;
    double series = 1 + x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24))));
    return (uint64_t)(int64_t)(sampler->step_weights[step] * series);
}

static uint32_t key_of(float score)
{
    uint32_t bits;
    score += 0.0f; /* Negative zero is the same score as zero. */
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

/* The highest key such that the candidates at or above it weigh `*wanted` or more. On return,
 * `*wanted` is the part of that which those exactly at it must supply. This is a radix selection,
 * which takes linear time whatever the scores. */
static uint32_t find_cut(struct sampler *sampler, uint64_t *wanted)
{
    const struct candidate *pool = sampler->candidates;
    size_t count = sampler->count;
    for (int shift = 22; shift >= 0; shift -= 11) {
        uint64_t weights[2048] = {0};
        for (size_t i = 0; i < count; i++)
            weights[pool[i].key >> shift & 2047] += pool[i].weight;
        uint32_t digit = 2047;
        for (; weights[digit] < *wanted; digit--)
            *wanted -= weights[digit];
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if ((pool[i].key >> shift & 2047) == digit)
                sampler->scratch[kept++] = pool[i];
        pool = sampler->scratch;
        count = kept;
    }
    return pool[0].key;
}

/* Keeps the fewest best candidates that weigh `wanted`, from 1 to their total. Among equals at the
 * cut it keeps all, or else the lowest ids. */
static void keep_best(struct sampler *sampler, uint64_t wanted, bool all_equals)
{
    uint32_t cut = find_cut(sampler, &wanted);
    size_t kept = 0;
    for (size_t i = 0; i < sampler->count; i++) {
        struct candidate candidate = sampler->candidates[i];
        if (candidate.key < cut || (candidate.key == cut && wanted == 0 && !all_equals))
            continue;
        if (candidate.key == cut)
            wanted -= wanted < candidate.weight ? wanted : candidate.weight;
        sampler->candidates[kept++] = candidate;
    }
    sampler->count = kept;
}

static uint64_t total_weight(const struct sampler *sampler)
{
    uint64_t total = 0;
    for (size_t i = 0; i < sampler->count; i++)
        total += sampler->candidates[i].weight;
    return total;
}

static void apply_top_p(struct sampler *sampler, double top_p)
{
    uint64_t total = total_weight(sampler);
    double dropped = (1 - top_p) * (double)total;
    keep_best(sampler, dropped < (double)total ? total - (uint64_t)dropped : 1, false);
}

static void apply_min_p(struct sampler *sampler, double min_p)
{
    uint64_t least = (uint64_t)((min_p < 1 ? min_p : 1) * TOP_WEIGHT);
    size_t kept = 0;
    for (size_t i = 0; i < sampler->count; i++)
        if (sampler->candidates[i].weight >= least)
            sampler->candidates[kept++] = sampler->candidates[i];
    sampler->count = kept;
}

/* Leaves the tokens that may be drawn, at least one, in sampler->candidates. */
static void choose_candidates(struct sampler *sampler, const struct sampling *sampling,
                              const float *logits, const struct tokens *history, size_t n_prompt)
{
    const float *scores = apply_penalties(sampler, sampling, logits, history, n_prompt);
    struct score_bounds bounds = bound_scores(scores, sampler->vocab);
    struct candidate *candidates = sampler->candidates;
    if (sampling->temperature <= 0) {
        size_t best = 0;
        while (scores[best] < bounds.top)
            best++;
        candidates[0] = (struct candidate){.weight = 1, .id = (int32_t)best};
        sampler->count = 1;
        return;
    }
    double top = bounds.top, lowest = top - MAX_GAP * sampling->temperature;
    if (sampling->top_k > 0 && sampling->top_k <= N_LANES && bounds.floor > lowest)
        lowest = bounds.floor;
    size_t count = 0;
    for (size_t id = 0; id < sampler->vocab; id++)
        if (scores[id] >= lowest)
            candidates[count++] = (struct candidate){1, key_of(scores[id]), (int32_t)id};
    sampler->count = count;
    /* Each weighs 1 so far, so that top-k counts them. */
    if (sampling->top_k > 0 && (uint64_t)sampling->top_k < count)
        keep_best(sampler, (uint64_t)sampling->top_k, true);
    for (size_t i = 0; i < sampler->count; i++)
        candidates[i].weight =
            weight_of(sampler, (top - scores[candidates[i].id]) / sampling->temperature);
    if (sampling->top_p < 1)
        apply_top_p(sampler, sampling->top_p);
    if (sampling->min_p > 0)
        apply_min_p(sampler, sampling->min_p);
}

/* The output function of SplitMix64. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

int32_t sampler_draw(struct sampler *sampler, const struct sampling *sampling, const float *logits,
                     const struct tokens *history, size_t n_prompt)
{
    choose_candidates(sampler, sampling, logits, history, n_prompt);
    uint64_t random = mix(mix(sampling->seed) + (history->count + 1) * 0x9E3779B97F4A7C15u);
    uint64_t point = (uint64_t)((unsigned __int128)random * total_weight(sampler) >> 64);
    const struct candidate *candidate = sampler->candidates;
    for (; point >= candidate->weight; candidate++)
        point -= candidate->weight;
    return candidate->id;
}

void sampler_distribution(struct sampler *sampler, const struct sampling *sampling,
                          const float *logits, const struct tokens *history, size_t n_prompt,
                          double *probabilities)
{
    choose_candidates(sampler, sampling, logits, history, n_prompt);
    double total = (double)total_weight(sampler);
    memset(probabilities, 0, sampler->vocab * sizeof *probabilities);
    for (size_t i = 0; i < sampler->count; i++)
        probabilities[sampler->candidates[i].id] = (double)sampler->candidates[i].weight / total;
}
