#include "proto/report.h"

#include "engine/base/common.h"
#include "engine/base/pool.h"
#include "proto/socket.h"

#define MAX_LABEL_BYTES 64
#define MAX_HOLDINGS 4096
/* A petabyte on each store still leaves a whole cluster's sum far from overflow. */
#define MAX_HELD_BYTES ((uint64_t)1 << 50)

static bool drive_is_sane(const Wire__Drive *drive)
{
    if (drive->id == 0 || strlen(drive->path) >= PATH_MAX || drive->n_holdings > MAX_HOLDINGS)
        return false;
    uint64_t total = 0;
    for (size_t i = 0; i < drive->n_holdings; i++) {
        const Wire__Holding *holding = drive->holdings[i];
        if (holding->spread_id == 0 || strlen(holding->name) >= PATH_MAX ||
            holding->bytes > MAX_HELD_BYTES - total)
            return false;
        total += holding->bytes;
    }
    /* Some network filesystems claim exabytes, but none more than a file offset can hold. */
    return drive->free_bytes <= (uint64_t)INT64_MAX + 1 &&
           (!drive->has_allowed_bytes || drive->allowed_bytes <= INT64_MAX);
}

bool report_is_sane(const Wire__Report *report)
{
    bool sane = strlen(report->release) <= MAX_LABEL_BYTES &&
                strlen(report->isa) <= MAX_LABEL_BYTES && report->threads >= 1 &&
                report->threads <= POOL_MAX_THREADS && report->cache_bytes <= MAX_HELD_BYTES &&
                (!report->in_place || strlen(report->in_place) < PATH_MAX) &&
                report->n_drives <= MAX_DRIVES;
    for (size_t i = 0; sane && i < report->n_drives; i++)
        sane = drive_is_sane(report->drives[i]);
    return sane;
}
