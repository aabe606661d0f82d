/* Fits y = 2x - 1. Each rank sees its own stretch of x, and all end with the same line. */
#include <hearsay.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    float w[2] = {0, 0}, grad[2], lr = 0.1F;
    hearsay_tensor tensor = {.name = "line", .data = w, .grad = grad, .count = 2};
    hearsay_session *h;
    int failed = hearsay_open(&h, argc > 1 ? argv[1] : "experiment.ini") ||
                 hearsay_add_tensor(h, &tensor) || hearsay_start(h);

    for (int64_t step = hearsay_steps_done(h); step < 4000 && !failed; step++) {
        float x = ((float)hearsay_rank(h) + (float)(step % 10) / 10) / (float)hearsay_size(h);
        float error = w[0] * x + w[1] - (2 * x - 1);
        grad[0] = error * x;
        grad[1] = error;
        failed = hearsay_after_backward(h);
        w[0] -= lr * grad[0];
        w[1] -= lr * grad[1];
        failed = failed || hearsay_after_update(h, lr);
    }
    failed = failed || hearsay_finish(h);
    if (failed)
        fprintf(stderr, "%s\n", hearsay_last_error());
    else
        printf("rank %d: y = %.2fx %+.2f\n", hearsay_rank(h), w[0], w[1]);
    hearsay_close(h);
    return failed;
}
