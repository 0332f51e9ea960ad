/* Runs a program with io_uring or O_DIRECT refused by the kernel, as container runtimes and some
 * file systems do, so that the fallbacks are tested against the real refusal.
 *
 *     refuse io_uring|O_DIRECT PROGRAM [ARGUMENT...]
 *
 * Exits with 77 where seccomp filters are not available. */
#include "engine/base/common.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define FAIL(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static struct sock_filter without_io_uring[] = {
    LOAD(nr),
    SKIP_UNLESS(BPF_JEQ, SYS_io_uring_setup, 1),
    FAIL(EPERM),
    ALLOW,
};

/* The flags are the third argument of both calls. A load takes its low half, which comes first on
 * a little-endian machine. */
static struct sock_filter without_direct_reads[] = {
    LOAD(nr),
    SKIP_UNLESS(BPF_JEQ, SYS_fcntl, 3),
    LOAD(args[1]),
    SKIP_UNLESS(BPF_JEQ, F_SETFL, 5),
    BPF_STMT(BPF_JMP | BPF_JA, 1),
    SKIP_UNLESS(BPF_JEQ, SYS_openat, 3),
    LOAD(args[2]),
    SKIP_UNLESS(BPF_JSET, O_DIRECT, 1),
    FAIL(EINVAL),
    ALLOW,
};

int main(int argc, char **argv)
{
    struct sock_fprog filter;
    if (argc > 2 && strcmp(argv[1], "io_uring") == 0) {
        filter = (struct sock_fprog){COUNT_OF(without_io_uring), without_io_uring};
    } else if (argc > 2 && strcmp(argv[1], "O_DIRECT") == 0) {
        filter = (struct sock_fprog){COUNT_OF(without_direct_reads), without_direct_reads};
    } else {
        fputs("usage: refuse io_uring|O_DIRECT PROGRAM [ARGUMENT...]\n", stderr);
        return 2;
    }
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        perror("refuse: seccomp");
        return 77;
    }
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return 1;
}
