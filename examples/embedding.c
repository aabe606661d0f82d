/* An embedding table, a batch norm and a linear head: hearsay run -n 4 -- embedding
 *
 * It learns which tokens are odd. The ranks share out each batch, and get the loss that one rank
 * would. The head's gradient goes by `allreduce`, and of the table's only the rows that were used.
 */
#include <hearsay/batch_norm.h>
#include <hearsay/collectives.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 100, WIDTH = 4, BATCH = 32, STEPS = 200 };
static const float LR = 0.1F;
static const hearsay_batch_norm NORM = {"norm", WIDTH};

static hearsay_session *h;
static float table[TOKENS][WIDTH], head[WIDTH], head_grad[WIDTH];

/* This rank's part of a batch. `x` holds the table's normalised rows, and later their gradient. */
typedef struct {
    size_t count;
    int64_t tokens[BATCH];
    float x[BATCH][WIDTH], deviation[WIDTH], error[BATCH];
} batch;

static void check(hearsay_status status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", hearsay_last_error());
        hearsay_close(h);
        exit(1);
    }
}

/* Returns this part's share of the whole batch's loss. */
static double forward(batch *b)
{
    float mean[WIDTH] = {0}, variance[WIDTH] = {0};
    for (int c = 0; c < WIDTH; c++) {
        for (size_t i = 0; i < b->count; i++)
            mean[c] += table[b->tokens[i]][c] / (float)b->count;
        for (size_t i = 0; i < b->count; i++)
            variance[c] += powf(table[b->tokens[i]][c] - mean[c], 2) / (float)b->count;
    }
    check(hearsay_batch_norm_forward(h, &NORM, b->count, mean, variance, NULL));
    for (int c = 0; c < WIDTH; c++)
        b->deviation[c] = sqrtf(variance[c] + 1e-5F);

    double loss = 0;
    for (size_t i = 0; i < b->count; i++) {
        b->error[i] = b->tokens[i] % 2 ? -1 : 1;
        for (int c = 0; c < WIDTH; c++) {
            b->x[i][c] = (table[b->tokens[i]][c] - mean[c]) / b->deviation[c];
            b->error[i] += head[c] * b->x[i][c];
        }
        loss += b->error[i] * b->error[i] / 2 / BATCH;
    }
    return loss;
}

/* Gradients will be averaged over the ranks, so this scale makes every sample count alike. */
static void backward(batch *b)
{
    float scale = (float)hearsay_size(h) / BATCH, of_dy[WIDTH] = {0}, of_dy_xhat[WIDTH];
    for (int c = 0; c < WIDTH; c++) {
        head_grad[c] = 0;
        for (size_t i = 0; i < b->count; i++) {
            head_grad[c] += scale * b->error[i] * b->x[i][c];
            of_dy[c] += scale * b->error[i] * head[c];
        }
        of_dy_xhat[c] = head_grad[c] * head[c];
    }
    check(hearsay_batch_norm_backward(h, &NORM, b->count, of_dy, of_dy_xhat));
    for (size_t i = 0; i < b->count; i++) {
        for (int c = 0; c < WIDTH; c++) {
            float dy = scale * b->error[i] * head[c];
            b->x[i][c] = (dy - of_dy[c] - b->x[i][c] * of_dy_xhat[c]) / b->deviation[c];
        }
    }
}

/* The sparse all-reduce of the table's rows overlaps with the all-reduce of the head's gradient. */
static void update(batch *b, hearsay_result *rows)
{
    hearsay_request *request;
    hearsay_collective mean = {HEARSAY_SPARSE_ALLREDUCE,
                               "table",
                               b->x,
                               b->count,
                               .reduction = HEARSAY_MEAN,
                               .result = rows,
                               .indices = b->tokens,
                               .row = WIDTH};
    check(hearsay_begin(h, &mean, &request));
    check(hearsay_after_backward(h));
    check(hearsay_wait(h, &request));
    for (int c = 0; c < WIDTH; c++) {
        head[c] -= LR * head_grad[c];
        for (size_t i = 0; i < rows->count; i++)
            table[rows->indices[i]][c] -= LR * ((float *)rows->data)[i * WIDTH + c];
    }
    check(hearsay_after_update(h, LR));
}

int main(void)
{
    /* The table starts alike on all ranks and gets the same updates, so it need not be a tensor.
     * To have it in checkpoints, add it as HEARSAY_STATE. */
    for (int i = 0; i < TOKENS * WIDTH; i++)
        table[i / WIDTH][i % WIDTH] = sinf((float)(i * i)) / 10;
    check(hearsay_open_with(&h, "/dev/null", 1, (char *[]){"algorithm.name=allreduce"}));
    check(hearsay_add_tensor(h, &(hearsay_tensor){"head", head, head_grad, WIDTH}));
    check(hearsay_start(h));

    hearsay_result rows = {0};
    int rank = hearsay_rank(h), ranks = hearsay_size(h);
    for (int step = 0; step < STEPS; step++) {
        batch b = {0};
        for (int i = BATCH * rank / ranks; i < BATCH * (rank + 1) / ranks; i++)
            b.tokens[b.count++] = (step * BATCH + i) * 37 % TOKENS;
        double loss = forward(&b) * ranks;
        backward(&b);
        update(&b, &rows);
        if (step % 20 == 0) {
            check(hearsay_average(h, &loss, 1));
            if (rank == 0)
                printf("step %d: loss %.6f\n", step, loss);
        }
    }
    check(hearsay_finish(h));
    hearsay_close(h);
    if (fflush(stdout) == 0)
        return 0;
    perror("standard output");
    return 1;
}
