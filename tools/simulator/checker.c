#include "tools/simulator/checker.h"

#include "base/siphash.h"

#include <inttypes.h>
#include <math.h>

/* What the ranks have recorded for one half-step of one epoch. */
typedef struct hs_checker_entry {
    uint64_t epoch;
    int64_t half_step;
    int rank;            /* the first to arrive */
    uint64_t replicated; /* the hash of that rank's replicated state */
    double drift;        /* the change in the sum, over `reports` ranks so far */
    int reports;
} entry;

double hs_checker_weighted_sum(const float *x, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i] * (double)(1 + i % 7);
    return sum / (double)count;
}

static uint64_t hash_replicated(const hearsay_session *h)
{
    const hs_algorithm_state *a = &h->rounds.algorithm;
    const hearsay_plan *plan = &a->plan.declared;
    size_t bytes = a->whole.count * sizeof(float);
    uint64_t key[2] = {0, 0};
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        if (plan->state[i].shared && !h->config.uses_graph)
            key[0] = hs_siphash(key, a->whole.state[i], bytes);
    if (a->sent.keeps_base)
        key[0] = hs_siphash(key, a->sent.base, bytes);
    if (h->config.round == HS_ROUND_GRADIENTS && plan->gradient_steps > 0 &&
        h->position.called > h->rounds.resync_at)
        key[0] =
            hs_siphash(key, h->model.parameters.flat, h->model.parameters.count * sizeof(float));
    return key[0];
}

/* Three things change the sum by design. A compressed mean is rounded for good, a blend drops the
 * steps since its round began, and push-sum conserves a weighted sum instead. */
bool hs_checker_conserves(const hs_config *c, const hs_plan *plan)
{
    bool is_exact = c->uses_graph || (c->payload != HS_PAYLOAD_QUANTIZED &&
                                      c->payload != HS_PAYLOAD_GATHERED_MESSAGES);
    return plan->declared.conserves && is_exact && !c->blends && !plan->graph.needs_push_sum_weight;
}

static entry *find_entry(hs_checker *checker, const hearsay_session *h, uint64_t replicated)
{
    for (size_t i = checker->entry_count; i > 0; i--) {
        entry *e = &checker->entries[i - 1];
        if (e->epoch == h->epoch && e->half_step == h->position.called)
            return e;
    }
    if (hs_grow(&checker->entries, checker->entry_count, sizeof(entry), "the ledger") < 0)
        return NULL;
    entry *added = &checker->entries[checker->entry_count++];
    *added = (entry){h->epoch, h->position.called, h->launch.rank, replicated};
    return added;
}

static hearsay_status check_conservation(hs_checker *checker, entry *e, hs_checker_rank *a,
                                         const hearsay_session *h)
{
    const hearsay_round *whole = &h->rounds.algorithm.whole;
    int ranks = h->rank_map.count;
    bool has_anchor = h->config.plan.exchange == HEARSAY_EXCHANGE_SUM && whole->state[0];
    double anchor = has_anchor ? hs_checker_weighted_sum(whole->state[0], whole->count) : 0;
    if (a->epoch == h->epoch && isfinite(a->drift)) {
        e->drift += a->drift + (anchor - a->anchor) / ranks;
        e->reports++;
    }
    *a = (hs_checker_rank){h->epoch, 0, anchor};
    if (e->reports < ranks || !hs_checker_conserves(&h->config, &h->rounds.algorithm.plan))
        return HEARSAY_OK;
    checker->checks++;
    if (fabs(e->drift) <= 1e-6 * ranks)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "the round before step %" PRId64 " moved the ranks' sum by %g",
                   h->position.called / 2 + 1, e->drift);
}

hearsay_status hs_checker_check(hs_checker *checker, hs_checker_rank *a, hearsay_session *h)
{
    int64_t half_step = h->position.called + 1;
    bool launches = hs_rounds_next(&h->rounds, h->position.completed) == half_step &&
                    hs_rounds_begins_at(&h->rounds, half_step);
    /* The next round would wait for the stream too, and will report the failure if there is one. */
    if ((!launches && h->config.round != HS_ROUND_GRADIENTS) ||
        hs_engine_wait(h->engine, HS_ROUND_STREAM) < 0)
        return HEARSAY_OK;
    uint64_t replicated = hash_replicated(h);
    entry *e = find_entry(checker, h, replicated);
    if (!e)
        return HEARSAY_ERROR_SYSTEM;
    checker->checks += replicated != 0 && e->rank != h->launch.rank;
    if (e->replicated != replicated)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "ranks %d and %d differ in their replicated state before step %" PRId64,
                       e->rank, h->launch.rank, half_step / 2);
    return check_conservation(checker, e, a, h);
}
