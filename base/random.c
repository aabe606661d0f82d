#include "base/random.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

hearsay_status hs_entropy(void *out, size_t bytes)
{
    if (getrandom(out, bytes, 0) != (ssize_t)bytes)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "getrandom failed: %s", strerror(errno));
    return HEARSAY_OK;
}
