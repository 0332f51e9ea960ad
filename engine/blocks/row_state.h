/* A row's place in a recurrence. */
#pragma once

struct row_state {
    void *state;  /* its sequence's, which the row advances */
    void *backup; /* if not NULL, gets the state as it was before the row */
};
