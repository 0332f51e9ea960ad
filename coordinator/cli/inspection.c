#include "coordinator/cli/inspection.h"

#include "coordinator/cluster/keyring.h"
#include "coordinator/spread/whereabouts.h"

#include <stdlib.h>

const struct option_spec inspection_specs[] = {
    {"workers", 0, OPTION_TEXT, offsetof(struct inspection, workers), "HOST:PORT,...|auto",
     "ask these workers (default: the model's own)"},
    KEY_FILE_OPTION(offsetof(struct inspection, key_file)),
    {0},
};

bool inspection_open(struct inspection *inspection, const char *name, bool all_required,
                     struct error *err)
{
    if (!keyring_choose(inspection->key_file, err))
        return false;
    if (name) {
        inspection->manifest = manifest_load_named(name, err);
        if (!inspection->manifest)
            return false;
    }
    struct roster *roster = &inspection->roster;
    if (!whereabouts_list(inspection->manifest, inspection->workers, 0, roster, err))
        return false;
    const struct crew_settings settings = {
        .n_optional = all_required || inspection->workers ? 0 : roster->count};
    return crew_open(&inspection->crew, roster, &settings, err) &&
           survey_take(&inspection->survey, inspection->crew.links,
                       all_required ? roster->count : 0, err);
}

bool inspection_list_holders(struct inspection *inspection, struct error *err)
{
    return holders_list(&inspection->holders, inspection->crew.links, &inspection->survey,
                        inspection->manifest, 0, err);
}

void inspection_close(struct inspection *inspection)
{
    holders_free(&inspection->holders);
    survey_free(&inspection->survey);
    crew_close(&inspection->crew);
    free(inspection->manifest);
}
