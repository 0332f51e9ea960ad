#include "coordinator/hub/exchange.h"

#include "engine/base/common.h"
#include "engine/base/units.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CONNECT_TIMEOUT_S 15L

struct origin {
    bool is_secure;
    char host[280]; /* with the port */
};

struct exchange {
    const struct hub_settings *settings;
    struct origin endpoint;
    CURL *curl;
    struct curl_slist *authorization; /* NULL if there is no token */
    char curl_error[CURL_ERROR_SIZE];

    /* The request in progress. */
    struct reply *reply;
    exchange_reader *reader;
    void *context;
    double heard_s;
};

/* False unless this is an http or https URL. libcurl's own parser is used, so that the host that
 * is checked is the host that is called. */
static bool origin_of(const char *url, struct origin *origin)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK;
    if (ok) {
        origin->is_secure = strcmp(scheme, "https") == 0;
        int size = snprintf(origin->host, sizeof origin->host, "%s:%s", host, port);
        ok = (size_t)size < sizeof origin->host &&
             (origin->is_secure || strcmp(scheme, "http") == 0);
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return ok;
}

bool exchange_follow(struct buffer *url, const char *reference, struct error *err)
{
    CURLU *parsed = curl_url();
    char *joined = NULL;
    bool ok = parsed && *reference &&
              curl_url_set(parsed, CURLUPART_URL, buffer_text(url), 0) == CURLUE_OK &&
              curl_url_set(parsed, CURLUPART_URL, reference, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_URL, &joined, 0) == CURLUE_OK;
    if (ok) {
        buffer_truncate(url, 0);
        buffer_append_text(url, joined);
    }
    curl_free(joined);
    curl_url_cleanup(parsed);
    if (!ok)
        return error_set(err, ERROR_INVALID, "the server points to '%.80s', which is not a URL",
                         reference);
    return buffer_check(url, "a URL", err);
}

static void keep_header(struct reply_headers *headers, const char *line, size_t size)
{
    const struct {
        const char *name;
        char *value;
        size_t room;
    } wanted[] = {
        {"content-length:", headers->content_length, sizeof headers->content_length},
        {"content-range:", headers->content_range, sizeof headers->content_range},
        {"link:", headers->link, sizeof headers->link},
        {"location:", headers->location, sizeof headers->location},
        {"ratelimit:", headers->rate_limit, sizeof headers->rate_limit},
        {"retry-after:", headers->retry_after, sizeof headers->retry_after},
        {"x-error-code:", headers->error_code, sizeof headers->error_code},
        {"x-error-message:", headers->error_message, sizeof headers->error_message},
    };
    while (size > 0 && isspace((unsigned char)line[size - 1]))
        size--;
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        size_t start = strlen(wanted[i].name);
        if (size < start || strncasecmp(line, wanted[i].name, start) != 0)
            continue;
        while (start < size && isspace((unsigned char)line[start]))
            start++;
        /* A repeated header means the same as one with its values joined by commas. */
        size_t used = strlen(wanted[i].value);
        if (used + 1 + size - start < wanted[i].room)
            snprintf(wanted[i].value + used, wanted[i].room - used, "%s%.*s", used ? "," : "",
                     (int)(size - start), line + start);
    }
}

static size_t on_header(char *line, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t size = unit * count;
    /* A proxy's reply, or an interim one, may come before the one that counts. */
    if (size >= 5 && memcmp(line, "HTTP/", 5) == 0)
        memset(&exchange->reply->headers, 0, sizeof exchange->reply->headers);
    keep_header(&exchange->reply->headers, line, size);
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &exchange->reply->status);
    return size;
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    bool goes_on = exchange->reader(exchange->context, exchange->reply, bytes, unit * count);
    exchange->heard_s = clock_now_s(); /* After the reader: a slow drive is not a stall. */
    return goes_on ? unit * count : 0;
}

static int on_tick(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                   curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    const struct exchange *exchange = context;
    return clock_now_s() - exchange->heard_s > exchange->settings->stall_s;
}

static void configure(struct exchange *exchange)
{
    CURL *curl = exchange->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "shimmer/" SHIMMER_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->curl_error);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(512 * KIB));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const char *certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
}

struct exchange *exchange_new(const struct hub_settings *settings, struct error *err)
{
    struct origin endpoint;
    if (!origin_of(settings->endpoint.text, &endpoint)) {
        error_set(err, ERROR_INVALID, "HF_ENDPOINT must be an http:// or https:// URL");
        return NULL;
    }
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (exchange) {
        char header[sizeof settings->token + 32];
        snprintf(header, sizeof header, "Authorization: Bearer %s", settings->token);
        exchange->settings = settings;
        exchange->endpoint = endpoint;
        exchange->authorization = *settings->token ? curl_slist_append(NULL, header) : NULL;
        exchange->curl = curl_easy_init();
    }
    if (!exchange || !exchange->curl || (*settings->token && !exchange->authorization)) {
        error_no_memory(err, "an HTTP client");
        exchange_free(exchange);
        return NULL;
    }
    configure(exchange);
    return exchange;
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    curl_easy_cleanup(exchange->curl);
    curl_slist_free_all(exchange->authorization);
    free(exchange);
}

bool exchange_get(struct exchange *exchange, const char *url, const char *range,
                  exchange_reader *reader, void *context, struct reply *reply, struct error *err)
{
    struct origin origin;
    if (!origin_of(url, &origin) || (exchange->endpoint.is_secure && !origin.is_secure))
        return error_set(err, ERROR_INVALID, "the server points to %.*s, which is not an %s URL",
                         (int)min_size(strcspn(url, "?"), 200), url,
                         exchange->endpoint.is_secure ? "https" : "http or https");
    memset(reply, 0, sizeof *reply);
    snprintf(reply->host, sizeof reply->host, "%s", origin.host);
    reply->is_endpoint = origin.is_secure == exchange->endpoint.is_secure &&
                         strcasecmp(origin.host, exchange->endpoint.host) == 0;

    CURL *curl = exchange->curl;
    if (curl_easy_setopt(curl, CURLOPT_URL, url) != CURLE_OK ||
        curl_easy_setopt(curl, CURLOPT_RANGE, range) != CURLE_OK)
        return error_no_memory(err, "a request");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, reply->is_endpoint ? exchange->authorization : NULL);
    exchange->reply = reply;
    exchange->reader = reader;
    exchange->context = context;
    exchange->heard_s = clock_now_s();
    CURLcode code = curl_easy_perform(curl);
    exchange->reply = NULL;
    exchange->context = NULL;

    if (code == CURLE_ABORTED_BY_CALLBACK)
        snprintf(reply->broken, sizeof reply->broken, "it sent nothing for %s",
                 duration_text(exchange->settings->stall_s).text);
    else if (code != CURLE_OK)
        snprintf(reply->broken, sizeof reply->broken, "%s",
                 *exchange->curl_error ? exchange->curl_error : curl_easy_strerror(code));
    reply->is_permanent =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return true;
}
