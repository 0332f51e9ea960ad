#include "engine/models/mtp.h"

#include "engine/kernels/vector.h"
#include "engine/models/draft_head.h"

#include <stdio.h>

#define MAX_PASSES 5
/* The model's latest outputs are kept, since any row of a step may be the last that stays. */
#define N_NOTES (MAX_DRAFTS + 1)

struct mtp {
    struct draft_head head;
    const struct mtp_kind *kind;
    const float *embedding_norm, *hidden_norm, *output_norm;
    struct matrix projection;
};

struct note {
    size_t end; /* one past the position, or 0 */
    float output[];
};

static size_t note_bytes(size_t hidden)
{
    return round_up(sizeof(struct note) + hidden * sizeof(float), sizeof(struct note));
}

static struct note *note_of(const struct sequence *sequence, size_t position)
{
    const struct decoder *decoder = sequence->model->weights;
    return (struct note *)((uint8_t *)sequence_notes(sequence) +
                           position % N_NOTES * note_bytes(decoder->ffn.hidden));
}

static const struct mtp *mtp_of(const struct step *step)
{
    return step->model->extras[EXTRA_DRAFTER].weights;
}

/* `output` is a residual stream, which takes `norm` before the head's own. */
static void join(const struct step *step, size_t row, const float *output, const float *norm)
{
    const struct decoder *decoder = step->model->weights;
    const struct mtp *mtp = mtp_of(step);
    size_t hidden = decoder->ffn.hidden;
    float eps = decoder->ffn.eps;
    float *left = ((struct decoder_scratch *)step->scratch)->joined + row * 2 * hidden;
    float *right = left + hidden;
    compute_decode_row(step->compute, &decoder->embedding, (size_t)step->rows[row].token, left);
    if (step->rows[row].position == 0 && mtp->kind->blanks_first_token)
        memset(left, 0, hidden * sizeof *left);
    vector_rms_norm(step->compute, left, left, mtp->embedding_norm, eps, hidden);
    vector_rms_norm(step->compute, right, output, norm, eps, hidden);
    vector_rms_norm(step->compute, right, right, mtp->hidden_norm, eps, hidden);
}

static const struct mixer *begin_mixer(struct step *step)
{
    const struct decoder *decoder = step->model->weights;
    const struct mixer *mixer = &decoder->mixers[0];
    mixer->kind->begin(step, mixer->shape, ((struct decoder_scratch *)step->scratch)->mixers[0]);
    return mixer;
}

/* Each row completes the head's position before its own. Where a cached prompt was cut, the output
 * at that position may be gone; the head then keeps what it had there. */
static bool observe(struct step *step, struct error *err)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_layer *layer = &decoder->layers[step->model->n_layers];
    const struct decoder_scratch *scratch = step->scratch;
    size_t hidden = decoder->ffn.hidden;
    struct step shifted = *step;
    shifted.rows = scratch->head_rows;
    shifted.n_rows = 0;
    for (size_t i = 0; i < step->n_rows; i++) {
        const struct step_row *row = &step->rows[i];
        struct note *note = note_of(row->sequence, row->position - 1);
        if (row->position > 0 && note->end == row->position) {
            shifted.rows[shifted.n_rows] =
                (struct step_row){row->sequence, row->position - 1, row->token};
            join(&shifted, shifted.n_rows++, note->output, decoder->final_norm);
        }
        note = note_of(row->sequence, row->position);
        note->end = row->position + 1;
        memcpy(note->output, scratch->stream + i * hidden, hidden * sizeof(float));
    }
    if (shifted.n_rows == 0)
        return true;
    step_multiply(step, scratch->update, &mtp_of(step)->projection, scratch->joined,
                  shifted.n_rows);
    step_norm_rows(&shifted, scratch->normed, scratch->update, layer->mixer_norm, decoder->ffn.eps,
                   hidden);
    return begin_mixer(&shifted)->kind->remember(&shifted, layer->mixer_weights, scratch->mixers[0],
                                                 scratch->normed, err);
}

/* A later pass goes on from the head's own output. */
static void embed(struct step *step)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_scratch *scratch = step->scratch;
    for (size_t i = 0; i < step->n_rows; i++) {
        struct step_row *row = &step->rows[i];
        row->position--;
        if (step->pass == 0)
            join(step, i, note_of(row->sequence, row->position)->output, decoder->final_norm);
        else
            join(step, i, scratch->stream + i * decoder->ffn.hidden, mtp_of(step)->output_norm);
    }
    step_multiply(step, scratch->stream, &mtp_of(step)->projection, scratch->joined, step->n_rows);
    begin_mixer(step);
}

static void logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    decoder_project_logits(step, mtp_of(step)->output_norm, first, n_rows, out);
}

const void *mtp_bind(struct binder *binder, const struct mtp_kind *kind)
{
    const struct model *model = binder->model;
    const struct decoder *decoder = model->weights;
    char usual[64];
    snprintf(usual, sizeof usual, "%slayers.%zu.", decoder->prefix, model->n_layers);
    const char *prefix = kind->prefix ? kind->prefix : usual;
    /* Many copies of a model drop the head and keep its count, and a GGUF's config has none. */
    if (model->checkpoint ? !binder_has_tensor(binder, "%s%s", prefix, kind->projection)
                          : json_int(config_get(binder, kind->count_key), 0) <= 0)
        return NULL;
    struct mtp *mtp = binder_alloc(binder, 1, sizeof *mtp);
    if (!mtp)
        return NULL;
    size_t hidden = decoder->ffn.hidden;
    mtp->kind = kind;
    mtp->head = (struct draft_head){
        .n_layers = 1,
        .block = 1,
        .max_passes = MAX_PASSES,
        .notes_bytes = N_NOTES * note_bytes(hidden),
        .needs_all_outputs = true,
        .observe = observe,
        .embed = embed,
        .logits = logits,
    };
    bind_norm(binder, &mtp->embedding_norm, hidden, "%s%s", prefix, kind->embedding_norm);
    bind_norm(binder, &mtp->hidden_norm, hidden, "%s%s", prefix, kind->hidden_norm);
    bind_matrix(binder, &mtp->projection, hidden, 2 * hidden, "%s%s", prefix, kind->projection);
    decoder_bind_layer(binder, decoder, model->n_layers,
                       kind->layer_prefix ? kind->layer_prefix : usual);
    bind_norm(binder, &mtp->output_norm, hidden, "%s%s", prefix, kind->output_norm);
    return mtp;
}
