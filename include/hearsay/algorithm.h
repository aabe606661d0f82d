/* The interface for algorithms and compressors of your own. The built-in algorithms use it too.
 *
 * An algorithm is only mathematics: it never waits, allocates, reads a clock or touches a socket,
 * and all that it remembers is the state that it declares. A round is `send`, an exchange between
 * ranks, and `merge`, perhaps with further such phases. Hearsay calls the callbacks on ranges of
 * the model, in pieces of any size and on any thread. The vectors may be on a GPU, so work on them
 * only through the round's operations.
 *
 * Throughout, x is this rank's model as one flat vector, and a period is the training steps from
 * one round to the next.
 */
#ifndef HEARSAY_ALGORITHM_H
#define HEARSAY_ALGORITHM_H

#include <hearsay.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version tells a later release which layout of these structs a plug-in has, so that the
 * plug-in keeps loading. Set fields by name, since a later layout may have more. Version 2 has
 * only added fields, at the ends of the plan and the round. */
#define HEARSAY_PLUGIN_VERSION 2

enum { HEARSAY_MAX_OPTIONS = 8, HEARSAY_MAX_STATE = 4, HEARSAY_MAX_PHASES = 4 };
enum { HEARSAY_MAX_SCALARS = 4, HEARSAY_MAX_FACTORS = 8 };

/* ---- Options ---- */

typedef enum hearsay_option_type {
    HEARSAY_WHOLE,  /* an integer */
    HEARSAY_REAL,   /* a floating-point number */
    HEARSAY_SWITCH, /* a boolean, as 0 or 1 */
    HEARSAY_CHOICE  /* one of `choices`, as its index */
} hearsay_option_type;

/* One key of the experiment file. */
typedef struct hearsay_option {
    const char *key; /* "algorithm.name", or a compressor's "compression.name" */
    hearsay_option_type type;
    const char *range;          /* of a number, such as "(0, 1]" or "[1, inf)" */
    const char *const *choices; /* in lower case, ending in NULL */
    const char *fallback;       /* the default value, as it would be typed */
    const char *derived;        /* in place of a default: in words, how `declare` computes it */
    const char *help;
    bool local; /* may differ between ranks, and when a run resumes */
} hearsay_option;

/* ---- What an algorithm declares ---- */

typedef enum hearsay_exchange {
    HEARSAY_EXCHANGE_NONE,
    HEARSAY_EXCHANGE_SUM,        /* the vector that is sent becomes its sum over all ranks */
    HEARSAY_EXCHANGE_MEAN,       /* or its mean */
    HEARSAY_EXCHANGE_NEIGHBOURS, /* it goes to the neighbours on the graph */
    HEARSAY_EXCHANGE_COMPRESSED, /* as NEIGHBOURS, with what `send` compresses; on all of x */
    HEARSAY_EXCHANGE_SWAP,       /* as NEIGHBOURS, but with one neighbour, asynchronously */
    HEARSAY_EXCHANGE_EDGES,      /* each neighbour gets a vector of its own: see `edge` below */
    HEARSAY_EXCHANGE_GATHERED    /* what `send` compresses, on all of x, goes to every rank */
} hearsay_exchange;

/* What the algorithm requires of W, the mixing matrix of the graph's weights. */
typedef enum hearsay_graph {
    HEARSAY_GRAPH_BALANCED,  /* its rows and its columns sum to 1 */
    HEARSAY_GRAPH_SYMMETRIC, /* and it is symmetric, and the same in every round */
    HEARSAY_GRAPH_ANY,       /* only its columns sum to 1; a scalar can correct for that */
    HEARSAY_GRAPH_PAIRS,     /* seeded random pairs, whatever the experiment says */
    HEARSAY_GRAPH_TREE,      /* as SYMMETRIC, with no cycle; for HEARSAY_EXCHANGE_EDGES */
    /* As BALANCED, and it repeats; for HEARSAY_EXCHANGE_COMPRESSED. Each of the plan's `cycle`
     * graphs has its own copy of the state, and a callback gets the copy of its graph. */
    HEARSAY_GRAPH_CYCLE
} hearsay_graph;

/* For a sum or a mean: a reference vector that is identical on all ranks and close to the result.
 * Only the difference from it is then compressed. Before the first round, the "last result" is the
 * starting model. */
typedef enum hearsay_base {
    HEARSAY_BASE_NONE,
    HEARSAY_BASE_LAST_RESULT,
    HEARSAY_BASE_FIRST_STATE
} hearsay_base;

/* A float32 vector as long as the model. */
typedef struct hearsay_state {
    const char *name;
    bool starts_as_model; /* else as 0 */
    bool shared;          /* when the members change, every rank copies it from the lowest rank */
} hearsay_state;

enum { HEARSAY_X = -1 };

/* A number that each round mixes, s ← Ws, such as push-sum's weight. It is saved in checkpoints,
 * and goes back to its start on every rank that is repaired after a change of members. */
typedef struct hearsay_scalar {
    const char *name;
    double start;
} hearsay_scalar;

/* A thin matrix, of compression.rank columns, that goes with each matrix of the gradients. A left
 * factor has a row for each row of that matrix, and a right factor a row for each column. */
typedef enum hearsay_side { HEARSAY_LEFT = 1, HEARSAY_RIGHT } hearsay_side;

typedef struct hearsay_factor {
    hearsay_side side;
    const char *name;   /* NULL for scratch, which keeps nothing from one round to the next */
    bool starts_random; /* with orthonormal columns, the same on all ranks; else as 0 */
    bool shared;        /* as in hearsay_state */
} hearsay_factor;

struct hearsay_round;

/* A further part of a round, which begins when the part before it has merged all of the model. */
typedef struct hearsay_phase {
    /* An index of `state`, or by default HEARSAY_X. An initialiser must name it, or it is 0. */
    int travels;
    void (*send)(const struct hearsay_round *);  /* may be NULL */
    void (*merge)(const struct hearsay_round *); /* NULL ends the list of phases */
} hearsay_phase;

typedef struct hearsay_plan {
    /* Given to `declare`. */
    int ranks;
    /* In the order of `options`. A derived default is NaN, and `declare` must fill it in. */
    double option[HEARSAY_MAX_OPTIONS];
    double safe_gain; /* a consensus step (γ) that is safe with the chosen compressor */

    /* Filled in by `declare`. A field that it leaves alone keeps its default. */
    hearsay_state state[HEARSAY_MAX_STATE];
    hearsay_exchange exchange;
    /* The vector that is sent: an index of `state`, or by default HEARSAY_X, the model. */
    int travels;
    hearsay_base base;
    hearsay_graph graph;
    bool background; /* `merge` leaves x alone, so the exchange overlaps with the next period */
    /* Whether a round conserves sum(x), plus the first state under HEARSAY_EXCHANGE_SUM. The
     * simulator checks this. */
    bool conserves;
    int64_t gradient_steps; /* gradients are averaged in this many steps, from the first */

    /* If there is no exchange, `send` compresses the gradients at each of those steps. Then x is
     * the gradients, the state has their length, and they become the mean of the ranks' q. */
    double density;       /* the default of compression.density, unless 0 */
    int64_t denser_steps; /* warm-up steps, over which the density falls geometrically from 0.25 */

    /* Texts for messages to the user, or NULL. */
    const char *on_other_graphs; /* what would go wrong on a graph that `graph` rules out */
    const char *cannot_continue; /* why the run cannot go on after a change of members */
    /* If the settings are too aggressive to combine with overlap, or with compression, these
     * describe them, and Hearsay warns about that combination. */
    const char *too_bold_to_overlap, *too_bold_to_compress;

    /* To refuse the settings, write the reason, and set `refused` to the index of the option at
     * fault. */
    char refusal[256];
    int refused;

    /* In a run that can be joined, these let a change of members keep more than `repair` does. A
     * joiner starts with a copy of a member's state. */

    /* When ranks only join, the invariant holds again once `repair` has run on the joiners. */
    bool repairs_joiners_alone;
    /* NULL, or what takes the place of `repair` and of copying the shared state. It is called as a
     * `merge` with no x, after the state of index `rebuilt_from` has gone to the new neighbours,
     * uncompressed. It must leave that state alone, and may be called again for the same range. */
    void (*rebuild)(const struct hearsay_round *);
    int rebuilt_from;

    /* The later phases of a sum, a mean or an exchange with the neighbours. Each has the same
     * `exchange`. Those of a sum or a mean travel as float32, whatever the compression. */
    hearsay_phase then[HEARSAY_MAX_PHASES - 1];
    /* NULL, or what each step does to this rank's gradients, in hearsay_after_backward. It may
     * write `grad` and the state, and must leave x alone. The rounds must block. */
    void (*after_backward)(const struct hearsay_round *);
    /* After a change of members, state that starts as the model starts again from this rank's
     * present model, before the shared state is copied. */
    bool restarts;

    /* For an eager step, in which a rank's own term of a background mean stands in for that mean:
     * the index, not 0, of the state in which `send` leaves a copy of the term. Compression
     * replaces the copy by what the other ranks get. Such a plan takes fragments and any
     * compressor. A repair drops the copy and the mean, and averages the other state, and so does
     * retuning. */
    int own_term;

    /* These only bring about warnings. Those of the settings come at the start of a run and from
     * `hearsay check`, and the others once the run's numbers call for them. */

    char warning[256];    /* of the settings: a sentence that names the key to change */
    int64_t least_period; /* below which these settings may train badly */
    unsigned gains;       /* bit i is set if lowering option i steadies a run that diverges */
    /* Unless 0: the rule may be unstable if a symmetric W has an eigenvalue below this. */
    double least_eigenvalue;
    /* NULL, or the key of a momentum that takes the place of the optimiser's own. */
    const char *replaces_momentum;
    /* If the state is a momentum that is divided by lr, or under an `after_backward` by `lr_sum`:
     * its coefficient. Then NULL, or in the imperative what avoids the harm of a jump in lr. */
    double lr_momentum;
    const char *on_lr_jumps;

    /* For an exchange with the neighbours, compressed or not. */
    hearsay_scalar scalar[HEARSAY_MAX_SCALARS];

    /* With factors, `gradient_steps` and no exchange, the gradients' mean is a low-rank one. Each
     * phase averages the factor whose index is its `travels`, and the callbacks run once for each
     * matrix. There x starts as the gradient plus the round's `residual`. The last `merge` must
     * make it the mean, and no other callback may change anything but scratch factors. Tensors that
     * are no matrix, or too small, get a plain mean. */
    hearsay_factor factor[HEARSAY_MAX_FACTORS];

    int64_t default_period; /* of algorithm.period, unless 0 */

    /* Given to `declare`: after how many rounds the experiment's graph repeats. It is 1 for a fixed
     * graph, and 0 if each round's graph is drawn at random. */
    int cycle;
    /* In a compressed exchange, `compress` keeps the entries of a random mask that all ranks share,
     * and its base may be NULL. */
    bool masks;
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
    double lr;      /* this rank's, in its latest hearsay_after_update */
    int ranks;      /* the number of ranks still alive */
    int64_t number; /* of the period, from 0 */
    /* scalar[0]. If none is declared, this rank's entry of W…W·1, as in version 1. */
    double mass;

    /* Applies n mixes in order, in one pass over memory. */
    void (*mix)(const hearsay_round *, const hearsay_mix *, int n);

    /* In `merge`, on a graph: out += weight·(Wv − v), where v is the vector that was sent. If W is
     * balanced that is weight·Σ w_ij (v_j − v). Call it before you change v by other means. */
    void (*add_neighbours)(const hearsay_round *, float *out, float weight);

    /* For a compressed exchange. Every `send` calls `compress`, which makes q = C(v − base);
     * neither v nor base may be NULL. After that, `add_compressed` does out += weight·q. */
    void (*compress)(const hearsay_round *, const float *v, const float *base);
    void (*add_compressed)(const hearsay_round *, float *out, float weight);
    /* Sets out to 0 wherever `topk` or `tiled` has selected an entry for q. */
    void (*clear_compressed)(const hearsay_round *, float *out);

    /* This rank's place in the graph. Ranks are numbered from 0 among those alive. */
    int rank;
    int degree;            /* how many send to this rank in this round; 0 if there is no graph */
    const int *neighbours; /* their ranks */
    const float *weights;  /* and their w_ij */

    /* Under HEARSAY_EXCHANGE_EDGES there is a vector for each neighbour, in the same order. It
     * starts as 0, and again after a change of members. `send` fills it, the exchange replaces it
     * by what that neighbour has sent to this rank, and it keeps that until the next `send`.
     *
     * Under double_binary_tree the even entries of the edges belong to one tree and the odd entries
     * to the other, so `neighbours` and `weights` do not describe them. Entries that lead nowhere
     * become 0. */
    int edge_count;
    float *(*edge)(const hearsay_round *, int index);

    /* These are 0 unless the algorithm has an `after_backward`. In that callback, `grad` is the
     * gradient of x times `loss_scale`. In a round, `lr_sum` adds up this rank's rates since the
     * last round. */
    float *grad;
    double loss_scale, lr_sum;

    /* The declared scalars: before this round's mixing in a `send`, and otherwise after it. */
    const double *scalar;

    /* For an algorithm with factors: those of the matrix x. A mix takes factors too, if all its
     * operands are of one side. */
    float *factor[HEARSAY_MAX_FACTORS];
    float *residual; /* error feedback: what is left here is added to x in the next round */
    uint64_t seed;   /* the same on all ranks; it differs for each run.seed and step */
    /* out = matrix·in if out is a left factor and in a right one, or matrixᵀ·in the other way
     * round. The matrix is x, the residual or state. A BLAS computes this, so ranks may round
     * differently: average the result before it reaches x or anything shared. */
    void (*multiply)(const hearsay_round *, float *out, const float *matrix, const float *in);
    /* Gram-Schmidt on the columns. One that is zero or dependent becomes random, by the seed. */
    void (*orthonormalise)(const hearsay_round *, float *factor, uint64_t seed);
    /* out = base + weight·left·rightᵀ, where base may be NULL. */
    void (*add_outer)(const hearsay_round *, float *out, const float *base, float weight,
                      const float *left, const float *right);

    /* For a gathered exchange, whose method is by default `tiled`. In place of `compress`, `send`
     * may call this, with no NULL:  e ← decay·e + (v − base);  q = C(e);  e ← e − q.  e is state.
     * If a loss breaks the round, Hearsay undoes this call and nothing else of the `send`. So do
     * not change e, v or base after it. */
    void (*compress_with_feedback)(const hearsay_round *, float *e, float decay, const float *v,
                                   const float *base);
    /* In its `merge`: out += weight·g, where each entry of g is the mean over the ranks whose q has
     * that entry, or 0. */
    void (*add_gathered)(const hearsay_round *, float *out, float weight);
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
    /* Called again when the members change. It must then declare the same state, scalars, factors,
     * exchange, phases, base, graph and own term. */
    void (*declare)(hearsay_plan *);
    void (*send)(const hearsay_round *); /* `send`, `merge` and `repair` may be NULL */
    void (*merge)(const hearsay_round *);
    /* Restores the invariant after a change of members, perhaps in mid-round. By then the shared
     * state is identical on all ranks, and the scalars have started again. It must leave x
     * alone. */
    void (*repair)(const hearsay_round *);
} hearsay_algorithm;

/* ---- Compressors ---- */

/* A range of a vector that is compressed by itself. */
typedef struct hearsay_part {
    size_t count; /* not 0 */
    const double *option;
    double density; /* compression.density, if the compressor is `sparse` */
    uint64_t seed;  /* the sender's; it differs for each run.seed, rank, round and part */
} hearsay_part;

/* A compressor works on the host's memory. For a model on a GPU, Hearsay copies the data both
 * ways. */
typedef struct hearsay_compressor {
    int version; /* HEARSAY_PLUGIN_VERSION */
    const char *name, *summary;
    hearsay_option options[HEARSAY_MAX_OPTIONS]; /* each with a fallback */
    bool sparse;
    /* The size of a part's message, which must not depend on the values or the seed. */
    size_t (*bytes)(const hearsay_part *);
    /* v is finite. The message starts zeroed, and is aligned to 8 bytes. */
    void (*encode)(const hearsay_part *, const float *v, void *message);
    /* v starts zeroed. Returns false if the message is damaged, as by an index out of range. */
    bool (*decode)(const hearsay_part *, const void *message, float *v);
} hearsay_compressor;

/* ---- Registration ---- */

/* Call these before hearsay_open. A registration lasts for the life of the process, and the struct
 * is not copied. A plug-in replaces a built-in of the same name. */
hearsay_status hearsay_register_algorithm(const hearsay_algorithm *algorithm);
hearsay_status hearsay_register_compressor(const hearsay_compressor *compressor);

/* Or a shared object defines one of these, and algorithm.plugin or compression.plugin names it. */
extern const hearsay_algorithm hearsay_plugin_algorithm __attribute__((visibility("default")));
extern const hearsay_compressor hearsay_plugin_compressor __attribute__((visibility("default")));

#ifdef __cplusplus
}
#endif

#endif
