/* One of Open MPI's collectives, filled, timed and checked as `hearsay bench` does ours:
 *
 *     bench-mpi allreduce|allgather|broadcast|alltoall BYTES,... SECONDS
 *
 * It prints the first three columns of the same table. */
#include "tools/bench/values.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TURNS = 101 };

typedef enum { ALLREDUCE, ALLGATHER, BROADCAST, ALLTOALL } operation;
static const char *const NAMES[] = {"allreduce", "allgather", "broadcast", "alltoall"};

typedef struct {
    operation operation;
    int rank, size;
    size_t count, share, copies;
    float *x, *result;
} trial;

static void run_copy(const trial *t, float *x)
{
    int count = (int)t->count, share = (int)t->share;
    if (t->operation == ALLREDUCE)
        MPI_Allreduce(MPI_IN_PLACE, x, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (t->operation == ALLGATHER)
        MPI_Allgather(x, share, MPI_FLOAT, t->result, share, MPI_FLOAT, MPI_COMM_WORLD);
    else if (t->operation == BROADCAST)
        MPI_Bcast(x, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    else
        MPI_Alltoall(x, share, MPI_FLOAT, t->result, share, MPI_FLOAT, MPI_COMM_WORLD);
    if (t->operation == BROADCAST)
        MPI_Barrier(MPI_COMM_WORLD);
}

static bool is_right(const trial *t, size_t turn)
{
    size_t all = t->count * t->copies, phase = turn + all - t->count;
    if (t->operation == ALLREDUCE)
        return hs_has_values(t->x, all, (hs_values){turn, (float)t->size, 0});
    if (t->operation == BROADCAST)
        return hs_has_values(t->x, all, hs_values_of(0, t->size, turn));
    phase += t->operation == ALLTOALL ? (size_t)t->rank * t->share : 0;
    bool right = true;
    for (int from = 0; from < t->size; from++)
        right &= hs_has_values(t->result + (size_t)from * t->share, t->share,
                               hs_values_of(from, t->size, phase));
    return right;
}

static double time_once(const trial *t, size_t turn)
{
    hs_put_values(t->x, t->count * t->copies, hs_values_of(t->rank, t->size, turn));
    for (int i = 0; i < HS_BARRIERS; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    for (size_t i = 0; i < t->copies; i++)
        run_copy(t, t->x + i * t->count);
    double seconds = (MPI_Wtime() - began) / (double)t->copies;
    MPI_Barrier(MPI_COMM_WORLD);
    if (!is_right(t, turn)) {
        fprintf(stderr, "%s gave a wrong result\n", NAMES[t->operation]);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return seconds;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_of(const trial *t, double seconds)
{
    double times[MAX_TURNS], began = MPI_Wtime();
    time_once(t, 0);
    double once = (MPI_Wtime() - began) / t->size;
    MPI_Allreduce(MPI_IN_PLACE, &once, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    int turns = (int)hs_max(3, hs_min((size_t)(seconds / once), MAX_TURNS)) | 1;
    for (int turn = 0; turn < turns; turn++)
        times[turn] = time_once(t, 1 + (size_t)turn);
    MPI_Allreduce(MPI_IN_PLACE, times, turns, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(times, (size_t)turns, sizeof *times, ascending);
    return times[turns / 2];
}

/* Parses a size such as 4096 or 16M, and moves `list` to the next. */
static size_t read_size(char **list)
{
    double size = strtod(*list, list);
    size *= **list == 'k' ? 1e3 : **list == 'M' ? 1e6 : **list == 'G' ? 1e9 : 1;
    *list += strcspn(*list, ",");
    *list += **list == ',';
    return (size_t)(size + 0.25);
}

int main(int argc, char **argv)
{
    trial t = {0};
    while (argc == 4 && t.operation < HS_COUNT(NAMES) && strcmp(NAMES[t.operation], argv[1]) != 0)
        t.operation++;
    if (argc != 4 || t.operation == HS_COUNT(NAMES))
        return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t.size);
    for (char *sizes = argv[2]; *sizes;) {
        t.count = read_size(&sizes) / sizeof(float);
        t.share = t.count / (size_t)t.size;
        t.copies = hs_repeats(t.count, false);
        t.x = calloc(t.count * t.copies + 1, sizeof(float));
        t.result = calloc(t.count + 1, sizeof(float));
        if (!t.x || !t.result)
            abort();
        double median = median_of(&t, strtod(argv[3], NULL));
        if (t.rank == 0)
            printf("| %s | %zu | %.2f |\n", argv[1], t.count * sizeof(float), median * 1e6);
        free(t.x);
        free(t.result);
    }
    return MPI_Finalize();
}
