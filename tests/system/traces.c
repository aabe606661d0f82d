/* The trajectories in tests/reference, which public implementations computed. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>

TestSuite(traces, .init = enter_scratch);

enum { MOST = 256 };

static bool next_word(FILE *file, char word[32])
{
    return fscanf(file, "%31s", word) == 1;
}

static void read_numbers(FILE *file, const char *label, double *numbers, int count)
{
    char word[32];
    REQUIRE(count <= MOST && (!label || (next_word(file, word) && strcmp(word, label) == 0)));
    for (int i = 0; i < count; i++)
        REQUIRE(next_word(file, word) && hs_parse_real(word, &numbers[i]));
}

static int read_count(FILE *file, const char *label)
{
    double number;
    read_numbers(file, label, &number, 1);
    return (int)number;
}

/* Reads one record for each rank, and keeps this rank's. */
static void read_own(FILE *file, const char *label, int step, hearsay_session *h, double *own,
                     int count)
{
    for (int i = 0; i < hearsay_size(h); i++) {
        double others[MOST];
        REQUIRE(step == 0 || read_count(file, label) == step);
        int rank = read_count(file, step == 0 ? label : NULL);
        read_numbers(file, NULL, rank == hearsay_rank(h) ? own : others, count);
    }
}

static void replay(const char *name)
{
    hearsay_session *h;
    ok(hearsay_open(&h, format(SOURCE_DIR "/tests/reference/%s.ini", name)));
    FILE *file = fopen(format(SOURCE_DIR "/tests/reference/%s.txt", name), "r");
    REQUIRE(file && read_count(file, "ranks") == hearsay_size(h));
    float x[MOST] = {0}, grad[MOST] = {0};
    int count = 0;
    for (int tensors = read_count(file, "tensors"); tensors > 0; tensors--) {
        int size = read_count(file, NULL);
        ok(hearsay_add_tensor(
            h, &(hearsay_tensor){format("t%d", tensors), x + count, grad + count, (size_t)size}));
        count += size;
    }
    double lr[MOST] = {0}, target[MOST] = {0}, model[MOST] = {0}, worst = 0;
    int steps = read_count(file, "steps");
    read_numbers(file, "lr", lr, steps);
    read_numbers(file, "start", model, count);
    read_own(file, "target", 0, h, target, count);
    for (int i = 0; i < count; i++)
        x[i] = hearsay_rank(h) == 0 ? (float)model[i] : NAN;
    ok(hearsay_start(h));

    int compared = 0;
    for (int step = 1; step <= steps; step++) {
        for (int i = 0; i < count; i++)
            grad[i] = x[i] - (float)target[i];
        ok(hearsay_after_backward(h));
        for (int i = 0; i < count; i++)
            x[i] -= (float)lr[step - 1] * grad[i];
        ok(hearsay_after_update(h, lr[step - 1]));

        /* The file holds only some of the steps. */
        long place = ftell(file);
        char word[32];
        bool recorded = next_word(file, word) && read_count(file, NULL) == step;
        fseek(file, place, SEEK_SET);
        if (!recorded)
            continue;
        read_own(file, "model", step, h, model, count);
        for (int i = 0; i < count; i++) {
            REQUIRE(fabs(x[i] - model[i]) <= 1e-5);
            worst = fmax(worst, fabs(x[i] - model[i]));
        }
        compared++;
    }
    char word[32];
    REQUIRE(compared > 0 && !next_word(file, word));
    printf("%s: worst error %.2g\n", name, worst);
    fclose(file);
    ok(hearsay_finish(h));
    hearsay_close(h);
}

RANK_PROGRAM(replay_traces)
{
    const char *names[] = {"allreduce",  "local_sgd", "elastic", "bmuf",
                           "async_bmuf", "gossip",    "choco"};
    for (size_t i = 0; i < HS_COUNT(names); i++)
        replay(names[i]);
}

Test(traces, match_on_every_provider)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        job j = run_job((job){"replay_traces", 4, format("transport.provider=%s", PROVIDERS[i])});
        expect_text(j.ranks[3].output, "choco: worst error");
    }
}
