#include "tools/supervisor/run_state.h"

#include "tools/report/text_file.h"
#include "tools/supervisor/process.h"
#include "transport/bootstrap/launch.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

hs_run_state *hs_run_state_open(double grace, bool is_slurm_job, const char *directory)
{
    static hs_run_state run;
    run.grace = grace;
    run.is_slurm_job = run.may_continue = is_slurm_job;
    run.over_at = INFINITY;
    const char *given = hs_launch_outcome_file();
    run.outcome_file = hs_path_absolute(given ? given : hs_path_of("%s/outcome", directory).text);
    setenv("HEARSAY_OUTCOME", run.outcome_file.text, 1);
    setenv("HEARSAY_SUPERVISED_OUTCOME", run.outcome_file.text, 1);
    setenv("HEARSAY_SUPERVISED_JOB", hs_process_variable("SLURM_JOB_ID", "none"), 1);
    return &run;
}

/* Sets the flag, and returns whether that changed it. */
static bool set(bool *flag)
{
    bool was_set = *flag;
    *flag = true;
    return !was_set;
}

bool hs_run_state_add(hs_run_state *run, hs_notice notice)
{
    hs_rank_state *rank = &run->ranks[notice.rank];
    switch (notice.kind) {
    case HS_NOTICE_OPENED:
        if (!set(&run->has_opened) && notice.value <= run->recovery_seconds)
            return false;
        run->recovery_seconds = notice.value;
        return true;
    case HS_NOTICE_LOST:
        return set(&rank->is_lost);
    case HS_NOTICE_SAVED:
        return set(&run->has_saved);
    case HS_NOTICE_SIZE:
        if (run->size > 0 || notice.value > HS_MAX_RANKS)
            return false;
        run->size = notice.value;
        return true;
    case HS_NOTICE_EXITED:
    case HS_NOTICE_EXITED_LATE:
        if (!set(&rank->has_exited))
            return false;
        rank->exited_late = notice.kind == HS_NOTICE_EXITED_LATE;
        rank->how = notice.value;
        rank->time = notice.time;
        if (rank->how != 0 && !(rank->exited_late && run->is_slurm_job)) {
            run->failures++;
            run->failed_at = run->now;
        }
        return true;
    default:
        return false;
    }
}

void hs_run_state_visit(void *run, hs_notice notice)
{
    hs_run_state_add(run, notice);
}

/* ---- The outcome ---- */

typedef struct {
    bool exists, is_stop, has_losses;
} outcome;

static outcome read_outcome(const hs_run_state *run)
{
    hs_path copy = run->outcome_file;
    hs_refresh_folder(dirname(copy.text));
    hs_text text = {0};
    hs_text_file_read(run->outcome_file.text, &text);
    const char *line = hs_text_string(&text), *space = strchr(line, ' ');
    outcome o = {space != NULL, strncmp(line, "stopped ", 8) == 0, space && space[1] != '0'};
    hs_text_free(&text);
    return o;
}

bool hs_run_state_has_stopped(const hs_run_state *run)
{
    return read_outcome(run).is_stop;
}

/* ---- Is the run over? ---- */

/* A rank that saw the end of the run was a member to the last, whatever a slower rank made of its
 * exit. */
static bool is_member(const hs_rank_state *rank)
{
    return !rank->is_lost || rank->exited_late;
}

bool hs_run_state_members_have_exited(const hs_run_state *run)
{
    for (const hs_rank_state *r = run->ranks; r < run->ranks + run->size; r++)
        if (is_member(r) && !r->has_exited)
            return false;
    return run->size > 0;
}

/* Survivors exclude a failed rank in a bounded time. If they have not, too many are frozen. */
static bool recovery_has_failed(const hs_run_state *run)
{
    if (!run->has_opened || run->now <= run->failed_at + run->recovery_seconds)
        return false;
    for (const hs_rank_state *r = run->ranks; r < run->ranks + run->size; r++)
        if (r->how != 0 && !r->is_lost && !r->exited_late)
            return !read_outcome(run).exists;
    return false;
}

bool hs_run_state_has_failed(const hs_run_state *run)
{
    if (run->failures == 0 || run->size == 0)
        return false;
    bool continues = run->has_opened ? run->recovery_seconds > 0 : run->may_continue;
    return !continues || 2 * run->failures >= run->size || recovery_has_failed(run);
}

void hs_run_state_advance(hs_run_state *run, double seconds)
{
    run->now += seconds;
    if (isinf(run->over_at) &&
        (hs_run_state_has_failed(run) || hs_run_state_members_have_exited(run)))
        run->over_at = run->now;
}

double hs_run_state_overdue(const hs_run_state *run)
{
    return run->now - run->over_at - run->grace;
}

/* ---- The exit status ---- */

static const hs_rank_state *first_failure(const hs_run_state *run, bool of_members)
{
    const hs_rank_state *first = NULL;
    for (const hs_rank_state *r = run->ranks; r < run->ranks + run->size; r++)
        if (r->how != 0 && (!of_members || is_member(r)) && (!first || r->time < first->time))
            first = r;
    return first;
}

int hs_run_state_exit_status(const hs_run_state *run, int if_unknown)
{
    outcome o = read_outcome(run);
    /* Silent ranks do not say who was lost, so any minority may have been. */
    if (!run->has_opened && o.has_losses && !hs_run_state_has_failed(run))
        return 0;
    const hs_rank_state *first = first_failure(run, true);
    if (!first)
        return hs_run_state_members_have_exited(run) ? 0 : if_unknown;
    /* If the run did not reach its end, an earlier loss is the likelier cause. */
    return hs_process_status((o.exists ? first : first_failure(run, false))->how);
}
