/* What the members of a named collective and the matcher write to each other.
 *
 * A member is known by its index in the list of ranks that the program gave, lost ones included.
 */
#pragma once

#include "transport/control_stream.h"

#include <hearsay/collectives.h>

typedef enum { HS_REQUEST, HS_QUERY, HS_RESPONSE, HS_MISSING_RANKS } hs_protocol_kind;

enum { HS_LONGEST_NAME = 255, HS_OPERATIONS = HEARSAY_SPARSE_ALLREDUCE + 1 };

#define HS_MOST_ELEMENTS ((size_t)1 << 44)

/* All-reduces up to the first size are fused, up to the second. */
enum { HS_SMALL_BYTES = 64 << 10, HS_FUSED_BYTES = 1 << 20 };

typedef struct {
    uint64_t member, count;
} hs_protocol_count;

/* A member has begun a collective; or it asks who has not. Fields that the operation has no use for
 * are 0. After it come the amounts that it has for others, the members' ranks, and the name. */
typedef struct {
    uint8_t kind, operation, type, reduction;
    uint32_t id; /* by which the member knows it */
    uint64_t count, row;
    uint64_t history; /* of these members: the collectives ordered before the latest loss */
    uint32_t root;    /* for a send or a receive, the sender */
    uint32_t count_entries;
    uint32_t member_count; /* 0 for all ranks */
    uint32_t name_bytes;
} hs_protocol_request;

/* It is to run, after those ordered before. The amounts that others have for this member follow. */
typedef struct {
    uint8_t kind;
    uint8_t is_fused; /* with the next */
    uint32_t id;
} hs_protocol_response;

enum { HS_MOST_MISSING_NAMED = 8 };

typedef struct {
    uint8_t kind;
    uint32_t id;
    uint32_t count;
    uint32_t dense_ranks[HS_MOST_MISSING_NAMED];
} hs_protocol_missing;

static inline hs_protocol_count *hs_protocol_counts(const hs_protocol_request *j)
{
    return (hs_protocol_count *)(j + 1);
}

static inline int *hs_protocol_ranks(const hs_protocol_request *j)
{
    return (int *)(hs_protocol_counts(j) + j->count_entries);
}

static inline char *hs_protocol_name(const hs_protocol_request *j)
{
    return (char *)(hs_protocol_ranks(j) + j->member_count);
}

static inline size_t hs_protocol_request_bytes(const hs_protocol_request *j)
{
    return sizeof *j + j->count_entries * sizeof(hs_protocol_count) +
           j->member_count * sizeof(int) + j->name_bytes;
}

static inline int hs_protocol_rank_of(const hs_protocol_request *j, size_t member)
{
    return j->member_count ? hs_protocol_ranks(j)[member] : (int)member;
}

/* Which fields an operation uses. */
typedef struct {
    const char *name;
    bool reduces, has_root, has_result;
    bool counts_differ;
    bool gathers_all; /* every member gets every member's data */
} hs_operation;

extern const hs_operation hs_operations[HS_OPERATIONS];

static inline bool hs_protocol_is_point_to_point(int operation)
{
    return operation == HEARSAY_SEND || operation == HEARSAY_RECEIVE;
}

/* Such as "the all-reduce 'loss'". */
typedef struct {
    char text[HS_LONGEST_NAME + 48];
} hs_protocol_title;
hs_protocol_title hs_protocol_title_of(const hs_protocol_request *);

/* The letter as a join or an ask in a job of so many ranks, or NULL if it is damaged. */
const hs_protocol_request *hs_protocol_read_request(hs_control_record, int ranks);
