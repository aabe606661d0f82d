/* What the members of a named collective and the matcher write to each other.
 *
 * A member is known by its index in the list of ranks that the program gave, lost ones included.
 */
#pragma once

#include "transport/control_stream.h"

#include <hearsay/collectives.h>

typedef enum { HS_JOIN, HS_ASK, HS_ORDER, HS_ABSENTEES } hs_letter_kind;

enum { HS_LONGEST_NAME = 255, HS_OPERATIONS = HEARSAY_SPARSE_ALLREDUCE + 1 };

#define HS_MOST_ELEMENTS ((size_t)1 << 44)

/* All-reduces up to the first size are fused, up to the second. */
enum { HS_SMALL_BYTES = 64 << 10, HS_FUSED_BYTES = 1 << 20 };

typedef struct {
    uint64_t member, count;
} hs_amount;

/* A member has begun a collective; or it asks who has not. Fields that the operation has no use for
 * are 0. After it come the amounts that it has for others, the members' ranks, and the name. */
typedef struct {
    uint8_t kind, operation, type, reduction;
    uint32_t ticket; /* by which the member knows it */
    uint64_t count, row;
    uint64_t history; /* of these members: the collectives ordered before the latest loss */
    uint32_t root;    /* for a send or a receive, the sender */
    uint32_t amount_count;
    uint32_t member_count; /* 0 for all ranks */
    uint32_t name_bytes;
} hs_join;

/* It is to run, after those ordered before. The amounts that others have for this member follow. */
typedef struct {
    uint8_t kind;
    uint8_t is_fused; /* with the next */
    uint32_t ticket;
} hs_order;

enum { HS_NAMED_ABSENTEES = 8 };

typedef struct {
    uint8_t kind;
    uint32_t ticket;
    uint32_t count;
    uint32_t dense_ranks[HS_NAMED_ABSENTEES];
} hs_absentees;

static inline hs_amount *hs_amounts_in(const hs_join *j)
{
    return (hs_amount *)(j + 1);
}

static inline int *hs_ranks_in(const hs_join *j)
{
    return (int *)(hs_amounts_in(j) + j->amount_count);
}

static inline char *hs_name_in(const hs_join *j)
{
    return (char *)(hs_ranks_in(j) + j->member_count);
}

static inline size_t hs_join_bytes(const hs_join *j)
{
    return sizeof *j + j->amount_count * sizeof(hs_amount) + j->member_count * sizeof(int) +
           j->name_bytes;
}

static inline int hs_rank_of_member(const hs_join *j, size_t member)
{
    return j->member_count ? hs_ranks_in(j)[member] : (int)member;
}

/* Which fields an operation uses. */
typedef struct {
    const char *name;
    bool reduces, has_root, has_result;
    bool counts_differ;
    bool gathers_all; /* every member gets every member's data */
} hs_operation;

extern const hs_operation hs_operations[HS_OPERATIONS];

static inline bool hs_is_between_two(int operation)
{
    return operation == HEARSAY_SEND || operation == HEARSAY_RECEIVE;
}

/* Such as "the all-reduce 'loss'". */
typedef struct {
    char text[HS_LONGEST_NAME + 48];
} hs_title;
hs_title hs_title_of(const hs_join *);

/* The letter as a join or an ask in a job of so many ranks, or NULL if it is damaged. */
const hs_join *hs_read_join(hs_control_record, int ranks);
