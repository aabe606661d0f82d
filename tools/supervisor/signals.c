#include "tools/supervisor/signals.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>

void hs_signals_open(hs_signals *s)
{
    static const int handled[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
    sigemptyset(&s->handled);
    for (size_t i = 0; i < HS_COUNT(handled); i++)
        sigaddset(&s->handled, handled[i]);
    /* SIGPIPE is blocked, so that a closed standard error cannot end this process before it has
     * cleaned up. */
    sigset_t blocked = s->handled;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, &s->original);
    signal(SIGCHLD, SIG_DFL);
    s->read_at = hs_now();
}

int hs_signals_wait(hs_signals *s, double seconds)
{
    int number = sigtimedwait(&s->handled, NULL, &(struct timespec){0, (long)(seconds * 1e9)});
    return number > 0 && number != SIGCHLD ? number : 0;
}

double hs_signals_elapsed(hs_signals *s)
{
    double before = s->read_at;
    s->read_at = hs_now();
    return fmin(s->read_at - before, 1);
}
