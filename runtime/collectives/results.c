#include "runtime/collectives/results.h"

#include "gpu/gpu.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* ---- Memory ---- */

hearsay_status hs_results_locate_memory(hs_results *rs, const void *memory, size_t bytes,
                                        bool *is_on_gpu)
{
    int ordinal = memory ? hs_gpu_of(memory) : -1;
    *is_on_gpu = ordinal >= 0;
    if (ordinal < 0)
        return HEARSAY_OK;
    if (bytes > 0 && !hs_gpu_is_one_allocation(memory, bytes))
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "its %zu bytes run past the end of their memory on the GPU", bytes);
    if (rs->gpu && ordinal != rs->ordinal)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "it has memory on GPU %d, and an earlier one had on GPU %d. A rank uses one "
                       "GPU: start a rank for each",
                       ordinal, rs->ordinal);
    if (rs->gpu)
        return HEARSAY_OK;
    hearsay_status status = hs_gpu_open(&rs->gpu, rs->ordinal = ordinal);
    if (status < 0) {
        hs_gpu_close(rs->gpu);
        rs->gpu = NULL;
    }
    return status;
}

hearsay_status hs_results_copy(hs_results *rs, void *cuda_stream, void *to, const void *from,
                               size_t bytes)
{
    bool to_gpu, from_gpu;
    if (bytes == 0)
        return HEARSAY_OK;
    HS_TRY(hs_results_locate_memory(rs, to, bytes, &to_gpu));
    HS_TRY(hs_results_locate_memory(rs, from, bytes, &from_gpu));
    if (!to_gpu && !from_gpu) {
        memmove(to, from, bytes);
        return HEARSAY_OK;
    }
    rs->gpu->copy_engine->wait_stream(rs->gpu, cuda_stream);
    return rs->gpu->copy(rs->gpu, to, from, bytes);
}

void hs_results_free_buffer(const hs_results *rs, hs_buffer buffer)
{
    if (buffer.on_device)
        rs->gpu->release(rs->gpu, buffer.data);
    else
        free(buffer.data);
}

/* ---- Results ---- */

typedef struct {
    hs_results *results;
    hs_buffer bytes;
    int64_t *indices;
} allocation;

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static allocation *allocation_of(const hs_results *rs, const hearsay_result *result)
{
    bool is_known = result->allocation && tfind(result->allocation, &rs->allocations, by_address);
    return is_known ? result->allocation : NULL;
}

hearsay_status hs_results_claim(hs_results *rs, const hearsay_result *result, bool *is_ours)
{
    const allocation *a = allocation_of(rs, result);
    *is_ours = !result->data || (a && a->bytes.data == result->data);
    if ((result->allocation && !a) || result->reserved[0] || result->reserved[1])
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "its result was not zeroed, or has been freed, or is another session's");
    if (tfind(result, &rs->claimed, by_address))
        return hs_fail(HEARSAY_ERROR_USAGE, "its result is that of one which has yet to end");
    if (!tsearch(result, &rs->claimed, by_address))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory");
    return HEARSAY_OK;
}

void hs_results_release(hs_results *rs, const hearsay_result *result)
{
    tdelete(result, &rs->claimed, by_address);
}

static allocation *open_allocation(hs_results *rs, hearsay_result *result)
{
    if (result->allocation)
        return result->allocation;
    allocation *a = calloc(1, sizeof *a);
    if (a && tsearch(a, &rs->allocations, by_address)) {
        a->results = rs;
        return result->allocation = a;
    }
    free(a);
    hs_set_error("out of memory for a collective's result");
    return NULL;
}

hearsay_status hs_results_set_data(hs_results *rs, hearsay_result *result, hs_buffer bytes)
{
    allocation *a = open_allocation(rs, result);
    hs_results_free_buffer(rs, a ? a->bytes : bytes);
    if (!a)
        return HEARSAY_ERROR_SYSTEM;
    a->bytes = bytes;
    result->data = bytes.data;
    result->room = bytes.count;
    return HEARSAY_OK;
}

hearsay_status hs_results_set_indices(hs_results *rs, hearsay_result *result, int64_t *indices)
{
    allocation *a = open_allocation(rs, result);
    free(a ? a->indices : indices);
    if (!a)
        return HEARSAY_ERROR_SYSTEM;
    result->indices = a->indices = indices;
    return HEARSAY_OK;
}

static void free_allocation(void *pointer)
{
    allocation *a = pointer;
    hs_results_free_buffer(a->results, a->bytes);
    free(a->indices);
    free(a);
}

void hs_results_free(hs_results *rs, hearsay_result *result)
{
    allocation *a = allocation_of(rs, result);
    if (!a)
        return;
    bool is_ours = a->bytes.data == result->data;
    *result = (hearsay_result){is_ours ? NULL : result->data, is_ours ? 0 : result->room,
                               .counts = result->counts};
    tdelete(a, &rs->allocations, by_address);
    free_allocation(a);
}

void hs_results_close(hs_results *rs)
{
    hs_queue_close(&rs->queue);
    while (!LIST_EMPTY(&rs->requests))
        hs_request_close(rs, LIST_FIRST(&rs->requests));
    tdestroy(rs->groups, free);
    tdestroy(rs->allocations, free_allocation);
    hs_gpu_close(rs->gpu);
}
