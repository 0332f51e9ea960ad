#include "worker/announcer.h"

#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "proto/beacon.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A query that was overheard can be sent again by anyone. */
#define MOST_ANSWERS_PER_S 100

struct announcer {
    const struct cluster_key *key;
    struct beacon answer; /* its host is zero if the worker listens on every address */
    int fd, stop_fd;
    pthread_t thread;
    bool has_thread;
    double second_began_s;
    size_t n_answers;
};

bool announcer_check(const struct endpoint *endpoint, const struct cluster_key *key,
                     struct error *err)
{
    if (!key)
        return error_set(err, ERROR_USAGE,
                         "--announce needs a cluster key; make one with `shimmer key new`, copy it "
                         "here and give --key-file");
    if (endpoint->is_loopback ||
        (endpoint->is_ipv6 && !IN6_IS_ADDR_UNSPECIFIED(&endpoint->raw.v6.sin6_addr)))
        return error_set(err, ERROR_USAGE,
                         "--announce needs an IPv4 address that other machines can reach; give "
                         "--listen 0.0.0.0");
    return true;
}

static bool interface_has(int interface, struct in_addr host)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return false;
    bool has = false;
    for (const struct ifaddrs *each = all; each && !has; each = each->ifa_next)
        has = each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
              ((const struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr == host.s_addr &&
              (int)if_nametoindex(each->ifa_name) == interface;
    freeifaddrs(all);
    return has;
}

static bool may_answer(struct announcer *announcer)
{
    if (clock_now_s() - announcer->second_began_s >= 1) {
        announcer->second_began_s = clock_now_s();
        announcer->n_answers = 0;
    }
    return announcer->n_answers++ < MOST_ANSWERS_PER_S;
}

static void answer_query(struct announcer *announcer)
{
    struct beacon query, answer = announcer->answer;
    struct sockaddr_in asker;
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(sizeof(struct in_pktinfo))];
    } control;
    struct msghdr packet = {.msg_name = &asker,
                            .msg_namelen = sizeof asker,
                            .msg_iov = &(struct iovec){&query, sizeof query},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t size = recvmsg(announcer->fd, &packet, MSG_TRUNC);
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&packet) : NULL;
    if (!header || !beacon_is_genuine(&query, (size_t)size, BEACON_QUERY, announcer->key) ||
        !may_answer(announcer))
        return;
    /* A machine on several networks gives each the address that it has there. */
    struct in_pktinfo arrival;
    memcpy(&arrival, CMSG_DATA(header), sizeof arrival);
    if (answer.host.s_addr == INADDR_ANY)
        answer.host = arrival.ipi_spec_dst;
    else if (!interface_has(arrival.ipi_ifindex, answer.host))
        return;
    memcpy(answer.nonce, query.nonce, sizeof answer.nonce);
    beacon_seal(&answer, BEACON_ANSWER, announcer->key);
    sendto(announcer->fd, &answer, sizeof answer, 0, (struct sockaddr *)&asker, sizeof asker);
}

static void *answer_queries(void *context)
{
    struct announcer *announcer = context;
    struct pollfd events[] = {{announcer->stop_fd, POLLIN}, {announcer->fd, POLLIN}};
    while (!events[0].revents)
        if (poll(events, COUNT_OF(events), -1) > 0 && events[1].revents)
            answer_query(announcer);
    return NULL;
}

static void describe(struct beacon *answer, const struct endpoint *endpoint, const char *bound,
                     const struct worker_facts *facts)
{
    if (!endpoint->is_ipv6)
        answer->host = endpoint->raw.v4.sin_addr;
    answer->port = htons((uint16_t)strtol(strrchr(bound, ':') + 1, NULL, 10));
    answer->process = random_id();
    answer->has_stores = !facts->in_place;
    for (; answer->n_ids < facts->store->n_drives; answer->n_ids++)
        answer->ids[answer->n_ids] = facts->store->drives[answer->n_ids].id;
    /* With nowhere to keep an id, it has one that lasts until its machine restarts. */
    if (facts->in_place)
        answer->ids[answer->n_ids++] =
            hash_bytes(machine_id() + answer->port, facts->in_place, strlen(facts->in_place)) | 1;
}

static bool start(struct announcer *announcer, struct error *err)
{
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(BEACON_PORT)};
    announcer->fd = beacon_socket(err);
    if (announcer->fd < 0)
        return false;
    /* The workers of one machine share the port, and each gets its copy of a broadcast. */
    if (setsockopt(announcer->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        setsockopt(announcer->fd, IPPROTO_IP, IP_PKTINFO, &(int){1}, sizeof(int)) != 0 ||
        bind(announcer->fd, (const struct sockaddr *)&own, sizeof own) != 0)
        return error_errno(err, errno, "--announce cannot listen on UDP port %d", BEACON_PORT);
    announcer->stop_fd = eventfd(0, EFD_CLOEXEC);
    int code = announcer->stop_fd < 0
                   ? errno
                   : pthread_create(&announcer->thread, NULL, answer_queries, announcer);
    announcer->has_thread = code == 0;
    return code == 0 || error_errno(err, code, "cannot start the thread for --announce");
}

struct announcer *announcer_new(const struct endpoint *endpoint, const char *bound,
                                const struct worker_facts *facts, const struct cluster_key *key,
                                struct error *err)
{
    struct announcer *announcer = calloc(1, sizeof *announcer);
    if (!announcer) {
        error_no_memory(err, "--announce");
        return NULL;
    }
    *announcer = (struct announcer){.key = key, .fd = -1, .stop_fd = -1};
    describe(&announcer->answer, endpoint, bound, facts);
    if (!start(announcer, err)) {
        announcer_free(announcer);
        return NULL;
    }
    log_info("answering discovery on UDP port %d, with the id %016" PRIx64, BEACON_PORT,
             announcer->answer.ids[0]);
    return announcer;
}

void announcer_free(struct announcer *announcer)
{
    if (!announcer)
        return;
    if (announcer->has_thread) {
        eventfd_write(announcer->stop_fd, 1);
        pthread_join(announcer->thread, NULL);
    }
    if (announcer->fd >= 0)
        close(announcer->fd);
    if (announcer->stop_fd >= 0)
        close(announcer->stop_fd);
    free(announcer);
}
