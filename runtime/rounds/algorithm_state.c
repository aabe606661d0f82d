#include "runtime/rounds/algorithm_state.h"

#include "base/random.h"
#include "runtime/config/topology.h"
#include "runtime/rounds/factor_ops.h"

/* ---- The callbacks ---- */

/* A scattered x is flattened by the dense collective that makes the callback. A compressed exchange
 * has all of x at once, so there the operations themselves work piece by piece. */
static hs_piece piece_of(const hs_algorithm_state *a, const hs_dense *sent, hs_range range)
{
    if (!a->scattered)
        return (hs_piece){range, a->whole.x + range.first};
    return (hs_piece){range, a->compressor ? hs_pieces_operand(a->scattered, range.first)
                                           : sent->piece.entries};
}

static hs_round_view view_of(hs_algorithm_state *a, hs_piece x)
{
    hs_range range = x.range;
    hs_round_view view = hs_round_view_on(a->sent.device, &a->misuse);
    hearsay_round *round = &view.round;
    round->count = range.count;
    round->x = x.entries;
    for (int i = 0; i < HEARSAY_MAX_STATE && a->whole.state[i]; i++)
        round->state[i] = a->whole.state[i] + range.first;
    round->option = a->plan.declared.option;
    round->lr = a->whole.lr;
    round->ranks = a->rank_map->count;
    round->number = a->whole.number;
    hs_scalars_show(round, a->scalars.after);
    hs_factor_ops_set(round);
    round->lr_sum = a->whole.lr_sum;
    round->rank = a->rank_map->dense_rank;
    round->degree = a->is_pairwise ? 0 : a->links.degree;
    round->neighbours = a->links.senders;
    round->weights = a->links.weights;
    round->edge_count = a->edge_count;
    view.edges = a->edges ? a->edges + range.first : NULL;
    view.edge_stride = a->whole.count;
    return view;
}

hs_round_view hs_algorithm_view(hs_algorithm_state *a)
{
    return view_of(a, (hs_piece){{0, a->whole.count}, a->whole.x});
}

static hs_round_view view_with_payload(hs_algorithm_state *a, const hs_dense *sent, hs_piece x)
{
    hs_range range = x.range;
    hs_round_view view = view_of(a, x);
    view.scattered = a->compressor ? a->scattered : NULL;
    view.own = hs_dense_at(sent, range);
    view.message = a->compressor ? a->message : hs_dense_blocks(sent, range);
    view.quantization = sent->quantization;
    view.compressor = a->compressor;
    view.is_gathered = a->plan.declared.exchange == HEARSAY_EXCHANGE_GATHERED;
    view.is_masked = a->plan.declared.masks;
    return view;
}

static void send_piece(void *state, hs_piece x)
{
    hs_algorithm_state *a = state;
    hs_round_view view = view_with_payload(a, &a->sent, x);
    hs_scalars_show(&view.round, a->scalars.before);
    a->config->algorithm->send(&view.round);
    if (view.is_gathered)
        a->fed = view.fed;
    if (view.compressor && !view.has_message && !a->misuse)
        a->misuse = "has a `send` that did not call compress";
}

void hs_algorithm_send(hs_algorithm_state *a, hs_range range)
{
    if (!a->config->algorithm->send || range.count == 0)
        return;
    if (a->scattered && a->plan.declared.background)
        hs_pieces_visit(a->scattered, range, true, send_piece, a);
    else
        send_piece(a, piece_of(a, &a->sent, range));
}

hearsay_status hs_algorithm_take_back(hs_algorithm_state *a)
{
    if (!a->fed.e)
        return HEARSAY_OK;
    if (a->scattered)
        hs_flat_buffer_flatten(a->scattered);
    hs_round_view view = view_with_payload(a, &a->sent, piece_of(a, &a->sent, a->sent.fragment));
    hs_round_view_take_back(&view, a->fed);
    return a->scattered ? hs_flat_buffer_release(a->scattered) : HEARSAY_OK;
}

static hs_round_view view_to_merge(hs_algorithm_state *a, const hs_dense *sent, hs_range range,
                                   void *const *received)
{
    static float half = 0.5F;
    static const hs_links pair = {.degree = 1, .weights = &half, .row_sum = 1};
    hs_round_view view = view_with_payload(a, sent, piece_of(a, sent, range));
    if (a->config->uses_graph)
        view.links = a->is_pairwise ? &pair : &a->links;
    view.received = received;
    view.has_message = true;
    if (a->plan.declared.background) /* The program is working on x. */
        view.round.x = NULL;
    return view;
}

void hs_algorithm_merge(hs_algorithm_state *a, hs_range range, void *const *received)
{
    if (!a->config->algorithm->merge || range.count == 0)
        return;
    hs_round_view view = view_to_merge(a, &a->sent, range, received);
    a->config->algorithm->merge(&view.round);
}

void hs_algorithm_merge_gathered(hs_algorithm_state *a, const hs_span *span,
                                 const hs_message_set *gathered)
{
    enum { BEYOND_CACHE = 1 << 22 }; /* entries, beside as many of each state */
    hs_round_view view = view_with_payload(a, &a->sent, piece_of(a, &a->sent, span->range));
    view.span = span;
    view.gathered = gathered;
    view.exceeds_cache = !a->sent.device->copy_engine && a->whole.count >= BEYOND_CACHE;
    a->config->algorithm->merge(&view.round);
}

void hs_algorithm_send_later(hs_later_phase *phase, hs_range range)
{
    hs_algorithm_state *a = phase->algorithm;
    hs_round_view view = view_of(a, piece_of(a, &phase->sent, range));
    hs_scalars_show(&view.round, a->scalars.before);
    if (phase->declared->send)
        phase->declared->send(&view.round);
}

void hs_algorithm_merge_later(hs_later_phase *phase, hs_range range, void *const *received)
{
    hs_round_view view = view_to_merge(phase->algorithm, &phase->sent, range, received);
    phase->declared->merge(&view.round);
}

void hs_algorithm_after_backward(hs_algorithm_state *a, hs_piece x, float *grad, double loss_scale)
{
    hs_round_view view = view_of(a, x);
    view.round.grad = grad;
    view.round.loss_scale = loss_scale;
    a->plan.declared.after_backward(&view.round);
}

typedef struct {
    hs_algorithm_state *algorithm;
    void (*callback)(const hearsay_round *);
} local_call;

static void call_on_piece(void *context, hs_piece x)
{
    const local_call *call = context;
    hs_round_view view = view_of(call->algorithm, x);
    call->callback(&view.round);
}

void hs_algorithm_call_on_all(hs_algorithm_state *a, void (*callback)(const hearsay_round *),
                              bool writes_x)
{
    local_call call = {a, callback};
    hs_range all = {0, a->whole.count};
    if (!callback || all.count == 0)
        return;
    if (a->scattered)
        hs_pieces_visit(a->scattered, all, writes_x, call_on_piece, &call);
    else
        call_on_piece(&call, (hs_piece){all, a->whole.x});
}

static int live_copies(const hs_algorithm_state *a)
{
    return a->copies > 1 ? hs_graph_cycle(&a->plan.graph) : 1;
}

static void select_copy(hs_algorithm_state *a, int64_t round)
{
    for (int i = 0; i < HEARSAY_MAX_STATE && a->states[i]; i++)
        a->whole.state[i] = a->states[i] + (size_t)(round % live_copies(a)) * a->whole.count;
}

/* The last copy to be repaired is that of the round at hand. */
void hs_algorithm_repair(hs_algorithm_state *a)
{
    hs_scalars_restart(&a->scalars);
    for (int later = live_copies(a) - 1; later >= 0; later--) {
        select_copy(a, a->whole.number + later);
        hs_algorithm_call_on_all(a, a->config->algorithm->repair, false);
    }
}

void hs_algorithm_rebuild(void *state, size_t first, size_t count, void *const *received)
{
    hs_algorithm_state *a = state;
    hs_round_view view = view_of(a, (hs_piece){{first, count}});
    view.links = &a->links;
    view.received = received;
    view.own = view.round.state[a->plan.declared.rebuilt_from];
    a->plan.declared.rebuild(&view.round);
}

hearsay_status hs_algorithm_status(const hs_algorithm_state *a)
{
    if (!a->misuse)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_USAGE, "the algorithm %s %s", a->config->algorithm->name,
                   a->misuse);
}

/* ---- The round at hand ---- */

void hs_algorithm_select_graph(hs_algorithm_state *a, int64_t round)
{
    select_copy(a, round);
    if (hs_graph_changes(&a->plan.graph))
        hs_links_fill(&a->links, &a->plan.graph, a->rank_map->dense_rank, round);
}

void hs_algorithm_select(hs_algorithm_state *a, hs_schedule_entry entry, double lr)
{
    a->whole.lr = lr;
    a->whole.number = entry.number;
    hs_scalars_begin_round(&a->scalars);
    a->sent.fragment =
        hs_dense_fragment(a->whole.count, entry.fragment, a->config->schedule.fragments);
    hs_algorithm_select_graph(a, entry.number);
}

uint64_t hs_algorithm_seed(const hs_algorithm_state *a, int64_t counter)
{
    int rank = a->plan.declared.masks ? 0 : a->rank_map->dense_rank;
    uint64_t own = hs_random(~a->plan.graph.seed, (uint64_t)rank);
    return hs_random(own, (uint64_t)counter);
}

hs_collective hs_algorithm_with_neighbours(const hs_algorithm_state *a, hs_collective c)
{
    c.senders = a->links.senders;
    c.receivers = a->links.receivers;
    c.degree = a->is_pairwise ? 1 : a->links.degree;
    c.receiver_count = a->is_pairwise ? 1 : a->links.receiver_count;
    c.greatest_degree = a->is_pairwise ? 1 : a->plan.graph.greatest_degree;
    return c;
}

/* ---- Starting, and starting again ---- */

hearsay_status hs_algorithm_restart(hs_algorithm_state *a, const hs_flat_buffer *model)
{
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        for (int copy = 0; a->plan.declared.state[i].starts_as_model && copy < a->copies; copy++)
            HS_TRY(hs_flat_buffer_read(model, a->states[i] + (size_t)copy * a->whole.count));
    return HEARSAY_OK;
}

hearsay_status hs_algorithm_start(hs_algorithm_state *a, const hs_flat_buffer *model)
{
    HS_TRY(hs_algorithm_restart(a, model));
    return a->sent.keeps_base ? hs_flat_buffer_read(model, a->sent.base) : HEARSAY_OK;
}

hearsay_status hs_algorithm_replan(hs_algorithm_state *a)
{
    HS_TRY(hs_config_declare(a->config, a->rank_map->count, &a->plan.declared));
    return hs_topology_build(&a->plan.graph, a->config, a->rank_map->ranks, a->rank_map->count);
}

/* Factors stand for x when they travel. */
static float *vector_of(const hs_algorithm_state *a, int travels)
{
    bool is_x = travels == HEARSAY_X || hs_plan_factors(&a->plan.declared) > 0;
    return is_x ? a->whole.x : a->whole.state[travels];
}

hearsay_status hs_algorithm_open(hs_algorithm_state *a, const hs_config *c, const hs_flat_buffer *v,
                                 float *x, const hs_rank_map *rank_map)
{
    const hs_graph *g = &c->graph;
    hs_plan plan = {c->plan, {g->shape, g->ranks, g->seed, g->degree, g->budget, g->pushes}};
    *a = (hs_algorithm_state){
        c, rank_map, plan, {v->count, x}, .is_pairwise = c->plan.exchange == HEARSAY_EXCHANGE_SWAP};
    a->copies = hs_plan_state_copies(&c->plan);
    for (int i = 0; i < HEARSAY_MAX_STATE && c->plan.state[i].name; i++)
        a->whole.state[i] = a->states[i] =
            hs_arena_allocate(v->arena, v->device, (size_t)a->copies * v->count * sizeof(float),
                              "the algorithm's state");
    hs_scalars_open(&a->scalars, c->algorithm, &a->plan.declared, &a->plan.graph, &a->links);
    a->sent = hs_dense_of(v, vector_of(a, c->plan.travels));
    a->scattered = !x && hs_flat_buffer_is_scattered(v) ? v : NULL;
    a->sent.scattered = c->plan.background ? NULL : a->scattered;
    a->sent.own_term = c->plan.own_term > 0 ? a->whole.state[c->plan.own_term] : NULL;
    for (int i = 0; i < hs_plan_phases(&c->plan) - 1; i++) {
        const hearsay_phase *phase = &a->plan.declared.then[i];
        a->later[i] = (hs_later_phase){a, phase, hs_dense_of(v, vector_of(a, phase->travels))};
        a->later[i].sent.scattered = a->scattered;
    }
    return hs_topology_build(&a->plan.graph, c, NULL, g->ranks);
}

void hs_algorithm_close(hs_algorithm_state *a)
{
    hs_links_free(&a->links);
    hs_graph_free(&a->plan.graph);
}
