/* Runs are cut into pieces, and pieces are gathered into waves whose activations fit the scratch.
 * A wave takes two parallel passes: one over channels, for gate, up and the activation, and one
 * over outputs, for down, so that no two threads ever add to the same sum. */
#include "engine/blocks/expert.h"

#include "engine/kernels/workspace.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#define WAVE_BYTES (2 * MIB)
#define WAVE_PIECES 512
#define PIECE_SLICES 32
#define COPY_TASKS_PER_PIECE 4
/* A channel task holds whole blocks of every input form. */
#define MIN_TASK_CHANNELS 32
#define MAX_TASK_CHANNELS 128
#define CHANNEL_TASKS_PER_THREAD 4
#define OUTPUT_TASKS_PER_THREAD 4
#define MIN_TASK_OUTPUTS 32
#define TERM_FLOATS ((size_t)PIECE_SLICES * BLOCK_VECTORS * MIN_TASK_OUTPUTS)
#define ACTIVATION_TASK_FLOATS 8192

/* Some slices of a run, for a block of its tokens. */
struct piece {
    const struct expert_run *run;
    size_t channel, token, n_tokens;
    struct matrix down;   /* the columns of these slices */
    enum input_form form; /* of the activations */
    uint8_t *activations; /* [n_tokens][stride] */
    size_t stride;
    uint8_t *copy; /* [n_tokens][copy_stride]: the inputs, aligned; NULL to read the batch's */
    size_t first_task;
};

union thread_scratch {
    alignas(CACHE_LINE) float gate_up[2][BLOCK_VECTORS * MAX_TASK_CHANNELS];
    float terms[TERM_FLOATS]; /* [slices][tokens][outputs] */
};

struct wave {
    struct compute *compute;
    const struct expert_batch *batch;
    union thread_scratch *scratch; /* [threads] */
    struct piece *pieces;
    size_t n_pieces;
    uint8_t *room; /* for the pieces' activations and copies */
    size_t used_bytes, room_bytes;
    size_t input_stride, copy_stride;
    bool has_copies;
    size_t task_channels, task_outputs;
    atomic_bool out_of_range;
};

enum input_form expert_input_form(enum weight_type gate, enum weight_type up, bool precise)
{
    enum input_form form = input_form_for(gate, precise);
    return form == input_form_for(up, precise) ? form : INPUT_F32;
}

static void activate(const struct compute *compute, const struct activation *activation,
                     float *gate, const float *up, size_t count)
{
    switch (activation->kind) {
    case ACTIVATION_SILU:
        compute->isa->vectors->silu(gate, gate, up, count);
        break;
    case ACTIVATION_SILU_CLAMPED:
        compute->isa->vectors->silu_clamped(gate, gate, up, activation->gate_limit,
                                            activation->up_limit, count);
        break;
    case ACTIVATION_SITU:
        compute->isa->vectors->situ(gate, gate, up, activation->gate_limit, activation->up_limit,
                                    count);
        break;
    case ACTIVATION_KIND_COUNT:
        assert(false);
    }
}

static const struct piece *piece_of_task(const struct wave *wave, size_t task)
{
    size_t low = 0, high = wave->n_pieces;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (wave->pieces[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    return &wave->pieces[low];
}

static const uint8_t *batch_input(const struct wave *wave, const struct piece *piece, size_t t)
{
    return (const uint8_t *)wave->batch->inputs +
           piece->run->tokens[piece->token + t] * wave->input_stride;
}

static void copy_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct wave *wave = context;
    const struct piece *piece = &wave->pieces[index / COPY_TASKS_PER_PIECE];
    for (size_t t = index % COPY_TASKS_PER_PIECE; piece->copy && t < piece->n_tokens;
         t += COPY_TASKS_PER_PIECE)
        memcpy(piece->copy + t * wave->copy_stride, batch_input(wave, piece, t),
               wave->input_stride);
}

/* The weights that the task after one which ends at `end` begins with. */
static const uint8_t *channels_after(const struct wave *wave, const struct piece *piece, size_t end)
{
    if (end == piece->down.cols) {
        if (++piece == wave->pieces + wave->n_pieces)
            return NULL;
        end = 0;
    }
    return matrix_row(&piece->run->matrices[EXPERT_GATE], piece->channel + end);
}

static void channel_task(void *context, size_t index, size_t thread)
{
    const struct wave *wave = context;
    const struct expert_batch *batch = wave->batch;
    const struct piece *piece = piece_of_task(wave, index);
    const struct matrix *matrices = piece->run->matrices;
    size_t first = (index - piece->first_task) * wave->task_channels;
    size_t n_channels = min_size(wave->task_channels, piece->down.cols - first);
    float *gate = wave->scratch[thread].gate_up[0], *up = wave->scratch[thread].gate_up[1];

    const void *inputs[BLOCK_VECTORS];
    for (size_t t = 0; t < piece->n_tokens; t++)
        inputs[t] = piece->copy ? piece->copy + t * wave->copy_stride : batch_input(wave, piece, t);
    struct multiplication job = {
        .weights = &matrices[EXPERT_GATE],
        .row = piece->channel + first,
        .n_rows = n_channels,
        .segment = batch->hidden,
        .form = batch->form,
        .inputs = inputs,
        .n_vectors = piece->n_tokens,
        .out = gate,
        .vector_stride = n_channels,
        .next = matrix_row(&matrices[EXPERT_UP], piece->channel + first),
    };
    multiply(wave->compute->isa, &job, &wave->compute->scratch[thread]);
    job.weights = &matrices[EXPERT_UP];
    job.out = up;
    job.next = channels_after(wave, piece, first + n_channels);
    multiply(wave->compute->isa, &job, &wave->compute->scratch[thread]);

    activate(wave->compute, &batch->activation, gate, up, piece->n_tokens * n_channels);
    uint8_t *activations = piece->activations + input_bytes(piece->form, first);
    for (size_t t = 0; t < piece->n_tokens; t++)
        input_encode(wave->compute, piece->form, gate + t * n_channels, n_channels,
                     activations + t * piece->stride);
}

/* Adds a piece's terms for the outputs from `first` up to `end`. */
static bool add_terms(const struct wave *wave, const struct piece *piece, size_t first, size_t end,
                      size_t thread)
{
    const struct expert_batch *batch = wave->batch;
    const struct isa *isa = wave->compute->isa;
    const uint32_t *tokens = piece->run->tokens + piece->token;
    const float *weights = piece->run->weights + piece->token;
    size_t n_slices = divide_up(piece->down.cols, batch->slice_width);
    size_t block = TERM_FLOATS / (n_slices * piece->n_tokens) / MIN_TASK_OUTPUTS * MIN_TASK_OUTPUTS;
    const uint8_t *next = piece + 1 < wave->pieces + wave->n_pieces
                              ? matrix_row(&piece[1].down, first)
                              : matrix_row(&wave->pieces->down, end % batch->hidden);

    const void *inputs[BLOCK_VECTORS];
    for (size_t t = 0; t < piece->n_tokens; t++)
        inputs[t] = piece->activations + t * piece->stride;
    for (size_t row = first; row < end; row += block) {
        size_t n_rows = min_size(block, end - row);
        struct multiplication job = {
            .weights = &piece->down,
            .row = row,
            .n_rows = n_rows,
            .segment = batch->slice_width,
            .form = piece->form,
            .inputs = inputs,
            .n_vectors = piece->n_tokens,
            .out = wave->scratch[thread].terms,
            .segment_stride = piece->n_tokens * n_rows,
            .vector_stride = n_rows,
            .next = row + n_rows < end ? NULL : next,
        };
        multiply(isa, &job, &wave->compute->scratch[thread]);
        for (size_t t = 0; t < piece->n_tokens; t++)
            if (!isa->vectors->add_fixed(batch->sums + tokens[t] * batch->hidden + row,
                                         job.out + t * n_rows, n_slices, job.segment_stride,
                                         weights[t], n_rows))
                return false;
    }
    return true;
}

static void output_task(void *context, size_t index, size_t thread)
{
    struct wave *wave = context;
    size_t first = index * wave->task_outputs;
    size_t end = min_size(first + wave->task_outputs, wave->batch->hidden);
    for (size_t i = 0; i < wave->n_pieces; i++) {
        if (!add_terms(wave, &wave->pieces[i], first, end, thread)) {
            atomic_store(&wave->out_of_range, true);
            return;
        }
    }
}

/* Computes the pieces gathered so far, and empties the wave. */
static bool run_wave(struct wave *wave, struct error *err)
{
    if (wave->n_pieces == 0)
        return true;
    struct pool *pool = wave->compute->pool;
    size_t n_channels = 0, n_tasks = 0, hidden = wave->batch->hidden;
    for (size_t i = 0; i < wave->n_pieces; i++)
        n_channels += wave->pieces[i].down.cols;
    wave->task_channels = MAX_TASK_CHANNELS;
    while (wave->task_channels > MIN_TASK_CHANNELS &&
           n_channels < wave->task_channels * pool_size(pool) * CHANNEL_TASKS_PER_THREAD)
        wave->task_channels /= 2;
    for (size_t i = 0; i < wave->n_pieces; i++) {
        wave->pieces[i].first_task = n_tasks;
        n_tasks += divide_up(wave->pieces[i].down.cols, wave->task_channels);
    }
    if (wave->has_copies)
        pool_run(pool, wave->n_pieces * COPY_TASKS_PER_PIECE, copy_task, wave);
    pool_run(pool, n_tasks, channel_task, wave);

    wave->task_outputs =
        round_up(divide_up(hidden, pool_size(pool) * OUTPUT_TASKS_PER_THREAD), MIN_TASK_OUTPUTS);
    pool_run(pool, divide_up(hidden, wave->task_outputs), output_task, wave);
    wave->n_pieces = wave->used_bytes = 0;
    wave->has_copies = false;
    if (atomic_load(&wave->out_of_range))
        return error_set(err, ERROR_INVALID,
                         "an expert's output is not finite, or is above 2^%d; the model's weights "
                         "may be damaged, so check its files",
                         FIXED_LIMIT_BITS);
    return true;
}

static uint8_t *take_room(struct wave *wave, size_t size)
{
    wave->used_bytes += size;
    return wave->room + wave->used_bytes - size;
}

/* Adds a piece to the wave, after running the wave if it is full. */
static bool admit(struct wave *wave, struct piece piece, struct error *err)
{
    size_t activation_bytes = piece.n_tokens * piece.stride;
    size_t copy_bytes = piece.n_tokens * wave->copy_stride;
    if (!worth_aligning(wave->batch->inputs, wave->input_stride, piece.n_tokens) ||
        activation_bytes + copy_bytes > wave->room_bytes)
        copy_bytes = 0;
    bool full = wave->n_pieces == WAVE_PIECES ||
                wave->used_bytes + activation_bytes + copy_bytes > wave->room_bytes;
    if (full && !run_wave(wave, err))
        return false;
    piece.activations = take_room(wave, activation_bytes);
    piece.copy = copy_bytes ? take_room(wave, copy_bytes) : NULL;
    wave->has_copies |= copy_bytes > 0;
    wave->pieces[wave->n_pieces++] = piece;
    return true;
}

static bool add_run(struct wave *wave, const struct expert_run *run, struct error *err)
{
    const struct matrix *down = &run->matrices[EXPERT_DOWN];
    size_t most_channels = PIECE_SLICES * wave->batch->slice_width;
    size_t most_tokens = vectors_per_block(run->n_tokens);
    for (size_t channel = 0; channel < down->cols; channel += most_channels) {
        size_t n_channels = min_size(most_channels, down->cols - channel);
        struct piece piece = {
            .run = run,
            .channel = channel,
            .down = matrix_window(down, 0, down->rows, channel, n_channels),
            .form = input_form_for(down->type, wave->batch->precise),
        };
        piece.stride = round_up(input_bytes(piece.form, n_channels), CACHE_LINE);
        size_t block = min_size(most_tokens, wave->room_bytes / piece.stride);
        for (; piece.token < run->n_tokens; piece.token += block) {
            piece.n_tokens = min_size(block, run->n_tokens - piece.token);
            if (!admit(wave, piece, err))
                return false;
        }
    }
    return true;
}

bool experts_accumulate(struct compute *compute, const struct expert_batch *batch,
                        const struct expert_run *runs, size_t n_runs, struct error *err)
{
    assert(batch->hidden > 0 && batch->slice_width > 0);
    size_t scratch_bytes = pool_size(compute->pool) * sizeof(union thread_scratch);
    size_t one_token_bytes = input_bytes(INPUT_F32, PIECE_SLICES * batch->slice_width);
    size_t room_bytes = max_size(WAVE_BYTES, round_up(one_token_bytes, CACHE_LINE));
    if (!work_area_reserve(&compute->work,
                           scratch_bytes + room_bytes + WAVE_PIECES * sizeof(struct piece),
                           "the experts' scratch", err))
        return false;
    uint8_t *work = compute->work.bytes;
    struct wave wave = {
        .compute = compute,
        .batch = batch,
        .scratch = compute->work.bytes,
        .input_stride = input_bytes(batch->form, batch->hidden),
        .copy_stride = round_up(input_bytes(batch->form, batch->hidden), CACHE_LINE),
        .room = work + scratch_bytes,
        .room_bytes = room_bytes,
        .pieces = (struct piece *)(work + scratch_bytes + room_bytes),
    };
    for (size_t i = 0; i < n_runs; i++)
        if (!add_run(&wave, &runs[i], err))
            return false;
    return run_wave(&wave, err);
}

void fixed_to_float(const struct compute *compute, const int64_t *sums, size_t count, float *out)
{
    compute->isa->vectors->from_fixed(sums, count, out);
}

struct dense_activation {
    const struct compute *compute;
    const struct activation *activation;
    float *gate;
    const float *up;
    size_t count;
};

static void activation_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct dense_activation *job = context;
    size_t first = index * ACTIVATION_TASK_FLOATS;
    activate(job->compute, job->activation, job->gate + first, job->up + first,
             min_size(ACTIVATION_TASK_FLOATS, job->count - first));
}

void activation_apply(struct compute *compute, const struct activation *activation, float *gate,
                      const float *up, size_t count)
{
    pool_run(compute->pool, divide_up(count, ACTIVATION_TASK_FLOATS), activation_task,
             &(struct dense_activation){compute, activation, gate, up, count});
}
