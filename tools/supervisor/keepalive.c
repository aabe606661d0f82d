#include "tools/supervisor/keepalive.h"

#include "base/clock.h"

#include <fcntl.h>
#include <unistd.h>

/* Both sides open the file each time, which is when NFS compares its cache with the server. */

void hs_keepalive_write(const hs_keepalive *k)
{
    int file = open(k->path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    uint64_t value = (uint64_t)(hs_unix_time() * 1e6);
    hs_write_fully(file, &value, sizeof value);
    close(file);
}

void hs_keepalive_read(hs_keepalive *k, double now)
{
    int file = open(k->path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    uint64_t value;
    if (hs_read_fully(file, &value, sizeof value, 0) && value != k->value) {
        k->value = value;
        k->changed_at = now;
    }
    close(file);
}
