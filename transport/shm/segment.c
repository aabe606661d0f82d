#include "transport/shm/segment.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

hearsay_status hs_shm_segment_open(hs_shm_segment *s, uint64_t job, int lowest_rank, size_t bytes)
{
    *s = (hs_shm_segment){.bytes = bytes};
    hs_format(s->name, sizeof s->name, "/hearsay-%016" PRIx64 "-%d", job, lowest_rank);
    int file = shm_open(s->name, O_RDWR | O_CREAT, 0600);
    int error = file < 0 ? errno : posix_fallocate(file, 0, (off_t)bytes);
    if (!error) {
        void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (pages == MAP_FAILED)
            error = errno;
        else
            s->base = pages;
    }
    if (file >= 0)
        close(file);
    if (error)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make /dev/shm%s: %s", s->name,
                       strerror(error));
    return HEARSAY_OK;
}

void hs_shm_segment_unlink(const hs_shm_segment *s)
{
    if (s->name[0])
        shm_unlink(s->name);
}

void hs_shm_segment_close(hs_shm_segment *s)
{
    hs_shm_segment_unlink(s);
    hs_unmap_pages(s->base, s->bytes);
}
