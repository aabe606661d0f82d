#include "runtime/checkpoint/mean_model.h"

#include "base/memory.h"
#include "cpu/cpu.h"

#include <stdlib.h>

static hearsay_status add_item(const hs_part *p, const hs_item *wanted, float *sum, bool is_first)
{
    enum { CHUNK = 1 << 12 };
    const hs_item *item =
        hs_find_item(&p->header, hs_path_of(HS_MASTER_PREFIX "%s", wanted->name).text);
    item = item ? item : hs_find_item(&p->header, wanted->name);
    if (!item || item->count != wanted->count || item->type == HEARSAY_BYTES)
        return hs_fail(HS_DAMAGED, "%s: tensor '%s' is missing, or unlike rank 0's", p->path.text,
                       wanted->name);
    hs_device *cpu = hs_cpu_fastest();
    float stored[CHUNK], wide[CHUNK];
    for (size_t done = 0, width = hs_width(item->type); done < item->count; done += CHUNK) {
        size_t count = hs_min(CHUNK, item->count - done);
        HS_TRY(hs_part_read(p, item, done * width, count * width, stored));
        cpu->flatten(cpu, is_first ? sum + done : wide, count,
                     &(hs_segment){stored, 0, count, item->type}, 1);
        if (!is_first)
            hs_cpu_sum(sum + done, (const float *[]){sum + done, wide}, 2, 1, count);
    }
    return HEARSAY_OK;
}

static hearsay_status add_part(const hs_part *first, const hs_part *p, float *sum, int *summed)
{
    if (strcmp(hs_fact_of(first, "goes_stale"), "yes") == 0 && p->steps_done < p->step)
        return HEARSAY_OK;
    for (size_t i = 0; i < first->header.item_count; i++) {
        if (hs_is_of_model(first, i)) {
            HS_TRY(add_item(p, &first->header.items[i], sum, *summed == 0));
            sum += first->header.items[i].count;
        }
    }
    ++*summed;
    return HEARSAY_OK;
}

hearsay_status hs_mean_of_parts(const hs_part *first, const char *checkpoint, float **mean)
{
    size_t count = 0;
    for (size_t i = 0; i < first->header.item_count; i++)
        count += hs_is_of_model(first, i) ? first->header.items[i].count : 0;
    *mean = hs_allocate(count, sizeof(float), "the mean of a checkpoint");
    hearsay_status status = *mean ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    int summed = 0;
    for (int rank = 0; rank < first->ranks && status == HEARSAY_OK; rank++) {
        hs_part p;
        status = hs_part_open(&p, checkpoint, rank);
        if (status == HEARSAY_OK)
            status = add_part(first, &p, *mean, &summed);
        hs_part_close(&p);
    }
    HS_TRY(status);
    if (summed == 0)
        return hs_fail(HS_DAMAGED, "%s: no rank has reached the checkpoint's step", checkpoint);
    hs_cpu_sum(*mean, (const float *[]){*mean}, 1, (float)summed, count);
    return HEARSAY_OK;
}
