/* Implements kernel_stop of tests/devices/parity/support.h under Criterion. */
#include "tests/devices/parity/support.h"

void kernel_stop(bool failed, const char *why)
{
    if (failed)
        cr_assert_fail("%s", why);
    cr_skip_test("%s", why);
    abort();
}
