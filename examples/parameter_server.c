/* A parameter server, made of gather and scatter: hearsay run -n 4 -- parameter_server
 *
 * Rank 0 alone holds the weights of a linear model, and learns that weight k is k. A sample has one
 * to four of the features. So each rank pulls the weights for its sample, and pushes their
 * gradients.
 */
#include <hearsay/collectives.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SERVER = 0, WEIGHTS = 32, MAX_FEATURES = 4, STEPS = 1000 };

static hearsay_session *h;
static float weights[WEIGHTS];

static void check(hearsay_status status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", hearsay_last_error());
        hearsay_close(h);
        exit(1);
    }
}

static uint32_t draw(uint64_t *state, uint32_t below)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33) % below;
}

/* The server learns from the gather how many keys each rank has, and cuts its answer to match. */
static void pull(int32_t *keys, size_t count, hearsay_result *asked, float *values, float *answer)
{
    check(hearsay_begin(h,
                        &(hearsay_collective){HEARSAY_GATHER, "keys", keys, count, HEARSAY_INT32,
                                              .root = SERVER, .result = asked},
                        NULL));
    for (size_t i = 0; i < asked->count; i++) /* 0 on the other ranks */
        answer[i] = weights[((int32_t *)asked->data)[i]];
    hearsay_result mine = {values, count * sizeof *values};
    check(hearsay_begin(h,
                        &(hearsay_collective){HEARSAY_SCATTER, "values", answer, asked->count,
                                              .root = SERVER, .result = &mine,
                                              .counts = asked->counts},
                        NULL));
}

/* Gradients arrive in the order of the keys. */
static void push(float *gradients, size_t count, const hearsay_result *asked, hearsay_result *all)
{
    check(hearsay_begin(h,
                        &(hearsay_collective){HEARSAY_GATHER, "gradients", gradients, count,
                                              .root = SERVER, .result = all},
                        NULL));
    for (size_t i = 0; i < all->count; i++)
        weights[((int32_t *)asked->data)[i]] -= ((float *)all->data)[i] / (float)hearsay_size(h);
}

int main(void)
{
    check(hearsay_open_with(&h, "/dev/null", 1, (char *[]){"algorithm.name=none"}));
    size_t ranks = (size_t)hearsay_size(h);
    float *answer = calloc(ranks * MAX_FEATURES, sizeof *answer);
    hearsay_result asked = {.counts = calloc(ranks, sizeof(size_t))}, gradients = {0};
    if (!answer || !asked.counts)
        abort();

    uint64_t state = (uint64_t)hearsay_rank(h);
    for (int step = 0; step < STEPS; step++) {
        int32_t keys[MAX_FEATURES];
        float values[MAX_FEATURES], error = 0;
        size_t count = 1 + draw(&state, MAX_FEATURES);
        for (size_t i = 0; i < count; i++)
            keys[i] = (int32_t)draw(&state, WEIGHTS);
        pull(keys, count, &asked, values, answer);
        for (size_t i = 0; i < count; i++)
            error += values[i] - (float)keys[i];
        for (size_t i = 0; i < count; i++)
            values[i] = error / (float)count;
        push(values, count, &asked, &gradients);
    }

    float worst = 0;
    for (int k = 0; k < WEIGHTS; k++)
        worst = fmaxf(worst, fabsf(weights[k] - (float)k));
    if (hearsay_rank(h) == SERVER)
        printf("weight 7 is %.1f, and the worst is off by %.4f\n", weights[7], worst);
    hearsay_close(h); /* which frees what it allocated for the results */
    free(asked.counts);
    free(answer);
    if (fflush(stdout) == 0)
        return 0;
    perror("standard output");
    return 1;
}
