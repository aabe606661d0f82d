/* Tests hearsay/batch_norm.h. A batch that is split over several ranks must give the statistics and
 * derivatives of the whole batch on one rank. Most sessions run over the simulator's network. */
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <fenv.h>
#include <hearsay/batch_norm.h>
#include <math.h>
#include <sys/mman.h>

SUITE(batch_norm, QUICK, .init = enter_scratch);

#define NONE "algorithm.name=none "
#define EPSILON 1e-5

enum { RANKS = 4, ROWS = 28, CHANNELS = 5 };
typedef float array[CHANNELS];

/* ---- A whole layer ---- */

typedef struct {
    size_t counts[RANKS];
    unsigned on_gpu; /* a bit for each rank */
    float offset;    /* of every x */

    array mean[RANKS], variance[RANKS], of_dy[RANKS], of_dy_xhat[RANKS];
    array xhat[ROWS], dx[ROWS];
} pass;

/* Values grow with the row, so that the ranks' means differ. They are multiples of 1/2, which stay
 * exact beside a large offset. */
static double x_at(const pass *p, size_t row, size_t channel)
{
    return p->offset + roundf(4 * hs_random_signed(channel, row) + (float)(row * channel) / 8) / 2;
}

static double dy_at(size_t row, size_t channel)
{
    return hs_random_signed(100 + channel, row) + 0.5;
}

/* An empty batch leaves 0/0 in both, as a plain kernel would. */
static void reduce_rows(const pass *p, size_t first, size_t count, float *mean, float *variance)
{
    for (size_t c = 0; c < CHANNELS; c++) {
        double sum = 0, squares = 0;
        for (size_t i = first; i < first + count; i++)
            sum += x_at(p, i, c);
        for (size_t i = first; i < first + count; i++)
            squares += pow(x_at(p, i, c) - sum / (double)count, 2);
        mean[c] = (float)(sum / (double)count);
        variance[c] = (float)(squares / (double)count);
    }
}

static void take_pass(hearsay_session *h, void *self)
{
    pass *p = self;
    int rank = hearsay_rank(h);
    size_t first = 0, count = p->counts[rank], total = 0;
    for (int i = 0; i < rank; i++)
        first += p->counts[i];
    bool on_gpu = p->on_gpu >> rank & 1;
    mirror t = mirror_open(h, sizeof(array[4]), on_gpu ? ON_OWN_STREAM : ON_HOST);
    array *host = (array *)t.host, *given = mirror_place(&t, 0, t.bytes, on_gpu);
    const hearsay_batch_norm layer = {"layer", CHANNELS};

    reduce_rows(p, first, count, host[0], host[1]);
    MIRRORED(&t, hearsay_batch_norm_forward(h, &layer, count, given[0], given[1], &total));
    REQUIRE(total == ROWS);
    for (size_t c = 0; c < CHANNELS; c++) {
        host[2][c] = host[3][c] = count > 0 ? 0 : NAN;
        for (size_t i = first; i < first + count; i++) {
            p->xhat[i][c] = (float)((x_at(p, i, c) - host[0][c]) / sqrt(host[1][c] + EPSILON));
            host[2][c] += (float)dy_at(i, c);
            host[3][c] += (float)dy_at(i, c) * p->xhat[i][c];
        }
    }
    MIRRORED(&t, hearsay_batch_norm_backward(h, &layer, count, given[2], given[3]));
    for (size_t i = first; i < first + count; i++)
        for (size_t c = 0; c < CHANNELS; c++)
            p->dx[i][c] = (float)((dy_at(i, c) - host[2][c] - p->xhat[i][c] * host[3][c]) /
                                  sqrt(host[1][c] + EPSILON));
    array *kept[] = {p->mean, p->variance, p->of_dy, p->of_dy_xhat};
    for (size_t i = 0; i < HS_COUNT(kept); i++)
        memcpy(kept[i][rank], host[i], sizeof(array));
    close_session(h);
    mirror_close(&t);
}

static void expect_near(const char *what, const float *found, const float *wanted, size_t count)
{
    size_t i = 0;
    while (i + 1 < count && fabsf(found[i] - wanted[i]) <= 1e-5F)
        i++;
    cr_expect(fabsf(found[i] - wanted[i]) <= 1e-5F, "%s[%zu] is %.9g, not %.9g", what, i, found[i],
              wanted[i]);
}

static void expect_as_one_rank(pass *four)
{
    pass one = {{ROWS}, .offset = four->offset};
    simulate(NONE, 1, take_pass, &one);
    simulate(NONE, RANKS, take_pass, four);
    expect_near("mean", four->mean[0], one.mean[0], CHANNELS);
    expect_near("variance", four->variance[0], one.variance[0], CHANNELS);
    expect_near("xhat", (float *)four->xhat, (float *)one.xhat, (size_t)ROWS * CHANNELS);
    expect_near("dx", (float *)four->dx, (float *)one.dx, (size_t)ROWS * CHANNELS);
    array *shared[] = {four->mean, four->variance, four->of_dy, four->of_dy_xhat};
    for (size_t i = 0; i < HS_COUNT(shared); i++)
        cr_expect_arr_eq(shared[i], shared[i] + 1, sizeof(array[RANKS - 1]));
}

/* Σ dy·xhat in float64, with one x moved. */
static double loss_with(const pass *p, size_t moved, size_t c, double by)
{
    double mean = by / ROWS, variance = 0, loss = 0;
    for (size_t i = 0; i < ROWS; i++)
        mean += x_at(p, i, c) / ROWS;
    for (size_t i = 0; i < ROWS; i++) {
        double apart = x_at(p, i, c) + (i == moved ? by : 0) - mean;
        variance += apart * apart / ROWS;
        loss += dy_at(i, c) * apart;
    }
    return loss / sqrt(variance + EPSILON);
}

Test(batch_norm, the_documented_formulas_give_the_whole_batchs_derivative)
{
    pass p = {{3, 14, 0, 11}};
    simulate(NONE, RANKS, take_pass, &p);
    array slopes[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        for (size_t c = 0; c < CHANNELS; c++)
            slopes[i][c] = (float)((loss_with(&p, i, c, 1e-4) - loss_with(&p, i, c, -1e-4)) / 2e-4);
    expect_near("dx", (float *)p.dx, (float *)slopes, (size_t)ROWS * CHANNELS);
}

Test(batch_norm, four_ranks_match_one_with_equal_unequal_and_empty_batches)
{
    pass cases[] = {
        {{7, 7, 7, 7}}, {{1, 2, 20, 5}}, {{0, 13, 15, 0}}, {{27, 0, 0, 1}}, {{0, 0, ROWS, 0}}};
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_as_one_rank(&cases[i]);
}

Test(batch_norm, the_emulated_gpu_and_a_mix_of_devices_give_the_hosts_bits)
{
    pass host = {{0, 9, 4, 15}};
    simulate(NONE, RANKS, take_pass, &host);
    for (unsigned on_gpu = 05; on_gpu <= 017; on_gpu += 012) {
        pass p = {{0, 9, 4, 15}, on_gpu};
        expect_as_one_rank(&p);
        cr_expect_arr_eq(p.dx, host.dx, sizeof p.dx);
    }
}

/* ---- Special numbers ---- */

typedef struct {
    size_t count;
    float mean, variance;
} moments;

static moments pooled(hearsay_session *h, hearsay_batch_norm layer, moments m)
{
    ok(hearsay_batch_norm_forward(h, &layer, m.count, &m.mean, &m.variance, &m.count));
    return m;
}

static const hearsay_batch_norm SINGLE = {"single", 1};

/* Sums of squares would lose these variances even in float64. */
static void give_huge_means(hearsay_session *h, void *unused)
{
    size_t rank = (size_t)hearsay_rank(h);
    moments m = pooled(h, SINGLE, (moments){3 * rank, -1.2345e30F, 1e-3F});
    REQUIRE(m.count == 18 && m.mean == -1.2345e30F && m.variance == 1e-3F);
    m = pooled(h, SINGLE, (moments){(size_t)1 << 40, rank % 2 ? 16000001 : 15999999, 0.001F});
    REQUIRE(m.count == (size_t)1 << 42 && m.mean == 16e6F && m.variance == 1.001F);
    close_session(h);
}

Test(batch_norm, a_large_mean_does_not_swamp_the_variance)
{
    expect_as_one_rank(&(pass){{8, 0, 16, 4}, .offset = 65536});
    simulate(NONE, RANKS, give_huge_means, NULL);
}

static void give_nothing_or_a_nan(hearsay_session *h, void *unused)
{
    moments m = pooled(h, SINGLE, (moments){0, NAN, 7});
    REQUIRE(m.count == 0 && m.mean == 0 && m.variance == 0);
    float a[2] = {NAN, 1}, b[2] = {2, 3};
    const hearsay_batch_norm pair = {"pair", 2};
    ok(hearsay_batch_norm_backward(h, &pair, 0, a, b));
    REQUIRE(a[0] == 0 && a[1] == 0 && b[0] == 0 && b[1] == 0);
    a[0] = hearsay_rank(h) == 1 ? NAN : 0;
    ok(hearsay_batch_norm_forward(h, &pair, 1, a, b, NULL));
    REQUIRE(isnan(a[0]) && isnan(b[0]) && a[1] == 0 && b[1] == 0);
    close_session(h);
}

Test(batch_norm, an_empty_global_batch_gives_zeros_and_a_nan_stays_in_its_channel)
{
    simulate(NONE, 3, give_nothing_or_a_nan, NULL);
}

Test(batch_norm, the_programs_rounding_mode_is_kept_and_changes_no_bit)
{
    hearsay_session *h = open_session(NONE "run.log=quiet");
    float a = 1, b = 1;
    fesetround(FE_DOWNWARD);
    ok(hearsay_batch_norm_backward(h, &SINGLE, 3, &a, &b));
    cr_expect_eq(fegetround(), FE_DOWNWARD);
    fesetround(FE_TONEAREST);
    cr_expect_eq(a, 0x1.555556p-2F);
    close_session(h);
}

/* ---- Members ---- */

static void split_by_parity(hearsay_session *h, void *unused)
{
    int rank = hearsay_rank(h), odd = rank % 2;
    hearsay_batch_norm layer = {"shared name", 1, (int[]){odd, odd + 2}, 2};
    moments m = pooled(h, layer, (moments){5, (float)rank, 2});
    REQUIRE(m.count == 10 && m.mean == (float)odd + 1 && m.variance == 3);
    float a = (float)rank, b = 1;
    ok(hearsay_batch_norm_backward(h, &layer, 1, &a, &b));
    REQUIRE(a == (float)odd + 1 && b == 1);
    REQUIRE(pooled(h, SINGLE, m).count == 40);
    close_session(h);
}

Test(batch_norm, disjoint_groups_with_one_layer_name_get_separate_statistics)
{
    simulate(NONE, RANKS, split_by_parity, NULL);
}

RANK_PROGRAM(normalise_without_a_lost_rank)
{
    hearsay_session *h = open_session(NONE "faults.on_failure=continue faults.peer_timeout=2");
    toy t = start_toy(h, 1);
    if (own_rank() == 0) {
        wait_for("started.1");
        wait_for("started.2");
        raise(SIGKILL);
    }
    announce(format("started.%d", own_rank()));
    moments m = pooled(h, SINGLE, (moments){1, (float)own_rank(), 0});
    REQUIRE(m.count == 2 && m.mean == 1.5F && m.variance == 0.25F);
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(batch_norm, a_lost_rank_counts_as_an_empty_batch)
{
    job j = {"normalise_without_a_lost_rank", 3, "transport.provider=net"};
    start_job(&j);
    await_job(&j);
    for (int rank = 1; rank < j.size; rank++)
        expect_success(j.ranks[rank]);
}

static void die(int unused)
{
    raise(SIGKILL);
}

/* Rank 1 posts the all-reduce with read-only memory, so it dies when it writes its first sum. */
RANK_PROGRAM(normalise_while_a_rank_dies)
{
    enum { WIDE = 100000, RECORD = 1 + 2 * WIDE };
    static float of_dy[WIDE], of_dy_xhat[WIDE];
    hearsay_session *h = open_session(NONE "faults.on_failure=continue faults.peer_timeout=2");
    toy t = start_toy(h, 1);
    if (own_rank() == 1) {
        void *record =
            mmap(NULL, RECORD * sizeof(double), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        signal(SIGSEGV, die);
        hearsay_begin(
            h, &(hearsay_collective){HEARSAY_ALLREDUCE, "bn", record, RECORD, HEARSAY_FLOAT64},
            NULL);
        rank_fails("it has not died");
    }
    for (size_t i = 0; i < WIDE; i++)
        of_dy[i] = of_dy_xhat[i] = 4 * (float)(1 + own_rank());
    ok(hearsay_batch_norm_backward(h, &(hearsay_batch_norm){"bn", WIDE}, 4, of_dy, of_dy_xhat));
    for (size_t i = 0; i < WIDE; i++)
        REQUIRE(of_dy[i] == (float)(1 + own_rank()) && of_dy_xhat[i] == of_dy[i]);
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(batch_norm, a_call_aborted_by_a_lost_rank_returns_the_local_batchs_result)
{
    job j = {"normalise_while_a_rank_dies", 3, "transport.provider=shm"};
    start_job(&j);
    await_job(&j);
    expect_success(j.ranks[0]);
    expect_success(j.ranks[2]);
}

/* ---- Mistakes ---- */

static void disagree(hearsay_session *h, void *goes_forward)
{
    array a = {0}, b = {0};
    hearsay_batch_norm layer = {"uneven", hearsay_rank(h) == 1 ? 2 : CHANNELS};
    hearsay_status status = *(bool *)goes_forward
                                ? hearsay_batch_norm_forward(h, &layer, 1, a, b, NULL)
                                : hearsay_batch_norm_backward(h, &layer, 1, a, b);
    const char *error = hearsay_last_error();
    if (status != HEARSAY_ERROR_MISMATCH || !strstr(error, "'uneven'") ||
        !strstr(error, "rank 1 has"))
        rank_fails("status %d: %s", status, error);
    close_session(h);
}

Test(batch_norm, different_channel_counts_are_a_mismatch_on_all_ranks)
{
    simulate(NONE, 3, disagree, &(bool){true});
    simulate(NONE, 3, disagree, &(bool){false});
}

Test(batch_norm, bad_input_is_named_and_changes_nothing)
{
    hearsay_session *h = open_session(NONE "run.log=quiet");
    mirror t = mirror_open(h, sizeof(array), ON_DEFAULT_STREAM);
    float x[4] = {1, 2, 3, 4};
    const struct {
        hearsay_batch_norm layer;
        size_t count;
        float *second;
        const char *said;
    } cases[] = {
        {{NULL, 2}, 1, x + 2, "the layer's name is NULL"},
        {{"", 2}, 1, x + 2, "a name of 1 to 255 bytes"},
        {{"bn", 0}, 1, x + 2, "the layer 'bn': it must have from 1 to 2^32 channels"},
        {{"bn", SIZE_MAX}, 1, x + 2, "from 1 to 2^32 channels"},
        {{"bn", 2}, SIZE_MAX, x + 2, "the count is negative"},
        {{"bn", 2}, 0, NULL, "an array is NULL"},
        {{"bn", 2}, 1, x + 1, "its arrays overlap"},
        {{"bn", 2}, 0, (float *)t.gpu + CHANNELS - 1, "the layer 'bn': its 8 bytes run past"},
        {{"bn", 2, .reserved[3] = 1}, 1, x + 2, "a reserved field"},
        {{"bn", 2, (int[]){0, 1}, 2}, 1, x + 2, "the member 1, but the job has 1"},
        {{"bn", 2, NULL, 1}, 1, x + 2, "its rank_count is 1"},
    };
    for (size_t i = 0; i < 2 * HS_COUNT(cases); i++) {
        const hearsay_batch_norm *layer = &cases[i / 2].layer;
        size_t count = cases[i / 2].count;
        float *second = cases[i / 2].second;
        hearsay_status status = i % 2
                                    ? hearsay_batch_norm_backward(h, layer, count, x, second)
                                    : hearsay_batch_norm_forward(h, layer, count, x, second, NULL);
        cr_expect_eq(status, HEARSAY_ERROR_USAGE, "%s", cases[i / 2].said);
        expect_text(hearsay_last_error(), cases[i / 2].said);
    }
    cr_expect_eq(hearsay_batch_norm_backward(h, NULL, 1, x, x + 2), HEARSAY_ERROR_USAGE);
    cr_expect_eq(hearsay_batch_norm_backward(NULL, &SINGLE, 1, x, x + 2), HEARSAY_ERROR_USAGE);
    ok(hearsay_batch_norm_backward(h, &(hearsay_batch_norm){"bn", 2}, 2, x, x + 2));
    expect_near("x", x, (float[]){0.5F, 1, 1.5F, 2}, 4);
    close_session(h);
    mirror_close(&t);
}
