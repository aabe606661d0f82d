/* hearsay-mlp: trains a perceptron on Fashion-MNIST, with whichever algorithm the file names. */
#include "network.h"
#include "program.h"

#include <hearsay.h>
#include <hearsay/data.h>
#include <hearsay/replicas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char PROGRAM[] = "hearsay-mlp";
const char HELP[] =
    "usage: hearsay-mlp FILE [section.key=value...]\n"
    "\n"
    "Trains a 784-256-10 perceptron on Fashion-MNIST. Keys of [train], with their defaults:\n"
    "  data = /usr/share/datasets/fashion-mnist\n"
    "  epochs = 5\n"
    "  batch = 64         on each rank\n"
    "  lr = 0.05          falls linearly to 0\n"
    "  momentum = 0.9\n"
    "  shards = shuffled  or sorted, by label; or dirichlet, with unequal shares of each class\n"
    "  alpha = 0.5        of dirichlet: the lower, the more unequal\n"
    "  evaluate = no      test the ranks' mean model after every epoch\n"
    "  validation = 0     training images to hold out, and test on in place of the test set\n"
    "  device = cpu       or cuda: the model, the images and the optimiser on a GPU\n"
    "  threads = 1        of OpenBLAS, on each rank\n";

typedef struct {
    const char *data, *shards, *device;
    int64_t epochs, batch, threads, validation, seed;
    double lr, momentum, alpha;
    int evaluate;
    hearsay_split split;
} settings;

typedef struct {
    hearsay_session *h;
    settings settings;
    dataset train, test;
    network network;
    hearsay_partition partition; /* among the ranks that were alive at the last repartition */
    int64_t *labels;
    size_t *order;           /* of this rank's share */
    int64_t batches;         /* in this rank's share */
    int64_t steps_per_epoch; /* fixed, so that ranks agree on it even after losing a rank */
    int *alive;              /* a buffer for hearsay_alive */
    bool *trains;            /* for each rank: whether its first share held a batch */
    bool stopped;
} trainer;

static bool read_settings(hearsay_session *h, settings *s)
{
    *s = (settings){"/usr/share/datasets/fashion-mnist",
                    "shuffled",
                    "cpu",
                    .epochs = 5,
                    .batch = 64,
                    .threads = 1,
                    .lr = 0.05,
                    .momentum = 0.9,
                    .alpha = 0.5};
    const setting keys[] = {
        {"train.data", .path = &s->data},
        {"train.shards", .text = &s->shards},
        {"train.device", .text = &s->device},
        {"train.epochs", .whole = &s->epochs},
        {"train.batch", .whole = &s->batch},
        {"train.threads", .whole = &s->threads},
        {"train.validation", .whole = &s->validation},
        {"train.lr", .real = &s->lr},
        {"train.momentum", .real = &s->momentum},
        {"train.alpha", .real = &s->alpha},
        {"train.evaluate", .flag = &s->evaluate},
        {"run.seed", .whole = &s->seed},
    };
    if (!read_keys(h, keys, COUNT(keys)))
        return false;
    if (strcasecmp(s->shards, "sorted") == 0)
        s->split = HEARSAY_SORTED;
    else if (strcasecmp(s->shards, "dirichlet") == 0)
        s->split = HEARSAY_DIRICHLET;
    else if (strcasecmp(s->shards, "shuffled") != 0)
        return complain("train.shards must be shuffled, sorted or dirichlet");
    if (s->alpha <= 0)
        return complain("train.alpha must be above 0");
    if (s->epochs < 1 || s->epochs > 1000000)
        return complain("train.epochs must be from 1 to 1000000");
    if (s->batch < 1 || s->batch > MAX_BATCH || s->threads < 1 || s->threads > 1024)
        return complain("train.batch and train.threads must be from 1 to 1024");
    if (s->lr < 0 || s->momentum < 0 || s->momentum >= 1)
        return complain("train.lr and train.momentum must be at least 0, and the momentum below 1");
    return true;
}

static bool add_tensors(hearsay_session *h, network *n)
{
    arrays *a = n->at;
    weights *w = &a->value, *g = &a->grad;
    const hearsay_tensor tensors[] = {
        {"fc1.weight", w->w1, g->w1, HIDDEN * PIXELS, .shape = {HIDDEN, PIXELS}},
        {"fc1.bias", w->b1, g->b1, HIDDEN},
        {"fc2.weight", w->w2, g->w2, CLASSES * HIDDEN, .shape = {CLASSES, HIDDEN}},
        {"fc2.bias", w->b2, g->b2, CLASSES},
        {"losses", a->losses, NULL, sizeof a->losses, HEARSAY_BYTES, HEARSAY_STATE},
    };
    for (size_t i = 0; i < COUNT(tensors); i++)
        if (!ok(hearsay_add_tensor(h, &tensors[i])))
            return false;
    return ok(hearsay_slice(h, NULL, &n->first, &n->count)) &&
           ok(hearsay_add_tensor(h, &(hearsay_tensor){"velocity", &a->velocity, NULL, n->count,
                                                      .kind = HEARSAY_STATE}));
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

static bool plan_shares(trainer *t)
{
    const settings *s = &t->settings;
    size_t samples = (size_t)t->train.count, count;
    int ranks = hearsay_size(t->h);
    t->steps_per_epoch = t->train.count / ranks / s->batch;
    if (t->steps_per_epoch == 0)
        return complain("a rank's share of the data is less than one batch: lower train.batch");
    t->labels = calloc(samples, sizeof *t->labels);
    t->order = calloc(samples, sizeof *t->order);
    t->alive = calloc((size_t)ranks, sizeof *t->alive);
    t->trains = calloc((size_t)ranks, sizeof *t->trains);
    if (!t->labels || !t->order || !t->alive || !t->trains)
        return complain("out of memory");
    for (size_t i = 0; i < samples; i++)
        t->labels[i] = t->train.labels[i];
    t->partition =
        (hearsay_partition){samples, ranks, s->split, (uint64_t)s->seed, t->labels, s->alpha};
    for (int rank = 0; rank < ranks; rank++) {
        if (!ok(hearsay_deal(&t->partition, rank, 0, NULL, &count)))
            return false;
        t->trains[rank] = (int64_t)count >= s->batch;
        if (!t->trains[rank] && hearsay_replica(t->h, NULL) > 1)
            return complain("a rank of a replica has less than one batch: raise train.alpha");
    }
    return true;
}

static bool prepare(trainer *t)
{
    const settings *s = &t->settings;
    const backend *on =
        read_settings(t->h, &t->settings) ? open_backend(t->h, s->device, (int)s->threads) : NULL;
    return on && load_data(t) &&
           open_network(&t->network, on, &t->train, &t->test, (uint64_t)s->seed) &&
           plan_shares(t) && add_tensors(t->h, &t->network);
}

/* Whether this rank prints: it is the lowest rank that is alive and has data to train on. */
static bool is_printing_rank(trainer *t)
{
    int count = hearsay_alive(t->h, t->alive), i = 0;
    while (i < count - 1 && !t->trains[t->alive[i]])
        i++;
    return t->alive[i] == hearsay_rank(t->h);
}

/* A rank cycles through its share, regardless of the epochs. If it stopped after one pass for each
 * epoch, ranks with large shares would train on alone, and the model would forget the other
 * shares. */
static bool repartition(trainer *t, int64_t step)
{
    int share = index_among_alive(t->h, t->alive, &t->partition.shares);
    size_t count;
    if (!ok(hearsay_deal(&t->partition, share, 0, NULL, &count)))
        return false;
    t->batches = (int64_t)count / t->settings.batch;
    return t->batches == 0 ||
           (ok(hearsay_deal(&t->partition, share, step / t->batches, t->order, &count)) &&
            set_order(&t->network, t->order, count));
}

static bool should_continue(trainer *t, hearsay_status status)
{
    t->stopped = status == HEARSAY_STOP;
    return ok(status) && !t->stopped;
}

static bool take_step(trainer *t, int64_t step)
{
    const settings *s = &t->settings;
    double lr = s->lr * (1 - (double)step / (double)(s->epochs * t->steps_per_epoch));
    if (step % t->steps_per_epoch == 0 && !reset_losses(&t->network))
        return false;
    backpropagate(&t->network, (int)(step % t->batches * s->batch), (int)s->batch);
    if (!ok(hearsay_after_backward(t->h)))
        return false;
    descend(&t->network, (float)lr, (float)s->momentum);
    return should_continue(t, hearsay_after_update(t->h, lr));
}

static void show_progress(trainer *t, int64_t step)
{
    int64_t epoch = step / t->steps_per_epoch, within = step % t->steps_per_epoch;
    double total;
    if (within + 1 == t->steps_per_epoch) {
        printf("\033[K");
    } else if (within % 16 == 0 && read_loss(&t->network, &total)) {
        printf("\repoch %d  %3d%%  loss %.3f\033[K\r", (int)epoch + 1,
               (int)(100 * step / (t->settings.epochs * t->steps_per_epoch)),
               total / (double)(within + 1));
        fflush(stdout);
    }
}

/* Every rank that is still training calls this together. */
static bool report_epoch(trainer *t, int epoch)
{
    double loss;
    if (!read_loss(&t->network, &loss))
        return false;
    loss /= (double)t->steps_per_epoch;
    if (!ok(hearsay_log(t->h, "loss", loss)) || !ok(hearsay_average(t->h, &loss, 1)))
        return false;
    /* Every rank has the same mean, so all stop here together. */
    if (!isfinite(loss))
        return complain("the loss is no longer finite: lower train.lr, or the algorithm's gain");
    if (t->settings.evaluate && !ok(hearsay_begin_evaluation(t->h)))
        return false;
    if (is_printing_rank(t)) {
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

/* Trains from the step at which the run resumed. A rank whose share holds no batch takes no
 * steps. */
static bool take_steps(trainer *t)
{
    int64_t steps = t->settings.epochs * t->steps_per_epoch;
    bool has_terminal = isatty(STDOUT_FILENO);
    for (int64_t step = hearsay_steps_done(t->h); step < steps; step++) {
        bool is_stale = t->batches == 0 || step % t->batches == 0 ||
                        hearsay_alive(t->h, NULL) != t->partition.shares;
        if (is_stale && !repartition(t, step))
            return false;
        if (t->batches == 0)
            break;
        if (!take_step(t, step))
            return false;
        if (has_terminal && is_printing_rank(t))
            show_progress(t, step);
        if ((step + 1) % t->steps_per_epoch == 0 &&
            !report_epoch(t, (int)((step + 1) / t->steps_per_epoch)))
            return false;
    }
    return true;
}

static bool train(trainer *t)
{
    if (!ok(hearsay_start(t->h)))
        return false;
    double began = now();
    if (!take_steps(t) || !should_continue(t, hearsay_finish(t->h)))
        return false;
    double seconds = now() - began;
    if (!is_printing_rank(t))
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
    begin_program(argc, argv);
    trainer t = {0};
    bool done =
        ok(hearsay_open_with(&t.h, argv[1], argc - 2, argv + 2)) && prepare(&t) && train(&t);
    if (t.stopped && is_printing_rank(&t))
        printf("stopped_after_step=%lld\n", (long long)hearsay_steps_done(t.h));
    hearsay_close(t.h);
    close_network(&t.network);
    free(t.labels);
    free(t.order);
    free(t.trains);
    free(t.alive);
    free_dataset(&t.train);
    free_dataset(&t.test);
    return exit_status(done || t.stopped);
}
