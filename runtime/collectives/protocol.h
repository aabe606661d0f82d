/* The records that the members of a named collective and the coordinator (coordinator.h) exchange
 * over the control stream. A member sends a request and is sent a response. While it waits it may
 * send queries, and is told the missing ranks.
 *
 * A member is known by its group rank: its index in the list of ranks that the program gave, lost
 * ranks included. */
#pragma once

#include "transport/control_stream.h"
#include "transport/membership/rank_map.h"

#include <hearsay/collectives.h>

typedef enum { HS_REQUEST, HS_QUERY, HS_RESPONSE, HS_MISSING_RANKS } hs_protocol_kind;

enum { HS_MAX_NAME_BYTES = 255, HS_OPERATIONS = HEARSAY_SPARSE_ALLREDUCE + 1 };

#define HS_MAX_ELEMENTS ((size_t)1 << 44)

/* All-reduces of up to HS_SMALL_BYTES are fused into batches of up to HS_FUSED_BYTES. */
enum { HS_SMALL_BYTES = 64 << 10, HS_FUSED_BYTES = 1 << 20 };

/* In a request, how many elements the sender has for that member. In a response, how many that
 * member has for the addressee. In a neighbour mean, a count of 1 instead asks for the data. */
typedef struct {
    uint64_t group_rank, count;
} hs_protocol_count;

/* A request says that a member has begun a collective. A query has the same layout, and asks which
 * members have not. Fields that the operation does not use are 0. After the struct come
 * `count_entries` counts in rising order of group rank, `member_count` ranks, and the name. */
typedef struct {
    uint8_t kind, operation, type, reduction;
    uint32_t id; /* the member's own, which the coordinator's answers quote */
    uint64_t count, row;
    uint64_t history; /* this group's collectives ordered before the latest loss */
    uint32_t root;    /* a group rank; for a send or a receive, the sender's */
    uint32_t count_entries;
    uint32_t member_count; /* 0 for all ranks */
    uint32_t name_bytes;
} hs_protocol_request;

/* Tells a member to run its request, after those of earlier responses. The counts that other
 * members have for this member follow. */
typedef struct {
    uint8_t kind;
    uint8_t is_fused; /* with the request of the next response */
    uint32_t id;
} hs_protocol_response;

enum { HS_MAX_MISSING_NAMED = 8 };

/* The answer to a query: how many members have not begun the collective, and the first few. */
typedef struct {
    uint8_t kind;
    uint32_t id;
    uint32_t count;
    uint32_t dense_ranks[HS_MAX_MISSING_NAMED];
} hs_protocol_missing;

static inline hs_protocol_count *hs_protocol_counts(const hs_protocol_request *m)
{
    return (hs_protocol_count *)(m + 1);
}

static inline int *hs_protocol_ranks(const hs_protocol_request *m)
{
    return (int *)(hs_protocol_counts(m) + m->count_entries);
}

static inline char *hs_protocol_name(const hs_protocol_request *m)
{
    return (char *)(hs_protocol_ranks(m) + m->member_count);
}

static inline size_t hs_protocol_request_bytes(const hs_protocol_request *m)
{
    return sizeof *m + m->count_entries * sizeof(hs_protocol_count) +
           m->member_count * sizeof(int) + m->name_bytes;
}

static inline int hs_protocol_rank_of(const hs_protocol_request *m, size_t group_rank)
{
    return m->member_count ? hs_protocol_ranks(m)[group_rank] : (int)group_rank;
}

/* Which fields of a hearsay_collective an operation uses. */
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
    char text[HS_MAX_NAME_BYTES + 48];
} hs_protocol_title;
hs_protocol_title hs_protocol_title_of(const hs_protocol_request *);

/* Returns the record as a request or a query in a job of so many ranks, or NULL if it is
 * damaged. */
const hs_protocol_request *hs_protocol_read_request(hs_control_record, int ranks);

/* Sets the error for a damaged record from that rank, and returns HEARSAY_ERROR_PEER. */
hearsay_status hs_protocol_reject(const hs_rank_map *, int dense_rank);
