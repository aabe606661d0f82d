/* Replicas of several ranks, and the sharded step: topology.replica_size and topology.sharded.
 *
 * A loop that updates only what hearsay_slice gives it runs under every setting of the two. What it
 * sums over that, such as a norm, it must add up over the replica if the step is sharded.
 */
#ifndef HEARSAY_REPLICAS_H
#define HEARSAY_REPLICAS_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How many ranks make up this one's replica, or -1 for NULL. Unless NULL, `ranks` receives them in
 * rising order, and has room for hearsay_size. */
int hearsay_replica(const hearsay_session *session, int *ranks);

/* The entries of a parameter that this rank updates: all, unless the step is sharded, and then
 * perhaps none. Only these hold the mean gradient, and hearsay_after_update brings the others' new
 * values. If `name` is NULL, the range is in all parameters end to end, frozen ones too.
 *
 * Call it when all parameters have been added. State of that size can be added afterwards. */
hearsay_status hearsay_slice(hearsay_session *session, const char *name, size_t *first,
                             size_t *count);

/* Before they are added, points `n` parameters of one type at consecutive stretches of `data`, and
 * of `grad` unless that is NULL. Hearsay then works on float32 ones in place, with no copy.
 * `*count` receives the elements in all. If `data` is NULL, that is all that happens. */
hearsay_status hearsay_lay_out(hearsay_tensor *tensors, size_t n, void *data, void *grad,
                               size_t *count);

#ifdef __cplusplus
}
#endif

#endif
