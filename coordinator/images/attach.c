#include "coordinator/images/attach.h"

#include "coordinator/images/decode.h"

#include <openssl/evp.h>
#include <stdlib.h>

static bool digest_picture(const struct picture *picture, uint8_t digest[IMAGE_DIGEST_BYTES],
                           struct error *err)
{
    const uint64_t size[] = {picture->width, picture->height};
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool ok = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) &&
              EVP_DigestUpdate(hash, size, sizeof size) &&
              EVP_DigestUpdate(hash, picture->rgb, 3 * picture->width * picture->height) &&
              EVP_DigestFinal_ex(hash, digest, NULL);
    EVP_MD_CTX_free(hash);
    return ok || error_no_memory(err, "its digest");
}

bool images_attach(struct images *images, const struct model *model, const uint8_t *bytes,
                   size_t size, const char *name, struct error *err)
{
    struct picture picture;
    if (!images_check_model(model, err) || !picture_decode(bytes, size, name, &picture, err))
        return false;
    uint8_t digest[IMAGE_DIGEST_BYTES];
    bool ok =
        digest_picture(&picture, digest, err) && images_add(images, model, &picture, digest, err);
    free(picture.rgb);
    return ok || error_context(err, "%s", name);
}
