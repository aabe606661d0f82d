/* Tests the slices of an external replica in checkpoints: resuming, exporting whole tensors, and
 * starting from such an export. The ranks run in the simulator. */
#include "runtime/checkpoint/slices.h"

#include "base/floats.h"
#include "runtime/checkpoint/model_file.h"
#include "tests/support/process.h"
#include "tests/support/simulation.h"
#include "tests/support/sliced_model.h"

#include <stdlib.h>

SUITE(saved_slices, QUICK, .init = enter_scratch);

enum { SIZE = 4, MOST_RANKS = 3 * SIZE };

typedef struct {
    sliced_options plan;
    int64_t steps, first_replicas_steps;
    int64_t began;
    whole_model started[MOST_RANKS], final[MOST_RANKS];
} outcome;

static void train(hearsay_session *h, void *self)
{
    outcome *o = self;
    sliced *s = start_sliced(h, o->plan);
    o->began = hearsay_steps_done(h);
    o->started[hearsay_rank(h)] = held_by(s);
    run_sliced(s, s->replica == 0 ? o->first_replicas_steps : o->steps);
    ok(hearsay_finish(h));
    o->final[hearsay_rank(h)] = held_by(s);
    close_sliced(s);
}

static const char *external(const char *settings)
{
    return format("topology.replica_size=%d topology.external=yes algorithm.name=%s", SIZE,
                  settings);
}

static outcome *trained(const char *settings, int replicas, cutting cut, int64_t steps,
                        int64_t first_replicas_steps)
{
    outcome *o = calloc(1, sizeof *o);
    o->plan.cut = cut;
    o->steps = steps;
    o->first_replicas_steps = first_replicas_steps;
    simulate(external(settings), replicas * SIZE, train, o);
    return o;
}

Test(saved_slices, a_run_resumes_to_the_same_bits_however_it_is_cut)
{
    static const char *const rules[] = {"diloco algorithm.period=2 algorithm.overlap=1",
                                        "choco algorithm.period=2",
                                        "allreduce compression.method=lowrank compression.rank=1"};
    for (int i = 0; i < CUTS * (int)HS_COUNT(rules); i++) {
        const char *rule = rules[i / CUTS], *saving = format("%s checkpoint.directory=%d", rule, i);
        cutting cut = (cutting)(i % CUTS);
        outcome *unbroken = trained(rule, 2, cut, 9, 9);
        free(trained(saving, 2, cut, 4, 4));
        outcome *resumed = trained(saving, 2, cut, 9, 9);
        cr_expect_eq(resumed->began, 4);
        for (int rank = 0; rank < 2 * SIZE; rank++)
            cr_expect_eq(distance_between(&resumed->final[rank], &unbroken->final[rank]), 0, "%s",
                         saving);
        free(unbroken);
        free(resumed);
    }
}

/* The export has no master copy, so the model's 16-bit tensor is compared as it is rounded. */
static whole_model rounded(whole_model model)
{
    float *entries = model.entries;
    for (const hearsay_tensor *t = sliced_wholes; t->name; entries += t++->count)
        for (size_t j = 0; t->type != HEARSAY_FLOAT32 && j < t->count; j++)
            entries[j] = hs_widen(hs_narrow(entries[j], t->type), t->type);
    return model;
}

static whole_model read_export(const char *path)
{
    whole_model model;
    hs_model_file file = {0};
    ok(hs_model_file_open(&file, path));
    cr_assert_eq(file.header.tensor_count, SLICED_TENSORS);
    float *entries = model.entries, stored[SLICED_ENTRIES];
    for (const hearsay_tensor *t = sliced_wholes; t->name; entries += t++->count) {
        const hs_tensor_entry *entry = hs_safetensors_find_tensor(&file.header, t->name);
        hs_tensor_entry expected = hs_safetensors_entry_of(t);
        ok(hs_safetensors_compare(entry, &expected));
        ok(hs_model_file_read(&file, entry, (hs_range){0, t->count}, stored));
        for (size_t j = 0; j < t->count; j++)
            entries[j] =
                t->type == HEARSAY_FLOAT32 ? stored[j] : hs_widen(((uint16_t *)stored)[j], t->type);
    }
    hs_model_file_close(&file);
    return model;
}

/* A statistic's mean is summed in another order in a checkpoint than in a run. */
static void expect_models(const whole_model *models, int ranks, whole_model expected,
                          bool are_rounded, const char *which)
{
    for (int rank = 0; rank < ranks; rank++) {
        whole_model model = are_rounded ? rounded(models[rank]) : models[rank];
        cr_expect_leq(distance_between(&model, &expected), 1e-7, "%s, rank %d", which, rank);
    }
}

Test(saved_slices, an_export_has_the_whole_final_model_and_starts_a_run_that_is_cut_otherwise)
{
    for (int i = 0; i < 2 * CUTS; i++) {
        const char *rule = i < CUTS ? "gossip algorithm.period=2" : "allreduce";
        cutting cut = (cutting)(i % CUTS), other = (cutting)((i + 1) % CUTS);
        outcome *o = trained(format("%s checkpoint.directory=%d", rule, i), 3, cut, 5, 3 + i % 3);
        process export = shell(HEARSAY " export %d %d.safetensors", i, i);
        expect_success(export);
        whole_model exported = read_export(format("%d.safetensors", i));
        expect_models(o->final, 3 * SIZE, exported, true, format("the export of case %d", i));
        free(o);

        o = trained(format("none checkpoint.init_from=%d.safetensors", i), 2, other, 0, 0);
        expect_models(o->started, 2 * SIZE, exported, false, format("the start of case %d", i));
        free(o);
    }
}

Test(saved_slices, more_or_fewer_replicas_start_from_the_mean_of_each_slice)
{
    for (cutting cut = 0; cut < CUTS; cut++) {
        const char *saving = format("diloco algorithm.period=3 checkpoint.directory=%d", cut);
        int replicas = cut % 2 ? 3 : 1;
        outcome *before = trained(saving, 2, cut, 5, 5);
        outcome *after = trained(saving, replicas, cut, 7, 7);
        cr_expect_eq(after->began, 5);
        for (int rank = 0; rank < replicas * SIZE; rank++)
            expect_models(&after->started[rank], 1, before->final[rank % SIZE], false, saving);
        free(before);
        free(after);
    }
}

Test(saved_slices, a_stored_checkpoint_with_slices_resumes_and_shows_them)
{
    expect_success(shell("cp -r " SOURCE_DIR "/tests/fixtures/checkpoint-2-slices saved"));
    expect_text(shell(HEARSAY " inspect saved").output, "columns, the slice of 3,7,4 at 0,0,0\n");
    outcome *unbroken = trained("local_sgd", 1, CUT, 6, 6);
    outcome *resumed = trained("local_sgd checkpoint.directory=saved", 1, CUT, 6, 6);
    cr_expect_eq(resumed->began, 3);
    for (int rank = 0; rank < SIZE; rank++)
        cr_expect_eq(distance_between(&resumed->final[rank], &unbroken->final[rank]), 0);
    free(unbroken);
    free(resumed);
}

/* The first two ranks of a replica swap their rows, which leaves every shape as it was. */
static void swap_rows(hearsay_tensor *t, hearsay_whole *whole, int rank)
{
    if (strcmp(t->name, "rows") == 0 && rank % SIZE < 2)
        whole->offset[0] = t->shape[0] - whole->offset[0];
}

static void fail_to_resume(hearsay_session *h, void *unused)
{
    sliced *s = open_sliced(h, (sliced_options){CUT, .edit = swap_rows});
    cr_expect_lt(hearsay_start(h), 0);
    expect_text(hearsay_last_error(), "its tensor 'rows' is the slice of 50,60 at ");
    close_sliced(s);
}

Test(saved_slices, a_checkpoint_that_is_cut_otherwise_is_refused)
{
    free(trained("none checkpoint.directory=saved", 1, CUT, 2, 2));
    simulate(external("none checkpoint.directory=saved"), SIZE, fail_to_resume, NULL);
}

typedef struct {
    enum { EARLY, LATE, NEVER } added;
    size_t offset;
    hearsay_status status;
    float moment;
} sliced_state;

/* As under ZeRO's first stage, the parameters are whole and only the state is a slice. */
static void step_with_sliced_state(hearsay_session *h, void *self)
{
    sliced_state *s = self;
    float weight = 1;
    hearsay_tensor moment = {"moment",
                             &s->moment,
                             .count = 1,
                             .kind = HEARSAY_STATE,
                             .flags = HEARSAY_MOVABLE,
                             .slice_of = &(hearsay_whole){{4}, {s->offset}}};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"weight", &weight, .count = 1}));
    if (s->added == EARLY)
        ok(hearsay_add_tensor(h, &moment));
    s->status = hearsay_start(h);
    if (s->added == LATE)
        s->status = hearsay_add_tensor(h, &moment);
    if (s->status < 0) {
        expect_text(hearsay_last_error(), "'moment' is the slice of 4 at 2, and this program's");
    } else {
        ok(hearsay_after_backward(h));
        ok(hearsay_after_update(h, 1));
        ok(hearsay_finish(h));
    }
    close_session(h);
}

Test(saved_slices, state_resumes_only_as_the_slice_that_it_was)
{
    sliced_state runs[] = {
        {EARLY, 2, .moment = 7}, {EARLY, 3}, {LATE, 3}, {NEVER}, {LATE, 3}, {LATE, 2}};
    for (sliced_state *s = runs; s < runs + HS_COUNT(runs); s++) {
        simulate("algorithm.name=none checkpoint.directory=saved", 1, step_with_sliced_state, s);
        cr_expect_eq(s->status, s->offset == 3 ? HEARSAY_ERROR_MISMATCH : HEARSAY_OK);
        cr_expect_eq(s->moment, s->offset == 2 ? 7 : 0);
    }
}

Test(saved_slices, the_runs_of_a_random_box_are_its_elements_in_order)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        hearsay_whole whole = {0};
        hearsay_tensor t = {"t", .count = 1, .slice_of = &whole};
        uint64_t dimensions = 1 + hs_random(seed, 99) % HEARSAY_MAX_DIMENSIONS;
        for (uint64_t i = 0; i < dimensions; i++) {
            whole.shape[i] = 1 + hs_random(seed, 3 * i) % 3;
            t.shape[i] = 1 + hs_random(seed, 3 * i + 1) % whole.shape[i];
            whole.offset[i] = hs_random(seed, 3 * i + 2) % (whole.shape[i] - t.shape[i] + 1);
            t.count *= t.shape[i];
        }
        hs_slice s = hs_slice_of(&t);
        size_t run = hs_slice_run_length(&s), found = 0;
        for (size_t index = 0; index < s.whole.count; index++) {
            bool is_inside = true;
            for (size_t i = dimensions, rest = index; i-- > 0; rest /= whole.shape[i])
                is_inside &= rest % whole.shape[i] - whole.offset[i] < t.shape[i];
            if (is_inside && hs_slice_index_in_whole(&s, found / run * run) + found % run != index)
                cr_assert_fail("seed %d, element %zu", (int)seed, found);
            found += is_inside;
        }
        cr_assert_eq(found, t.count);
    }
}
