/* Replicas of several ranks (topology.replica_size), and the sharded step (topology.sharded), in
 * which each rank of a replica updates only its own slice of the parameters.
 *
 * A loop that updates only what hearsay_slice gives it runs under every setting of the two keys. If
 * the step is sharded, a sum over the slice, such as a norm, must also be added up over the
 * replica.
 */
#ifndef HEARSAY_REPLICAS_H
#define HEARSAY_REPLICAS_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns how many ranks make up this rank's replica, or -1 for NULL. Unless NULL, `ranks` receives
 * them in ascending order, and must have room for hearsay_size entries. */
int hearsay_replica(const hearsay_session *session, int *ranks);

/* Gives the entries of a parameter that this rank updates: all of them unless the step is sharded,
 * and then perhaps none. Only these entries hold the mean gradient, and hearsay_after_update
 * fetches the new values of the others. If `name` is NULL, the range refers to all parameters end
 * to end, including frozen ones.
 *
 * Call it when all parameters have been added. State of that size can be added afterwards. */
hearsay_status hearsay_slice(hearsay_session *session, const char *name, size_t *first,
                             size_t *count);

/* Packs tensors into one buffer. Before `n` parameters of one type are added, this points them at
 * consecutive ranges of `data`, and of `grad` unless that is NULL. Hearsay then works on float32
 * parameters in place, with no copy. `*count` receives the total of their elements. If `data` is
 * NULL, the call only computes that total. */
hearsay_status hearsay_lay_out(hearsay_tensor *tensors, size_t n, void *data, void *grad,
                               size_t *count);

#ifdef __cplusplus
}
#endif

#endif
