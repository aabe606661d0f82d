#include "tools/supervisor/signals.h"

#include "base/clock.h"

#include <math.h>
#include <unistd.h>

void hs_signals_open(hs_signals *s)
{
    sigfillset(&s->handled);
    sigprocmask(SIG_BLOCK, &s->handled, &s->original);
    signal(SIGCHLD, SIG_DFL);
    s->read_at = hs_now();
}

int hs_signals_wait(hs_signals *s, double seconds)
{
    siginfo_t info;
    int number = sigtimedwait(&s->handled, &info, &(struct timespec){0, (long)(seconds * 1e9)});
    if (number <= 0)
        return 0;
    /* A child's exit concerns only this process, as does the SIGPIPE of its own failed write. */
    bool is_own = info.si_code == SI_USER ? info.si_pid == getpid() : number == SIGCHLD;
    return is_own ? 0 : number;
}

double hs_signals_elapsed(hs_signals *s)
{
    double before = s->read_at;
    s->read_at = hs_now();
    return fmin(s->read_at - before, 1);
}
