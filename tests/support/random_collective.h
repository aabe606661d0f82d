/* Random test cases for the public collectives.
 *
 * A case is one collective whose size, type, reduction, root, members and data all follow from a
 * seed, so every rank can compute what each member contributes. This code does not link Hearsay, so
 * that tests/peers/open_mpi.c can use it too. `member` is always a group rank: an index in `ranks`.
 */
#pragma once

#include <hearsay/collectives.h>
#include <stdbool.h>

enum { MAX_MEMBERS = 9 };

typedef struct {
    uint64_t seed;
    hearsay_operation operation; /* HEARSAY_SEND stands for a send and its receive */
    hearsay_type type;
    hearsay_reduction reduction;
    int ranks[MAX_MEMBERS], members;
    int root;     /* a group rank; for a send, the sender */
    size_t count; /* of elements or rows. Where counts may differ, the greatest */
    size_t row;
    bool is_even;            /* all members contribute equally, and pass no `counts` */
    bool has_special_values; /* some floats are NaN, infinite or −0 */
} collective_case;

/* Draws a case. `number` selects the operation, so any twelve consecutive cases cover them all. */
collective_case draw_case(uint64_t seed, int number, int size, bool is_large);

/* Draws a case among the operations that MPI also has, on integer types. */
collective_case draw_integer_case(uint64_t seed, int number, int size);

/* Returns the group rank of `rank`, or −1 if it is not a member. */
int member_of(const collective_case *, int rank);

size_t width_of(hearsay_type);
bool is_float(hearsay_type);
bool has_result(const collective_case *, int member);

/* How much a member contributes, in elements or rows. */
size_t given_count(const collective_case *, int member);

/* These return a member's contribution, which the caller frees. */
void *given_data(const collective_case *, int member);
int64_t *given_indices(const collective_case *, int member);

/* Returns the offset of the part of a member's data that goes to member `to`. For `to` one past the
 * last member, that is the data's end. */
size_t cut_at(const collective_case *, int member, int to);

double weight_of(const collective_case *, int member, int from);

/* Prints a line by which two runs can be compared. */
void print_outcome(const collective_case *, const void *values, size_t count);

/* Allocates zeroed memory, and aborts on failure. */
void *zeroed_bytes(size_t bytes);
