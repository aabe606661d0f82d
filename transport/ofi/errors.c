#include "transport/ofi/errors.h"

#include "base/memory.h"
#include "base/text.h"
#include "transport/ofi/loader.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

static hs_error_cause common_cause(int error)
{
    static const int local[] = {FI_ENOMEM,   FI_EINVAL,   FI_EFAULT,  FI_EACCES,
                                FI_ENOKEY,   FI_ENODEV,   FI_ENOBUFS, FI_ENOSPC,
                                FI_EOVERRUN, FI_EMSGSIZE, FI_EMFILE,  ENFILE};
    static const int remote[] = {FI_ENOTCONN,
                                 FI_ECONNRESET,
                                 FI_ECONNREFUSED,
                                 FI_ECONNABORTED,
                                 FI_EHOSTUNREACH,
                                 FI_ENETUNREACH,
                                 FI_EHOSTDOWN,
                                 FI_ETIMEDOUT,
                                 FI_ESHUTDOWN,
                                 FI_EREMOTEIO,
                                 FI_ECANCELED,
                                 FI_ETRUNC,
                                 EPIPE};
    for (size_t i = 0; i < HS_COUNT(local); i++)
        if (error == local[i])
            return HS_CAUSE_LOCAL;
    for (size_t i = 0; i < HS_COUNT(remote); i++)
        if (error == remote[i])
            return HS_CAUSE_REMOTE;
    return HS_CAUSE_UNKNOWN;
}

typedef struct {
    int first, last;
    hs_error_cause cause;
} range;

/* verbs reports nearly everything as FI_EIO, with an ibv_wc_status. The first range that holds a
 * number counts, and a zeroed range ends the table. */
static const range VERBS[] = {
    {5, 5, HS_CAUSE_REMOTE},   /* flushed, as after a connection has broken */
    {7, 7, HS_CAUSE_REMOTE},   /* a bad response */
    {9, 13, HS_CAUSE_REMOTE},  /* refused by the peer, or retried too often */
    {15, 16, HS_CAUSE_REMOTE}, /* refused or aborted by the peer */
    {20, 20, HS_CAUSE_REMOTE}, /* no response in time */
    {1, 21, HS_CAUSE_LOCAL},   /* length, protection, access, and the adapter's own failures */
    {0},
};

/* efa's numbers are the adapter's below 4096, and the provider's from there on. It reports some
 * remote errors as FI_EINVAL, and older releases report all errors as FI_EIO. */
static const range EFA[] = {
    {2, 6, HS_CAUSE_LOCAL},        /* the queue pair, an address handle, a key or a length */
    {7, 15, HS_CAUSE_REMOTE},      /* refused by the peer, or no response */
    {17, 18, HS_CAUSE_REMOTE},     /* not supported by the peer */
    {4105, 4112, HS_CAUSE_LOCAL},  /* out of memory, entries or receive buffers */
    {4113, 4113, HS_CAUSE_REMOTE}, /* the handshake */
    {4124, 4124, HS_CAUSE_REMOTE}, /* no response */
    {4126, 4127, HS_CAUSE_REMOTE}, /* no response, or closed by the peer */
    {0},
};

hs_error_cause hs_ofi_error_cause(const char *provider, int error, int provider_error)
{
    bool is_verbs = strncmp(provider, "verbs", 5) == 0 && abs(error) == FI_EIO;
    const range *r = is_verbs ? VERBS : strcmp(provider, "efa") == 0 ? EFA : NULL;
    for (; r && r->first; r++)
        if (r->first <= provider_error && provider_error <= r->last)
            return r->cause;
    /* These two are also how `connect` reports a route that drops or prohibits packets. */
    bool is_tcp = strncmp(provider, "tcp", 3) == 0 || strncmp(provider, "net", 3) == 0;
    if (is_tcp && (abs(error) == FI_EINVAL || abs(error) == FI_EACCES))
        return HS_CAUSE_UNKNOWN;
    return common_cause(abs(error));
}

hs_ofi_error_text hs_ofi_error_describe(struct fid_cq *cq, const struct fi_cq_err_entry *entry)
{
    int error = abs(entry->err);
    const char *common = hs_libfabric.strerror(error), *own = NULL;
    /* A provider may ignore the buffer, fill it without a NUL, or return NULL. */
    char buffer[256] = "";
    if (entry->prov_errno != 0)
        own = fi_cq_strerror(cq, entry->prov_errno, entry->err_data, buffer, sizeof buffer - 1);
    hs_ofi_error_text out;
    if (error == FI_EMFILE)
        hs_format(out.text, sizeof out.text, "%s: raise `ulimit -n`", common);
    else if (entry->prov_errno == 0 || (own && strcmp(own, common) == 0))
        hs_format(out.text, sizeof out.text, "%s", common);
    else
        hs_format(out.text, sizeof out.text, "%s; provider error %d%s%s", common, entry->prov_errno,
                  own ? ": " : "", own ? own : "");
    return out;
}
