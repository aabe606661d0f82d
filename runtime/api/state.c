/* The public calls for state that comes and goes during a run. hearsay_add_tensor is in session.c.
 */
#include "runtime/lifecycle/session.h"

hearsay_status hearsay_remove_tensor(hearsay_session *h, const char *name)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE));
    return hs_late_state_remove(&h->writer.late_state, &h->model, __func__, name);
}

hearsay_status hearsay_saved_count(hearsay_session *h, const char *name, int64_t *count)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE & ~HS_ADDING));
    if (!name || !count)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s needs a name, and a place for the count", __func__);
    const hs_saved_state *state = hs_late_state_find(&h->writer.late_state, name);
    *count = state ? (int64_t)state->entry.count : -1;
    return HEARSAY_OK;
}
