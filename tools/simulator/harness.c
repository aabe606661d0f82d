#include "tools/simulator/harness.h"

#include <stdlib.h>

enum { MOST_OF_OURS = 24 };

hearsay_status hs_harness_override(hs_harness *s, const char *format, ...)
{
    hs_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    hs_vappend(&text, format, arguments);
    va_end(arguments);
    s->overrides[s->override_count++] = text.data;
    return hs_text_status(&text);
}

hearsay_status hs_harness_open(hs_harness *s, hs_experiment e)
{
    static const char *const ours[] = {"run.output=",
                                       "run.dump=",
                                       "compression.tensors=",
                                       "compression.dense_below=0",
                                       "checkpoint.directory=",
                                       "run.threads=1",
                                       "faults.stall_timeout=1e9"};
    *s = (hs_harness){e};
    HS_TRY(hs_config_load(&s->config, e.path, e.override_count, e.overrides, e.ranks));
    s->overrides =
        hs_allocate((size_t)e.override_count + MOST_OF_OURS, sizeof(char *), "overrides");
    if (!s->overrides)
        return HEARSAY_ERROR_SYSTEM;
    for (int i = 0; i < e.override_count; i++)
        HS_TRY(hs_harness_override(s, "%s", e.overrides[i]));
    for (size_t i = 0; i < HS_COUNT(ours); i++)
        HS_TRY(hs_harness_override(s, "%s", ours[i]));
    return HEARSAY_OK;
}

hearsay_status hs_harness_run(hs_harness *s, const hs_sim_network_settings *network_settings,
                              void (*live)(void *, int), void *self, double limit)
{
    HS_TRY(hs_scheduler_open(&s->scheduler, s->experiment.ranks));
    HS_TRY(hs_sim_network_open(&s->network, s->scheduler, network_settings));
    return hs_scheduler_run(s->scheduler, live, self, limit);
}

hearsay_status hs_harness_open_session(hs_harness *s, int rank, hearsay_session **h)
{
    hs_network network = hs_sim_network_for_rank(s->network, rank);
    return hs_session_open_over(h, s->experiment.path, s->override_count, s->overrides, &network);
}

void hs_harness_close(hs_harness *s)
{
    hs_scheduler_close(s->scheduler);
    hs_sim_network_close(s->network);
    for (int i = 0; i < s->override_count; i++)
        free(s->overrides[i]);
    free(s->overrides);
    hs_config_free(&s->config);
}
