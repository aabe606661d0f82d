/* Open MPI's side of the suite `open_mpi`.
 *
 *     open-mpi SEED CASES
 *
 * Runs the integer cases of tests/support/random_collective.h with MPI's collectives. Each rank
 * writes its outcomes to the file mpi.RANK.
 */
#include "tests/support/random_collective.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int counts[MAX_MEMBERS], starts[MAX_MEMBERS];
} layout;

static MPI_Datatype type_of(const collective_case *d)
{
    return d->type == HEARSAY_BYTES   ? MPI_UINT8_T
           : d->type == HEARSAY_INT32 ? MPI_INT32_T
                                      : MPI_INT64_T;
}

static MPI_Op reduction_of(const collective_case *d)
{
    return d->reduction == HEARSAY_SUM ? MPI_SUM : d->reduction == HEARSAY_MIN ? MPI_MIN : MPI_MAX;
}

/* Sets the starts so that the parts are contiguous, and returns their total count. */
static int lay_out(layout *l, int members)
{
    int total = 0;
    for (int i = 0; i < members; total += l->counts[i++])
        l->starts[i] = total;
    return total;
}

/* Returns how many elements arrived in `result`. Receivers learn the counts from MPI. */
static int communicate(const collective_case *d, int member, MPI_Comm group, void *data,
                       void *result)
{
    MPI_Datatype type = type_of(d);
    int count = (int)given_count(d, member), arrived = 0;
    layout out = {0}, in = {0};
    for (int i = 0; i < d->members; i++)
        out.counts[i] = (int)(cut_at(d, member, i + 1) - cut_at(d, member, i));
    lay_out(&out, d->members);
    MPI_Status status;
    switch (d->operation) {
    case HEARSAY_ALLREDUCE:
        MPI_Allreduce(MPI_IN_PLACE, data, count, type, reduction_of(d), group);
        break;
    case HEARSAY_REDUCE:
        MPI_Reduce(member == d->root ? MPI_IN_PLACE : data, member == d->root ? data : NULL, count,
                   type, reduction_of(d), d->root, group);
        break;
    case HEARSAY_BROADCAST:
        MPI_Bcast(data, count, type, d->root, group);
        break;
    case HEARSAY_REDUCE_SCATTER:
        MPI_Reduce_scatter(data, result, out.counts, type, reduction_of(d), group);
        return out.counts[member];
    case HEARSAY_ALLGATHER:
        MPI_Allgather(&count, 1, MPI_INT, in.counts, 1, MPI_INT, group);
        arrived = lay_out(&in, d->members);
        MPI_Allgatherv(data, count, type, result, in.counts, in.starts, type, group);
        break;
    case HEARSAY_GATHER:
        MPI_Gather(&count, 1, MPI_INT, in.counts, 1, MPI_INT, d->root, group);
        arrived = lay_out(&in, d->members);
        MPI_Gatherv(data, count, type, result, in.counts, in.starts, type, d->root, group);
        break;
    case HEARSAY_SCATTER:
        MPI_Scatter(out.counts, 1, MPI_INT, &arrived, 1, MPI_INT, d->root, group);
        MPI_Scatterv(data, out.counts, out.starts, type, result, arrived, type, d->root, group);
        break;
    case HEARSAY_ALLTOALL:
        MPI_Alltoall(out.counts, 1, MPI_INT, in.counts, 1, MPI_INT, group);
        arrived = lay_out(&in, d->members);
        MPI_Alltoallv(data, out.counts, out.starts, type, result, in.counts, in.starts, type,
                      group);
        break;
    default:
        if (member == d->root) {
            MPI_Send(data, count, type, 1 - member, 0, group);
        } else {
            MPI_Recv(result, (int)d->count, type, d->root, 0, group, &status);
            MPI_Get_count(&status, type, &arrived);
        }
    }
    return arrived;
}

static void run(const collective_case *d, int rank)
{
    int member = member_of(d, rank);
    MPI_Comm group;
    MPI_Comm_split(MPI_COMM_WORLD, member < 0 ? MPI_UNDEFINED : 0, rank, &group);
    if (member < 0)
        return;
    void *data = given_data(d, member);
    void *result = zeroed_bytes((size_t)d->members * d->count * width_of(d->type));
    size_t arrived = (size_t)communicate(d, member, group, data, result);
    if (has_result(d, member))
        print_outcome(d, result, arrived);
    else
        print_outcome(d, data, given_count(d, member));
    free(data);
    free(result);
    MPI_Comm_free(&group);
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char path[32];
    snprintf(path, sizeof path, "mpi.%d", rank);
    if (argc != 3 || !freopen(path, "w", stdout))
        return 1;
    for (int i = 0; i < strtol(argv[2], NULL, 10); i++) {
        collective_case d = draw_integer_case(strtoull(argv[1], NULL, 10), i, size);
        run(&d, rank);
    }
    return MPI_Finalize();
}
