/* A library that every process of the tests preloads, so that it starts sooner.
 *
 * The tests start thousands of short ranks. Each would spend 0.3 s in the start-up code of
 * libfabric and Criterion, preparing for hardware and servers that no test uses.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Whichever provider is wanted, libfabric's verbs provider reads the kernel's list of symbols
 * twice. */
FILE *fopen(const char *path, const char *mode)
{
    __typeof__(&fopen) real = (__typeof__(&fopen))dlsym(RTLD_NEXT, "fopen");
    return real(strcmp(path, "/proc/kallsyms") == 0 ? "/dev/null" : path, mode);
}

/* The libraries of PSM and PSM2, which libfabric links, each count the processor's cycles over a
 * sleep of 0.1 s. */
int usleep(useconds_t microseconds)
{
    __typeof__(&usleep) real = (__typeof__(&usleep))dlsym(RTLD_NEXT, "usleep");
    Dl_info caller;
    bool calibrates =
        microseconds > 1000 && dladdr(__builtin_return_address(0), &caller) &&
        (strstr(caller.dli_fname, "libinfinipath") || strstr(caller.dli_fname, "libpsm2"));
    return real(calibrates ? 1000 : microseconds);
}

/* Criterion links libgit2 to print differences, and libgit2 parses the system's certificates. */
int mbedtls_x509_crt_parse_file(void *chain, const char *path)
{
    return 0;
}
