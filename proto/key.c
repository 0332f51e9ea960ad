#include "proto/key.h"

#include "engine/base/common.h"

#include <ctype.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define FAMILY "shimmer-key-"
#define PREFIX FAMILY "1-"
#define FINGERPRINT_BYTES ((size_t)4)
#define MAX_FILE_BYTES (4 * KIB)

/* These numbers are part of the key's format. */
enum purpose {
    FOR_WORKER = 1,
    FOR_COORDINATOR = 2,
    FOR_BEACON = 3,
    FOR_FINGERPRINT = 4,
};

static void derive(const struct cluster_key *key, enum purpose purpose, uint8_t out[KEY_BYTES])
{
    crypto_kdf_derive_from_key(out, KEY_BYTES, purpose, "shimmer1", key->secret);
}

static void derive_pair(const struct cluster_key *key, enum purpose purpose, struct key_pair *pair)
{
    derive(key, purpose, pair->secret_key);
    crypto_scalarmult_base(pair->public_key, pair->secret_key);
}

static void derive_all(struct cluster_key *key)
{
    uint8_t digest[KEY_BYTES];
    derive_pair(key, FOR_WORKER, &key->worker);
    derive_pair(key, FOR_COORDINATOR, &key->coordinator);
    derive(key, FOR_BEACON, key->beacon);
    derive(key, FOR_FINGERPRINT, digest);
    sodium_bin2hex(key->fingerprint, sizeof key->fingerprint, digest, FINGERPRINT_BYTES);
}

static bool start_sodium(struct error *err)
{
    return sodium_init() >= 0 || error_set(err, ERROR_IO, "cannot start libsodium");
}

bool key_generate(struct cluster_key *key, struct error *err)
{
    if (!start_sodium(err))
        return false;
    randombytes_buf(key->secret, KEY_BYTES);
    derive_all(key);
    return true;
}

bool key_write(const struct cluster_key *key, int fd, const char *name, struct error *err)
{
    char hex[2 * KEY_BYTES + 1], line[128];
    int size = snprintf(line, sizeof line, PREFIX "%s-%s\n", key->fingerprint,
                        sodium_bin2hex(hex, sizeof hex, key->secret, KEY_BYTES));
    return file_write_at(fd, name, 0, line, (size_t)size, err);
}

/* Pasting adds spaces, no-break ones too, and a narrow terminal breaks the line. */
static void remove_spaces(struct buffer *text)
{
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        if (strncmp(text->data + i, "\xC2\xA0", 2) == 0)
            i++;
        else if (!isspace((unsigned char)text->data[i]))
            text->data[size++] = text->data[i];
    }
    buffer_truncate(text, size);
}

/* No error quotes the text, which may be most of a secret. */
static bool parse(const char *text, size_t size, const char *path, struct cluster_key *key,
                  struct error *err)
{
    if (strncasecmp(text, FAMILY, strlen(FAMILY)) != 0)
        return error_set(err, ERROR_INVALID,
                         "%s is not a cluster key, which is one line that begins with " FAMILY
                         "; `shimmer key new FILE` makes one",
                         path);
    if (strncasecmp(text, PREFIX, strlen(PREFIX)) != 0 && isdigit((uint8_t)text[strlen(FAMILY)]))
        return error_set(err, ERROR_UNSUPPORTED,
                         "the key %s has a format that this release does not read; upgrade it",
                         path);
    const size_t n_digits = 2 * (size_t)KEY_BYTES, dash = strlen(PREFIX) + 2 * FINGERPRINT_BYTES;
    if (size == dash + 1 + n_digits && strncasecmp(text, PREFIX, strlen(PREFIX)) == 0 &&
        text[dash] == '-' &&
        sodium_hex2bin(key->secret, KEY_BYTES, text + dash + 1, n_digits, NULL, NULL, NULL) == 0) {
        derive_all(key);
        if (strncasecmp(text + strlen(PREFIX), key->fingerprint, 2 * FINGERPRINT_BYTES) == 0)
            return true;
    }
    return error_set(err, ERROR_INVALID,
                     "the key %s is cut short, mistyped or followed by other text; copy it again",
                     path);
}

static bool check_mode(int fd, const char *path, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_errno(err, errno, "cannot read %s", path);
    return !(status.st_mode & (S_IROTH | S_IWOTH | S_IWGRP)) ||
           error_set(err, ERROR_INVALID,
                     "the key %s is open to other users (mode %04o); run `chmod 600 %s`, or 640 "
                     "if a service reads it through its group",
                     path, status.st_mode & 07777, path);
}

bool key_load(const char *path, struct cluster_key *key, struct error *err)
{
    uint64_t size;
    int fd = start_sodium(err) ? file_open(path, &size, err) : -1;
    if (fd < 0)
        return error_context(err, "the cluster key");
    struct buffer text = {0};
    bool ok = file_read_stream(fd, path, MAX_FILE_BYTES, &text, err) &&
              file_decode_text(&text, path, err);
    if (ok)
        remove_spaces(&text);
    ok = ok && parse(buffer_text(&text), text.size, path, key, err) && check_mode(fd, path, err);
    buffer_free(&text);
    close(fd);
    return ok;
}

const char *key_locate(const char *given, struct path *room)
{
    struct path home;
    struct error ignored;
    if (given)
        return given;
    /* A link that leads nowhere is a key that has gone missing, not a wish to do without one. */
    struct stat status;
    if (path_home(&home, &ignored) && path_format(room, &ignored, "%s/" KEY_FILE_NAME, home.text) &&
        lstat(room->text, &status) == 0)
        return room->text;
    return lstat(SYSTEM_KEY_FILE, &status) == 0 ? SYSTEM_KEY_FILE : NULL;
}
