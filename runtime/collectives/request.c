/* From the program's description of a collective to a request, and from that to its result. */
#include "base/memory.h"
#include "base/text.h"
#include "runtime/collectives/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define refuse(...) hs_fail(HEARSAY_ERROR_USAGE, __VA_ARGS__)

/* ---- Checking ---- */

static hearsay_status check_label(const hearsay_collective *c)
{
    size_t length = c->name ? strnlen(c->name, HS_LONGEST_NAME + 1) : 0;
    if (length == 0 || length > HS_LONGEST_NAME)
        return refuse("a collective needs a name of 1 to %d bytes", HS_LONGEST_NAME);
    if ((unsigned)c->operation >= HS_OPERATIONS)
        return refuse("the collective '%s' has an operation that does not exist", c->name);
    return HEARSAY_OK;
}

static hearsay_status check_numbers(const hearsay_collective *c)
{
    for (size_t i = 0; i < HS_COUNT(c->reserved); i++)
        if (c->reserved[i] != 0)
            return refuse("it sets a reserved field: zero the struct first, or update Hearsay");
    if ((unsigned)c->type > HEARSAY_INT64 || (unsigned)c->reduction > HEARSAY_MAX)
        return refuse("it has a type or a reduction that does not exist");
    const hs_datatype *type = &hs_datatypes[c->type];
    if (!type->is_float && (c->reduction == HEARSAY_MEAN || c->operation == HEARSAY_NEIGHBOUR_MEAN))
        return refuse("there is no mean of %s: take the sum, and divide as you see fit",
                      type->name);
    if (c->operation == HEARSAY_SPARSE_ALLREDUCE && c->reduction > HEARSAY_MEAN)
        return refuse("its reduction must be a sum or a mean");
    if (c->row > HS_MOST_ELEMENTS || c->count > HS_MOST_ELEMENTS / hs_max(1, c->row))
        return refuse("its count is negative, or larger than any memory");
    if (c->count > 0 && !c->data)
        return refuse("it has elements, but its data is NULL");
    if (c->count > 0 && c->operation == HEARSAY_SPARSE_ALLREDUCE && !c->indices)
        return refuse("it has rows, but its indices are NULL");
    if (c->count > 0 && (uintptr_t)c->data % type->width != 0)
        return refuse("its data is not aligned to the %zu bytes of %s", type->width, type->name);
    return HEARSAY_OK;
}

static hearsay_status find_members(hearsay_request *r, const hearsay_collective *c, int rank,
                                   int size)
{
    if (c->ranks ? c->rank_count < 1 : c->rank_count != 0)
        return refuse("its rank_count is %d, and its ranks are %sNULL", c->rank_count,
                      c->ranks ? "not " : "");
    r->members = (size_t)(c->ranks ? c->rank_count : size);
    r->own = c->ranks ? SIZE_MAX : (size_t)rank;
    r->root = c->ranks || c->root < 0 || c->root >= size ? SIZE_MAX : (size_t)c->root;
    for (size_t i = 0; c->ranks && i < r->members; i++) {
        if (c->ranks[i] < 0 || c->ranks[i] >= size)
            return refuse("it has the member %d, but the job has %d ranks", c->ranks[i], size);
        if (i > 0 && c->ranks[i] <= c->ranks[i - 1])
            return refuse("its ranks must rise, but %d follows %d", c->ranks[i], c->ranks[i - 1]);
        r->own = c->ranks[i] == rank ? i : r->own;
        r->root = c->ranks[i] == c->root ? i : r->root;
    }
    if (r->own == SIZE_MAX)
        return refuse("this rank, %d, is not among its members", rank);
    if (!hs_operations[c->operation].has_root)
        r->root = 0;
    return r->root == SIZE_MAX ? refuse("its root, %d, is not among its members", c->root)
                               : HEARSAY_OK;
}

/* The collective with what its operation has no use for at 0. `pair` is room for two ranks. */
static hearsay_status normalise(hearsay_collective *c, int rank, int size, int pair[2])
{
    const hs_operation *o = &hs_operations[c->operation];
    if (c->operation == HEARSAY_BARRIER)
        c->type = HEARSAY_FLOAT32, c->data = NULL;
    if (c->operation == HEARSAY_BARRIER || c->operation == HEARSAY_RECEIVE ||
        (c->operation == HEARSAY_SCATTER && c->root != rank))
        c->count = 0;
    c->reduction = o->reduces ? c->reduction : HEARSAY_SUM;
    c->row = c->operation == HEARSAY_SPARSE_ALLREDUCE ? hs_max(1, c->row) : 0;
    if (c->operation == HEARSAY_GATHER && c->root != rank && !c->result)
        return HEARSAY_OK;
    c->result = o->has_result ? c->result : NULL;
    if (o->has_result && !c->result)
        return refuse("its result is NULL");
    if (!hs_protocol_is_point_to_point(c->operation))
        return HEARSAY_OK;
    if (c->root < 0 || c->root >= size || c->root == rank)
        return refuse("its root is %d, but must be another of the %d ranks", c->root, size);
    pair[rank > c->root] = rank;
    pair[rank < c->root] = c->root;
    c->ranks = pair;
    c->rank_count = 2;
    return HEARSAY_OK;
}

/* ---- Making a request ---- */

static hearsay_status cut(hearsay_request *r, const hearsay_collective *c)
{
    bool is_dealt =
        c->operation == HEARSAY_ALLTOALL || (c->operation == HEARSAY_SCATTER && r->own == r->root);
    size_t total = 0, n = r->members;
    r->given[r->root] = c->count;
    for (size_t i = 0; is_dealt && i < n; i++) {
        r->given[i] = c->counts ? c->counts[i] : c->count * (i + 1) / n - c->count * i / n;
        total += hs_min(r->given[i], HS_MOST_ELEMENTS + 1);
    }
    if (is_dealt && total != c->count)
        return refuse("its counts add up to %zu, but its count is %zu", total, c->count);
    return HEARSAY_OK;
}

static hearsay_status weigh(hearsay_request *r, const hearsay_collective *c)
{
    if (!c->weights)
        return refuse("its weights are NULL");
    for (size_t i = 0; i < r->members; i++) {
        r->weights[i] = c->weights[i];
        if (!isfinite(c->weights[i]))
            return refuse("its weight %zu is %g", i, c->weights[i]);
    }
    return HEARSAY_OK;
}

static hearsay_status make_tables(hearsay_request *r, const hearsay_collective *c)
{
    const hs_operation *o = &hs_operations[c->operation];
    if (c->operation == HEARSAY_ALLREDUCE || c->operation == HEARSAY_BROADCAST ||
        c->operation == HEARSAY_BARRIER)
        return HEARSAY_OK;
    r->heard = hs_allocate(r->members, sizeof *r->heard, "a collective");
    if (c->operation == HEARSAY_NEIGHBOUR_MEAN) {
        r->weights = hs_allocate(r->members, sizeof *r->weights, "a collective");
        return r->heard && r->weights ? weigh(r, c) : HEARSAY_ERROR_SYSTEM;
    }
    if (!o->counts_differ || o->gathers_all)
        return r->heard ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    r->given = hs_allocate(r->members, sizeof *r->given, "a collective");
    return r->heard && r->given ? cut(r, c) : HEARSAY_ERROR_SYSTEM;
}

static size_t amount_for(const hearsay_request *r, size_t member)
{
    return r->given ? r->given[member] : r->weights && r->weights[member] != 0;
}

static hearsay_status make_join(hearsay_request *r, const hearsay_collective *c, int size)
{
    hs_protocol_request head = {HS_REQUEST,
                                (uint8_t)c->operation,
                                (uint8_t)c->type,
                                (uint8_t)c->reduction,
                                .count = c->count,
                                .row = c->row,
                                .root = (uint32_t)(c->operation == HEARSAY_SEND ? r->own : r->root),
                                .member_count =
                                    r->members == (size_t)size ? 0 : (uint32_t)r->members,
                                .name_bytes = (uint32_t)strlen(c->name)};
    for (size_t i = 0; r->heard && i < r->members; i++)
        head.count_entries += amount_for(r, i) > 0;
    r->message = hs_allocate(1, hs_protocol_request_bytes(&head), "a collective");
    if (!r->message)
        return HEARSAY_ERROR_SYSTEM;
    *r->message = head;
    for (size_t i = 0, n = 0; n < head.count_entries; i++)
        if (amount_for(r, i) > 0)
            hs_protocol_counts(r->message)[n++] = (hs_protocol_count){i, amount_for(r, i)};
    if (c->ranks)
        memcpy(hs_protocol_ranks(r->message), c->ranks, head.member_count * sizeof(int));
    memcpy(hs_protocol_name(r->message), c->name, head.name_bytes);
    return HEARSAY_OK;
}

/* Memory of ours stays where it is, unless the data is elsewhere. */
static hearsay_status find_memory(hs_results *d, hearsay_request *r, const hearsay_collective *c)
{
    size_t width = hs_datatypes[c->type].width;
    r->data = (hs_buffer){c->data, c->count};
    HS_TRY(hs_results_locate_memory(d, c->data, c->count * hs_max(1, c->row) * width,
                                    &r->data.on_device));
    hearsay_result *result = c->result;
    if (!result)
        return HEARSAY_OK;
    HS_TRY(hs_results_claim(d, result, &r->may_allocate));
    r->result = result;
    if ((uintptr_t)result->data % width != 0)
        return refuse("its result is not aligned to the %zu bytes of its type", width);
    r->landing.data = result->data;
    r->room = result->data ? result->room : 0;
    HS_TRY(hs_results_locate_memory(d, result->data, r->room, &r->landing.on_device));
    if (r->may_allocate && c->data && r->landing.on_device != r->data.on_device) {
        r->landing.on_device = r->data.on_device;
        r->room = 0;
    }
    r->result_on_gpu = r->landing.on_device;
    r->result_room = r->room;
    return HEARSAY_OK;
}

static hearsay_status fill(hs_results *d, hearsay_request *r, hearsay_collective c, int rank,
                           int size, void *cuda_stream)
{
    int pair[2];
    HS_TRY(normalise(&c, rank, size, pair));
    HS_TRY(check_numbers(&c));
    HS_TRY(find_members(r, &c, rank, size));
    HS_TRY(make_tables(r, &c));
    HS_TRY(make_join(r, &c, size));
    HS_TRY(find_memory(d, r, &c));
    r->group_history = hs_results_group_history(d, r->message);
    if (!r->group_history)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory");
    if (c.operation == HEARSAY_SPARSE_ALLREDUCE)
        return hs_sparse_rows_pack(d, r, &c, cuda_stream);
    r->gpu = r->data.on_device || r->landing.on_device ? d->gpu : NULL;
    if (r->gpu)
        r->gpu->copy_engine->wait_stream(r->gpu, cuda_stream);
    return HEARSAY_OK;
}

hearsay_status hs_request_open(hs_results *d, const hearsay_collective *c, int rank, int size,
                               void *cuda_stream, hearsay_request **opened)
{
    HS_TRY(check_label(c));
    hearsay_request *r = hs_allocate(1, sizeof *r, "a collective");
    if (!r)
        return HEARSAY_ERROR_SYSTEM;
    r->results = d;
    r->older = d->newest;
    if (r->older)
        r->older->newer = r;
    d->newest = r;
    hearsay_status status = fill(d, r, *c, rank, size, cuda_stream);
    if (status == HEARSAY_OK) {
        *opened = r;
        return HEARSAY_OK;
    }
    hs_set_error("the %s '%s': %s", hs_operations[c->operation].name, c->name,
                 hearsay_last_error());
    hs_request_close(d, r);
    return status;
}

void hs_request_close(hs_results *d, hearsay_request *r)
{
    *(r->newer ? &r->newer->older : &d->newest) = r->older;
    if (r->older)
        r->older->newer = r->newer;
    hs_results_free_buffer(d, (hs_buffer){r->fresh, 0, r->fresh && r->landing.on_device});
    if (r->result)
        hs_results_release(d, r->result);
    free(r->packed);
    free(r->message);
    free(r->given);
    free(r->weights);
    free(r->heard);
    free(r);
}

/* ---- Its outcome ---- */

static hearsay_status refuse_result(const hearsay_request *r, size_t bytes)
{
    if (bytes <= r->result_room)
        return refuse("%s: its result overlaps its data", hs_protocol_title_of(r->message).text);
    return refuse("%s: %zu bytes arrived, but its result has room for %zu",
                  hs_protocol_title_of(r->message).text, bytes, r->result_room);
}

static hearsay_status hand_over_rows(hs_results *d, hearsay_request *r, hs_sparse_rows sum,
                                     void *cuda_stream)
{
    hearsay_result *result = r->result;
    size_t bytes = sum.rows * r->message->row * hs_datatypes[r->message->type].width;
    result->count = sum.rows;
    HS_TRY(hs_results_set_indices(d, result, sum.indices));
    if (bytes > r->result_room && !r->may_allocate)
        return refuse_result(r, bytes);
    if (bytes > r->result_room) {
        const char *what = "a collective's result";
        char *data =
            r->result_on_gpu ? d->gpu->allocate(d->gpu, bytes, what) : hs_allocate(bytes, 1, what);
        if (!data)
            return HEARSAY_ERROR_SYSTEM;
        HS_TRY(hs_results_set_data(d, result, (hs_buffer){data, bytes, r->result_on_gpu}));
    }
    return hs_results_copy(d, cuda_stream, result->data, sum.values, bytes);
}

hearsay_status hs_request_conclude(hs_results *d, hearsay_request *r, void *cuda_stream)
{
    if (r->outcome == HS_ABORTED)
        return hs_fail(HEARSAY_ERROR_CUT_SHORT,
                       "%s was under way when a rank was lost, and is cut short",
                       hs_protocol_title_of(r->message).text);
    if (r->outcome == HS_ROOT_IS_LOST)
        return hs_fail(HEARSAY_ERROR_CUT_SHORT, "%s needs rank %d, which is lost",
                       hs_protocol_title_of(r->message).text,
                       hs_protocol_rank_of(r->message, r->root));
    if (!r->result)
        return HEARSAY_OK;
    if (r->result->counts)
        memcpy(r->result->counts, r->heard, r->members * sizeof *r->heard);
    if (r->message->operation == HEARSAY_SPARSE_ALLREDUCE) {
        hs_sparse_rows sum;
        hearsay_status status = hs_sparse_rows_sum(r, &sum);
        if (status < 0)
            free(sum.indices);
        else
            status = hand_over_rows(d, r, sum, cuda_stream);
        free(sum.values);
        return status;
    }
    r->result->count = r->arrived / hs_datatypes[r->message->type].width;
    if (!r->fresh)
        return HEARSAY_OK;
    if (!r->may_allocate)
        return refuse_result(r, r->arrived);
    hs_buffer fresh = {r->fresh, r->arrived, r->landing.on_device};
    r->fresh = NULL;
    return hs_results_set_data(d, r->result, fresh);
}
