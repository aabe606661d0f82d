/* The entry point for libFuzzer. HEARSAY_TEST_READER names the reader to fuzz. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static fuzz_function *reader;
    const char *name = reader ? NULL : getenv("HEARSAY_TEST_READER");
    if (name)
        reader = fuzz_find(name);
    if (!reader) {
        fputs("set HEARSAY_TEST_READER to the name of a folder in tests/fuzz/inputs\n", stderr);
        _Exit(2);
    }
    reader(data, size);
    return 0;
}
