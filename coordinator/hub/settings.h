/* The environment variables and files that the Hugging Face tools use, read as they read them. */
#pragma once

#include "engine/base/file.h"

struct hub_settings {
    struct path endpoint; /* a URL, without a final slash */
    char token[4096];     /* empty if there is none */
    double stall_s;       /* how long a connection may be silent */
};

/* Fails if HF_HUB_OFFLINE forbids requests. */
bool hub_settings_read(struct hub_settings *settings, struct error *err);
/* The folder of the Hugging Face tools' downloads. False if the environment gives none. */
bool hub_settings_cache(struct path *folder);
