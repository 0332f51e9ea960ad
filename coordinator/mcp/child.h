/* A program that speaks JSON lines on its stdin and stdout. It runs in a process group of its own,
 * so Ctrl-C does not reach it, and whatever it starts ends with it. For the main thread. */
#pragma once

#include "coordinator/mcp/protocol.h"

#include <signal.h>

/* Start from {0}. */
struct child {
    pid_t pid; /* 0 unless it has been started */
    int input, output, errors;
    struct buffer unsent; /* append lines here */
    struct mcp_lines lines, error_lines;
    char last_words[256]; /* its latest line on stderr */
};

/* `command` is for the shell. */
bool child_start(struct child *child, const char *command, struct error *err);
/* Moves bytes both ways, waiting at most `timeout_ms` for a chance to. Its stderr goes to the debug
 * log, so that it can neither steer the terminal nor pose as our question to the user. */
void child_exchange(struct child *child, int timeout_ms);
/* Closes its input, gives it `patience_s` to leave, and then insists. Returns its wait status. */
int child_stop(struct child *child, double patience_s);

/* Terminates every child, and then dies of the signal. Starting a child makes this the handler of
 * the signals that would end the program. */
void children_die_with_us(int signal_number);
