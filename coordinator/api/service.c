#include "coordinator/api/service_parts.h"

#include "coordinator/api/adapt.h"
#include "coordinator/api/recent.h"
#include "coordinator/cli/locate.h"
#include "coordinator/hub/name.h"
#include "engine/base/log.h"
#include "engine/models/images.h"
#include "engine/text/reader.h"

#include <libgen.h>
#include <stdlib.h>

/* A burst may wait for the preparer in this number, however short the scheduler's queue is. */
#define MIN_BACKLOG 64

static bool choose_name(struct service *service, const char *given, struct error *err)
{
    if (hub_is_name(given))
        return path_format(&service->name, err, "%s", given + strlen(HUB_SCHEME));
    struct path copy = service->folder;
    const char *last = basename(copy.text);
    /* Only dots are resolved, since a link's name says more than that of the blob behind it. */
    char *real = last[strspn(last, ".")] ? NULL : realpath(service->folder.text, NULL);
    bool named = path_format(&service->name, err, "%s", real ? basename(real) : last);
    free(real);
    return named;
}

static int32_t find_call_tag(const struct served_model *model)
{
    struct reply_form form = chat_format_reply(model->format, &(struct prompt){0});
    const struct call_spelling *spelling = reply_call_spelling(form);
    const char *start = spelling ? strchr(spelling->before_name, '<') : NULL;
    char tag[64] = "";
    if (start)
        memcpy(tag, start, strnlen(start, sizeof tag - 1));
    char *end = strchr(tag, '>');
    if (!end)
        return -1;
    end[1] = '\0';
    for (const struct reply_rule *rule = form.markup->rules; rule->marker; rule++)
        if (rule->to != REPLY_CALLS && strstr(rule->marker, tag))
            return -1;
    return tokenizer_find(model->tokenizer, tag);
}

static bool open_text(struct served_model *model, const char *folder, struct error *err)
{
    model->tokenizer = tokenizer_open(folder, err);
    if (!model->tokenizer && err->kind != ERROR_NOT_FOUND)
        return false;
    if (model->tokenizer)
        model->format = chat_format_open(folder, err);
    if (model->format) {
        model->call_tag_id = find_call_tag(model);
        adapt_study(model);
    } else {
        log_warning("only /v1/completions will be served%s: %s",
                    model->tokenizer ? "" : ", with token ids", err->message);
    }
    return generation_defaults_load(&model->defaults, folder, model->tokenizer, err);
}

static bool start(struct service *service, const char *name, struct runner_options runner_options,
                  const struct scheduler_options *options, struct error *err)
{
    struct served_model *model = &service->model;
    if (!locate_runnable_model(name, &service->folder, err) || !choose_name(service, name, err) ||
        !open_text(model, service->folder.text, err))
        return false;
    scheduler_plan(options, &runner_options);
    service->runner = runner_open(service->folder.text, name, &runner_options, err);
    if (!service->runner)
        return false;
    model->network = service->runner->model;
    model->vocab = model->network->vocab;
    model->context = service->runner->context;
    model->sampler = sampler_new(model->vocab, err);
    if (!model->sampler)
        return false;
    model->scores = calloc(model->vocab, sizeof *model->scores);
    if (!model->scores)
        return error_no_memory(err, "the logits");
    int64_t room = options->parallel + options->queue;
    service->relay =
        relay_open(service->loop, room > MIN_BACKLOG ? (size_t)room : MIN_BACKLOG, err);
    if (service->relay)
        service->scheduler = scheduler_open(service->runner, options, err);
    if (service->scheduler)
        service->recent = recent_open(service->loop, service->scheduler, err);
    return service->recent != NULL;
}

struct service *service_open(struct event_base *loop, const char *name,
                             const struct runner_options *runner_options,
                             const struct scheduler_options *scheduler_options, struct error *err)
{
    struct service *service = calloc(1, sizeof *service);
    if (!service) {
        error_no_memory(err, "the service");
        return NULL;
    }
    service->loop = loop;
    if (!start(service, name, *runner_options, scheduler_options, err)) {
        service_close(service);
        return NULL;
    }
    return service;
}

void service_close(struct service *service)
{
    if (!service)
        return;
    recent_close(service->recent);
    relay_stop(service->relay);
    if (service->scheduler)
        scheduler_close(service->scheduler);
    service->scheduler = NULL;
    relay_close(service->relay);
    runner_close(service->runner);

    struct served_model *model = &service->model;
    free(model->scores);
    sampler_free(model->sampler);
    overruns_free(model->overruns);
    lexicon_free(model->lexicon);
    chat_format_close(model->format);
    tokenizer_close(model->tokenizer);
    generation_defaults_free(&model->defaults);
    free(service);
}

const char *service_model_name(const struct service *service)
{
    return service->name.text;
}

struct event_base *service_loop(const struct service *service)
{
    return service->loop;
}

struct scheduler *service_scheduler(const struct service *service)
{
    return service->scheduler;
}

const struct service_counters *service_counters(const struct service *service)
{
    return &service->counters;
}

struct recent *service_recent(const struct service *service)
{
    return service->recent;
}

const struct model *service_model(const struct service *service)
{
    return service->model.network;
}

bool service_sees(const struct service *service)
{
    struct error ignored;
    return images_check_model(service->model.network, &ignored);
}
