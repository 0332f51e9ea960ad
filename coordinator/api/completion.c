/* A completion goes from the loop to the preparer and back, then to the scheduler and back. Only
 * the loop frees one, and only when it is back, so cancelling is no more than ceasing to listen and
 * asking for it back early. */
#include "coordinator/api/completion.h"

#include "coordinator/api/service_parts.h"
#include "coordinator/api/turn.h"
#include "engine/base/common.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/utf8.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A small file may become megabytes of pixels, about 5 KB for each position, which are kept until
 * the answer ends. The most that one request can bring is allowed for all of them together. */
#define MAX_IMAGE_POSITIONS ((size_t)MAX_IMAGES * 1024)

#define OWNER_OF(pointer, member)                                                                  \
    ((struct completion *)((char *)(pointer)-offsetof(struct completion, member)))

/* A request, which all its choices use. */
struct shared_order {
    struct json *request;
    struct order order;
    size_t n_users;
    size_t n_image_positions; /* its share of the service's; the preparer sets it */
};

struct completion {
    struct service *service;
    struct shared_order *shared;
    size_t prompt_index;
    completion_listener *listener; /* NULL once it is cancelled */
    void *context;
    atomic_bool is_unwanted; /* tells the preparer so */
    bool is_submitted, lost_news;
    double started_s;
    struct parcel parcel;

    /* These belong to the thread that has the completion. */
    struct turn turn;
    struct request request;
    bool is_prepared;
    enum request_end end;
    double first_token_s;
    struct api_error error;
};

static void release(struct service *service, struct shared_order *shared)
{
    if (--shared->n_users > 0)
        return;
    atomic_fetch_sub(&service->n_image_positions, shared->n_image_positions);
    order_free(&shared->order);
    json_free(shared->request);
    free(shared);
}

static void completion_free(struct completion *completion)
{
    turn_free(&completion->turn);
    release(completion->service, completion->shared);
    free(completion);
}

static bool refuse_busy(struct api_error *error)
{
    return api_refuse(error, 429, "rate_limit_exceeded", NULL,
                      "the server's queue is full; try again shortly");
}

static bool refuse_closing(struct api_error *error)
{
    return api_refuse(error, 503, "shutting_down", NULL, "the server is shutting down");
}

/* Counts a failure, and makes it fit for a client: one that no field is blamed for is ours, and
 * where the model's files lie is not the client's business. */
static void settle_error(struct service *service, struct api_error *error)
{
    if (error->status == 0 || error->err.kind == ERROR_NO_MEMORY)
        *error = (struct api_error){.status = 500, .err = error->err};
    if (error->status < 500) {
        service->counters.n_refused++;
    } else {
        service->counters.n_failed++;
        if (service->scheduler)
            log_warning("a request failed: %s", error->err.message);
    }
    const struct error full = error->err;
    const char *folder = service->folder.text;
    const char *at = *folder == '/' ? strstr(full.message, folder) : NULL;
    if (at)
        error_format(&error->err, full.kind, "%.*s%s%s", (int)(at - full.message), full.message,
                     service->name.text, at + strlen(folder));
    utf8_make_printable(error->err.message);
}

static void tell(struct completion *completion, const struct completion_event *event)
{
    if (completion->listener)
        completion->listener(completion->context, event);
}

static void tell_news(struct completion *completion, const struct buffer *news)
{
    completion->lost_news |= news->failed;
    for (size_t at = 0; !completion->lost_news && at < news->size;) {
        struct completion_event event;
        memcpy(&event, news->data + at, sizeof event);
        event.text = news->data + at + sizeof event;
        at += sizeof event + event.size + 1;
        char call_id[32] = "call_";
        if (event.kind == COMPLETION_CALL) {
            completion_random_id(call_id + strlen(call_id));
            event.call_id = call_id;
        }
        tell(completion, &event);
    }
}

/* Gives the last event, and frees the completion. */
static void conclude(struct completion *completion, bool succeeded)
{
    struct service_counters *counters = &completion->service->counters;
    struct completion_event event = completion->turn.tally;
    event.kind = COMPLETION_DONE;
    if (!completion->listener) {
        counters->n_cancelled++;
    } else if (succeeded) {
        counters->n_finished += completion->shared->order.kind != COMPLETION_COUNT;
    } else {
        settle_error(completion->service, &completion->error);
        event = (struct completion_event){
            .kind = COMPLETION_FAILED, .text = "", .error = &completion->error};
    }
    tell(completion, &event);
    completion_free(completion);
}

static void send_news(struct completion *completion)
{
    struct buffer *news = &completion->turn.news;
    if (news->size > 0 || news->failed)
        relay_send(completion->service->relay, &completion->parcel, news, false);
    buffer_truncate(news, 0);
}

static void on_progress(struct request *request, size_t n_cached, size_t n_known)
{
    struct completion *completion = OWNER_OF(request, request);
    turn_report_progress(&completion->turn, n_cached, n_known);
    send_news(completion);
}

static bool on_logits(struct request *request, const float *logits, const struct tokens *history,
                      int32_t *token)
{
    struct completion *completion = OWNER_OF(request, request);
    if (completion->turn.tally.n_output == 0)
        completion->first_token_s = clock_now_s();
    bool goes_on = turn_choose(&completion->turn, logits, history, token);
    send_news(completion);
    return goes_on;
}

static void on_end(struct request *request, enum request_end how, const struct error *err)
{
    struct completion *completion = OWNER_OF(request, request);
    completion->end = how;
    if (err)
        completion->turn.failure = *err;
    relay_send(completion->service->relay, &completion->parcel, NULL, true);
}

static bool hold_images(struct completion *completion)
{
    struct shared_order *shared = completion->shared;
    size_t own = image_parts_positions(&shared->order.images);
    size_t added = own - shared->n_image_positions;
    size_t all = atomic_fetch_add(&completion->service->n_image_positions, added) + added;
    shared->n_image_positions = own;
    return added == 0 || all <= MAX_IMAGE_POSITIONS || all == own ||
           api_refuse(&completion->error, 429, "rate_limit_exceeded", NULL,
                      "the requests under way hold too many images; try again shortly, or with "
                      "fewer images");
}

/* A large image takes a second to decode, so other requests get their turn after each. */
static bool prepare(struct parcel *parcel)
{
    struct completion *completion = OWNER_OF(parcel, parcel);
    struct turn *turn = &completion->turn;
    struct api_error *error = &completion->error;
    completion->is_prepared =
        !atomic_load(&completion->is_unwanted) &&
        (turn_lacks_images(turn) ? turn_add_image(turn, error) && hold_images(completion)
                                 : turn_prepare(turn, completion->prompt_index, error));
    return completion->is_prepared && turn_lacks_images(turn);
}

static void submit(struct completion *completion)
{
    struct scheduler *scheduler = completion->service->scheduler;
    if (!scheduler) {
        conclude(completion, refuse_closing(&completion->error));
        return;
    }
    if (!completion->is_prepared || !completion->listener ||
        completion->shared->order.kind == COMPLETION_COUNT) {
        conclude(completion, completion->is_prepared);
        return;
    }
    struct model_input *input = &completion->turn.input;
    struct completion_event accepted = completion->turn.tally;
    accepted.kind = COMPLETION_ACCEPTED;
    completion->request =
        (struct request){.prompt = &input->tokens,
                         .images = input->images.count > 0 ? &input->images : NULL,
                         .max_tokens = (size_t)completion->shared->order.max_tokens,
                         .progress = on_progress,
                         .choose = on_logits,
                         .end = on_end};
    completion->is_submitted = scheduler_submit(scheduler, &completion->request);
    if (completion->is_submitted)
        tell(completion, &accepted);
    else
        conclude(completion, refuse_busy(&completion->error));
}

static void count_tokens(const struct completion *completion)
{
    struct service_counters *counters = &completion->service->counters;
    const struct completion_event *tally = &completion->turn.tally;
    counters->n_prompt_tokens += tally->n_prompt;
    counters->n_cached_tokens += tally->n_cached;
    counters->n_output_tokens += tally->n_output;
    if (tally->n_output > 0) {
        counters->first_token_s += completion->first_token_s - completion->started_s;
        counters->n_first_tokens++;
    }
}

static bool finish(struct completion *completion)
{
    struct turn *turn = &completion->turn;
    struct api_error *error = &completion->error;
    *error = (struct api_error){0};
    if (completion->end == REQUEST_CANCELLED)
        return refuse_closing(error);
    if (turn->failure.kind == ERROR_NONE) {
        turn_finish(turn);
        tell_news(completion, &turn->news);
    }
    if (completion->lost_news)
        return error_no_memory(&error->err, "the answer");
    error->err = turn->failure;
    if (error->err.kind == ERROR_NETWORK || error->err.kind == ERROR_IO) {
        error->status = 503;
        error->code = "worker_unavailable";
    } else if (error->err.kind == ERROR_UNSUPPORTED && completion->end != REQUEST_FAILED) {
        error->status = 400;
    }
    return error->err.kind == ERROR_NONE && completion->end != REQUEST_FAILED;
}

static void deliver(struct parcel *parcel, const struct buffer *news, bool is_back)
{
    struct completion *completion = OWNER_OF(parcel, parcel);
    if (!completion->is_submitted) {
        submit(completion);
        return;
    }
    completion->is_submitted = !is_back;
    tell_news(completion, news);
    if (is_back) {
        count_tokens(completion);
        conclude(completion, finish(completion));
    }
}

static struct completion *launch(struct service *service, struct shared_order *shared,
                                 struct completion_choice choice, completion_listener *listener,
                                 void *context, struct api_error *error)
{
    struct completion *completion = malloc(sizeof *completion);
    if (!completion) {
        error_no_memory(&error->err, "the request");
        return NULL;
    }
    *completion = (struct completion){
        .service = service,
        .shared = shared,
        .prompt_index = choice.prompt,
        .listener = listener,
        .context = context,
        .started_s = clock_now_s(),
        .parcel = {.prepare = prepare, .deliver = deliver},
        .turn = {&service->model, &shared->order, shared->order.sampling},
    };
    completion->turn.sampling.seed += choice.sample;
    if (service->scheduler
            ? relay_prepare(service->relay, &completion->parcel) || refuse_busy(error)
            : refuse_closing(error)) {
        shared->n_users++;
        return completion;
    }
    free(completion);
    return NULL;
}

struct completion *completion_start(struct service *service, enum completion_kind kind,
                                    struct json *request, completion_listener *listener,
                                    void *context, struct api_error *error)
{
    *error = (struct api_error){0};
    struct completion *completion = NULL;
    struct shared_order *shared = malloc(sizeof *shared);
    if (shared) {
        *shared = (struct shared_order){.request = request, .n_users = 1};
        if (order_read(&shared->order, kind, request, &service->model, error))
            completion =
                launch(service, shared, (struct completion_choice){0}, listener, context, error);
        release(service, shared);
    } else {
        json_free(request);
        error_no_memory(&error->err, "the request");
    }
    if (!completion)
        settle_error(service, error);
    return completion;
}

struct completion *completion_start_beside(const struct completion *first,
                                           struct completion_choice choice, void *context,
                                           struct api_error *error)
{
    *error = (struct api_error){0};
    struct completion *completion =
        launch(first->service, first->shared, choice, first->listener, context, error);
    if (!completion)
        settle_error(first->service, error);
    return completion;
}

void completion_cancel(struct completion *completion)
{
    if (!completion)
        return;
    completion->listener = NULL;
    atomic_store(&completion->is_unwanted, true);
    if (completion->is_submitted && completion->service->scheduler)
        scheduler_cancel(completion->service->scheduler, &completion->request);
}

static bool is_prompt_list(const struct json *prompt)
{
    enum json_kind kind = json_kind(json_at(prompt, 0));
    return kind == JSON_STRING || kind == JSON_ARRAY;
}

size_t completion_count_prompts(const struct json *request)
{
    const struct json *prompt = json_get(request, "prompt");
    return is_prompt_list(prompt) ? json_count(prompt) : 1;
}

const struct json *completion_prompt(const struct json *request, size_t index)
{
    const struct json *prompt = json_get(request, "prompt");
    return is_prompt_list(prompt) ? json_at(prompt, index) : prompt;
}

void completion_random_id(char id[25])
{
    static const char letters[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    uint64_t bits = 0;
    for (size_t i = 0; i < 24; i++) {
        bits = i % 8 ? bits / (sizeof letters - 1) : random_id();
        id[i] = letters[bits % (sizeof letters - 1)];
    }
    id[24] = '\0';
}
