/* Whichever provider is wanted, libfabric's verbs provider starts by reading the kernel's list of
 * symbols twice. Over a thousand short ranks that is a third of the tests' time, so they hide it.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode)
{
    __typeof__(&fopen) real = (__typeof__(&fopen))dlsym(RTLD_NEXT, "fopen");
    return real(strcmp(path, "/proc/kallsyms") == 0 ? "/dev/null" : path, mode);
}
