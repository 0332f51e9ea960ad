#include "coordinator/hub/checksum.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct hub_checksum {
    const struct hub_file *file;
    EVP_MD_CTX *digest;
};

struct hub_checksum *hub_checksum_new(const struct hub_file *file, struct error *err)
{
    bool is_git_blob = strlen(file->hash) == HUB_SHA1_DIGITS;
    struct hub_checksum *checksum = malloc(sizeof *checksum);
    if (checksum)
        *checksum = (struct hub_checksum){file, EVP_MD_CTX_new()};
    if (!checksum || !checksum->digest ||
        !EVP_DigestInit_ex(checksum->digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL)) {
        error_no_memory(err, "a checksum");
        hub_checksum_free(checksum);
        return NULL;
    }
    if (is_git_blob) {
        char header[32]; /* Git hashes this first, its NUL included. */
        int size = snprintf(header, sizeof header, "blob %" PRIu64, file->size);
        hub_checksum_add(checksum, header, (size_t)size + 1);
    }
    return checksum;
}

void hub_checksum_free(struct hub_checksum *checksum)
{
    if (checksum)
        EVP_MD_CTX_free(checksum->digest);
    free(checksum);
}

void hub_checksum_add(struct hub_checksum *checksum, const void *bytes, size_t size)
{
    EVP_DigestUpdate(checksum->digest, bytes, size); /* A failure shows as a mismatch. */
}

bool hub_checksum_verify(struct hub_checksum *checksum, struct error *err)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    if (EVP_DigestFinal_ex(checksum->digest, digest, &size))
        for (size_t i = 0; i < size; i++)
            snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return strcmp(hex, checksum->file->hash) == 0 ||
           error_set(err, ERROR_INVALID,
                     "what arrived has the checksum %s, not %s; try again, and if it happens "
                     "again, check for a proxy or a mirror that changes files",
                     hex, checksum->file->hash);
}
