/* One HTTP GET and its reply, through libcurl, on connections that are kept alive. This layer
 * decides who is sent the token; redirects and retries belong to http.h. One thread at a time. */
#pragma once

#include "coordinator/hub/settings.h"

struct exchange;

/* The reply's headers that matter here. Each is empty if it is absent or too long. */
struct reply_headers {
    char content_length[24];
    char content_range[80];
    char error_code[40];
    char error_message[300];
    char link[8192];
    char location[8192];
    char rate_limit[80];
    char retry_after[40];
};

struct reply {
    long status; /* 0 if no reply came */
    struct reply_headers headers;
    char host[280];    /* who was asked, with the port */
    bool is_endpoint;  /* whether that is the Hub itself */
    char broken[256];  /* why the reply did not arrive whole; empty if it did */
    bool is_permanent; /* whether trying again cannot mend that */
};

/* Takes a piece of the body, and returns false to end the exchange. */
typedef bool exchange_reader(void *context, const struct reply *reply, const char *bytes,
                             size_t size);

/* `settings` must outlive the exchange. */
struct exchange *exchange_new(const struct hub_settings *settings, struct error *err);
void exchange_free(struct exchange *exchange);

/* `range` is "first-last" or NULL. Fails only if the request cannot be made: a failure of the
 * network is told in `reply`. */
bool exchange_get(struct exchange *exchange, const char *url, const char *range,
                  exchange_reader *reader, void *context, struct reply *reply, struct error *err);

/* Replaces `url` with where a redirect or a link from it leads. */
bool exchange_follow(struct buffer *url, const char *reference, struct error *err);
