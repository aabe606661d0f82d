/* Open MPI's all-reduce, timed as `hearsay bench` times ours: bench-mpi BYTES
 * It prints the median microseconds. It is spared the division that a mean needs. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TURNS = 101 };

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    int rank, size, count = (int)(strtol(argv[1], NULL, 10) / 4), repeats = count <= 4096 ? 32 : 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    float *x = calloc((size_t)count, sizeof *x);
    if (!x)
        return 1;
    double times[1 + MOST_TURNS], median;
    int turns = repeats > 1 ? MOST_TURNS : 9;
    for (int turn = 0; turn <= turns; turn++) {
        for (int i = 0; i < count; i++)
            x[i] = (float)rank;
        MPI_Barrier(MPI_COMM_WORLD);
        double began = MPI_Wtime();
        for (int i = 0; i < repeats; i++)
            MPI_Allreduce(MPI_IN_PLACE, x, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        times[turn] = (MPI_Wtime() - began) / repeats;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    qsort(times + 1, (size_t)turns, sizeof *times, ascending);
    MPI_Allreduce(&times[1 + turns / 2], &median, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%.2f\n", median / size * 1e6);
    free(x);
    return MPI_Finalize();
}
