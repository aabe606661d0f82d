#include "transport/ofi/endpoint.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "transport/shm/cma.h"
#include "transport/shm/locks.h"
#include "transport/shm/segment.h"

#include <math.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

_Static_assert(sizeof(struct fi_context2) <= offsetof(hs_message, sending),
               "a request must begin with the provider's context");

enum { BATCH = 32, FORCED_MAX_MESSAGE = 1500, FORCED_MAX_RECEIVES = 38 };

typedef struct {
    hs_transport transport;
    const hs_libfabric *library;
    hs_provider provider;
    hs_injected_quirks forced;
    uint64_t forced_draws;

    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *queue;
    struct fid_av *table;
    struct fid_ep *endpoint;
    fi_addr_t *peers;
    hs_shm_locks *gates; /* these three are for shared memory, and else zeroed */
    hs_cma *puller;
    hs_shm_segment shared_pages;
    uint64_t keys;
    char address[HS_MAX_ADDRESS];
    size_t address_bytes;

    size_t receives, expected;          /* that are posted: all, and those for data */
    bool abandoned;                     /* in place of being closed */
    struct fi_cq_tagged_entry woke_for; /* what `wait` read, if it has a context */
} fabric;

static hearsay_status check(const fabric *f, const char *call, int result)
{
    if (result == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "%s failed on provider %s: %s", call, f->provider.name,
                   f->library->strerror(-result));
}

#define FI_TRY(f, call, ...) HS_TRY(check(f, #call, call(__VA_ARGS__)))

static uint64_t draw(fabric *f, uint64_t below)
{
    return hs_random((uint64_t)f->transport.rank, f->forced_draws++) % below;
}

/* ---- Traffic ---- */

/* A real fabric would fail in stranger ways, so these are checked for every provider. */
static const char *broken_rule(const fabric *f, const hs_message *request)
{
    const hs_memory_region *region = request->region;
    if (request->length > f->transport.max_message)
        return "the message is longer than the provider allows";
    if (!request->sending && f->receives == f->transport.max_receives)
        return "the provider has no room for another receive";
    if (request->tag >> HS_TAG_BITS)
        return "the tag is too wide";
    if (f->transport.needs_regions &&
        (!region || !region->registration || (char *)request->buffer < region->base ||
         (char *)request->buffer + request->length > region->base + region->bytes))
        return "the buffer is not registered";
    return NULL;
}

static bool expects_data(const hs_message *request)
{
    return !request->sending && request->peer >= 0;
}

static ssize_t hand_over(fabric *f, hs_message *r)
{
    void *descriptor = f->transport.needs_regions ? fi_mr_desc(r->region->registration) : NULL;
    bool pulled = hs_cma_applies(f->puller, r);
    if (!r->sending && pulled)
        return fi_trecv(f->endpoint, r->aside, sizeof r->aside, NULL, FI_ADDR_UNSPEC, r->tag, 0, r);
    if (!r->sending)
        return fi_trecv(f->endpoint, r->buffer, r->length, descriptor, FI_ADDR_UNSPEC, r->tag, 0,
                        r);
    if (!pulled)
        return fi_tsend(f->endpoint, r->buffer, r->length, descriptor, f->peers[r->peer], r->tag,
                        r);
    hs_cma_descriptor ticket;
    if (!hs_cma_make_descriptor(f->puller, r, &ticket))
        return -FI_EAGAIN;
    ssize_t result = fi_tinject(f->endpoint, &ticket, sizeof ticket, f->peers[r->peer], r->tag);
    if (result == 0)
        hs_cma_sent(f->puller, r, ticket);
    return result;
}

static hs_post_result post(hs_transport *transport, hs_message *r)
{
    fabric *f = (fabric *)transport;
    r->error = broken_rule(f, r);
    if (r->error)
        return HS_REFUSED;
    if (f->forced.busy && draw(f, 3) == 0)
        return HS_BUSY;
    if (f->forced.context)
        memset(r, 0xa5, sizeof(struct fi_context2));

    int queue = r->sending ? r->peer : transport->rank;
    if (!hs_shm_locks_try(f->gates, queue))
        return HS_BUSY;
    ssize_t result = hand_over(f, r);
    hs_shm_locks_release(f->gates, queue);
    f->receives += result == 0 && !r->sending;
    f->expected += result == 0 && expects_data(r);
    if (result == 0 || result == -FI_EAGAIN)
        return result == 0 ? HS_POSTED : HS_BUSY;
    r->error = f->library->strerror((int)-result);
    bool local = !r->sending || result == -FI_ENOMEM || result == -FI_EINVAL;
    return local ? HS_REFUSED : HS_UNREACHABLE;
}

static hs_message *finished(fabric *f, const struct fi_cq_tagged_entry *entry)
{
    hs_message *request = entry->op_context;
    if (!request->sending && hs_cma_applies(f->puller, request))
        hs_cma_read(f->puller, request, entry->len);
    else if (!request->sending)
        request->length = entry->len;
    return request;
}

static int read_failure(fabric *f, hs_message **done)
{
    struct fi_cq_err_entry failure = {0};
    if (fi_cq_readerr(f->queue, &failure, 0) != 1 || !failure.op_context)
        return 0;
    *done = failure.op_context;
    (*done)->error = f->library->strerror(abs(failure.err));
    return 1;
}

static int read_queue(fabric *f, hs_message **done, int room)
{
    if (f->woke_for.op_context) {
        *done = finished(f, &f->woke_for);
        f->woke_for.op_context = NULL;
        return 1;
    }
    if (!hs_shm_locks_try(f->gates, f->transport.rank))
        return 0;
    struct fi_cq_tagged_entry entries[BATCH];
    /* A pull takes long, and a credit that came before it must not wait to be acted on. */
    size_t most = f->puller && f->expected > 0 ? 1 : BATCH;
    ssize_t count = fi_cq_read(f->queue, entries, hs_min(most, (size_t)room));
    hs_shm_locks_release(f->gates, f->transport.rank);
    if (count == -FI_EAVAIL)
        return read_failure(f, done);
    for (ssize_t i = 0; i < count; i++) {
        ssize_t place = f->forced.reorder ? (ssize_t)draw(f, (uint64_t)i + 1) : i;
        if (place != i)
            done[i] = done[place];
        done[place] = finished(f, &entries[i]);
    }
    return count > 0 ? (int)count : 0;
}

static int poll_queue(hs_transport *transport, hs_message **done, int room)
{
    fabric *f = (fabric *)transport;
    int count = f->puller ? hs_cma_poll_sends(f->puller, done, room / 2) : 0;
    count += read_queue(f, done + count, room - count);
    for (int i = 0; i < count; i++) {
        f->receives -= !done[i]->sending;
        f->expected -= expects_data(done[i]);
    }
    return count;
}

static void wait(hs_transport *transport, double seconds, double quiet)
{
    /* An answer usually comes sooner than a sleeper could be woken. Yielding lets ranks that share
     * a core produce it. */
    static const double SPIN = 100e-6, LONGEST_NAP = 2e-3;
    fabric *f = (fabric *)transport;
    if (quiet < SPIN)
        sched_yield();
    else if (!f->provider.sleeps || seconds < 1e-3)
        hs_sleep(fmin(fmin(quiet / 8, LONGEST_NAP), seconds));
    else if (f->woke_for.op_context == NULL &&
             fi_cq_sread(f->queue, &f->woke_for, 1, NULL, (int)(seconds * 1e3)) != 1)
        f->woke_for.op_context = NULL;
}

static double now(hs_transport *transport)
{
    return hs_now();
}

static int stuck_lock_holder(hs_transport *transport, double seconds)
{
    return hs_shm_locks_stuck_holder(((fabric *)transport)->gates, seconds);
}

/* ---- Memory ---- */

static hearsay_status register_memory(hs_transport *transport, hs_memory_region *region)
{
    fabric *f = (fabric *)transport;
    if (!transport->needs_regions)
        return HEARSAY_OK;
    int mode = f->info->domain_attr->mr_mode;
    struct fid_mr *mr;
    uint64_t key = ++f->keys; /* must be unique, unless the provider picks its own */
    int result =
        fi_mr_reg(f->domain, region->base, region->bytes, FI_SEND | FI_RECV, 0, key, 0, &mr, NULL);
    if (result == -FI_ENOMEM)
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "provider %s cannot pin %zu more kB: raise `ulimit -l`", f->provider.name,
                       region->bytes >> 10);
    HS_TRY(check(f, "fi_mr_reg", result));
    region->registration = mr;
    if (!(mode & FI_MR_ENDPOINT) && !f->forced.mr_endpoint)
        return HEARSAY_OK;
    /* A provider that is only made to play the part may not have these calls. */
    int excused = mode & FI_MR_ENDPOINT ? 0 : -FI_ENOSYS;
    result = fi_mr_bind(mr, &f->endpoint->fid, 0);
    HS_TRY(check(f, "fi_mr_bind", result == excused ? 0 : result));
    result = fi_mr_enable(mr);
    return check(f, "fi_mr_enable", result == excused ? 0 : result);
}

static void deregister_memory(hs_transport *transport, hs_memory_region *region)
{
    fi_close(&((struct fid_mr *)region->registration)->fid);
}

/* ---- Opening and closing ---- */

static void stop(hs_transport *transport)
{
    fabric *f = (fabric *)transport;
    /* Such a provider moves data only when it is polled, so leaking it is as final as closing. */
    f->abandoned =
        f->provider.close_may_crash && f->expected > 0 && FI_MAJOR(f->library->release) < 2;
    if (f->endpoint && !f->abandoned)
        fi_close(&f->endpoint->fid);
    f->endpoint = NULL;
}

static void close_objects(fabric *f)
{
    if (f->table)
        fi_close(&f->table->fid);
    if (f->queue)
        fi_close(&f->queue->fid);
    if (f->domain)
        fi_close(&f->domain->fid);
    if (f->fabric)
        fi_close(&f->fabric->fid);
}

static void close_fabric(hs_transport *transport)
{
    fabric *f = (fabric *)transport;
    stop(transport);
    if (!f->abandoned)
        close_objects(f);
    if (f->info)
        f->library->freeinfo(f->info);
    hs_shm_locks_close(f->gates);
    hs_cma_close(f->puller);
    hs_shm_segment_close(&f->shared_pages);
    free(f->peers);
    free(f);
}

static hearsay_status open_endpoint(fabric *f, size_t peers)
{
    /* Room for all that can be in flight. The provider's own limit can be megabytes more. */
    size_t in_flight = hs_min(f->info->tx_attr->size + f->info->rx_attr->size, 1024 + 64 * peers);
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED,
                               .size = in_flight,
                               .wait_obj = f->provider.sleeps ? FI_WAIT_UNSPEC : FI_WAIT_NONE};
    struct fi_av_attr table = {.type = f->info->domain_attr->av_type, .count = peers};
    HS_TRY(check(f, "fi_fabric", f->library->fabric(f->info->fabric_attr, &f->fabric, NULL)));
    FI_TRY(f, fi_domain, f->fabric, f->info, &f->domain, NULL);
    FI_TRY(f, fi_cq_open, f->domain, &queue, &f->queue, NULL);
    FI_TRY(f, fi_av_open, f->domain, &table, &f->table, NULL);
    FI_TRY(f, fi_endpoint, f->domain, f->info, &f->endpoint, NULL);
    FI_TRY(f, fi_ep_bind, f->endpoint, &f->table->fid, 0);
    FI_TRY(f, fi_ep_bind, f->endpoint, &f->queue->fid, FI_TRANSMIT | FI_RECV);
    FI_TRY(f, fi_enable, f->endpoint);
    f->address_bytes = sizeof f->address - 1;
    FI_TRY(f, fi_getname, &f->endpoint->fid, f->address, &f->address_bytes);
    return HEARSAY_OK;
}

static hearsay_status open_shared_memory(fabric *f, uint64_t job, bool with_all_ranks)
{
    int rank = f->transport.rank, size = f->transport.size;
    HS_TRY(hs_shm_locks_open(&f->gates, job, rank, size));
    HS_TRY(hs_cma_open(&f->puller, job, rank, size));
    if (with_all_ranks)
        HS_TRY(hs_shm_segment_open(&f->shared_pages, "commons", job, size, HS_SHARED_PAGES_BYTES));
    f->transport.shared_pages = f->shared_pages.parts;
    return HEARSAY_OK;
}

hearsay_status hs_endpoint_open(hs_transport **transport, const hs_provider_list *provider_list,
                                struct fi_info *info, uint64_t job, int rank, int size, int peers)
{
    fabric *f = hs_allocate(1, sizeof *f, "the endpoint");
    *transport = (hs_transport *)f;
    if (!f)
        return HEARSAY_ERROR_SYSTEM;
    hs_injected_quirks forced = f->forced = provider_list->forced;
    f->transport = (hs_transport){
        .rank = rank,
        .size = size,
        .max_message = forced.small_messages ? FORCED_MAX_MESSAGE : info->ep_attr->max_msg_size,
        .max_receives = forced.few_receives ? FORCED_MAX_RECEIVES : info->rx_attr->size,
        .needs_regions =
            (info->domain_attr->mr_mode & FI_MR_LOCAL) || forced.mr_local || forced.mr_endpoint,
        .post = post,
        .poll = poll_queue,
        .wait = wait,
        .now = now,
        .stuck_lock_holder = stuck_lock_holder,
        .register_memory = register_memory,
        .deregister_memory = deregister_memory,
        .stop = stop,
        .close = close_fabric,
    };
    f->library = provider_list->library;
    f->info = f->library->dupinfo(info);
    f->peers = hs_allocate((size_t)size, sizeof *f->peers, "the table of addresses");
    if (!f->info || !f->peers)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the endpoint");
    f->provider = hs_provider_of(f->info);
    f->provider.sleeps &= !forced.no_sleep;
    f->transport.simultaneous_connect_fails =
        f->provider.simultaneous_connect_fails && FI_MAJOR(f->library->release) < 2;
    if (forced.mr_basic)
        f->info->domain_attr->mr_mode |= FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR;
    if (f->provider.shared_memory)
        HS_TRY(open_shared_memory(f, job, peers == size));

    hs_signal_actions dispositions;
    hs_libfabric_save_signals(&dispositions);
    hearsay_status status = open_endpoint(f, (size_t)peers);
    hs_libfabric_restore_signals(&dispositions);
    return status;
}

size_t hs_endpoint_address(const hs_transport *transport, char address[HS_MAX_ADDRESS])
{
    const fabric *f = (const fabric *)transport;
    memcpy(address, f->address, f->address_bytes);
    return f->address_bytes;
}

hearsay_status hs_endpoint_add_peer(hs_transport *transport, int rank, const void *address)
{
    fabric *f = (fabric *)transport;
    if (f->puller)
        hs_cma_add_peer(f->puller, rank);
    int inserted = fi_av_insert(f->table, address, 1, &f->peers[rank], 0, NULL);
    return inserted == 1 ? HEARSAY_OK : check(f, "fi_av_insert", inserted ? inserted : -FI_EINVAL);
}

void hs_endpoint_unlink(hs_transport *transport)
{
    fabric *f = (fabric *)transport;
    if (!f->gates)
        return;
    hs_shm_locks_unlink(f->gates);
    if (f->puller)
        hs_cma_unlink(f->puller);
    hs_shm_segment_unlink(&f->shared_pages);
    const char *scheme_end = strstr(f->address, "://");
    if (scheme_end)
        shm_unlink(scheme_end + 3);
}
