/* An algorithm is only mathematics: it never waits, allocates, reads a clock or touches a socket.
 *
 * A round is `send`, an exchange, and `merge`. The engine calls both on ranges of the model, in
 * any pieces it likes, so that they overlap with the transfer of other ranges.
 */
#pragma once

#include "algorithms/compressor.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/option.h"

enum { HS_MAX_OPTIONS = 8, HS_MAX_STATE = 4 };

typedef enum {
    HS_NOTHING,
    HS_SUM,        /* the vector that travels becomes its sum over all ranks */
    HS_MEAN,       /* or its mean */
    HS_NEIGHBOURS, /* `merge` receives each neighbour's copy of it */
    HS_COMPRESSED, /* `merge` receives each neighbour's message; the range is the whole model */
} hs_exchange;

/* In hs_plan.travels: the model itself. */
enum { HS_X = -1 };

/* What all ranks hold alike, and the vector that travels is near. A narrow wire sends the
 * difference. The first "last result" is the starting model. */
typedef enum { HS_NO_BASE, HS_LAST_RESULT, HS_FIRST_STATE } hs_base;

/* A float32 vector as long as the model. */
typedef struct {
    const char *name;
    bool starts_as_model; /* else as 0 */
    bool shared;          /* when the members change, all take the lowest one's */
} hs_state;

typedef struct {
    /* Given to `declare`. Options are in the algorithm's own order; a derived default is NaN. */
    int ranks;
    const hs_compressor *compressor;
    double option[HS_MAX_OPTIONS];

    /* Filled by `declare`. */
    hs_state state[HS_MAX_STATE];
    hs_exchange exchange;
    int travels; /* HS_X or an index of `state` */
    hs_base base;
    bool background;        /* `merge` leaves x alone, so the exchange may run behind training */
    int64_t gradient_steps; /* gradients are averaged in this many steps, from the first */
    const char *too_bold;   /* for any overlap: the settings that are, or NULL */
    int refused;            /* on failure, the option to blame */
} hs_plan;

/* One range of a round. Every vector points at the range's first entry. */
typedef struct {
    size_t count;
    float *x;
    float *state[HS_MAX_STATE];
    const double *option;
    double lr;

    int degree;
    const float *weight;   /* w_ij of each neighbour */
    void *const *received; /* from each neighbour; `merge` may overwrite it */
    /* This rank's own, under HS_COMPRESSED. Under HS_NEIGHBOURS it is NULL unless the wire is
     * narrow, and then it and what is received are packets in this coding. */
    void *message;
    hs_coding coding;

    hs_device *device;
    const hs_compressor *compressor;
} hs_round;

typedef struct {
    const char *summary;
    hs_option options[HS_MAX_OPTIONS];
    hearsay_status (*declare)(hs_plan *);
    void (*send)(const hs_round *); /* any of these may be NULL */
    void (*merge)(const hs_round *);
    /* Restores the invariant when the members have changed, perhaps in mid-round. The plan has been
     * declared anew and the shared state is alike. It leaves x alone. */
    void (*repair)(const hs_round *);
} hs_algorithm;

/* In the same order, each ending in NULL. */
extern const hs_algorithm *const hs_algorithms[];
extern const char *const hs_algorithm_names[];

/* x ← x + Σ w_ij (x_j − x): gossip's merge, which also serves for statistics on a graph. */
void hs_average_neighbours(const hs_round *);

/* Applies mixes {out, a, p, b, q, r}, each out = a·p + b·(q − r), in one pass. */
#define HS_MIX(round, ...)                                                                         \
    do {                                                                                           \
        const hs_mix mixes[] = {__VA_ARGS__};                                                      \
        (round)->device->mix((round)->device, mixes, HS_COUNT(mixes), (round)->count);             \
    } while (0)
