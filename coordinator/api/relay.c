#include "coordinator/api/relay.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A parcel is in one line at most: none is sent news while it waits for the preparer. */
struct line {
    struct parcel *first, *last;
    size_t count;
};

struct relay {
    pthread_mutex_t lock; /* of the lines, `is_stopping`, and the parcels' own members */
    pthread_cond_t has_work;
    struct line backlog, posted;
    size_t max_backlog;
    bool is_stopping, has_thread;
    pthread_t thread;
    int bell;
    struct event *ringing;
};

static void line_push(struct line *line, struct parcel *parcel)
{
    parcel->next = NULL;
    *(line->count++ ? &line->last->next : &line->first) = parcel;
    line->last = parcel;
}

static struct parcel *line_pop(struct line *line)
{
    struct parcel *parcel = line->first;
    line->first = parcel->next;
    line->count--;
    return parcel;
}

void relay_send(struct relay *relay, struct parcel *parcel, const struct buffer *news, bool is_back)
{
    pthread_mutex_lock(&relay->lock);
    if (news) {
        buffer_append(&parcel->news, buffer_text(news), news->size);
        parcel->news.failed |= news->failed;
    }
    parcel->is_back = is_back;
    bool rings = !parcel->is_posted && relay->posted.count == 0;
    if (!parcel->is_posted)
        line_push(&relay->posted, parcel);
    parcel->is_posted = true;
    pthread_mutex_unlock(&relay->lock);
    if (rings)
        eventfd_write(relay->bell, 1);
}

/* Delivers only what was posted before, so that a fast model cannot keep the loop here. */
static void deliver_posted(struct relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    struct line posted = relay->posted;
    relay->posted = (struct line){0};
    while (posted.count > 0) {
        struct parcel *parcel = line_pop(&posted);
        struct buffer news = parcel->news;
        bool is_back = parcel->is_back;
        parcel->news = (struct buffer){0};
        parcel->is_posted = false;
        pthread_mutex_unlock(&relay->lock);
        parcel->deliver(parcel, &news, is_back);
        buffer_free(&news);
        pthread_mutex_lock(&relay->lock);
    }
    pthread_mutex_unlock(&relay->lock);
}

static void on_bell(evutil_socket_t bell, short what, void *relay)
{
    (void)what;
    eventfd_t count;
    eventfd_read(bell, &count);
    deliver_posted(relay);
}

static void *prepare_parcels(void *context)
{
    struct relay *relay = context;
    pthread_mutex_lock(&relay->lock);
    while (!relay->is_stopping || relay->backlog.count > 0) {
        if (relay->backlog.count == 0) {
            pthread_cond_wait(&relay->has_work, &relay->lock);
            continue;
        }
        struct parcel *parcel = line_pop(&relay->backlog);
        bool is_wanted = !relay->is_stopping;
        pthread_mutex_unlock(&relay->lock);
        bool has_more = is_wanted && parcel->prepare(parcel);
        if (!has_more)
            relay_send(relay, parcel, NULL, true);
        pthread_mutex_lock(&relay->lock);
        if (has_more)
            line_push(&relay->backlog, parcel);
    }
    pthread_mutex_unlock(&relay->lock);
    return NULL;
}

bool relay_prepare(struct relay *relay, struct parcel *parcel)
{
    pthread_mutex_lock(&relay->lock);
    bool has_room = relay->backlog.count < relay->max_backlog;
    if (has_room) {
        line_push(&relay->backlog, parcel);
        pthread_cond_signal(&relay->has_work);
    }
    pthread_mutex_unlock(&relay->lock);
    return has_room;
}

static bool start(struct relay *relay, struct event_base *loop, struct error *err)
{
    relay->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (relay->bell < 0)
        return error_errno(err, errno, "cannot make an eventfd");
    relay->ringing = event_new(loop, relay->bell, EV_READ | EV_PERSIST, on_bell, relay);
    if (!relay->ringing || event_add(relay->ringing, NULL) != 0)
        return error_no_memory(err, "an event");
    int code = pthread_create(&relay->thread, NULL, prepare_parcels, relay);
    relay->has_thread = code == 0;
    return code == 0 || error_errno(err, code, "cannot start the thread that prepares prompts");
}

struct relay *relay_open(struct event_base *loop, size_t max_backlog, struct error *err)
{
    struct relay *relay = malloc(sizeof *relay);
    if (!relay) {
        error_no_memory(err, "the queue of requests");
        return NULL;
    }
    *relay = (struct relay){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .max_backlog = max_backlog};
    if (!start(relay, loop, err)) {
        relay_close(relay);
        return NULL;
    }
    return relay;
}

void relay_stop(struct relay *relay)
{
    if (!relay || !relay->has_thread)
        return;
    pthread_mutex_lock(&relay->lock);
    relay->is_stopping = true;
    pthread_cond_signal(&relay->has_work);
    pthread_mutex_unlock(&relay->lock);
    pthread_join(relay->thread, NULL);
    relay->has_thread = false;
}

void relay_close(struct relay *relay)
{
    if (!relay)
        return;
    deliver_posted(relay);
    if (relay->ringing)
        event_free(relay->ringing);
    if (relay->bell >= 0)
        close(relay->bell);
    free(relay);
}
