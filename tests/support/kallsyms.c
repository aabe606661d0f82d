/* Hides /proc/kallsyms from the test program, by interposing fopen.
 *
 * Whichever provider is wanted, libfabric's verbs provider starts by reading that file twice. Over
 * a thousand short-lived ranks, the reads would take a third of the tests' time.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode)
{
    __typeof__(&fopen) real = (__typeof__(&fopen))dlsym(RTLD_NEXT, "fopen");
    return real(strcmp(path, "/proc/kallsyms") == 0 ? "/dev/null" : path, mode);
}
