/* A drill is one collective, drawn from a seed, so that each rank knows what every member gives.
 * This needs no library, and Open MPI's side of a comparison is built from it too.
 * Members go by their place in `ranks`.
 */
#pragma once

#include <hearsay/collectives.h>
#include <stdbool.h>

enum { MOST_MEMBERS = 9 };

typedef struct {
    uint64_t seed;
    hearsay_operation operation; /* HEARSAY_SEND stands for a send and its receive */
    hearsay_type type;
    hearsay_reduction reduction;
    int ranks[MOST_MEMBERS], members;
    int root;     /* a member; the sender of a send */
    size_t count; /* of elements or rows. Where counts may differ, the greatest */
    size_t row;
    bool is_even;    /* no `counts` are given, and all members give as much */
    bool has_extras; /* some floats are NaN, infinite or −0 */
} drill;

/* The operation goes by `number`, and so comes round in any dozen. */
drill draw_drill(uint64_t seed, int number, int size, bool is_large);

/* The same, among those that MPI has for integers. */
drill draw_integer_drill(uint64_t seed, int number, int size);

/* −1 for a rank that is not one. */
int member_of(const drill *, int rank);

size_t width_of(hearsay_type);
bool is_real(hearsay_type);
bool has_result(const drill *, int member);

/* In elements or rows. */
size_t given_count(const drill *, int member);

/* These two are for `free`. */
void *given_data(const drill *, int member);
int64_t *given_indices(const drill *, int member);

/* Where the part of a member's data that is for member `to` starts. `to` may be past the last. */
size_t cut_at(const drill *, int member, int to);

double weight_of(const drill *, int member, int from);

/* Prints a line by which two runs can be compared. */
void print_outcome(const drill *, const void *values, size_t count);

/* Zeroed, never NULL. */
void *room_for(size_t bytes);
