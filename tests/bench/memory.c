/* The memory that Hearsay holds for a contiguous model, from how resident memory grows with it.
 *
 *     hearsay run -n 4 -- bench-memory SMALL LARGE
 */
#include "algorithms/registry.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(hearsay_status status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", hearsay_last_error());
        exit(1);
    }
}

static double status_bytes(const char *field)
{
    char line[256];
    double kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kilobytes = strtod(line + strlen(field), NULL);
    if (status)
        fclose(status);
    return kilobytes * 1024;
}

/* Measures private memory only, to leave out libfabric's shared queues. */
static double held(const char *name, float *x, float *grad, size_t count, int *rank)
{
    char algorithm[64];
    snprintf(algorithm, sizeof algorithm, "algorithm.name=%s", name);
    hearsay_session *h;
    check(hearsay_open_with(&h, "/dev/null", 2, (char *[]){algorithm, "run.log=quiet"}));
    *rank = hearsay_rank(h);
    double before = status_bytes("RssAnon:");
    check(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, grad, count}));
    check(hearsay_start(h));
    for (size_t step = 0; step < 2; step++) {
        for (size_t i = 0; i < count; i++)
            x[i] += (float)((i * 7919 + step) % 10007);
        check(hearsay_after_backward(h));
        check(hearsay_after_update(h, 0.1));
    }
    check(hearsay_finish(h));
    double after = status_bytes("RssAnon:");
    hearsay_close(h);
    return after - before;
}

int main(int argc, char **argv)
{
    size_t small = argc > 2 ? strtoul(argv[1], NULL, 10) : 5000000;
    size_t large = argc > 2 ? strtoul(argv[2], NULL, 10) : 25000000;
    mallopt(M_MMAP_THRESHOLD, 64 << 10); /* so that what is freed is given back */
    float *x = malloc(2 * large * sizeof *x);
    if (!x)
        return 1;
    memset(x, 1, 2 * large * sizeof *x);
    for (const hearsay_algorithm *const *a = hs_algorithms; *a; a++) {
        const char *name = (*a)->name;
        int rank;
        double less = held(name, x, x + large, small, &rank);
        double more = held(name, x, x + large, large, &rank);
        double each = (more - less) / (double)(large - small);
        if (rank == 0 && a == hs_algorithms)
            printf("| Algorithm | Bytes for each parameter | MB besides |\n| --- | --- | --- |\n");
        if (rank == 0)
            printf("| `%s` | %.2f | %.1f |\n", name, round(each * 100) / 100 + 0.0,
                   (more - each * (double)large) / 1e6);
    }
    free(x);
    return 0;
}
