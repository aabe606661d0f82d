/* Fits y = 2x - 1. Each rank sees its own stretch of x, and all end with the same line. */
#include <hearsay.h>
#include <stdio.h>

static hearsay_status train(hearsay_session *h, float w[2])
{
    float grad[2], lr = 0.1F;
    hearsay_tensor tensor = {.name = "line", .data = w, .grad = grad, .count = 2};
    hearsay_status status = hearsay_add_tensor(h, &tensor);
    status = status ? status : hearsay_start(h);
    for (int64_t step = hearsay_steps_done(h); step < 4000 && status == HEARSAY_OK; step++) {
        float x = ((float)hearsay_rank(h) + (float)(step % 10) / 10) / (float)hearsay_size(h);
        grad[1] = w[0] * x + w[1] - (2 * x - 1);
        grad[0] = grad[1] * x;
        status = hearsay_after_backward(h);
        w[0] -= lr * grad[0];
        w[1] -= lr * grad[1];
        status = status ? status : hearsay_after_update(h, lr);
    }
    return status ? status : hearsay_finish(h);
}

int main(int argc, char **argv)
{
    float w[2] = {0, 0};
    hearsay_session *h;
    hearsay_status status = hearsay_open(&h, argc > 1 ? argv[1] : "experiment.ini");
    status = status ? status : train(h, w);
    if (status < 0) /* only negative statuses are errors */
        fprintf(stderr, "%s\n", hearsay_last_error());
    else
        printf("rank %d: y = %.2fx %+.2f\n", hearsay_rank(h), w[0], w[1]);
    hearsay_close(h);
    if (fflush(stdout) == 0)
        return status < 0;
    perror("standard output");
    return 1;
}
