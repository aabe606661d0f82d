/* The one place that interprets libfabric's errors: whose fault each is, and how to say it. */
#pragma once

#include <rdma/fi_domain.h>

typedef enum {
    HS_CAUSE_UNKNOWN,
    HS_CAUSE_LOCAL, /* this rank's memory, adapter or limits */
    HS_CAUSE_REMOTE /* a peer, or the way to it */
} hs_error_cause;

/* `error` is one of libfabric's numbers, with either sign. `provider_error` is a queue entry's
 * prov_errno, or 0. */
hs_error_cause hs_ofi_error_cause(const char *provider, int error, int provider_error);

typedef struct {
    char text[400];
} hs_ofi_error_text;

/* Gives libfabric's words for an error, and the provider's if it has any. */
hs_ofi_error_text hs_ofi_error_describe(struct fid_cq *, const struct fi_cq_err_entry *);
