/* Algorithms and compressors of your own. The built-in algorithms use this interface too.
 *
 * An algorithm is only mathematics: it never waits, allocates, reads a clock or touches a socket,
 * and all that it remembers is the state that it declares. A round is `send`, an exchange, and
 * `merge`. Hearsay calls both on ranges of the model, in any pieces and on any thread. The vectors
 * may be on a GPU, so work on them only through the round's operations.
 */
#ifndef HEARSAY_ALGORITHM_H
#define HEARSAY_ALGORITHM_H

#include <hearsay.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It tells a later release which form of these structs a plug-in has, so that it goes on loading.
 * Set fields by name, since a later form may have more. */
#define HEARSAY_PLUGIN_VERSION 1

enum { HEARSAY_MAX_OPTIONS = 8, HEARSAY_MAX_STATE = 4 };

/* ---- Options ---- */

typedef enum hearsay_option_type {
    HEARSAY_WHOLE,
    HEARSAY_REAL,
    HEARSAY_SWITCH, /* 0 or 1 */
    HEARSAY_CHOICE  /* the index of a word */
} hearsay_option_type;

/* One key of the experiment file. */
typedef struct hearsay_option {
    const char *key; /* "algorithm.name", or a compressor's "compression.name" */
    hearsay_option_type type;
    const char *range;          /* of a number, such as "(0, 1]" or "[1, inf)" */
    const char *const *choices; /* in lower case, ending in NULL */
    const char *fallback;       /* the default, as it would be typed */
    const char *derived;        /* or, in words, how `declare` works it out */
    const char *help;
    bool local; /* ranks may differ in it, and so may a run that resumes */
} hearsay_option;

/* ---- What an algorithm declares ---- */

typedef enum hearsay_exchange {
    HEARSAY_EXCHANGE_NONE,
    HEARSAY_EXCHANGE_SUM,        /* the vector that travels becomes its sum over all ranks */
    HEARSAY_EXCHANGE_MEAN,       /* or its mean */
    HEARSAY_EXCHANGE_NEIGHBOURS, /* it goes to the neighbours on the graph */
    HEARSAY_EXCHANGE_COMPRESSED, /* what `send` compresses does; the range is the whole model */
    HEARSAY_EXCHANGE_SWAP        /* the same as NEIGHBOURS, with one of them and no waiting */
} hearsay_exchange;

/* What the algorithm needs of W, the matrix of the graph's weights. */
typedef enum hearsay_graph {
    HEARSAY_GRAPH_BALANCED,  /* its rows and its columns sum to 1 */
    HEARSAY_GRAPH_SYMMETRIC, /* and it is symmetric, and the same in every round */
    HEARSAY_GRAPH_ANY,       /* only its columns do, and the round's `mass` makes up for that */
    HEARSAY_GRAPH_PAIRS      /* seeded random pairs, whatever the experiment says */
} hearsay_graph;

/* What all ranks hold alike, and a sum or a mean is near. Only the difference is then compressed.
 * The first "last result" is the starting model. */
typedef enum hearsay_base {
    HEARSAY_BASE_NONE,
    HEARSAY_BASE_LAST_RESULT,
    HEARSAY_BASE_FIRST_STATE
} hearsay_base;

/* A float32 vector as long as the model. */
typedef struct hearsay_state {
    const char *name;
    bool starts_as_model; /* else as 0 */
    bool shared;          /* when the members change, all take the lowest one's */
} hearsay_state;

enum { HEARSAY_X = -1 };

typedef struct hearsay_plan {
    /* Given to `declare`. */
    int ranks;
    double option[HEARSAY_MAX_OPTIONS]; /* in your order; fill in a derived default, which is NaN */
    double safe_gain; /* a step towards the neighbours that the compressor can keep up with */

    /* Filled by `declare`. Whatever it leaves alone means the usual case. */
    hearsay_state state[HEARSAY_MAX_STATE];
    hearsay_exchange exchange;
    int travels; /* an index of `state`; at first HEARSAY_X, the model itself */
    hearsay_base base;
    hearsay_graph graph;
    bool background; /* `merge` leaves x alone, so the exchange runs behind the next period */
    bool conserves;  /* sum(x), with the first state under a sum; the simulator checks that */
    int64_t gradient_steps; /* gradients are averaged in this many steps, from the first */

    /* With no exchange, a `send` compresses the gradients at each of those steps: x is then the
     * gradients, the state is as long as they are, and they become the mean of the ranks' q. */
    double density;       /* its default, unless 0 */
    int64_t denser_steps; /* over which the density falls geometrically from 0.25 */

    /* Reasons for the user, or NULL. */
    const char *on_other_graphs; /* what would happen there */
    const char *cannot_continue; /* why it cannot go on with other ranks */
    const char *too_bold_to_overlap, *too_bold_to_compress; /* the settings that are: a warning */

    /* To refuse the settings, write the reason, and the index of the option to blame. */
    char refusal[256];
    int refused;
} hearsay_plan;

/* ---- A round ---- */

/* out = a·p + b·(q − r), rounded after each operation. A NULL p or r leaves that operand out.
 * `out` may be any of the inputs. With nothing but `out`, it becomes 0 whatever it held. */
typedef struct hearsay_mix {
    float *out;
    float a;
    const float *p;
    float b;
    const float *q, *r;
} hearsay_mix;

/* One range of a round. Every vector points at the range's first entry. */
typedef struct hearsay_round hearsay_round;
struct hearsay_round {
    size_t count;
    float *x; /* NULL in the `merge` of a background round */
    float *state[HEARSAY_MAX_STATE];
    const double *option;
    double lr;      /* this rank's latest */
    int ranks;      /* that are left */
    int64_t number; /* of the period, from 0 */
    double mass; /* this rank's entry of W…W·1: in `send` before this round, in `merge` after */

    /* Applies n mixes in order, in one pass over memory. */
    void (*mix)(const hearsay_round *, const hearsay_mix *, int n);

    /* In `merge`, on a graph: out += weight·(Wv − v), where v is what travelled. If W is balanced
     * that is weight·Σ w_ij (v_j − v). Call it before you change v by other means. */
    void (*add_neighbours)(const hearsay_round *, float *out, float weight);

    /* For a compressed exchange: every `send` makes q = C(v − base), of which neither is NULL;
     * after that, out += weight·q. */
    void (*compress)(const hearsay_round *, const float *v, const float *base);
    void (*add_compressed)(const hearsay_round *, float *out, float weight);
    /* And out = 0 wherever top-k has chosen an entry for q. */
    void (*clear_compressed)(const hearsay_round *, float *out);
};

/* HEARSAY_MIX(round, {out, a, p, b, q, r}, ...) */
#define HEARSAY_MIX(round, ...)                                                                    \
    do {                                                                                           \
        const hearsay_mix hearsay_mixes[] = {__VA_ARGS__};                                         \
        (round)->mix(round, hearsay_mixes, (int)(sizeof hearsay_mixes / sizeof *hearsay_mixes));   \
    } while (0)

typedef struct hearsay_algorithm {
    int version;      /* HEARSAY_PLUGIN_VERSION */
    const char *name; /* lower-case letters, digits and '_' */
    const char *summary;
    hearsay_option options[HEARSAY_MAX_OPTIONS];
    /* Called again when the members change, and must then declare the same state and exchange. */
    void (*declare)(hearsay_plan *);
    void (*send)(const hearsay_round *); /* any of these may be NULL */
    void (*merge)(const hearsay_round *);
    /* Restores the invariant when the members have changed, perhaps in mid-round. The shared state
     * is alike by then, and the mass is 1. It leaves x alone. */
    void (*repair)(const hearsay_round *);
} hearsay_algorithm;

/* ---- Compressors ---- */

/* A stretch of a vector that is compressed by itself. */
typedef struct hearsay_part {
    size_t count; /* not 0 */
    const double *option;
    double density; /* compression.density, if the compressor is `sparse` */
    uint64_t seed;  /* the sender's: another for each run.seed, rank, round and part */
} hearsay_part;

/* Plain C on the host's memory. For a model on a GPU, Hearsay copies to and fro. */
typedef struct hearsay_compressor {
    int version; /* HEARSAY_PLUGIN_VERSION */
    const char *name, *summary;
    hearsay_option options[HEARSAY_MAX_OPTIONS]; /* each with a fallback */
    bool sparse;
    size_t (*bytes)(const hearsay_part *); /* of its message, whatever the values and the seed */
    /* v is finite. The message starts zeroed, and is aligned to 8 bytes. */
    void (*encode)(const hearsay_part *, const float *v, void *message);
    /* v starts zeroed. Returns false if the message is damaged, as by an index out of range. */
    bool (*decode)(const hearsay_part *, const void *message, float *v);
} hearsay_compressor;

/* ---- Making them known ---- */

/* Before hearsay_open, for the rest of the process's life. The struct is not copied. A plug-in
 * takes the place of a built-in one of the same name. */
hearsay_status hearsay_register_algorithm(const hearsay_algorithm *algorithm);
hearsay_status hearsay_register_compressor(const hearsay_compressor *compressor);

/* Or a shared object defines one of these, and algorithm.plugin or compression.plugin names it. */
extern const hearsay_algorithm hearsay_plugin_algorithm __attribute__((visibility("default")));
extern const hearsay_compressor hearsay_plugin_compressor __attribute__((visibility("default")));

#ifdef __cplusplus
}
#endif

#endif
