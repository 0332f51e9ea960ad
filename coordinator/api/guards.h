/* Who may use the server: the checks of Host, Origin and key. Plain functions of their arguments.
 */
#pragma once

#include "engine/base/options.h"

struct guards {
    const char *api_key; /* NULL if none is needed */
    const char *host;    /* that the server was told to listen on */
    struct text_list hosts, origins;
};

/* Refuses settings that no request could ever match. */
bool guards_check(const struct guards *guards, struct error *err);

/* Each of these takes headers' values, which are NULL if they are absent. */
bool guards_allow_host(const struct guards *guards, const char *host);
bool guards_allow_key(const struct guards *guards, const char *authorization, const char *api_key);
/* Sets `shared_with` to the value for Access-Control-Allow-Origin, or NULL if there is none. */
bool guards_allow_origin(const struct guards *guards, const char *origin, const char *host,
                         const char **shared_with);
