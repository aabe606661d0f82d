#include "tests/support/collective_batch.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "tests/support/rank.h"
#include "tests/support/serial_collective.h"

#include <cuda.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 64, JUNK = 0xa5 };

/* Memory between two guard zones. A GPU buffer is copied from and to pinned pages on the program's
 * stream, so a missing event on either side shows as stale values. */
typedef struct {
    char *host, *gpu;
    size_t start, bytes, span;
} buffer;

typedef struct case_state {
    const collective_case *spec;
    int name, member;
    bool is_begun;
    buffer data, indices, result_buffer; /* the last holds a caller-allocated result */
    hearsay_result fresh, *result;
    size_t counts[MAX_MEMBERS];
    hearsay_request *request;
} case_state;

#define CUDA(call) REQUIRE((call) == cudaSuccess)

static size_t below(batch *b, size_t bound)
{
    return hs_random(b->seed, b->draws++) % bound;
}

static void upload(const batch *b, const buffer *m)
{
    if (m->gpu)
        CUDA(cudaMemcpyAsync(m->gpu, m->host, m->span, cudaMemcpyDefault, b->stream));
}

/* Returns a buffer that holds `values` (and frees them), or junk if they are NULL. The buffer is
 * aligned to `width`, and often to no more. */
static buffer open_buffer(batch *b, void *values, size_t bytes, size_t width)
{
    size_t start = GUARD + width * below(b, 4);
    buffer m = {NULL, NULL, start, bytes, start + bytes + GUARD};
    bool on_gpu = b->mode != ON_HOST && below(b, 5) > 0;
    m.host = on_gpu ? hs_map_pages(m.span, "a buffer") : malloc(m.span);
    REQUIRE(m.host);
    memset(m.host, JUNK, m.span);
    if (values)
        memcpy(m.host + start, values, bytes);
    free(values);
    if (on_gpu) {
        CUDA(cudaHostRegister(m.host, m.span, cudaHostRegisterDefault));
        CUDA(cudaMalloc((void **)&m.gpu, m.span));
    }
    upload(b, &m);
    return m;
}

static void *address_of(const buffer *m)
{
    return (m->gpu ? m->gpu : m->host) + m->start;
}

static void download(const batch *b, void *to, const void *from, size_t bytes)
{
    CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, b->stream));
    CUDA(cudaStreamSynchronize(b->stream));
}

/* Returns the contents, and requires that nothing outside the first `used` bytes was written. */
static const void *read_buffer(const batch *b, const buffer *m, size_t used)
{
    if (m->gpu)
        download(b, m->host, m->gpu, m->span);
    for (size_t i = 0; i < m->span; i = i + 1 == m->start ? m->start + used : i + 1)
        REQUIRE(m->host[i] == (char)JUNK);
    return m->host + m->start;
}

static void close_buffer(buffer *m)
{
    if (m->gpu) {
        CUDA(cudaFree(m->gpu));
        CUDA(cudaHostUnregister(m->host));
        hs_unmap_pages(m->host, m->span);
    } else {
        free(m->host);
    }
}

static bool is_on_gpu(const void *pointer)
{
    unsigned type = 0;
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    cuPointerGetAttributes(1, &which, (void *[]){&type}, (CUdeviceptr)pointer);
    return type == CU_MEMORYTYPE_DEVICE;
}

batch open_batch(hearsay_session *h, mirror_mode mode, uint64_t seed)
{
    batch b = {h, mode, .seed = hs_random(seed, (uint64_t)hearsay_rank(h))};
    if (mode == ON_OWN_STREAM) {
        CUDA(cudaStreamCreateWithPriority(&b.stream, cudaStreamNonBlocking, 0));
        ok(hearsay_set_stream(h, b.stream));
    }
    return b;
}

void close_batch(batch *b)
{
    close_session(b->h);
    if (b->stream)
        CUDA(cudaStreamDestroy(b->stream));
}

/* ---- Beginning ---- */

static void choose_result(batch *b, case_state *a)
{
    const collective_case *d = a->spec;
    size_t number = (size_t)(a - b->states), kind = below(b, 3), width = width_of(d->type);
    a->result = kind == 0 && number < KEPT_RESULTS ? &b->kept[number] : &a->fresh;
    if (kind == 1) {
        outcome o = serial_outcome(d, a->member);
        a->result_buffer = open_buffer(b, NULL, o.count * d->row * width + 24 * below(b, 2), width);
        a->fresh = (hearsay_result){address_of(&a->result_buffer), a->result_buffer.bytes};
        free_outcome(&o);
    }
    memset(a->counts, JUNK, sizeof a->counts);
    a->result->counts = below(b, 4) > 0 ? a->counts : NULL;
}

/* The arrays that a hearsay_collective points to. Hearsay must copy them, so the test wipes them
 * right after hearsay_begin. */
typedef struct {
    char name[32];
    int ranks[MAX_MEMBERS];
    size_t counts[MAX_MEMBERS];
    double weights[MAX_MEMBERS];
} borrowed_arguments;

static hearsay_collective describe(batch *b, const case_state *a, borrowed_arguments *l)
{
    const collective_case *d = a->spec;
    hearsay_collective c = {
        d->operation, l->name,      address_of(&a->data), given_count(d, a->member),
        d->type,      d->reduction, d->ranks[d->root],    a->result};
    hs_format(l->name, sizeof l->name, "case %d", a->name);
    for (int i = 0; i < d->members; i++) {
        l->ranks[i] = d->ranks[i];
        l->counts[i] = cut_at(d, a->member, i + 1) - cut_at(d, a->member, i);
        l->weights[i] = weight_of(d, a->member, i);
    }
    if (d->operation == HEARSAY_SEND) {
        c.operation = a->member == d->root ? HEARSAY_SEND : HEARSAY_RECEIVE;
        c.root = d->ranks[1 - a->member];
    } else if (d->members < hearsay_size(b->h) || below(b, 4) == 0) {
        c.ranks = l->ranks;
        c.rank_count = d->members;
    }
    c.data = c.count > 0 || below(b, 2) ? c.data : NULL;
    c.counts = d->is_even ? NULL : l->counts;
    c.weights = l->weights;
    c.indices = a->indices.host ? address_of(&a->indices) : NULL;
    c.row = d->row == 1 ? below(b, 2) : d->row;
    return c;
}

static void check_status(const case_state *a, hearsay_status status)
{
    if (status != HEARSAY_OK)
        printf("operation %d with the seed %" PRIx64 ": ", a->spec->operation, a->spec->seed);
    ok(status);
}

static void begin(batch *b, case_state *a, bool waits)
{
    const collective_case *d = a->spec;
    a->is_begun = true;
    if (a->member < 0)
        return;
    size_t count = given_count(d, a->member), width = width_of(d->type);
    a->data = open_buffer(b, given_data(d, a->member), count * d->row * width, width);
    if (d->operation == HEARSAY_SPARSE_ALLREDUCE)
        a->indices = open_buffer(b, given_indices(d, a->member), count * 8, 8);
    if (has_result(d, a->member))
        choose_result(b, a);
    borrowed_arguments *l = zeroed_bytes(sizeof *l);
    hearsay_collective c = describe(b, a, l);
    check_status(a, hearsay_begin(b->h, &c, waits ? NULL : &a->request));
    explicit_bzero(l, sizeof *l);
    free(l);
    if (a->indices.gpu)
        CUDA(cudaMemsetAsync(a->indices.gpu, JUNK, a->indices.span, b->stream));
    else if (a->indices.host)
        memset(a->indices.host, JUNK, a->indices.span);
}

/* Returns a random permutation, which the caller frees. */
static int *shuffled(batch *b, int count)
{
    int *order = zeroed_bytes((size_t)count * sizeof *order);
    for (int i = 0; i < count; i++) {
        size_t j = below(b, (size_t)i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    return order;
}

/* Begins the first `begun` cases in random order. Cases that share a name keep their order. */
static void begin_some(batch *b, const collective_case *cases, int count, int begun)
{
    b->states = zeroed_bytes((size_t)count * sizeof *b->states);
    b->count = count;
    for (int i = 0; i < count; i++)
        b->states[i] = (case_state){&cases[i], cases[i].seed % 3 == 0 ? 0 : i,
                                    member_of(&cases[i], hearsay_rank(b->h))};
    int *order = shuffled(b, begun);
    for (int i = 0; i < begun; i++) {
        case_state *a = b->states;
        while (a->is_begun || a->name != b->states[order[i]].name)
            a++;
        begin(b, a, false);
    }
    free(order);
}

void begin_batch(batch *b, const collective_case *cases, int count)
{
    begin_some(b, cases, count, count);
}

/* ---- Ending ---- */

static void expect(const case_state *a, bool holds, const char *what, size_t number)
{
    const collective_case *d = a->spec;
    if (!holds)
        rank_fails("%s %zu, on member %d of %d: operation %d, type %d, reduction %d, root %d, "
                   "count %zu, row %zu, seed %" PRIx64,
                   what, number, a->member, d->members, d->operation, d->type, d->reduction,
                   d->root, d->count, d->row, d->seed);
}

static void expect_values(const case_state *a, const void *found, const void *wanted, size_t count)
{
    size_t first = first_difference(a->spec, found, wanted, count);
    expect(a, first == count, "wrong element", first);
}

static void check_sizes(const case_state *a, const outcome *o)
{
    const collective_case *d = a->spec;
    const hearsay_result *r = a->result;
    expect(a, r->count == o->count, "wrong count", r->count);
    if (r->counts && d->operation != HEARSAY_REDUCE_SCATTER && d->operation != HEARSAY_SEND)
        for (int i = 0; i < d->members; i++)
            expect(a, r->counts[i] == o->counts[i], "wrong count from member", (size_t)i);
    for (size_t i = 0; o->indices && i < o->count; i++)
        expect(a, r->indices[i] == o->indices[i], "wrong index of row", i);
}

/* Returns a host copy of the result, which the caller frees. */
static void *read_result(const batch *b, const case_state *a, size_t bytes)
{
    const hearsay_result *r = a->result;
    void *values = zeroed_bytes(bytes);
    if (a->result_buffer.host) {
        expect(a, r->data == address_of(&a->result_buffer), "moved result of bytes", bytes);
        memcpy(values, read_buffer(b, &a->result_buffer, bytes), bytes);
    } else if (bytes > 0) {
        expect(a, r->room >= bytes, "too little room", r->room);
        if (b->mode != ON_HOST && a->data.bytes > 0)
            expect(a, is_on_gpu(r->data) == (a->data.gpu != NULL), "misplaced bytes", bytes);
        if (b->mode == ON_HOST)
            memcpy(values, r->data, bytes);
        else
            download(b, values, r->data, bytes);
    }
    return values;
}

static void check(const batch *b, const case_state *a)
{
    const collective_case *d = a->spec;
    outcome o = serial_outcome(d, a->member);
    size_t count = o.count * d->row;
    const void *data = read_buffer(b, &a->data, a->data.bytes);
    void *result = NULL;
    if (a->result) {
        void *given = given_data(d, a->member);
        expect(a, memcmp(data, given, a->data.bytes) == 0, "changed data of bytes", a->data.bytes);
        free(given);
        check_sizes(a, &o);
        result = read_result(b, a, count * width_of(d->type));
    }
    expect_values(a, result ? result : data, o.values, count);
    if (b->prints)
        print_outcome(d, result ? result : data, count);
    free(result);
    free_outcome(&o);
}

static void end(batch *b, case_state *a)
{
    if (below(b, 2))
        check_status(a, hearsay_wait(b->h, &a->request));
    for (int polls = 0; a->request; polls++) {
        if (polls > 0)
            hs_sleep(0.0005);
        check_status(a, hearsay_poll(b->h, &a->request));
    }
}

/* Ends the cases in random order, unless they are printed, and checks each while later ones are
 * still in flight. */
void end_batch(batch *b)
{
    int *order = shuffled(b, b->count);
    for (int i = 0; i < b->count; i++) {
        case_state *a = &b->states[b->prints ? i : order[i]];
        end(b, a);
        if (a->member >= 0)
            check(b, a);
    }
    for (case_state *a = b->states; a < b->states + b->count; a++) {
        if (a->result == &a->fresh)
            hearsay_free_result(b->h, a->result);
        close_buffer(&a->data);
        close_buffer(&a->indices);
        close_buffer(&a->result_buffer);
    }
    free(order);
    free(b->states);
}

void run_batch(batch *b, const collective_case *cases, int count)
{
    begin_some(b, cases, count, count - 1);
    begin(b, &b->states[count - 1], true);
    end_batch(b);
}
