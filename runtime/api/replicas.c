/* The public calls of hearsay/replicas.h: the ranks of a replica, the slice that each updates, and
 * the packing of tensors into one buffer. */
#include "runtime/lifecycle/session.h"

#include <hearsay/replicas.h>

int hearsay_replica(const hearsay_session *h, int *ranks)
{
    if (!h)
        return -1;
    int size = h->config.replica_size;
    for (int member = 0; ranks && member < size; member++)
        ranks[member] = h->launch.rank / size * size + member;
    return size;
}

static hs_range updated_here(const hearsay_session *h)
{
    const hs_model *m = &h->model;
    int size = h->config.replica_size;
    if (h->config.sharded)
        return hs_replica_slice_of(m, &h->config, h->launch.rank % size, size).parameters;
    return (hs_range){0, m->parameter_entries};
}

hearsay_status hearsay_slice(hearsay_session *h, const char *name, size_t *first, size_t *count)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE));
    if (!first || !count)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: a place for the range is NULL", __func__);
    hs_model_entry *entry = NULL;
    if (name)
        HS_TRY(hs_model_find(&h->model, __func__, name, &entry));
    const hearsay_tensor *t = entry ? &h->model.tensors[entry->tensor] : NULL;
    if (t && t->kind != HEARSAY_PARAMETER)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: tensor '%s' is not a parameter", __func__, name);
    if (h->model.count == 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s was called before hearsay_add_tensor", __func__);
    if (!h->is_sliced)
        h->slice = updated_here(h);
    h->is_sliced = true;
    hs_range range =
        t ? hs_range_in_tensor(h->slice, (hs_range){entry->first, t->count}) : h->slice;
    *first = range.first;
    *count = range.count;
    return HEARSAY_OK;
}

static size_t gradient_bytes(const hearsay_tensor *t)
{
    return t->flags & HEARSAY_FLOAT32_GRAD ? sizeof(float) : hs_element_bytes(t->type);
}

static const char *why_not_packable(const hearsay_tensor *t, const hearsay_tensor *first,
                                    size_t before)
{
    if (t->kind != HEARSAY_PARAMETER || (unsigned)t->type >= HEARSAY_BYTES)
        return "is not a parameter of floats";
    if (t->type != first->type || gradient_bytes(t) != gradient_bytes(first))
        return "is of another type than the first; lay out each type by itself";
    if (t->strides || t->tied_to)
        return "is strided or tied, so it cannot be packed";
    if (t->data || t->grad)
        return "has its memory already, whose values would be left behind";
    return t->count > ((size_t)1 << 48) - before ? "has a count that is larger than any memory"
                                                 : NULL;
}

hearsay_status hearsay_lay_out(hearsay_tensor *tensors, size_t n, void *data, void *grad,
                               size_t *count)
{
    if ((n > 0 && !tensors) || !count)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the tensors or the place for the count is NULL",
                       __func__);
    size_t total = 0;
    for (size_t i = 0; i < n; total += tensors[i++].count) {
        const char *why = why_not_packable(&tensors[i], tensors, total);
        if (why)
            return hs_fail(HEARSAY_ERROR_USAGE, "%s: tensor %zu %s", __func__, i, why);
    }
    *count = total;
    for (size_t i = 0, at = 0; data && i < n; at += tensors[i++].count) {
        tensors[i].data = (char *)data + at * hs_element_bytes(tensors->type);
        tensors[i].grad = grad ? (char *)grad + at * gradient_bytes(tensors) : NULL;
    }
    return HEARSAY_OK;
}
