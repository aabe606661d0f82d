/* hearsay-mlp: trains a perceptron on Fashion-MNIST, with whichever algorithm the file names. */
#include "network.h"
#include "shard.h"

#include <hearsay.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char HELP[] =
    "usage: hearsay-mlp FILE [section.key=value...]\n"
    "\n"
    "Trains a 784-256-10 perceptron on Fashion-MNIST. Keys of [train], with their defaults:\n"
    "  data = /usr/share/datasets/fashion-mnist\n"
    "  epochs = 5\n"
    "  batch = 64         on each rank\n"
    "  lr = 0.05          falls linearly to 0\n"
    "  momentum = 0.9\n"
    "  shards = shuffled  or sorted, by label\n"
    "  evaluate = no      test the ranks' mean model after every epoch\n"
    "  validation = 0     training images to hold out, and test on in place of the test set\n"
    "  device = cpu       or cuda: the model, the images and the optimiser on a GPU\n"
    "  threads = 1        of OpenBLAS, on each rank\n";

typedef struct {
    const char *data, *shards, *device;
    int64_t epochs, batch, threads, validation, seed;
    double lr, momentum;
    int evaluate;
} settings;

typedef struct {
    hearsay_session *h;
    settings settings;
    dataset train, test;
    shard shard;
    network network;
    int64_t steps_per_epoch; /* stays, so that ranks agree on it whenever they hear of a loss */
    int *alive;              /* the ranks that are */
    int shares;              /* how many were, when the data was last dealt */
    bool stopped;
} trainer;

static bool complain(const char *message)
{
    fprintf(stderr, "hearsay-mlp: %s\n", message);
    return false;
}

static bool ok(hearsay_status status)
{
    return status >= 0 || complain(hearsay_last_error());
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static bool read_settings(hearsay_session *h, settings *s)
{
    *s = (settings){"/usr/share/datasets/fashion-mnist",
                    "shuffled",
                    "cpu",
                    .epochs = 5,
                    .batch = 64,
                    .threads = 1,
                    .lr = 0.05,
                    .momentum = 0.9};
    if (!(ok(hearsay_get_string(h, "train.data", &s->data)) &&
          ok(hearsay_get_string(h, "train.shards", &s->shards)) &&
          ok(hearsay_get_string(h, "train.device", &s->device)) &&
          ok(hearsay_get_int(h, "train.epochs", &s->epochs)) &&
          ok(hearsay_get_int(h, "train.batch", &s->batch)) &&
          ok(hearsay_get_int(h, "train.threads", &s->threads)) &&
          ok(hearsay_get_int(h, "train.validation", &s->validation)) &&
          ok(hearsay_get_double(h, "train.lr", &s->lr)) &&
          ok(hearsay_get_double(h, "train.momentum", &s->momentum)) &&
          ok(hearsay_get_bool(h, "train.evaluate", &s->evaluate)) &&
          ok(hearsay_get_int(h, "run.seed", &s->seed)) && ok(hearsay_check_section(h, "train"))))
        return false;
    if (strcasecmp(s->shards, "shuffled") != 0 && strcasecmp(s->shards, "sorted") != 0)
        return complain("train.shards must be shuffled or sorted");
    if (strcasecmp(s->device, "cpu") != 0 && strcasecmp(s->device, "cuda") != 0)
        return complain("train.device must be cpu or cuda");
    if (s->epochs < 1 || s->epochs > 1000000)
        return complain("train.epochs must be from 1 to 1000000");
    if (s->batch < 1 || s->batch > LARGEST_BATCH || s->threads < 1 || s->threads > 1024)
        return complain("train.batch and train.threads must be from 1 to 1024");
    if (s->lr < 0 || s->momentum < 0 || s->momentum >= 1)
        return complain("train.lr and train.momentum must be at least 0, and the momentum below 1");
    return true;
}

static bool add_tensors(hearsay_session *h, arrays *a)
{
    weights *w = &a->value, *g = &a->grad;
    const hearsay_tensor tensors[] = {
        {"fc1.weight", w->w1, g->w1, HIDDEN * PIXELS, .shape = {HIDDEN, PIXELS}},
        {"fc1.bias", w->b1, g->b1, HIDDEN},
        {"fc2.weight", w->w2, g->w2, CLASSES * HIDDEN, .shape = {CLASSES, HIDDEN}},
        {"fc2.bias", w->b2, g->b2, CLASSES},
        {"velocity", &a->velocity, NULL, sizeof(weights) / sizeof(float), .kind = HEARSAY_STATE},
        {"losses", a->losses, NULL, sizeof a->losses, HEARSAY_BYTES, HEARSAY_STATE},
    };
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
        if (!ok(hearsay_add_tensor(h, &tensors[i])))
            return false;
    return true;
}

static const backend *open_backend(hearsay_session *h, const settings *s)
{
    if (strcasecmp(s->device, "cpu") == 0)
        return open_cpu((int)s->threads);
    int gpu;
    if (hearsay_choose_gpu(h, &gpu) < 0) {
        fprintf(stderr, "hearsay-mlp: train.device = cuda: %s\n", hearsay_last_error());
        return NULL;
    }
    void *stream;
    const backend *cuda = open_cuda(gpu, &stream);
    return cuda && ok(hearsay_set_stream(h, stream)) ? cuda : NULL;
}

static bool load_data(trainer *t)
{
    const settings *s = &t->settings;
    if (!load_dataset(&t->train, s->data, "train"))
        return false;
    if (s->validation == 0)
        return load_dataset(&t->test, s->data, "t10k");
    if (s->validation < 0 || s->validation >= t->train.count)
        return complain("train.validation must be at least 0, and leave some training images");
    return hold_out(&t->train, (int)s->validation, &t->test) || complain("out of memory");
}

static bool prepare(trainer *t)
{
    const settings *s = &t->settings;
    const backend *on = read_settings(t->h, &t->settings) ? open_backend(t->h, s) : NULL;
    if (!on || !load_data(t) ||
        !open_network(&t->network, on, &t->train, &t->test, (uint64_t)s->seed))
        return false;
    t->shard = (shard){&t->train, strcasecmp(s->shards, "sorted") == 0, (uint64_t)s->seed,
                       calloc((size_t)t->train.count, sizeof(int))};
    t->alive = calloc((size_t)hearsay_size(t->h), sizeof(int));
    if (!t->shard.samples || !t->alive)
        return complain("out of memory");
    t->steps_per_epoch = t->train.count / hearsay_size(t->h) / s->batch;
    if (t->steps_per_epoch == 0)
        return complain("a rank's share of the data is less than one batch: lower train.batch");
    return add_tensors(t->h, t->network.at);
}

/* Rank 0, or whichever is the lowest that is left. */
static bool speaks(trainer *t)
{
    hearsay_alive(t->h, t->alive);
    return t->alive[0] == hearsay_rank(t->h);
}

static bool deal(trainer *t, int64_t epoch)
{
    int place = 0;
    t->shares = hearsay_alive(t->h, t->alive);
    while (t->alive[place] != hearsay_rank(t->h))
        place++;
    deal_shard(&t->shard, place, t->shares, epoch);
    return set_order(&t->network, t->shard.samples, t->shard.count);
}

static bool goes_on(trainer *t, hearsay_status status)
{
    t->stopped = status == HEARSAY_STOP;
    return ok(status) && !t->stopped;
}

/* From wherever in it the run has resumed. */
static bool train_epoch(trainer *t, int epoch, double *mean_loss)
{
    const settings *s = &t->settings;
    int64_t steps = s->epochs * t->steps_per_epoch,
            first = hearsay_steps_done(t->h) % t->steps_per_epoch;
    bool shows_progress = speaks(t) && isatty(STDOUT_FILENO);
    double total = 0;
    if (first == 0 && !forget_losses(&t->network))
        return false;
    for (int64_t i = first; i < t->steps_per_epoch; i++) {
        if ((i == first || hearsay_alive(t->h, NULL) != t->shares) && !deal(t, epoch - 1))
            return false;
        int64_t step = hearsay_steps_done(t->h);
        double lr = s->lr * (1 - (double)step / (double)steps);
        backpropagate(&t->network, (int)(i * s->batch), (int)s->batch);
        if (!ok(hearsay_after_backward(t->h)))
            return false;
        descend(&t->network, (float)lr, (float)s->momentum);
        if (!goes_on(t, hearsay_after_update(t->h, lr)))
            return false;
        if (shows_progress && i % 16 == 0 && read_loss(&t->network, &total)) {
            printf("\repoch %d  %3d%%  loss %.3f\033[K\r", epoch, (int)(100 * step / steps),
                   total / (double)(i + 1));
            fflush(stdout);
        }
    }
    if (shows_progress)
        printf("\033[K");
    if (!read_loss(&t->network, &total))
        return false;
    *mean_loss = total / (double)t->steps_per_epoch;
    return true;
}

static bool report_epoch(trainer *t, int epoch, double loss)
{
    if (!ok(hearsay_log(t->h, "loss", loss)) || !ok(hearsay_average(t->h, &loss, 1)))
        return false;
    /* Every rank has the same mean, so all stop here together. */
    if (!isfinite(loss))
        return complain("the loss is no longer finite: lower train.lr, or the algorithm's gain");
    if (t->settings.evaluate && !ok(hearsay_begin_evaluation(t->h)))
        return false;
    if (speaks(t)) {
        printf("epoch=%d loss=%.4f", epoch, loss);
        if (t->settings.evaluate) {
            double percent;
            if (!test_accuracy(&t->network, &t->test, &percent))
                return false;
            printf(" mean_model_accuracy=%.2f", percent);
            hearsay_log(t->h, "mean_model_accuracy", percent);
        }
        printf("\n");
        fflush(stdout);
    }
    return !t->settings.evaluate || ok(hearsay_end_evaluation(t->h));
}

static bool train(trainer *t)
{
    if (!ok(hearsay_start(t->h)))
        return false;
    double began = now(), loss = 0;
    for (int epoch = 1 + (int)(hearsay_steps_done(t->h) / t->steps_per_epoch);
         epoch <= t->settings.epochs; epoch++)
        if (!train_epoch(t, epoch, &loss) || !report_epoch(t, epoch, loss))
            return false;
    if (!goes_on(t, hearsay_finish(t->h)))
        return false;
    double seconds = now() - began;
    if (!speaks(t))
        return true;
    double percent;
    if (!test_accuracy(&t->network, &t->test, &percent))
        return false;
    const char *name = t->settings.validation ? "validation_accuracy" : "test_accuracy";
    printf("%s=%.2f train_seconds=%.2f\n", name, percent, seconds);
    return ok(hearsay_log(t->h, name, percent));
}

int main(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        fputs(HELP, argc < 2 ? stderr : stdout);
        return argc < 2 ? 2 : 0;
    }
    trainer t = {0};
    bool done =
        ok(hearsay_open_with(&t.h, argv[1], argc - 2, argv + 2)) && prepare(&t) && train(&t);
    if (t.stopped && speaks(&t))
        printf("stopped_after_step=%lld\n", (long long)hearsay_steps_done(t.h));
    hearsay_close(t.h);
    close_network(&t.network);
    free(t.shard.samples);
    free(t.alive);
    free_dataset(&t.train);
    free_dataset(&t.test);
    return !done && !t.stopped;
}
