/* What lies behind a hearsay_session. */
#pragma once

#include "runtime/meeting.h"
#include "runtime/metrics.h"
#include "runtime/rounds.h"

#include <sys/types.h>

/* Bits, so that a call can list the phases in which it is allowed. */
typedef enum {
    HS_ADDING = 1,
    HS_TRAINING = 2,
    HS_EVALUATING = 4,
    HS_FINISHED = 8,
    HS_ANY_PHASE = 15
} hs_phase;

struct hearsay_session {
    hs_phase phase;
    int64_t tick;       /* of the program's latest call; see rounds.h */
    int64_t served;     /* the tick up to which rounds have run: in the finish, beyond `tick` */
    int64_t next_round; /* the first tick after that with a round */
    double lr;          /* of the latest step */
    int64_t meetings;   /* that are over */
    hs_meeting meeting; /* the one under way */

    pid_t process;
    hs_logger logger;
    hs_launch launch;
    hs_config config;
    hs_ini unset; /* keys that the program asked for in vain */
    hs_network network;
    hs_engine *engine;
    hs_model model;
    hs_rounds rounds;
    hs_metrics metrics;
};

/* Fails unless there is a session and it is in one of `phases`. `call` is for the message. */
hearsay_status hs_check_call(const hearsay_session *, const char *call, int phases);

/* Runs `work` with the default rounding and with subnormals, which a host built with -Ofast turns
 * off. Any failure in it is the job's. */
hearsay_status hs_communicate(hearsay_session *, hearsay_status (*work)(hearsay_session *, void *),
                              void *detail);

/* Runs the next round. A rank that is `finished` only serves it. */
hearsay_status hs_play_round(hearsay_session *, bool finished);

/* Checks that the ranks have the same settings and tensors. */
hearsay_status hs_agree(hearsay_session *);
