/* The server's connections. evhttp parses and frames; this bounds what each client may cost in
 * time, memory and descriptors, and notices at any stage that one has left. All of it belongs to
 * the event loop's thread. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/error.h"

struct event_base;
struct evhttp_request;
struct connection;
struct connections;

#define HTTP_HEADER_BYTES (64 * KIB)

struct connection_limits {
    size_t max_connections;
    size_t body_bytes;     /* of one request */
    size_t received_bytes; /* of all the requests that are held at once */
    size_t unsent_bytes;   /* by which a stream's reader may fall behind */
    double idle_s;         /* between requests */
    double request_s;      /* to send a request, besides an allowance for its size */
    double stall_s;        /* for which a client may read nothing of what waits for it */
    double quiet_s;        /* without output, after which `quiet` is called */
};

extern const struct connection_limits default_connection_limits;

/* Whoever is answering a connection's request. */
struct answerer {
    void (*quiet)(void *context);
    void (*left)(void *context); /* the request and the connection are gone */
    void *context;
};

typedef void request_handler(void *context, struct connection *connection,
                             struct evhttp_request *request);

/* `listening_fd` stays the caller's, and must outlive the result. */
struct connections *connections_open(struct event_base *loop, int listening_fd,
                                     const struct connection_limits *limits,
                                     request_handler *handle, void *context, struct error *err);
/* Runs the loop for a moment if replies are still being sent, then closes every connection. */
void connections_close(struct connections *all);

void connection_set_answerer(struct connection *connection, struct answerer answerer);
/* Call before the evhttp function that ends the reply. The answerer hears no more. */
void connection_answered(struct connection *connection);
/* False if the client is too far behind to be sent more, and will be dropped. */
bool connection_keeps_up(struct connection *connection);
/* Closes the connection once the present callback has returned. */
void connection_drop(struct connection *connection);
