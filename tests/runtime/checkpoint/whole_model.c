/* Tests saving, resuming and exporting a model as real trainers have it: with constants, buffers,
 * ties, scalars, strides and integer types, and with state that comes, goes and changes its size.
 */
#include "base/floats.h"
#include "runtime/checkpoint/model_file.h"
#include "runtime/checkpoint/shard.h"
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <math.h>
#include <stdlib.h>

SUITE(whole_model, QUICK, .init = enter_scratch);

#define DILOCO "algorithm.name=diloco algorithm.period=4 "
#define SAVING DILOCO "checkpoint.directory=c checkpoint.every=5 checkpoint.keep=1 "

enum { ROWS = 2, COLUMNS = 3, WEIGHTS = ROWS * COLUMNS, LONGEST_LOG = 32 };

typedef struct {
    float weights[WEIGHTS]; /* column by column */
    float master, mask[2];
    float moment[WEIGHTS]; /* column by column; added after the first step */
    uint16_t half, unused;
    int64_t batches;
    double clock;
    int8_t codes[8];
    char log[LONGEST_LOG]; /* a byte longer after each step */
} arrays;

typedef struct {
    hearsay_session *h;
    mirror mirror;
    arrays *at;
    void *moment; /* as Hearsay is given it */
    size_t log_bytes;
} trainer;

static const size_t BY_COLUMN[] = {1, ROWS};

#define PLACE(field)                                                                               \
    mirror_place(&t.mirror, offsetof(arrays, field), sizeof t.at->field, mode != ON_HOST)

/* A run with another `seed` starts from other values, which a checkpoint must replace. */
static trainer start_trainer(hearsay_session *h, mirror_mode mode, int seed)
{
    trainer t = {h, mirror_open(h, sizeof(arrays), mode)};
    t.at = (arrays *)t.mirror.host;
    float own = (float)(seed + hearsay_rank(h));
    *t.at = (arrays){{own, 1, 2, 3, 4, 5}, 1, {own + 7, -INFINITY}, .codes = {-3, (int8_t)own}};
    t.at->half = hs_narrow(1, HEARSAY_BFLOAT16);
    t.moment = PLACE(moment);
    const hearsay_tensor tensors[] = {
        {"clock", &t.at->clock, NULL, 1, HEARSAY_FLOAT64, HEARSAY_STATE, .flags = HEARSAY_SCALAR},
        {"mask", PLACE(mask), NULL, 2, .kind = HEARSAY_CONSTANT},
        {"embedding", PLACE(weights), NULL, WEIGHTS, .shape = {ROWS, COLUMNS},
         .strides = BY_COLUMN},
        {"head", .tied_to = "embedding"},
        {"gain", PLACE(half), NULL, 1, HEARSAY_BFLOAT16, .master = PLACE(master),
         .flags = HEARSAY_SCALAR},
        {"batches", PLACE(batches), NULL, 1, HEARSAY_INT64, HEARSAY_BUFFER,
         .flags = HEARSAY_SCALAR},
        {"codes", PLACE(codes), NULL, 3, HEARSAY_INT8, HEARSAY_CONSTANT},
    };
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        ok(hearsay_add_tensor(h, &tensors[i]));
    MIRRORED(&t.mirror, hearsay_start(h));
    return t;
}

static int64_t saved_count(const trainer *t, const char *name)
{
    int64_t count;
    ok(hearsay_saved_count(t->h, name, &count));
    return count;
}

static hearsay_tensor log_of(const trainer *t)
{
    return (hearsay_tensor){"log",
                            t->at->log,
                            NULL,
                            t->log_bytes,
                            HEARSAY_BYTES,
                            HEARSAY_STATE,
                            .flags = HEARSAY_MOVABLE};
}

static void add_late_state(trainer *t)
{
    int64_t saved = saved_count(t, "log");
    t->log_bytes = saved < 0 ? 1 : (size_t)saved;
    const hearsay_tensor log = log_of(t), moment = {"moment",
                                                    t->moment,
                                                    .count = WEIGHTS,
                                                    .kind = HEARSAY_STATE,
                                                    .shape = {ROWS, COLUMNS},
                                                    .strides = BY_COLUMN};
    MIRRORED(&t->mirror, hearsay_add_tensor(t->h, &moment));
    ok(hearsay_add_tensor(t->h, &log));
    REQUIRE(saved_count(t, "log") == -1 && saved_count(t, "moment") == -1);
}

static void train(trainer *t, int64_t steps)
{
    arrays *a = t->at;
    while (hearsay_steps_done(t->h) < steps) {
        if (t->log_bytes == 0)
            add_late_state(t);
        for (int i = 0; i < WEIGHTS; i++) {
            a->moment[i] = 0.5F * a->moment[i] + a->weights[i] - (float)(i * hearsay_rank(t->h));
            a->weights[i] -= 0.01F * a->mask[0] * a->moment[i];
        }
        a->master += 0.001F * (float)(a->codes[1] + 1);
        a->half = hs_narrow(a->master, HEARSAY_BFLOAT16);
        a->batches += 1 + hearsay_rank(t->h);
        a->clock += 0.1;
        a->log[t->log_bytes++] = (char)('a' + a->batches % 26);
        const hearsay_tensor log = log_of(t);
        ok(hearsay_move_tensor(t->h, &log));
        MIRRORED(&t->mirror, hearsay_after_update(t->h, 0.01));
    }
}

static arrays close_trainer(trainer *t)
{
    arrays values = *t->at;
    close_session(t->h);
    mirror_close(&t->mirror);
    return values;
}

typedef struct {
    int64_t steps;
    bool finishes;
    int seed;
    mirror_mode mode;
    arrays ends[3];
} run;

static void train_rank(hearsay_session *h, void *self)
{
    run *r = self;
    int rank = hearsay_rank(h);
    trainer t = start_trainer(h, r->mode, r->seed);
    add_late_state(&t);
    train(&t, r->steps);
    if (r->finishes)
        MIRRORED(&t.mirror, hearsay_finish(h));
    r->ends[rank] = close_trainer(&t);
}

static run trained(const char *settings, int ranks, run r)
{
    simulate(settings, ranks, train_rank, &r);
    return r;
}

static const char *metadata(const char *checkpoint, int rank, const char *key)
{
    hs_shard shard;
    cr_assert_eq(hs_shard_open(&shard, checkpoint, rank), HEARSAY_OK, "%s", hearsay_last_error());
    const char *value = format("%s", hs_shard_metadata(&shard, key));
    hs_shard_close(&shard);
    return value;
}

Test(whole_model, a_run_resumes_to_the_same_bits_on_the_host_and_on_a_gpu)
{
    run unbroken = trained(DILOCO, 2, (run){18, true});
    trained(SAVING, 2, (run){7});
    trained(SAVING, 2, (run){11, .seed = 50, .mode = ON_OWN_STREAM});
    run resumed = trained(SAVING, 2, (run){18, true, .seed = 60});
    cr_expect_arr_eq(resumed.ends, unbroken.ends, sizeof resumed.ends);
    cr_expect(resumed.ends[1].mask[0] == 7 && resumed.ends[1].log[18] != 0);
}

Test(whole_model, only_the_first_shard_has_the_constants)
{
    trained(SAVING, 2, (run){5});
    cr_expect_str_eq(metadata("c/step-000000005", 0, "kinds"), "ucpphbcllhh");
    cr_expect_str_eq(metadata("c/step-000000005", 1, "kinds"), "upphbllhh");
    cr_expect_str_eq(metadata("c/step-000000005", 1, "version"), "2");
    process p = shell(HEARSAY " inspect c | tr -s ' '");
    expect_text(p.output, "constant I8 [3] codes\n");
    expect_text(p.output, "buffer I64 [] batches\n");
    expect_text(p.output, "tie head = embedding\n");
}

Test(whole_model, more_ranks_take_the_constants_the_mean_and_late_state)
{
    run saved = trained(SAVING, 2, (run){5}), next = trained(SAVING, 3, (run){5, .seed = 50});
    for (int rank = 0; rank < 3; rank++) {
        const arrays *a = &next.ends[rank];
        cr_expect(a->mask[0] == 7 && a->mask[1] == -INFINITY && a->codes[1] == 0);
        cr_expect_arr_eq(a->moment, saved.ends[rank % 2].moment, sizeof a->moment);
        cr_expect_arr_eq(a->log, saved.ends[rank % 2].log, sizeof a->log);
        for (int i = 0; i < WEIGHTS; i++)
            cr_expect_eq(a->weights[i], (saved.ends[0].weights[i] + saved.ends[1].weights[i]) / 2);
    }
}

RANK_PROGRAM(lose_the_holder_of_constants)
{
    trainer t = start_trainer(open_session(SAVING "faults.on_failure=continue"), ON_HOST, 0);
    train(&t, 6);
    wait_for("c/step-000000005");
    ok(hearsay_average(t.h, NULL, 0));
    if (own_rank() == 0)
        raise(SIGKILL);
    train(&t, 13);
    ok(hearsay_finish(t.h));
    close_trainer(&t);
}

Test(whole_model, the_lowest_survivor_saves_the_constants)
{
    job j = {"lose_the_holder_of_constants", 3, "faults.peer_timeout=2"};
    start_job(&j);
    await_job(&j);
    expect_success(j.ranks[1]);
    cr_expect_str_eq(metadata("c/step-000000013", 0, "ranks"), "2");
    arrays a = trained(SAVING, 2, (run){13, .seed = 50}).ends[1];
    cr_expect(a.mask[0] == 7 && a.codes[0] == -3 && a.batches == 39);
}

/* ---- Exporting ---- */

static void expect_exported(const char *name, const char *type_and_shape, const void *values)
{
    hs_model_file f;
    char stored[64];
    cr_assert_eq(hs_model_file_open(&f, "model"), HEARSAY_OK, "%s", hearsay_last_error());
    const hs_tensor_entry *entry = hs_safetensors_find_tensor(&f.header, name);
    cr_assert(entry && f.header.tensor_count == 6, "%s", name);
    cr_expect_str_eq(hs_safetensors_find_metadata(&f.header, "format"), "pt");
    cr_expect_str_eq(hs_safetensors_dtype_and_shape(entry).text, type_and_shape);
    cr_expect_eq((f.data_at + entry->offset) % hs_element_bytes(entry->type), 0);
    cr_assert_eq(hs_model_file_read(&f, entry, (hs_range){0, entry->count}, stored), HEARSAY_OK);
    cr_expect_arr_eq(stored, values, hs_safetensors_bytes(entry), "%s", name);
    hs_model_file_close(&f);
}

static void finish_unevenly(hearsay_session *h, void *self)
{
    int rank = hearsay_rank(h);
    trainer t = start_trainer(h, ON_HOST, 0);
    train(&t, rank == 0 ? 3 : 9);
    ok(hearsay_finish(h));
    ((arrays *)self)[rank] = close_trainer(&t);
}

Test(whole_model, an_export_has_the_final_model_under_all_its_names)
{
    arrays ends[3];
    simulate(SAVING, 3, finish_unevenly, ends);
    expect_success(shell(HEARSAY " export c model"));
    const float *w = ends[0].weights, by_row[] = {w[0], w[2], w[4], w[1], w[3], w[5]};
    expect_exported("embedding", "F32 [2,3]", by_row);
    expect_exported("head", "F32 [2,3]", by_row);
    expect_exported("gain", "BF16 []", &ends[0].half);
    expect_exported("mask", "F32 [2]", (float[]){7, -INFINITY});
    expect_exported("codes", "I8 [3]", (int8_t[]){-3, 0, 0});
    expect_exported("batches", "I64 []", &(int64_t){18}); /* rank 1's */
}

Test(whole_model, format_2_resumes_to_the_bits_of_an_uninterrupted_run)
{
    expect_success(shell("cp -r " SOURCE_DIR "/tests/fixtures/checkpoint-2 c"));
    run resumed = trained(SAVING, 2, (run){18, true, .seed = 50});
    run unbroken = trained(DILOCO, 2, (run){18, true});
    cr_expect_arr_eq(resumed.ends, unbroken.ends, sizeof resumed.ends);
}

/* ---- State that is not claimed, or not as it was saved ---- */

static void step_without_late_state(hearsay_session *h, void *removes)
{
    trainer t = start_trainer(h, ON_HOST, 0);
    REQUIRE(saved_count(&t, "moment") == WEIGHTS && saved_count(&t, "clock") == -1);
    if (removes)
        ok(hearsay_remove_tensor(h, "log"));
    for (int i = 0; i < 10; i++)
        ok(hearsay_after_update(h, 0.01));
    close_trainer(&t);
}

Test(whole_model, unclaimed_state_is_carried_along_with_a_warning_until_it_is_removed)
{
    arrays saved = trained(SAVING, 1, (run){5}).ends[0];
    expect_text(simulate_logged(SAVING, 1, step_without_late_state, NULL),
                "yet to add 2 of the resumed checkpoint's state tensors, such as 'log'");
    cr_expect_str_eq(shell("ls c").output, "step-000000015\n");
    arrays later = trained(SAVING, 1, (run){0}).ends[0];
    cr_expect_arr_eq(later.moment, saved.moment, sizeof saved.moment);
    cr_expect_arr_eq(later.log, saved.log, sizeof saved.log);

    simulate(SAVING, 1, step_without_late_state, "");
    later = trained(SAVING, 1, (run){0}).ends[0];
    cr_expect_arr_eq(later.moment, saved.moment, sizeof saved.moment);
    cr_expect_eq(later.log[1], 0);
}

static void expect_refusal(hearsay_status status, hearsay_status expected, const char *words)
{
    cr_expect_eq(status, expected, "%s", words);
    expect_text(hearsay_last_error(), words);
}

static void misuse_late_state(hearsay_session *h, void *unused)
{
    float other[WEIGHTS] = {0};
    int64_t count;
    expect_refusal(hearsay_saved_count(h, "log", &count), HEARSAY_ERROR_USAGE, "before hearsay_st");
    trainer t = start_trainer(h, ON_HOST, 0);
    hearsay_tensor moment = {"moment", other, NULL, WEIGHTS, .kind = HEARSAY_STATE};
    expect_refusal(hearsay_add_tensor(h, &moment), HEARSAY_ERROR_MISMATCH,
                   "'moment' is F32 [2,3], and this program's is F32 [6]");
    cr_expect(other[1] == 0 && saved_count(&t, "moment") == WEIGHTS);
    moment.kind = HEARSAY_BUFFER;
    expect_refusal(hearsay_add_tensor(h, &moment), HEARSAY_ERROR_USAGE, "after hearsay_start");
    expect_refusal(hearsay_remove_tensor(h, "head"), HEARSAY_ERROR_USAGE, "and not state");
    expect_refusal(hearsay_remove_tensor(h, "nothing"), HEARSAY_ERROR_USAGE, "no tensor named");
    expect_refusal(hearsay_remove_tensor(h, NULL), HEARSAY_ERROR_USAGE, "no tensor named");
    expect_refusal(hearsay_saved_count(h, NULL, &count), HEARSAY_ERROR_USAGE, "needs a name");
    add_late_state(&t);
    cr_expect_neq(t.at->moment[1], 0);
    close_trainer(&t);
}

Test(whole_model, a_refused_call_loses_no_saved_state)
{
    trained(SAVING, 1, (run){5});
    simulate(SAVING, 1, misuse_late_state, NULL);
}

/* The write of step 5 is still under way when the state's memory is freed. */
static void remove_state_at_once(hearsay_session *h, void *unused)
{
    trainer t = start_trainer(h, ON_HOST, 0);
    int32_t *brief = calloc(1, sizeof *brief);
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"brief", brief, NULL, 1, HEARSAY_INT32, HEARSAY_STATE}));
    train(&t, 5);
    ok(hearsay_remove_tensor(h, "brief"));
    free(brief);
    ok(hearsay_remove_tensor(h, "clock"));
    train(&t, 10);
    close_trainer(&t);
}

Test(whole_model, removed_state_is_left_out_of_later_checkpoints_only)
{
    simulate(SAVING "checkpoint.keep=2", 1, remove_state_at_once, NULL);
    const char *names = HEARSAY " inspect %s | grep -oE '(brief|clock|log|moment)$' | sort | xargs";
    cr_expect_str_eq(shell(names, "c/step-000000005").output, "brief clock log moment\n");
    cr_expect_str_eq(shell(names, "c").output, "log moment\n");
}

typedef struct {
    hearsay_kind kind; /* of the second tensor */
    size_t tensors;
    const char *refusal;
} small_program;

static void start_small_program(hearsay_session *h, void *self)
{
    const small_program *p = self;
    float values[2] = {1, 2};
    const hearsay_tensor tensors[] = {{"w", values, NULL, 1},
                                      {"extra", values + 1, NULL, 1, .kind = p->kind}};
    for (size_t i = 0; i < p->tensors; i++)
        ok(hearsay_add_tensor(h, &tensors[i]));
    hearsay_status status = hearsay_start(h);
    if (p->refusal)
        expect_refusal(status, HEARSAY_ERROR_MISMATCH, p->refusal);
    for (int i = 0; !p->refusal && i < 5; i++)
        ok(hearsay_after_update(h, 0.01));
    close_session(h);
}

Test(whole_model, early_state_or_a_constant_that_the_program_lacks_is_refused)
{
    simulate(SAVING, 1, start_small_program, &(small_program){HEARSAY_STATE, 2});
    cr_expect_str_eq(metadata("c/step-000000005", 0, "version"), "1");
    simulate(SAVING, 1, start_small_program,
             &(small_program){0, 1, "it has a tensor 'extra', and this program has not"});
    expect_success(shell("rm -r c"));
    simulate(SAVING, 1, start_small_program, &(small_program){HEARSAY_CONSTANT, 2});
    simulate(SAVING, 1, start_small_program,
             &(small_program){HEARSAY_PARAMETER, 2, "it has a constant 'extra', and this"});
}
