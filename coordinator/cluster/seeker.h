/* Asks every network that this machine is on for workers, and collects their answers (beacon.h).
 * Nothing here blocks. One thread owns a seeker. */
#pragma once

#include "coordinator/cluster/roster.h"
#include "proto/beacon.h"

#define MAX_SIGHTINGS (8 * (size_t)MAX_WORKERS)

/* One worker at one address. */
struct sighting {
    struct beacon answer;
    char address[24]; /* HOST:PORT */
};

struct seeker {
    const struct cluster_key *key;
    int fd; /* readable when answers have come */
    struct beacon query;
    size_t count;
    struct sighting items[MAX_SIGHTINGS];
};

/* Fails if there is no cluster key. */
struct seeker *seeker_new(struct error *err);
void seeker_free(struct seeker *seeker);

/* Forgets the answers so far, and those still on their way. */
void seeker_forget(struct seeker *seeker);
/* False if there was no network to ask. */
bool seeker_ask(struct seeker *seeker);
void seeker_collect(struct seeker *seeker);

/* Where the worker is: at `known` (which may be NULL) if it answered from there, else on the
 * fastest network that it shares with this machine. NULL if it has not answered. */
const struct sighting *seeker_find(const struct seeker *seeker, uint64_t id, const char *known);
/* Whether another worker than this one has answered from the address. */
bool seeker_is_taken(const struct seeker *seeker, uint64_t id, const char *address);
