/* A rank program that replays the trajectories in tests/reference, which public implementations
 * computed, with tensors on the host and on the GPU. Both must stay within 1e-5 of the reference
 * and give the same bits. */
#include "base/memory.h"
#include "base/text.h"
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

#include <math.h>
#include <string.h>

enum { MAX_COUNT = 256 };

static bool next_word(FILE *file, char word[32])
{
    return fscanf(file, "%31s", word) == 1;
}

static void read_numbers(FILE *file, const char *label, double *numbers, int count)
{
    char word[32];
    REQUIRE(count <= MAX_COUNT && (!label || (next_word(file, word) && strcmp(word, label) == 0)));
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
        double others[MAX_COUNT];
        REQUIRE(step == 0 || read_count(file, label) == step);
        int rank = read_count(file, step == 0 ? label : NULL);
        read_numbers(file, NULL, rank == hearsay_rank(h) ? own : others, count);
    }
}

/* The file holds only some of the steps. */
static bool is_recorded(FILE *file, int step)
{
    long place = ftell(file);
    char word[32];
    bool recorded = next_word(file, word) && read_count(file, NULL) == step;
    fseek(file, place, SEEK_SET);
    return recorded;
}

/* `memory` holds the model and then its gradient. Returns the number of parameters. */
static int add_tensors(hearsay_session *h, FILE *file, float *memory)
{
    int count = 0;
    for (int tensors = read_count(file, "tensors"); tensors > 0; tensors--) {
        int size = read_count(file, NULL);
        char name[16];
        hs_format(name, sizeof name, "t%d", tensors);
        ok(hearsay_add_tensor(
            h, &(hearsay_tensor){name, memory + count, memory + MAX_COUNT + count, (size_t)size}));
        count += size;
    }
    return count;
}

/* Returns a hash of the model after every step, and at the finish. */
static uint64_t replay(const char *name, bool on_gpu)
{
    char path[4096], word[32];
    hearsay_session *h;
    hs_format(path, sizeof path, SOURCE_DIR "/tests/reference/%s.ini", name);
    ok(hearsay_open(&h, path));
    hs_format(path, sizeof path, SOURCE_DIR "/tests/reference/%s.txt", name);
    FILE *file = fopen(path, "r");
    REQUIRE(file && read_count(file, "ranks") == hearsay_size(h));
    mirror t = mirror_open(h, 2 * sizeof(float[MAX_COUNT]), on_gpu ? ON_OWN_STREAM : ON_HOST);
    float *x = (float *)t.host, *grad = x + MAX_COUNT;
    int count = add_tensors(h, file, mirror_place(&t, 0, 2 * sizeof(float[MAX_COUNT]), on_gpu));

    double lr[MAX_COUNT] = {0}, target[MAX_COUNT] = {0}, model[MAX_COUNT] = {0}, worst = -1;
    int steps = read_count(file, "steps");
    read_numbers(file, "lr", lr, steps);
    read_numbers(file, "start", model, count);
    read_own(file, "target", 0, h, target, count);
    for (int i = 0; i < count; i++)
        x[i] = hearsay_rank(h) == 0 ? (float)model[i] : NAN;
    MIRRORED(&t, hearsay_start(h));
    for (int step = 1; step <= steps; step++) {
        for (int i = 0; i < count; i++)
            grad[i] = x[i] - (float)target[i];
        MIRRORED(&t, hearsay_after_backward(h));
        for (int i = 0; i < count; i++)
            x[i] -= (float)lr[step - 1] * grad[i];
        MIRRORED(&t, hearsay_after_update(h, lr[step - 1]));
        if (!is_recorded(file, step))
            continue;
        read_own(file, "model", step, h, model, count);
        for (int i = 0; i < count; i++) {
            REQUIRE(fabs(x[i] - model[i]) <= 1e-5);
            worst = fmax(worst, fabs(x[i] - model[i]));
        }
    }
    REQUIRE(worst >= 0 && !next_word(file, word));
    fclose(file);
    MIRRORED(&t, hearsay_finish(h));
    if (hearsay_rank(h) == 0)
        printf("%s on the %s: worst error %.2g\n", name, on_gpu ? "GPU" : "CPU", worst);
    hearsay_close(h);
    return mirror_close(&t);
}

static const char *const names[] = {"allreduce", "local_sgd", "elastic", "bmuf",   "async_bmuf",
                                    "gossip",    "choco",     "cocod",   "slowmo", "diloco"};

RANK_PROGRAM(replay_traces_on_both_devices)
{
    for (size_t i = 0; i < HS_COUNT(names); i++)
        REQUIRE(replay(names[i], false) == replay(names[i], true));
}
