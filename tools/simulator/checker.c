#include "tools/simulator/checker.h"

#include "base/siphash.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct hs_checker_entry {
    uint64_t epoch;
    int64_t half_step;
    int rank;
    uint64_t replicated; /* that rank's hash */
    double moved;
    int movers;
    struct hs_checker_entry *next;
} page;

void hs_checker_close(hs_checker *l)
{
    for (page *p = l->pages, *next; p; p = next) {
        next = p->next;
        free(p);
    }
}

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

/* The result of a mean that is not exact is rounded for good, a blend drops the steps since its
 * round began, and with a mass it is another sum that stays. */
bool hs_checker_conserves(const hs_config *c, const hs_plan *plan)
{
    bool is_exact = c->uses_graph || (c->payload != HS_PAYLOAD_QUANTIZED &&
                                      c->payload != HS_PAYLOAD_GATHERED_MESSAGES);
    return plan->declared.conserves && is_exact && !c->blends && !plan->graph.needs_push_sum_weight;
}

static page *page_for(hs_checker *l, const hearsay_session *h, uint64_t replicated)
{
    for (page *p = l->pages; p; p = p->next)
        if (p->epoch == h->epoch && p->half_step == h->position.called)
            return p;
    page *p = hs_allocate(1, sizeof *p, "the ledger");
    if (p) {
        *p = (page){h->epoch, h->position.called, h->launch.rank, replicated, .next = l->pages};
        l->pages = p;
    }
    return p;
}

static hearsay_status enter_movement(hs_checker *l, page *p, hs_checker_rank *a,
                                     const hearsay_session *h)
{
    const hearsay_round *whole = &h->rounds.algorithm.whole;
    int ranks = h->rank_map.count;
    bool has_anchor = h->config.plan.exchange == HEARSAY_EXCHANGE_SUM && whole->state[0];
    double anchor = has_anchor ? hs_checker_weighted_sum(whole->state[0], whole->count) : 0;
    if (a->epoch == h->epoch && isfinite(a->moved)) {
        p->moved += a->moved + (anchor - a->anchor) / ranks;
        p->movers++;
    }
    *a = (hs_checker_rank){h->epoch, 0, anchor};
    if (p->movers < ranks || !hs_checker_conserves(&h->config, &h->rounds.algorithm.plan))
        return HEARSAY_OK;
    l->checks++;
    if (fabs(p->moved) <= 1e-6 * ranks)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "the round before step %" PRId64 " moved the ranks' sum by %g",
                   h->position.called / 2 + 1, p->moved);
}

hearsay_status hs_checker_check(hs_checker *l, hs_checker_rank *a, hearsay_session *h)
{
    int64_t half_step = h->position.called + 1;
    bool departs = hs_rounds_next(&h->rounds, h->position.completed) == half_step &&
                   hs_rounds_begins_at(&h->rounds, half_step);
    /* The round would wait for this too. If it fails, so will that. */
    if ((!departs && h->config.round != HS_ROUND_GRADIENTS) ||
        hs_engine_wait(h->engine, HS_ROUND_STREAM) < 0)
        return HEARSAY_OK;
    uint64_t replicated = hash_replicated(h);
    page *p = page_for(l, h, replicated);
    if (!p)
        return HEARSAY_ERROR_SYSTEM;
    l->checks += replicated != 0 && p->rank != h->launch.rank;
    if (p->replicated != replicated)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "ranks %d and %d differ in their replicated state before step %" PRId64,
                       p->rank, h->launch.rank, half_step / 2);
    return enter_movement(l, p, a, h);
}
