#include "engine/base/progress.h"

#include "engine/base/common.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/base/utf8.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_PERIOD_S 0.1
#define LINE_PERIOD_S 5.0
/* How far back the rate looks: long enough to be steady, short enough to follow a change. */
#define RATE_MEMORY_S 10.0

static size_t terminal_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

static void draw_bar(const char *label, double fraction, const char *figures)
{
    static const char full[] = "====================", empty[] = "                    ";
    const int cells = sizeof full - 1, filled = (int)(fraction * cells);
    /* A line that wraps cannot be redrawn, so a narrow terminal loses the label, then the bar. */
    size_t room = terminal_columns() - 1, with_bar = strlen(figures) + sizeof full + 2;
    if (strlen(label) + 1 + with_bar <= room)
        fprintf(stderr, "%s ", label);
    if (with_bar <= room)
        fprintf(stderr, "[%.*s%.*s] ", filled, full, cells - filled, empty);
    fprintf(stderr, "%.*s\033[K", (int)room, figures);
}

static void report(const struct progress *progress, const char *time, const char *time_note)
{
    double fraction = progress->done_bytes < progress->total_bytes
                          ? (double)progress->done_bytes / (double)progress->total_bytes
                          : 1;
    char figures[192];
    if (progress->hides_sizes)
        snprintf(figures, sizeof figures, "%d%%, %s%s", (int)(fraction * 100), time, time_note);
    else
        snprintf(figures, sizeof figures, "%d%%, %s of %s, %s/s, %s%s", (int)(fraction * 100),
                 size_text(progress->done_bytes).text, size_text(progress->total_bytes).text,
                 size_text((uint64_t)progress->bytes_per_s).text, time, time_note);
    if (progress->is_terminal) {
        fputc('\r', stderr);
        draw_bar(progress->label, fraction, figures);
    } else {
        log_info("%s: %s", progress->label, figures);
    }
}

void progress_start(struct progress *progress, const char *label, uint64_t total_bytes,
                    uint64_t already_done_bytes)
{
    double now = clock_now_s();
    *progress = (struct progress){
        .total_bytes = total_bytes,
        .done_bytes = already_done_bytes,
        .started_bytes = already_done_bytes,
        .shown_bytes = already_done_bytes,
        .started_s = now,
        .shown_s = now,
        .is_terminal = isatty(STDERR_FILENO),
    };
    snprintf(progress->label, sizeof progress->label, "%s", label);
    utf8_make_printable(progress->label);
}

void progress_advance(struct progress *progress, uint64_t bytes)
{
    progress->done_bytes += bytes;
    double now = clock_now_s(), interval = now - progress->shown_s;
    if (bytes == 0 || interval < (progress->is_terminal ? BAR_PERIOD_S : LINE_PERIOD_S) ||
        !log_enabled(LOG_INFO))
        return;

    double elapsed = now - progress->started_s;
    double weight = interval / (elapsed < RATE_MEMORY_S ? elapsed : RATE_MEMORY_S);
    double latest = (double)(progress->done_bytes - progress->shown_bytes) / interval;
    progress->bytes_per_s += (weight < 1 ? weight : 1) * (latest - progress->bytes_per_s);
    progress->shown_bytes = progress->done_bytes;
    progress->shown_s = now;

    double left = (double)progress->total_bytes - (double)progress->done_bytes;
    report(progress, duration_text(left > 0 ? left / progress->bytes_per_s : 0).text, " left");
}

void progress_finish(struct progress *progress)
{
    if (!log_enabled(LOG_INFO))
        return;
    double elapsed = clock_now_s() - progress->started_s;
    double moved = (double)(progress->done_bytes - progress->started_bytes);
    progress->bytes_per_s = elapsed > 0 ? moved / elapsed : 0;
    report(progress, duration_text(elapsed).text, "");
    if (progress->is_terminal)
        fputc('\n', stderr);
}
