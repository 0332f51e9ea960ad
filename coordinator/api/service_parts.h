/* The inside of a service, which only service.c and completion.c see. */
#pragma once

#include "coordinator/api/relay.h"
#include "coordinator/api/served_model.h"
#include "coordinator/api/service.h"
#include "engine/base/file.h"

struct service {
    struct event_base *loop;
    struct path folder, name;
    struct served_model model;
    struct runner *runner;
    struct scheduler *scheduler; /* NULL once the service is closing */
    struct relay *relay;
    struct recent *recent;
    struct service_counters counters;
    size_t n_image_positions; /* of the requests that the scheduler has */
};
