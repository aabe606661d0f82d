#include "runtime/rounds/messages.h"

#include "runtime/poison.h"

#include <stdlib.h>

/* ---- The exchange ---- */

/* A message travels in words, so that no stripe ends within a number. */
enum { WORD = 8 };

static hearsay_status inspect(void *self, hs_outgoing out)
{
    hs_messages *m = self;
    size_t first = out.first * WORD, end = first + out.count * WORD;
    if (first == 0)
        m->next_part = m->next_part_at = 0;
    for (size_t at = m->next_part_at; at < end; m->next_part++, m->next_part_at = at) {
        hs_span span = hs_numbers_of_part(&m->compressor, m->next_part, &at);
        if (!hs_span_is_finite(span, out.data, first, end - first))
            return hs_name_poison(m->parameters, m->source);
        if (at > end)
            break;
    }
    return HEARSAY_OK;
}

hs_collective hs_messages_exchange(hs_messages *m)
{
    return (hs_collective){HS_EXCHANGE,
                           m->own,
                           hs_message_bytes(&m->compressor) / WORD,
                           WORD,
                           .device = m->compressor.device,
                           .inspect = inspect,
                           .inspector = m,
                           .into = m->received};
}

hearsay_status hs_messages_receive(hs_messages *m, int j, int rank)
{
    hs_device *device = m->compressor.device;
    uint32_t damaged;
    hs_receive_message(&m->compressor, m->received[j], m->damaged);
    HS_TRY(device->copy(device, &damaged, m->damaged, sizeof damaged));
    return damaged ? hs_fail(HEARSAY_ERROR_PEER, "rank %d sent a damaged message", rank)
                   : HEARSAY_OK;
}

/* ---- A mean ---- */

static void mix(const hs_wire *w, hearsay_mix one)
{
    w->device->mix(w->device, &one, 1, w->part.count);
}

/* The residual holds v + residual meanwhile, so that v is whole if the round breaks. */
void hs_messages_pack(hs_messages *m, const hs_wire *w)
{
    size_t first = w->part.first;
    float *residual = w->residual + first, *base = w->base + first;
    mix(w, (hearsay_mix){residual, 1, residual, 1, w->v + first});
    hs_compress(&m->compressor, residual, base, m->own);
    mix(w, (hearsay_mix){residual, .b = 1, .q = residual, .r = base});
    hs_add_decoded(&m->compressor, residual, -1, m->own);
}

void hs_messages_unpack(hs_messages *m, const hs_wire *w, int place, int ranks)
{
    float *v = w->v + w->part.first, *base = w->base + w->part.first;
    mix(w, (hearsay_mix){v, .b = 1, .q = base});
    for (int from = 0; from < ranks; from++)
        hs_add_decoded(&m->compressor, v, 1 / (float)ranks,
                       from == place ? m->own : m->received[from - (from > place)]);
    if (w->keeps_base)
        mix(w, (hearsay_mix){base, .b = 1, .q = v});
}

/* ---- Setting up ---- */

void hs_messages_choose(hs_messages *m, int64_t fragment, uint64_t seed)
{
    m->compressor.parts = m->parts + m->firsts[fragment];
    m->compressor.part_count = m->firsts[fragment + 1] - m->firsts[fragment];
    m->compressor.seed = seed;
}

static hearsay_status cut_into_parts(hs_messages *m, int64_t fragments, int scope, size_t tensors)
{
    const hs_vector *v = m->parameters;
    size_t most =
        (size_t)fragments + (scope == HS_EACH_CHUNK ? v->count / HS_CHUNK_ENTRIES : tensors);
    m->parts = hs_allocate(most, sizeof *m->parts, "the table of tensors");
    m->firsts = hs_allocate((size_t)fragments + 1, sizeof *m->firsts, "the table of tensors");
    if (!m->parts || !m->firsts)
        return HEARSAY_ERROR_SYSTEM;
    size_t n = 0, tensor = 0, tensor_end = 0;
    for (int64_t f = 0; f < fragments; m->firsts[++f] = n) {
        hs_range range = hs_fragment_of(v->count, f, fragments);
        for (size_t at = range.first, end = at + range.count; at < end; at += m->parts[n++]) {
            while (tensor_end <= at)
                tensor_end += v->labels[tensor++].count;
            m->parts[n] = hs_min(end - at, scope == HS_EACH_TENSOR  ? tensor_end - at
                                           : scope == HS_EACH_CHUNK ? HS_CHUNK_ENTRIES
                                                                    : SIZE_MAX);
        }
    }
    return HEARSAY_OK;
}

static void *take(hs_messages *m, size_t bytes, const char *what)
{
    return hs_store_take(m->store, m->compressor.device, bytes, what);
}

hearsay_status hs_messages_open(hs_messages *m, const hs_config *config, hs_model *model,
                                const float *source)
{
    int64_t fragments = config->timetable.fragments;
    *m = (hs_messages){&model->store, &model->parameters, config->compressor, .source = source};
    hs_compressor *c = &m->compressor;
    c->device = model->parameters.device;
    if (model->parameters.count > 0 && !model->parameters.labels)
        return hs_store_status(m->store, config->algorithm->name);
    HS_TRY(cut_into_parts(m, fragments, (int)config->settings[HS_SCOPE].number, model->count));
    size_t scratch = 0;
    for (int64_t f = 0; f < fragments; f++) {
        hs_messages_choose(m, f, 0);
        m->room = hs_max(m->room, hs_message_room(c));
        scratch = hs_max(scratch, hs_scratch_bytes(c));
    }
    c->on_host = c->scratch = take(m, scratch, "scratch");
    if (c->plugin && c->device->bridge)
        c->on_host = hs_store_take(m->store, m->store->cpu, scratch, "scratch");
    m->damaged = take(m, sizeof *m->damaged, "scratch");
    m->own = take(m, m->room, "a compressed message");
    return HEARSAY_OK;
}

/* A loss can raise a rank's degree, as when a star's hub dies. */
hearsay_status hs_messages_reserve(hs_messages *m, int senders)
{
    if (m->received && senders <= m->count)
        return HEARSAY_OK;
    void **received = hs_allocate((size_t)senders, sizeof *received, "compressed messages");
    if (!received)
        return HEARSAY_ERROR_SYSTEM;
    for (int j = 0; j < senders; j++)
        received[j] =
            m->received && j < m->count ? m->received[j] : take(m, m->room, "a compressed message");
    free(m->received);
    m->received = received;
    m->count = senders;
    return HEARSAY_OK;
}

void hs_messages_close(hs_messages *m)
{
    free(m->received);
    free(m->parts);
    free(m->firsts);
}
