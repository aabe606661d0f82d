/* Hearsay keeps the model replicas of a training program together, with little communication. The
 * program keeps its own loop, optimiser and memory, and an INI file chooses the algorithm.
 *
 *     hearsay_open(&h, "experiment.ini");
 *     hearsay_add_tensor(h, &(hearsay_tensor){.name = "w", .data = w, .grad = g, .count = n});
 *     hearsay_start(h);
 *     for (int64_t step = hearsay_steps_done(h); step < steps; step++) {
 *         forward_backward();
 *         hearsay_after_backward(h);
 *         optimizer_update(lr);
 *         hearsay_after_update(h, lr);
 *     }
 *     hearsay_finish(h);
 *     hearsay_close(h);
 *
 * One thread at a time may use a session. Hearsay touches the tensors only inside these calls or,
 * for tensors on a GPU, at the points in your stream where the calls are made. The exception is a
 * gradient that has been passed to hearsay_gradient_ready.
 */
#ifndef HEARSAY_H
#define HEARSAY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hearsay_session hearsay_session;

typedef enum hearsay_status {
    HEARSAY_OK = 0,
    HEARSAY_STOP = 1,            /* not an error: a checkpoint is saved, leave the loop */
    HEARSAY_ERROR_USAGE = -1,    /* a bad argument or a call out of order; the session goes on */
    HEARSAY_ERROR_CONFIG = -2,   /* the experiment file, an override or the launch environment */
    HEARSAY_ERROR_MISMATCH = -3, /* the ranks disagree on settings, tensors or calls */
    HEARSAY_ERROR_PEER = -4,     /* another rank is absent, dead, stalled or gone */
    HEARSAY_ERROR_SYSTEM = -5,   /* memory, files, the fabric or a device */
    HEARSAY_ERROR_POISON = -6,   /* a rank has a NaN or an Inf, which it did not send */
    HEARSAY_ERROR_CUT_SHORT = -7 /* a rank's loss aborted a collective; the session goes on */
} hearsay_status;

/* Returns the message of the latest call that failed on this thread. Never NULL. */
const char *hearsay_last_error(void);

/* ---- Opening and closing ---- */

/* Reads the experiment and connects to the other ranks. On failure *session is NULL. */
hearsay_status hearsay_open(hearsay_session **session, const char *path);

/* The same with `count` overrides of the form "section.key=value", such as the rest of argv. */
hearsay_status hearsay_open_with(hearsay_session **session, const char *path, int count,
                                 char *const *overrides);

/* Safe after any error, and with NULL. It does not touch the tensors. */
void hearsay_close(hearsay_session *session);

/* These four return -1 for NULL. */
int hearsay_rank(const hearsay_session *session);
int hearsay_size(const hearsay_session *session);
int64_t hearsay_steps_done(const hearsay_session *session);

/* Returns how many ranks are still alive, as far as this rank knows. Unless NULL, `ranks` receives
 * them in ascending order, and must have room for hearsay_size entries. The loss of a rank changes
 * neither the other ranks' numbers nor hearsay_size. */
int hearsay_alive(const hearsay_session *session, int *ranks);

/* ---- The model ---- */

typedef enum hearsay_type {
    HEARSAY_FLOAT32,
    HEARSAY_FLOAT16,
    HEARSAY_BFLOAT16,
    HEARSAY_BYTES, /* for state of any other type */

    /* For collectives, and not for tensors. */
    HEARSAY_FLOAT64,
    HEARSAY_INT32,
    HEARSAY_INT64
} hearsay_type;

typedef enum hearsay_kind {
    HEARSAY_PARAMETER, /* trained, and mixed by the algorithm */
    HEARSAY_STATISTIC, /* such as a batch-norm variance: averaged, never mixed */
    HEARSAY_STATE      /* per-rank, such as an optimiser's moment: only saved in checkpoints */
} hearsay_kind;

#define HEARSAY_MAX_DIMENSIONS 6

/* A zero field selects the default, so start from a zeroed struct. */
typedef struct hearsay_tensor {
    const char *name; /* unique; copied */
    void *data;   /* on the host or a GPU, at any alignment; valid until hearsay_finish returns */
    void *grad;   /* NULL, or of the same type, count and lifetime */
    size_t count; /* elements */
    hearsay_type type;
    hearsay_kind kind;
    size_t shape[HEARSAY_MAX_DIMENSIONS]; /* optional; ends at the first 0 */
    /* NULL, or the float32 master copy of 16-bit `data`. Hearsay then works on the master copy, and
     * only writes `data`, by rounding. */
    float *master;
    uint64_t reserved[7]; /* room for later fields; must be 0 */
} hearsay_tensor;

/* Call it before hearsay_start. Every rank adds the same tensors in the same order, except that
 * tensors of kind HEARSAY_STATE may differ. */
hearsay_status hearsay_add_tensor(hearsay_session *session, const hearsay_tensor *tensor);

/* ---- GPUs ---- */

/* Gives the number to pass to cudaSetDevice, so that ranks spread over the GPUs that they see.
 * If one rank calls it, all must, before hearsay_start. A rank that has no GPU gets
 * HEARSAY_ERROR_SYSTEM, and may go on with host tensors. */
hearsay_status hearsay_choose_gpu(hearsay_session *session, int *gpu);

/* Sets the cudaStream_t against which Hearsay orders its work on GPU tensors. The default is NULL,
 * the legacy default stream. */
hearsay_status hearsay_set_stream(hearsay_session *session, void *stream);

/* ---- Training ---- */

/* Checks that all ranks agree on settings and tensors. Then it loads the latest checkpoint or, if
 * there is none, copies rank 0's weights to every rank. */
hearsay_status hearsay_start(hearsay_session *session);

/* Optional, during the backward pass: says that this tensor's gradient is final for the step, so
 * that sending it can overlap with the rest of the pass. Do not touch the gradient until
 * hearsay_after_backward or hearsay_close has returned. Gradients are sent in the reverse of the
 * order in which their tensors were added. */
hearsay_status hearsay_gradient_ready(hearsay_session *session, const char *name);

/* Call it once a step, when the gradients are complete. Algorithms on gradients act here. */
hearsay_status hearsay_after_backward(hearsay_session *session);

/* Call it once a step, after the optimiser has applied the learning rate `lr`. Algorithms on the
 * model act here. */
hearsay_status hearsay_after_update(hearsay_session *session, double lr);

/* Takes part in the other ranks' remaining rounds until every rank has called it, and then gives
 * every rank the same model. */
hearsay_status hearsay_finish(hearsay_session *session);

/* Asks all ranks to save a checkpoint at one step, soon, and to return HEARSAY_STOP from
 * hearsay_after_update or hearsay_finish. It is safe in a signal handler and on any thread, until
 * hearsay_close. Under async_gossip, a rank that is far behind saves at an earlier step. */
void hearsay_request_stop(hearsay_session *session);

/* ---- Looking at the run ----
 * Every rank that is still training makes these calls, between the same two rounds.
 */

/* Puts the mean of the ranks' models in the tensors, until hearsay_end_evaluation restores this
 * rank's own model. The two calls change no bit of the training. */
hearsay_status hearsay_begin_evaluation(hearsay_session *session);
hearsay_status hearsay_end_evaluation(hearsay_session *session);

/* Replaces each value by its mean over the ranks that call. All get the same bits. */
hearsay_status hearsay_average(hearsay_session *session, double *values, size_t count);

/* Adds a scalar to this rank's metrics, if run.output is set. It involves no other rank. */
hearsay_status hearsay_log(hearsay_session *session, const char *name, double value);

/* ---- Reading the experiment ----
 * `key` is "section.key". If it is not set, *value keeps what it held: your default.
 */

hearsay_status hearsay_get_int(hearsay_session *session, const char *key, int64_t *value);
hearsay_status hearsay_get_double(hearsay_session *session, const char *key, double *value);
hearsay_status hearsay_get_bool(hearsay_session *session, const char *key, int *value);
/* The string lives until hearsay_close. */
hearsay_status hearsay_get_string(hearsay_session *session, const char *key, const char **value);
/* As hearsay_get_string, for a file or a folder: ~, $NAME and ${NAME} are expanded, and a relative
 * path is joined to the working directory that hearsay_open saw. */
hearsay_status hearsay_get_path(hearsay_session *session, const char *key, const char **value);

/* Fails if `section` sets a key that the program has not asked for, which is how a typo shows. */
hearsay_status hearsay_check_section(hearsay_session *session, const char *section);

#ifdef __cplusplus
}
#endif

#endif
