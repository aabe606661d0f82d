#include "runtime/config/edge_weights.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Sums and repeats may be off by this much, as they are in a matrix that was printed from float32.
 */
static const double ROUNDING = 1e-6;

/* A self-loop only confirms what the other weights imply, so it may be rounded to two decimals. */
static const double LOOP_ROUNDING = 0.02;

static int by_arc(const void *left, const void *right)
{
    const hs_arc *a = left, *b = right;
    return a->from != b->from ? a->from - b->from : a->to - b->to;
}

static int by_arc_and_line(const void *left, const void *right)
{
    const hs_edge_entry *a = left, *b = right;
    return by_arc(a, b) ? by_arc(a, b) : a->line - b->line;
}

static hs_edge_entry *find_reverse(const hs_edge_list *list, hs_arc arc)
{
    return bsearch(&(hs_arc){arc.to, arc.from}, list->entries, list->entry_count,
                   sizeof *list->entries, by_arc);
}

/* ---- Resolving ---- */

static hearsay_status drop_repeats(hs_edge_list *list, const char *path)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->entry_count; i++) {
        hs_edge_entry e = list->entries[i], last = list->entries[kept - (kept > 0)];
        if (kept == 0 || by_arc(&last, &e) != 0)
            list->entries[kept++] = e;
        else if (fabs(last.weight - e.weight) > ROUNDING)
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "%s:%d: the edge of ranks %d and %d has the weight %g here, and %g on "
                           "line %d%s",
                           path, e.line, e.arc.from, e.arc.to, e.weight, last.weight, last.line,
                           e.is_reverse == last.is_reverse
                               ? ""
                               : ". For a weight in each direction, set topology.directed = yes, "
                                 "under push_sum");
    }
    list->entry_count = kept;
    return HEARSAY_OK;
}

/* `entries` are those of one sender. The line at fault is the last that adds to its sum. */
static hearsay_status check_sender(const hs_edge_entry *entries, size_t count, const char *path)
{
    const hs_edge_entry *loop = NULL;
    double given = 0;
    int rank = entries->arc.from, line = 0;
    for (const hs_edge_entry *e = entries; e < entries + count; e++) {
        loop = e->arc.to == rank ? e : loop;
        given += e->arc.to == rank ? 0 : e->weight;
        line = e->arc.to != rank && e->weight > 0 && e->line > line ? e->line : line;
    }
    if (given > 1 + ROUNDING)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s:%d: the weights of the edges from rank %d add up to %.7g, and a rank "
                       "cannot give more than 1: %s",
                       path, line, rank, given,
                       given < 1 + LOOP_ROUNDING
                           ? "if they were rounded, write them as 1/6 and so on"
                           : "scale all weights down");
    if (loop && fabs(loop->weight + given - 1) > LOOP_ROUNDING)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s:%d: rank %d keeps %g here, but the edges from it leave %g. A line "
                       "'i j w' gives rank j the share w of rank i's value",
                       path, loop->line, rank, loop->weight, fmax(0, 1 - given));
    return HEARSAY_OK;
}

hearsay_status hs_edge_weights_resolve(hs_edge_list *list, const char *path)
{
    if (list->entry_count == 0)
        return HEARSAY_OK;
    qsort(list->entries, list->entry_count, sizeof *list->entries, by_arc_and_line);
    HS_TRY(drop_repeats(list, path));
    hs_edge_entry *entries = list->entries, *end = entries + list->entry_count;
    for (hs_edge_entry *first = entries, *e = first; first < end; first = e) {
        while (e < end && e->arc.from == first->arc.from)
            e++;
        HS_TRY(check_sender(first, (size_t)(e - first), path));
    }
    /* Directions that differ only by rounding get the same bits, so that a round conserves sums. */
    for (hs_edge_entry *e = entries; e < end; e++) {
        const hs_edge_entry *reverse = find_reverse(list, e->arc);
        if (reverse && fabs(reverse->weight - e->weight) <= ROUNDING)
            e->weight = fmin(e->weight, reverse->weight);
    }
    HS_TRY(HS_ALLOCATE(list->arcs, list->entry_count, "edges"));
    HS_TRY(HS_ALLOCATE(list->weights, list->entry_count, "edges"));
    for (const hs_edge_entry *e = entries; e < end; e++) {
        if (e->weight > 0 && e->arc.from != e->arc.to) {
            list->arcs[list->count] = e->arc;
            list->weights[list->count++] = (float)e->weight;
        }
    }
    return HEARSAY_OK;
}

/* ---- What an algorithm needs ---- */

hearsay_status hs_edge_weights_check_symmetric(const hs_edge_list *list, const char *path,
                                               const char *reason)
{
    for (size_t i = 0; i < list->entry_count; i++) {
        const hs_edge_entry *e = &list->entries[i], *reverse = find_reverse(list, e->arc);
        if (!reverse && e->weight > 0)
            return hs_fail(HEARSAY_ERROR_CONFIG, "%s:%d: %d -> %d has no edge back, and %s", path,
                           e->line, e->arc.from, e->arc.to, reason);
        if (reverse && reverse->weight != e->weight)
            return hs_fail(
                HEARSAY_ERROR_CONFIG,
                "%s:%d: %d -> %d has the weight %g, but %d -> %d has %g on line %d, and %s", path,
                e->line, e->arc.from, e->arc.to, e->weight, e->arc.to, e->arc.from, reverse->weight,
                reverse->line, reason);
    }
    return HEARSAY_OK;
}

/* A rank that keeps a share has a cycle of length 1. */
hearsay_status hs_edge_weights_check_aperiodic(const hs_edge_list *list, const char *path,
                                               const hs_adjacency *out)
{
    for (int rank = 0; rank < out->ranks; rank++) {
        double given = 0;
        for (size_t i = out->starts[rank]; i < out->starts[rank + 1]; i++)
            given += list->weights[i];
        if (given < 1 - ROUNDING)
            return HEARSAY_OK;
    }
    int period, line = 0;
    HS_TRY(hs_adjacency_find_period(out, &period));
    for (size_t i = 0; i < list->entry_count; i++)
        line = list->entries[i].line > line ? list->entries[i].line : line;
    if (period == 1)
        return HEARSAY_OK;
    return hs_fail(
        HEARSAY_ERROR_CONFIG,
        "%s:%d: with this last edge no rank keeps a share of its own value, so the values "
        "would circle every %d rounds and the ranks would never agree: scale all weights "
        "down",
        path, line, period);
}
