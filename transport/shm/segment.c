#include "transport/shm/segment.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

hearsay_status hs_shm_segment_open(hs_shm_segment *b, const char *kind, uint64_t job, int size,
                                   size_t part)
{
    size_t bytes = (size_t)size * part;
    *b = (hs_shm_segment){.size = size, .bytes = bytes};
    hs_format(b->name, sizeof b->name, "/hearsay-%016" PRIx64 "-%s", job, kind);
    int file = shm_open(b->name, O_RDWR | O_CREAT, 0600);
    int error = file < 0 ? errno : posix_fallocate(file, 0, (off_t)bytes);
    if (!error) {
        void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (pages == MAP_FAILED)
            error = errno;
        else
            b->parts = pages;
    }
    if (file >= 0)
        close(file);
    if (error)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make /dev/shm%s: %s", b->name,
                       strerror(error));
    return HEARSAY_OK;
}

void hs_shm_segment_unlink(const hs_shm_segment *b)
{
    if (b->name[0])
        shm_unlink(b->name);
}

void hs_shm_segment_close(hs_shm_segment *b)
{
    hs_shm_segment_unlink(b);
    hs_unmap_pages(b->parts, b->bytes);
}
