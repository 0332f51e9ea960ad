/* `shimmer key`: makes a cluster key, or says which one a file holds. */
#include "proto/key.h"
#include "coordinator/cli/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

static const struct usage usage = {
    "shimmer key",
    "[new|show [FILE]]",
    "`new` makes a cluster key, to be copied to every machine, and never overwrites a file.\n"
    "`show` checks a key and prints its fingerprint. FILE is $SHIMMER_HOME/" KEY_FILE_NAME
    " by default.",
};

static bool create_key(const char *path, struct error *err)
{
    struct path home, own, copy;
    if (!path && !(path_home(&home, err) && path_format(&own, err, "%s/" KEY_FILE_NAME, home.text)))
        return false;
    path = path ? path : own.text;
    struct cluster_key key;
    if (!key_generate(&key, err) || !path_format(&copy, err, "%s", path))
        return false;
    const char *folder = dirname(copy.text);
    if (!folder_create(folder, err))
        return false;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST)
        return error_set(err, ERROR_INVALID,
                         "%s exists, and is left as it is; remove it first to replace it", path);
    if (fd < 0)
        return error_errno(err, errno, "cannot create %s", path);
    bool ok = key_write(&key, fd, path, err) &&
              (fsync(fd) == 0 || error_errno(err, errno, "cannot write %s", path)) &&
              folder_sync(folder, err);
    close(fd);
    if (ok)
        printf("wrote the key %s to %s; copy it to each machine with `scp -p`\n", key.fingerprint,
               path);
    else
        unlink(path);
    return ok;
}

static bool show_key(const char *path, struct error *err)
{
    struct path room;
    struct cluster_key key;
    path = key_locate(path, &room);
    if (!path)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no " KEY_FILE_NAME " in $SHIMMER_HOME or /etc/shimmer; "
                         "`shimmer key new` makes one");
    if (!key_load(path, &key, err))
        return false;
    printf("%s  %s\n", key.fingerprint, path);
    return true;
}

static bool key_main(int argc, char **argv, struct error *err)
{
    bool is_new = argc > 1 && strcmp(argv[1], "new") == 0;
    int has_action = is_new || (argc > 1 && strcmp(argv[1], "show") == 0);
    const struct option_group groups[] = {{0}};
    const char *path = NULL;
    enum options_result parsed =
        options_parse(&usage, groups, argc - has_action, argv + has_action, &path, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    if (!has_action)
        return error_set(err, ERROR_USAGE,
                         "write `shimmer key new [FILE]` or `shimmer key show [FILE]`");
    return is_new ? create_key(path, err) : show_key(path, err);
}

const struct command key_command = {"key", "make the key that a cluster's machines share",
                                    key_main};
