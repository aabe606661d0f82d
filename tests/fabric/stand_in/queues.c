/* Completion queues, in the tagged format, and event queues, which carry only errors. */
#include "tests/fabric/stand_in/stand_in.h"

#include <stdlib.h>

/* ---- Completion queues ---- */

static ssize_t deliver(completion_queue *cq, struct fi_cq_tagged_entry *entries, ssize_t count)
{
    for (ssize_t i = 0; i < count; i++) {
        struct fi_cq_tagged_entry entry = entries[i];
        end_operation(cq->endpoint, entry.op_context);
        ssize_t other = forced.reorder ? (ssize_t)draw((uint64_t)i + 1) : i;
        entries[i] = entries[other];
        entries[other] = entry;
    }
    return count;
}

static ssize_t read_completions(struct fid_cq *fid, void *entries, size_t count)
{
    completion_queue *cq = (completion_queue *)fid;
    return cq->error.failure ? -FI_EAVAIL
                             : deliver(cq, entries, fi_cq_read(cq->real, entries, count));
}

static ssize_t wait_for_completions(struct fid_cq *fid, void *entries, size_t count,
                                    const void *condition, int timeout)
{
    completion_queue *cq = (completion_queue *)fid;
    if (cq->domain->imitated && cq->domain->imitated->aborts_in_sread)
        refuse("%s has no fi_cq_sread", cq->domain->imitated->name);
    return deliver(cq, entries, fi_cq_sread(cq->real, entries, count, condition, timeout));
}

static ssize_t read_completion_error(struct fid_cq *fid, struct fi_cq_err_entry *entry,
                                     uint64_t flags)
{
    completion_queue *cq = (completion_queue *)fid;
    const failure *f = cq->error.failure;
    ssize_t result = f ? 1 : fi_cq_readerr(cq->real, entry, flags);
    if (f)
        *entry = (struct fi_cq_err_entry){cq->error.context, .err = f->error,
                                          .prov_errno = f->provider_error};
    else if (cq->domain->imitated)
        entry->prov_errno = 0; /* it is tcp's, and would mean something else */
    cq->error.failure = NULL;
    if (result == 1 && entry->op_context)
        end_operation(cq->endpoint, entry->op_context);
    return result;
}

static const char *describe_error(struct fid_cq *fid, int provider_error, const void *data,
                                  char *buffer, size_t bytes)
{
    completion_queue *cq = (completion_queue *)fid;
    const provider *p = cq->domain->imitated;
    if (!p)
        return fi_cq_strerror(cq->real, provider_error, data, buffer, bytes);
    return provider_error == p->local.provider_error ? p->local.text : p->remote.text;
}

static int close_completion_queue(struct fid *fid)
{
    completion_queue *cq = (completion_queue *)fid;
    if (cq->endpoint)
        refuse("a completion queue is closed before its endpoint");
    return close_child(cq->domain, &cq->real->fid, cq);
}

int open_completion_queue(struct fid_domain *fid, struct fi_cq_attr *attributes,
                          struct fid_cq **opened, void *context)
{
    static struct fi_ops ops = {sizeof ops, close_completion_queue};
    static struct fi_ops_cq cq_ops = {sizeof cq_ops, read_completions,
                                      .readerr = read_completion_error,
                                      .sread = wait_for_completions, .strerror = describe_error};
    domain *d = (domain *)fid;
    if (d->imitated && d->imitated->refuses_wait_objects && attributes->wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    struct fid_cq *real;
    int result = fi_cq_open(d->real, attributes, &real, NULL);
    if (result != 0)
        return result;
    completion_queue *cq = allocate(sizeof *cq);
    *cq = (completion_queue){{{FI_CLASS_CQ, context, &ops}, &cq_ops}, d, real};
    d->children++;
    *opened = &cq->fid;
    return 0;
}

/* ---- Event queues ---- */

static ssize_t read_event(struct fid_eq *fid, uint32_t *event, void *entry, size_t bytes,
                          uint64_t flags)
{
    return ((event_queue *)fid)->error.failure ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_event_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    const failure *f = ((event_queue *)fid)->error.failure;
    if (!f)
        return -FI_EAGAIN;
    ((event_queue *)fid)->error.failure = NULL;
    *entry = (struct fi_eq_err_entry){.err = f->error, .prov_errno = f->provider_error};
    return sizeof *entry;
}

static int close_event_queue(struct fid *fid)
{
    free(fid);
    return 0;
}

int open_event_queue(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                     struct fid_eq **opened, void *context)
{
    static struct fi_ops ops = {sizeof ops, close_event_queue};
    static struct fi_ops_eq eq_ops = {sizeof eq_ops, read_event, read_event_error};
    event_queue *eq = allocate(sizeof *eq);
    eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &ops}, &eq_ops};
    *opened = &eq->fid;
    return 0;
}
