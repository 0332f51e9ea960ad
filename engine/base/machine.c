#include "engine/base/machine.h"

#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/hash.h"

#include <sys/stat.h>

uint64_t machine_id(void)
{
    struct buffer boot_id = {0};
    struct error ignored;
    bool known = file_read("/proc/sys/kernel/random/boot_id", KIB, &boot_id, &ignored);
    uint64_t id = known ? hash_bytes(0, boot_id.data, boot_id.size) : random_id();
    buffer_free(&boot_id);
    return id;
}

uint64_t device_id(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return random_id();
    return hash_bytes(machine_id(), &status.st_dev, sizeof status.st_dev);
}
