/* hearsay_move_tensor, for programs whose tensors do not stay where they were added. */
#include "runtime/lifecycle/session.h"

#include <string.h>

/* From hearsay_gradient_ready to hearsay_after_backward, the progress thread may read a gradient.
 */
static hearsay_status check_gradient_is_free(const hearsay_session *h, const hs_model_entry *entry,
                                             const hearsay_tensor *to)
{
    if (entry->ready_at <= hs_session_steps_done(h) || h->position.called % 2 == 1)
        return HEARSAY_OK;
    hearsay_tensor moved = h->model.tensors[entry->tensor];
    hs_array before = hs_tensor_array(&moved, HS_GRAD);
    HS_TRY(hs_tensor_move(&moved, to));
    hs_array after = hs_tensor_array(&moved, HS_GRAD);
    if (before.data == after.data &&
        memcmp(&before.strides, &after.strides, sizeof after.strides) == 0)
        return HEARSAY_OK;
    return hs_tensor_refuse(
        &moved,
        "cannot move its gradient between hearsay_gradient_ready and hearsay_after_backward");
}

hearsay_status hearsay_move_tensor(hearsay_session *h, const hearsay_tensor *tensor)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE));
    if (!tensor)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the tensor is NULL", __func__);
    hs_model_entry *entry;
    HS_TRY(hs_model_find(&h->model, __func__, tensor->name, &entry));
    HS_TRY(check_gradient_is_free(h, entry, tensor));
    return hs_model_move(&h->model, entry, tensor);
}
