#include "coordinator/cli/commands.h"
#include "coordinator/cli/inspection.h"
#include "coordinator/spread/whereabouts.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/base/utf8.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>

static const struct option_spec specs[] = {
    {"json", 0, OPTION_FLAG, 0, .help = "print one JSON object"},
    {0},
};

/* The same facts are written both ways, and one is printed. */
struct output {
    struct buffer text, json;
};

static void add_string(struct output *out, const char *before, const char *key, const char *value)
{
    buffer_printf(&out->json, "%s\"%s\": ", before, key);
    json_append_string(&out->json, value, strlen(value));
}

/* A name from a worker, made safe for a terminal. */
static struct path printable(const char *text)
{
    struct path copy;
    snprintf(copy.text, sizeof copy.text, "%s", text);
    utf8_make_printable(copy.text);
    return copy;
}

static void describe_model(struct output *out, const struct manifest *manifest)
{
    const char *state = !manifest->complete                             ? "partly spread"
                        : manifest->workers.count > manifest->n_staying ? "being moved"
                                                                        : "spread";
    buffer_printf(&out->text, "%s: %s over %zu worker%s", printable(manifest->name).text, state,
                  manifest->n_staying, manifest->n_staying == 1 ? "" : "s");
    if (manifest->n_copies > 1)
        buffer_printf(&out->text, " in %zu copies", manifest->n_copies);
    buffer_printf(&out->text, ", from %s\n", printable(manifest->source.text).text);
    if (manifest->is_adding)
        buffer_printf(&out->text,
                      "  Its drafter or vision tower is only partly added; `shimmer spread %s` "
                      "resumes that\n",
                      printable(manifest->name).text);
    add_string(out, "", "name", manifest->name);
    add_string(out, ", ", "source", manifest->source.text);
    buffer_printf(&out->json, ", \"complete\": %s, \"copies\": %zu",
                  manifest->complete ? "true" : "false", manifest->n_copies);
    buffer_printf(&out->json, ", \"adding\": %s", manifest->is_adding ? "true" : "false");
}

static bool list_models(struct output *out, struct error *err)
{
    struct path home, models;
    if (!path_home(&home, err) || !path_format(&models, err, "%s/models", home.text))
        return false;
    struct dirent **entries = NULL;
    int count = scandir(models.text, &entries, NULL, alphasort), n_listed = 0;
    buffer_append_text(&out->json, "\"models\": [");
    for (int i = 0; i < count; i++) {
        struct manifest *manifest = manifest_load_named(entries[i]->d_name, err);
        if (manifest) {
            buffer_append_text(&out->json, n_listed++ ? ", {" : "{");
            describe_model(out, manifest);
            buffer_append_text(&out->json, "}");
        } else if (err->kind != ERROR_USAGE && err->kind != ERROR_NOT_FOUND) {
            log_warning("%s", err->message);
        }
        free(manifest);
        free(entries[i]);
    }
    free(entries);
    buffer_append_text(&out->json, "]");
    if (n_listed == 0)
        buffer_append_text(&out->text, "No model is spread; see `shimmer spread --help`.\n");
    return true;
}

static bool is_further_copy(const Wire__Drive *drive, uint64_t id)
{
    for (size_t i = 0; i < drive->n_holdings; i++)
        if (drive->holdings[i]->spread_id != id && is_copy_of(id, drive->holdings[i]->spread_id))
            return true;
    return false;
}

static void describe_drive(struct output *out, const Wire__Drive *drive)
{
    buffer_printf(&out->text, "  %s: %s free\n", printable(drive->path).text,
                  size_text(drive->free_bytes).text);
    add_string(out, "{", "path", drive->path);
    buffer_printf(&out->json, ", \"free_bytes\": %" PRIu64 ", \"models\": [", drive->free_bytes);
    for (size_t i = 0, n_listed = 0; i < drive->n_holdings; i++) {
        const Wire__Holding *holding = drive->holdings[i];
        if (is_further_copy(drive, holding->spread_id))
            continue;
        uint64_t bytes = survey_held_bytes(drive, holding->spread_id);
        buffer_printf(&out->text, "    %s: %s\n", printable(holding->name).text,
                      size_text(bytes).text);
        add_string(out, n_listed++ ? ", {" : "{", "name", holding->name);
        buffer_printf(&out->json, ", \"bytes\": %" PRIu64 "}", bytes);
    }
    buffer_append_text(&out->json, "]}");
}

static void describe_worker(struct output *out, const struct inspection *inspection, size_t worker)
{
    const Wire__Report *report = inspection->survey.workers[worker].report;
    const char *name = inspection->roster.names[worker];
    add_string(out, worker ? ", {" : "{", "address", name);
    buffer_printf(&out->json, ", \"up\": %s", report ? "true" : "false");
    if (!report) {
        const char *why = inspection->survey.workers[worker].failure.message;
        buffer_printf(&out->text, "%s: down (%s)\n", printable(name).text, printable(why).text);
        add_string(out, ", ", "error", why);
        buffer_append_text(&out->json, "}");
        return;
    }
    uint64_t bytes = holders_worker_bytes(&inspection->holders, worker);
    buffer_printf(&out->text, "%s: up", printable(name).text);
    if (inspection->manifest) {
        buffer_printf(&out->text, ", with %s of its experts", size_text(bytes).text);
        if (bytes == 0 && !whereabouts_has_store(inspection->manifest, report))
            buffer_append_text(&out->text, " and none of the stores that it was spread over");
        buffer_printf(&out->json, ", \"bytes\": %" PRIu64, bytes);
    }
    /* A local worker was started just now, to be asked; its settings say nothing. */
    if (!local_worker_number(name))
        buffer_printf(&out->text, "; release %s, %s on %u thread%s, a cache of %s",
                      printable(report->release).text, printable(report->isa).text, report->threads,
                      report->threads == 1 ? "" : "s", size_text(report->cache_bytes).text);
    buffer_append_text(&out->text, "\n");
    add_string(out, ", ", "release", report->release);
    if (report->in_place) {
        buffer_printf(&out->text, "  serves %s in place\n", printable(report->in_place).text);
        add_string(out, ", ", "in_place", report->in_place);
    }
    buffer_append_text(&out->json, ", \"drives\": [");
    for (size_t i = 0; i < report->n_drives; i++) {
        buffer_append_text(&out->json, i ? ", " : "");
        describe_drive(out, report->drives[i]);
    }
    buffer_append_text(&out->json, "]}");
}

static void describe_slices(struct output *out, const struct inspection *inspection,
                            struct error *problem)
{
    const struct manifest *manifest = inspection->manifest;
    struct census census = holders_census(&inspection->holders);
    describe_model(out, manifest);
    buffer_printf(&out->json, ", \"missing_bytes\": %" PRIu64 ", \"least_copies\": %zu, ",
                  census.missing_bytes, census.least_copies);
    size_t n_absent = whereabouts_absent_stores(manifest, &inspection->survey);
    buffer_printf(&out->json, "\"absent_stores\": %zu, ", n_absent);
    if (manifest->n_copies > 1)
        buffer_printf(&out->text, "Every slice has %s%zu of its %zu copies\n",
                      census.lacking_bytes ? "at least " : "", census.least_copies,
                      manifest->n_copies);
    if (!manifest_check_complete(manifest, problem))
        return;
    if (census.lacking_bytes > 0 && n_absent > 0)
        error_set(
            problem, ERROR_NOT_FOUND,
            "%s of its %s is missing, and no worker has %zu of its %zu stores. If a drive is "
            "not mounted, mount it and restart its worker; if a worker has another address, "
            "run `shimmer spread %s --workers ...`; if the store is gone, `shimmer verify %s "
            "--repair` fills the new one",
            size_text(census.missing_bytes ? census.missing_bytes : census.lacking_bytes).text,
            census.missing_bytes ? "experts" : "copies", n_absent, manifest->n_shares,
            manifest->name, manifest->name);
    else if (census.missing_bytes > 0)
        error_set(problem, ERROR_NOT_FOUND,
                  "%s of its experts is on no worker; `shimmer spread %s` restores it",
                  size_text(census.missing_bytes).text, manifest->name);
    else if (census.lacking_bytes > 0)
        error_set(problem, ERROR_NOT_FOUND,
                  "%s of its copies is missing; `shimmer verify %s --repair` restores it",
                  size_text(census.lacking_bytes).text, manifest->name);
}

/* `problem` is set if a slice lacks a copy, or a worker is down. */
static bool describe_cluster(struct output *out, struct inspection *inspection, const char *name,
                             struct error *problem, struct error *err)
{
    if (!inspection_open(inspection, name, false, err) ||
        (name && !inspection_list_holders(inspection, err)))
        return false;
    if (name)
        describe_slices(out, inspection, problem);
    buffer_append_text(&out->json, "\"workers\": [");
    for (size_t i = 0; i < inspection->survey.n_workers; i++) {
        describe_worker(out, inspection, i);
        if (!inspection->survey.workers[i].report)
            *problem = inspection->survey.workers[i].failure;
    }
    buffer_append_text(&out->json, "]");
    return true;
}

static bool status_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer status", "[NAME]",
                                       "Lists the spread models. Given one, or --workers, shows "
                                       "what each worker holds, and fails\n"
                                       "if a worker is down or a slice lacks a copy."};
    bool json = false;
    struct inspection inspection = {0};
    const struct option_group groups[] = {{inspection_specs, &inspection}, {specs, &json}, {0}};
    const char *name;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &name, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    struct output out = {0};
    struct error problem = {0};
    bool ok = (name || inspection.workers ? describe_cluster(&out, &inspection, name, &problem, err)
                                          : list_models(&out, err)) &&
              buffer_check(json ? &out.json : &out.text, "the output", err);
    if (ok) {
        printf(json ? "{%s}\n" : "%s", buffer_text(json ? &out.json : &out.text));
        fflush(stdout);
        *err = problem;
    }
    buffer_free(&out.text);
    buffer_free(&out.json);
    inspection_close(&inspection);
    return ok && !problem.kind;
}

const struct command status_command = {"status", "show spread models and what workers hold",
                                       status_main};
