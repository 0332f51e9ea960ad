/* The inside of a service, which only service.c and completion.c see. */
#pragma once

#include "coordinator/api/relay.h"
#include "coordinator/api/served_model.h"
#include "coordinator/api/service.h"
#include "engine/base/file.h"

#include <stdatomic.h>

struct service {
    struct event_base *loop;
    struct path folder, name;
    struct served_model model;
    struct runner *runner;
    struct scheduler *scheduler; /* NULL once the service is closing */
    struct relay *relay;
    struct recent *recent;
    struct service_counters counters;
    atomic_size_t n_image_positions; /* that all completions hold; the preparer adds to it */
};
