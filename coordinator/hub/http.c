#include "coordinator/hub/http.h"

#include "coordinator/hub/exchange.h"
#include "engine/base/common.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_REDIRECTS 10
#define MAX_PAGE_BYTES (64 * MIB)
/* The body of a redirect or an error is read only to keep the connection usable. */
#define MAX_IGNORED_BYTES (64 * KIB)

/* Waits double from the first. Patience grows with the evidence that waiting will help: under a
 * second for a server that never answered, 8 s for one that has, a minute in mid-download. */
#define FIRST_WAIT_S 0.25
#define RETRIES_UNANSWERED 2
#define RETRIES_ANSWERED 5
#define RETRIES_STREAMING 8
/* The Hub counts requests in windows of five minutes. */
#define MAX_WAIT_S 330.0

struct http {
    struct hub_settings settings;
    struct exchange *exchange;
    struct reply reply; /* the latest */
    int patience;       /* one of the RETRIES_ figures */
    bool retries;
};

enum outcome {
    DONE,
    FAILED,
    TRY_AGAIN
};

/* A page or a range on its way, over as many attempts as it takes. */
struct transfer {
    const struct http_range *range; /* NULL for a page */
    struct buffer *page;
    struct buffer url; /* of the latest request */
    uint64_t position; /* in the file, of the next byte for the sink */
    struct error *err;
    bool failed; /* `err` is set, and trying again would not help */

    /* Of the latest reply: */
    bool has_begun;
    uint64_t body_position; /* in the file, of its next byte */
    size_t ignored_bytes;
};

struct http *http_new(struct error *err)
{
    struct http *http = calloc(1, sizeof *http);
    if (!http) {
        error_no_memory(err, "an HTTP client");
        return NULL;
    }
    http->patience = RETRIES_UNANSWERED;
    http->retries = true;
    if (!hub_settings_read(&http->settings, err) ||
        !(http->exchange = exchange_new(&http->settings, err))) {
        http_free(http);
        return NULL;
    }
    return http;
}

void http_free(struct http *http)
{
    if (http)
        exchange_free(http->exchange);
    free(http);
}

const char *http_endpoint(const struct http *http)
{
    return http->settings.endpoint.text;
}

void http_set_retries(struct http *http, bool retries)
{
    http->retries = retries;
}

static uint64_t range_end(const struct http_range *range)
{
    return range->offset + range->size;
}

/* Finds where in the file a reply starts, and checks that it is the file that was listed. */
static bool begin_range(struct transfer *transfer, const struct reply *reply)
{
    const struct http_range *range = transfer->range;
    const char *total = reply->headers.content_length;
    transfer->body_position = 0;
    if (reply->status == 206) {
        const char *header = reply->headers.content_range, *slash = strchr(header, '/');
        bool is_bytes = slash && strncmp(header, "bytes ", 6) == 0;
        transfer->body_position = is_bytes ? strtoull(header + 6, NULL, 10) : 0;
        if (!is_bytes || transfer->body_position > transfer->position)
            return error_set(transfer->err, ERROR_NETWORK,
                             "%s sent the range '%s' when asked for byte %" PRIu64 " onwards",
                             reply->host, header, transfer->position);
        total = slash + 1;
    } else if (range->offset > range->max_skip_bytes) {
        return error_set(transfer->err, ERROR_UNSUPPORTED,
                         "%s does not serve byte ranges; download the model with `shimmer pull`",
                         reply->host);
    }
    if (isdigit((unsigned char)*total) && strtoull(total, NULL, 10) != range->file_size)
        return error_set(transfer->err, ERROR_NETWORK,
                         "%s offers %s bytes where the listing has %" PRIu64
                         "; check for a proxy or a mirror that changes files",
                         reply->host, total, range->file_size);
    return true;
}

static bool read_range(struct transfer *transfer, const struct reply *reply, const char *bytes,
                       size_t size)
{
    transfer->failed = !transfer->has_begun && !begin_range(transfer, reply);
    transfer->has_begun = true;
    if (transfer->failed)
        return false;
    const struct http_range *range = transfer->range;
    uint64_t first = transfer->body_position, end = range_end(range);
    transfer->body_position += size;
    uint64_t stop = transfer->body_position < end ? transfer->body_position : end;
    if (stop > transfer->position) {
        transfer->failed = !range->sink(range->context, bytes + (transfer->position - first),
                                        (size_t)(stop - transfer->position), transfer->err);
        transfer->position = stop;
    }
    return !transfer->failed && transfer->body_position <= end;
}

static bool read_page(struct transfer *transfer, const char *bytes, size_t size)
{
    buffer_append(transfer->page, bytes, size);
    if (transfer->page->size > MAX_PAGE_BYTES) {
        error_set(transfer->err, ERROR_INVALID, "the server's reply is over the limit of %s",
                  size_text(MAX_PAGE_BYTES).text);
        transfer->failed = true;
    } else {
        transfer->failed = !buffer_check(transfer->page, "the server's reply", transfer->err);
    }
    return !transfer->failed;
}

static bool is_content(const struct reply *reply)
{
    return reply->status == 200 || reply->status == 206;
}

static bool is_redirect(const struct reply *reply)
{
    return reply->status / 100 == 3 && *reply->headers.location;
}

static bool read_body(void *context, const struct reply *reply, const char *bytes, size_t size)
{
    struct transfer *transfer = context;
    if (!is_content(reply)) {
        transfer->ignored_bytes += size;
        return transfer->ignored_bytes <= MAX_IGNORED_BYTES;
    }
    return transfer->range ? read_range(transfer, reply, bytes, size)
                           : read_page(transfer, bytes, size);
}

/* Words a reply that has an error status. */
static enum outcome explain_status(const struct http *http, struct error *err)
{
    const struct reply *reply = &http->reply;
    const char *code = reply->headers.error_code, *message = reply->headers.error_message;
    const char *token_advice = *http->settings.token
                                   ? "check that your token (HF_TOKEN) is valid and may read it"
                                   : "set HF_TOKEN to an access token that may read it";
    long status = reply->status;
    bool is_passing = status == 408 || status == 429 || status >= 500;
    if (is_passing)
        error_set(err, ERROR_NETWORK, "%s is %s (HTTP %ld)", reply->host,
                  status == 429 ? "limiting requests" : "failing", status);
    else if (strcmp(code, "GatedRepo") == 0)
        error_set(err, ERROR_NOT_FOUND,
                  "the repository is gated (HTTP %ld); accept its terms on its page, and %s",
                  status, token_advice);
    else if (strcmp(code, "RevisionNotFound") == 0)
        error_set(err, ERROR_NOT_FOUND,
                  "the repository has no such revision; check what follows the @, or move the "
                  "pinned one with `shimmer pull --update`");
    else if (strcmp(code, "EntryNotFound") == 0)
        error_set(err, ERROR_NOT_FOUND,
                  "the file is gone from the pinned revision; try `shimmer pull --update`");
    else if (reply->is_endpoint && (status == 401 || status == 403 || status == 404))
        /* The Hub does not tell a stranger whether a private repository exists. */
        error_set(err, ERROR_NOT_FOUND,
                  "%s has no such model or does not let you read it (HTTP %ld%s%s); check the "
                  "name, and if it is private or gated, %s",
                  reply->host, status, *message ? ": " : "", message, token_advice);
    else
        error_set(err, ERROR_NETWORK, "%s refused the request (HTTP %ld%s%s); try again later",
                  reply->host, status, *message ? ": " : "", message);
    return is_passing ? TRY_AGAIN : FAILED;
}

static enum outcome judge_reply(const struct http *http, const struct transfer *transfer)
{
    const struct reply *reply = &http->reply;
    if (reply->status >= 200 && !is_content(reply))
        return explain_status(http, transfer->err);
    if (transfer->range ? transfer->position == range_end(transfer->range) : !*reply->broken)
        return DONE;
    error_set(transfer->err, ERROR_NETWORK, "%s %s: %s%s",
              reply->status ? "lost the connection to" : "cannot reach", reply->host,
              *reply->broken ? reply->broken : "its reply ended early",
              reply->is_permanent ? "; SSL_CERT_FILE names the certificates to trust" : "");
    return reply->is_permanent ? FAILED : TRY_AGAIN;
}

/* Asks `url` for what is still missing, and follows its redirects. */
static enum outcome attempt(struct http *http, struct transfer *transfer, const char *url)
{
    const struct http_range *range = transfer->range;
    char bytes[48];
    if (range)
        snprintf(bytes, sizeof bytes, "%" PRIu64 "-%" PRIu64, transfer->position,
                 range_end(range) - 1);
    else
        buffer_truncate(transfer->page, 0);
    buffer_truncate(&transfer->url, 0);
    buffer_append_text(&transfer->url, url);
    if (!buffer_check(&transfer->url, "a URL", transfer->err))
        return FAILED;

    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        transfer->has_begun = false;
        transfer->ignored_bytes = 0;
        if (!exchange_get(http->exchange, transfer->url.data, range ? bytes : NULL, read_body,
                          transfer, &http->reply, transfer->err) ||
            transfer->failed)
            return FAILED;
        if (!is_redirect(&http->reply))
            return judge_reply(http, transfer);
        if (!exchange_follow(&transfer->url, http->reply.headers.location, transfer->err))
            return FAILED;
    }
    error_set(transfer->err, ERROR_NETWORK, "%s redirects more than %d times; check HF_ENDPOINT",
              http->reply.host, MAX_REDIRECTS);
    return FAILED;
}

/* The seconds that the server asks us to wait, or a negative number if it does not say. */
static double requested_wait_s(const struct reply *reply)
{
    const char *after = reply->headers.retry_after;
    if (isdigit((unsigned char)*after))
        return (double)strtoull(after, NULL, 10);
    time_t when = *after ? curl_getdate(after, NULL) : -1;
    if (when >= 0)
        return difftime(when, time(NULL));
    /* The Hub's own form is `RateLimit: "api";r=0;t=55`. */
    const char *reset = reply->status == 429 ? strstr(reply->headers.rate_limit, ";t=") : NULL;
    return reset ? (double)strtoull(reset + 3, NULL, 10) : -1;
}

static void sleep_s(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

/* Waits before another attempt, or completes the error with the reason to give up. */
static bool wait_to_retry(const struct http *http, int n_failures, struct error *err)
{
    const struct error cause = *err;
    double wait_s = requested_wait_s(&http->reply);
    if (wait_s > MAX_WAIT_S)
        return error_set(err, cause.kind, "%s and asks for a wait of %s; try again then",
                         cause.message, duration_text(wait_s).text);
    if (!http->retries || n_failures >= http->patience)
        return error_set(err, cause.kind, "%s; %s", cause.message,
                         http->reply.status >= 400
                             ? "try again later"
                             : "check the network and HF_ENDPOINT, or give a local folder");
    if (wait_s < 0)
        wait_s = FIRST_WAIT_S * (1 << n_failures);
    log_line(wait_s >= 1 ? LOG_WARNING : LOG_DEBUG, "%s; trying again in %s", cause.message,
             duration_text(wait_s).text);
    sleep_s(wait_s);
    return true;
}

static bool see_through(struct http *http, struct transfer *transfer, const char *url)
{
    for (int n_failures = 0;; n_failures++) {
        uint64_t before = transfer->position;
        enum outcome outcome = attempt(http, transfer, url);
        if (transfer->position > before) {
            http->patience = RETRIES_STREAMING;
            n_failures = 0;
        } else if (http->reply.status != 0 && http->patience < RETRIES_ANSWERED) {
            http->patience = RETRIES_ANSWERED;
        }
        if (outcome != TRY_AGAIN)
            return outcome == DONE;
        /* A server may cap its ranges; a short one that arrived whole is no failure. */
        bool was_capped = transfer->position > before && !*http->reply.broken;
        if (!was_capped && !wait_to_retry(http, n_failures, transfer->err))
            return false;
    }
}

/* Cuts the target out of a header such as `<a>; rel="prev", <b>; rel="next"`, or gives NULL. */
static const char *cut_next_link(char *header)
{
    for (char *target = strchr(header, '<'); target;) {
        char *end = strchr(target, '>');
        if (!end)
            break;
        char *following = strchr(end, '<'), *relation = strstr(end, "rel=\"next\"");
        if (!relation)
            relation = strstr(end, "rel=next");
        if (relation && (!following || relation < following)) {
            *end = '\0';
            return target + 1;
        }
        target = following;
    }
    return NULL;
}

bool http_get_page(struct http *http, struct buffer *url, struct buffer *body, struct error *err)
{
    struct transfer transfer = {.page = body, .err = err};
    bool ok = buffer_check(url, "a URL", err) && see_through(http, &transfer, buffer_text(url));
    buffer_free(url);
    *url = transfer.url;
    const char *next = ok ? cut_next_link(http->reply.headers.link) : NULL;
    if (next)
        return exchange_follow(url, next, err);
    buffer_truncate(url, 0);
    return ok;
}

bool http_get_range(struct http *http, const struct http_range *range, struct error *err)
{
    if (range->size == 0)
        return true;
    struct transfer transfer = {.range = range, .position = range->offset, .err = err};
    /* A signed address expires, and each host says so in its own way. So whatever goes wrong
     * there, the Hub is asked again. */
    bool ok = range->redirect->size > 0 && attempt(http, &transfer, range->redirect->data) == DONE;
    if (!ok && !transfer.failed && range->redirect->size > 0 && requested_wait_s(&http->reply) >= 0)
        transfer.failed = !wait_to_retry(http, 0, err);
    if (!ok && !transfer.failed)
        ok = see_through(http, &transfer, range->url);
    buffer_free(range->redirect);
    if (ok && strcmp(buffer_text(&transfer.url), range->url) != 0)
        *range->redirect = transfer.url;
    else
        buffer_free(&transfer.url);
    return ok;
}
