#include "coordinator/cluster/roster.h"

#include "coordinator/cluster/discovery.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOCAL_PREFIX "local/"
#define LOST_PREFIX "id/"

bool roster_has(const struct roster *roster, const char *name)
{
    for (size_t i = 0; i < roster->count; i++)
        if (strcmp(roster->names[i], name) == 0)
            return true;
    return false;
}

bool roster_add(struct roster *roster, const char *name, struct error *err)
{
    if (roster->count == MAX_WORKERS)
        return error_set(err, ERROR_USAGE, "a cluster has at most %d workers", MAX_WORKERS);
    if (roster_has(roster, name))
        return error_set(err, ERROR_USAGE, "the worker %s is listed twice", name);
    roster->ids[roster->count] = 0;
    snprintf(roster->names[roster->count++], WORKER_NAME_SIZE, "%s", name);
    return true;
}

bool roster_from_options(struct roster *roster, const char *workers, int64_t n_local,
                         struct error *err)
{
    static const char separators[] = ", \t\r\n";
    char name[WORKER_NAME_SIZE];
    if (workers && n_local)
        return error_set(err, ERROR_USAGE, "give --workers or --local-workers, not both");
    if (discovery_is_asked_for(workers))
        return discovery_list(roster, &(struct discovery_filter){0}, err);
    if (workers || n_local)
        roster->count = 0;
    for (int number = 1; number <= n_local; number++) {
        snprintf(name, sizeof name, LOCAL_PREFIX "%d", number);
        if (!roster_add(roster, name, err))
            return false;
    }
    if (!workers)
        return true;
    for (const char *at = workers + strspn(workers, separators); *at;
         at += strspn(at, separators)) {
        size_t size = strcspn(at, separators);
        snprintf(name, sizeof name, "%.*s", size < sizeof name ? (int)size : WORKER_NAME_SIZE - 1,
                 at);
        if (!roster_add(roster, name, err))
            return false;
        at += size;
    }
    return roster->count > 0 ||
           error_set(err, ERROR_USAGE, "--workers needs at least one HOST:PORT");
}

bool roster_has_ids(const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->ids[i])
            return true;
    return false;
}

void name_lost_worker(char name[WORKER_NAME_SIZE], uint64_t id)
{
    snprintf(name, WORKER_NAME_SIZE, LOST_PREFIX "%016" PRIx64, id);
}

bool is_lost_worker(const char *name)
{
    return strncmp(name, LOST_PREFIX, strlen(LOST_PREFIX)) == 0;
}

unsigned local_worker_number(const char *name)
{
    if (strncmp(name, LOCAL_PREFIX, strlen(LOCAL_PREFIX)) != 0)
        return 0;
    char *end;
    long number = strtol(name + strlen(LOCAL_PREFIX), &end, 10);
    return !*end && number >= 1 && number <= MAX_WORKERS ? (unsigned)number : 0;
}

size_t roster_count_local(const struct roster *roster)
{
    size_t count = 0;
    for (size_t i = 0; i < roster->count; i++)
        count += local_worker_number(roster->names[i]) != 0;
    return count;
}
