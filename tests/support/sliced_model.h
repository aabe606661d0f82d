/* A test training program that runs its replicas itself (topology.external), and may cut its
 * tensors into slices. A gradient depends on the replica and not on the rank, as if the program had
 * averaged it. So however a replica is cut, it computes the bits of one plain rank. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

typedef enum {
    UNCUT,    /* every rank holds the whole model, as under DDP */
    CUT,      /* unevenly, by rows, columns and flattened ranges; some tensors stay common */
    HYBRID,   /* the same, but among half of the ranks, whose twins are the other half */
    LOPSIDED, /* all parameters are cut, and the replica's first rank gets nothing of them */
    CUTS
} cutting;

typedef struct {
    cutting cut;
    mirror_mode mode;
    bool marks;     /* it calls hearsay_gradient_ready */
    bool is_unsync; /* it has forgotten to average: gradients depend on the rank */
    void (*edit)(hearsay_tensor *, hearsay_whole *, int rank); /* before a slice is added */
} sliced_options;

enum { SLICED_TENSORS = 11, SLICED_ENTRIES = 3400 };

typedef struct {
    hearsay_session *h;
    sliced_options plan;
    mirror mirror;
    hearsay_tensor tensors[SLICED_TENSORS]; /* with their addresses in `mirror.host` */
    size_t *places[SLICED_TENSORS];         /* each entry's index among the whole model's */
    float velocity[SLICED_ENTRIES];
    int replica;
} sliced;

/* The whole tensors, which lie end to end in a `whole_model`. The list ends with no name. */
extern const hearsay_tensor sliced_wholes[SLICED_TENSORS + 1];

/* Entries that a rank does not hold are NaN. */
typedef struct {
    float entries[SLICED_ENTRIES];
} whole_model;

/* Adds the tensors, with values that differ between replicas, but does not start. */
sliced *open_sliced(hearsay_session *, sliced_options);
sliced *start_sliced(hearsay_session *, sliced_options);

void run_sliced_backward(sliced *);

/* The backward pass, and the rest of a step. */
hearsay_status step_sliced(sliced *);

/* Trains until `steps` steps are done in total. */
void run_sliced(sliced *, int64_t steps);

whole_model held_by(const sliced *);

/* The greatest difference in the entries that both hold. */
double distance_between(const whole_model *, const whole_model *);

/* Closes the session too. */
void close_sliced(sliced *);
