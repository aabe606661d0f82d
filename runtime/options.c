#include "runtime/options.h"

#include "algorithms/algorithm.h"
#include "algorithms/graph.h"
#include "base/log.h"

#include <math.h>
#include <string.h>

static const char *const scopes[] = {[HS_WHOLE_MODEL] = "model", [HS_EACH_TENSOR] = "tensor", NULL};
static const char *const reactions[] = {
    [HS_ALL_STOP] = "stop", [HS_OTHERS_CONTINUE] = "continue", NULL};
static const char *const levels[] = {
    [HS_QUIET] = "quiet", [HS_WARNING] = "warning", [HS_INFO] = "info", NULL};

const hs_option hs_common_options[HS_COMMON_OPTIONS] = {
    [HS_NAME] = {"algorithm.name", HS_CHOICE, .choices = hs_algorithm_names,
                 .help = "The algorithm. It is the only key that must be set."},
    [HS_PERIOD] = {"algorithm.period", HS_WHOLE, "[1, 1e15]", .fallback = "1",
                   .help = "Steps from one round to the next. `none` and `allreduce` have none."},
    [HS_OVERLAP] = {"algorithm.overlap", HS_WHOLE, "[0, 1e15]", .fallback = "0",
                    .help = "Steps for which a round that would block runs behind training. At "
                            "most the period; beyond half of it a run may diverge."},
    [HS_GRAPH] = {"topology.graph", HS_CHOICE, .choices = hs_shape_names, .fallback = "ring",
                  .help = "Which ranks are neighbours, under `gossip` and `choco`."},
    [HS_METHOD] = {"compression.method", HS_CHOICE, .choices = hs_method_names,
                   .derived = "topk for `choco`, else none",
                   .help = "How messages are compressed. `topk` and `sign` are for `choco`."},
    [HS_DENSITY] = {"compression.density", HS_REAL, "(0, 1]", .fallback = "0.01",
                    .help = "The share of entries that `topk` keeps."},
    [HS_SCOPE] = {"compression.scope", HS_CHOICE, .choices = scopes, .fallback = "model",
                  .help = "Whether the model is compressed as one vector, or tensor by tensor."},
    [HS_PROVIDER] = {"transport.provider", HS_TEXT, .fallback = "auto",
                     .help = "A libfabric provider, which is then mandatory. `auto` takes the best "
                             "that reaches every rank."},
    [HS_INTERFACE] = {"transport.interface", HS_TEXT, .derived = "the one that reaches rank 0",
                      .help = "A network interface or adapter, such as `ib0` or `mlx5_1`.",
                      .local = true},
    [HS_PEER_TIMEOUT] = {"faults.peer_timeout", HS_REAL, "[0.1, 1e9]", .fallback = "30",
                         .help = "Seconds of silence after which a rank counts as dead."},
    [HS_STALL_TIMEOUT] = {"faults.stall_timeout", HS_REAL, "[0.1, 1e9]", .fallback = "1800",
                          .help = "Seconds for which a live rank may keep another waiting."},
    [HS_START_TIMEOUT] = {"faults.start_timeout", HS_REAL, "[0.1, 1e9]",
                          .derived = "120, or stall_timeout if that is less",
                          .help = "Seconds that `hearsay_open` waits for the other ranks.",
                          .local = true},
    [HS_ON_FAILURE] = {"faults.on_failure", HS_CHOICE, .choices = reactions, .fallback = "stop",
                       .help =
                           "What the other ranks do when one fails. Only a majority may continue."},
    [HS_LOSS_SCALING] = {"faults.loss_scaling", HS_SWITCH, .fallback = "no",
                         .help = "Whether gradients may hold a NaN or an Inf, because the program "
                                 "then skips the update."},
    [HS_DIRECTORY] =
        {"checkpoint.directory", HS_TEXT, .derived = "nothing is saved",
         .help = "A folder that all ranks share. A run resumes from its latest checkpoint.",
         .local = true},
    [HS_EVERY] = {"checkpoint.every", HS_WHOLE, "[0, 1e15]", .fallback = "1000",
                  .help = "Steps from one checkpoint to the next. With 0 a run saves only when it "
                          "stops or finishes."},
    [HS_KEEP] = {"checkpoint.keep", HS_WHOLE, "[1, 1e9]", .fallback = "3",
                 .help = "How many of the latest checkpoints are kept."},
    [HS_PREEMPTIBLE] =
        {"checkpoint.preemptible", HS_SWITCH, .fallback = "no",
         .help = "Whether SIGTERM, SIGUSR1 and the approach of Slurm's time limit "
                 "make all ranks save and stop. A run with no directory is not preemptible."},
    [HS_MARGIN] = {"checkpoint.margin", HS_REAL, "[0, 1e9]", .fallback = "60",
                   .help = "Seconds before Slurm's time limit at which a preemptible run stops."},
    [HS_SEED] = {"run.seed", HS_WHOLE, "[0, 9e15]", .fallback = "1",
                 .help = "The run's seed, for the program to read."},
    [HS_THREADS] = {"run.threads", HS_WHOLE, "[1, 1e6]",
                    .derived = "this rank's share of its cores",
                    .help =
                        "The most threads that work on a large model, within the affinity mask.",
                    .local = true},
    [HS_OUTPUT] = {"run.output", HS_TEXT, .derived = "nothing is written",
                   .help = "A folder for the metrics and the resolved configuration.",
                   .local = true},
    [HS_LOG] = {"run.log", HS_CHOICE, .choices = levels, .fallback = "info",
                .help = "How much Hearsay says on standard error.", .local = true},
};

typedef struct {
    double least, most;
    bool above, below; /* the bound itself is excluded */
} interval;

static interval read_interval(const char *range)
{
    interval i = {-INFINITY, INFINITY, false, false};
    if (!range)
        return i;
    char least[24], most[24];
    const char *comma = strchr(range, ',');
    hs_format(least, sizeof least, "%.*s", (int)(comma - range - 1), range + 1);
    hs_format(most, sizeof most, "%.*s", (int)strlen(comma) - 2, comma + 1);
    hs_parse_real(least, &i.least);
    hs_parse_real(most, &i.most);
    i.above = range[0] == '(';
    i.below = strchr(range, ')') != NULL;
    return i;
}

static bool is_within(double number, interval i)
{
    return (i.above ? number > i.least : number >= i.least) &&
           (i.below ? number < i.most : number <= i.most);
}

void hs_describe_values(hs_text *out, const hs_option *option)
{
    if (option->type == HS_CHOICE) {
        for (const char *const *word = option->choices; *word; word++)
            hs_append(out, "%s%s", word == option->choices ? "" : word[1] ? ", " : " or ", *word);
        return;
    }
    static const char *const kinds[] = {[HS_WHOLE] = "a whole number",
                                        [HS_REAL] = "a number",
                                        [HS_SWITCH] = "yes or no",
                                        [HS_TEXT] = "text"};
    hs_append(out, "%s", kinds[option->type]);
    interval i = read_interval(option->range);
    if (option->range)
        hs_append(out, " %s %g and %s %g", i.above ? "above" : "of at least", i.least,
                  i.below ? "below" : "at most", i.most);
}

static bool find_word(const char *const *words, const char *word, double *index)
{
    for (int i = 0; words[i]; i++) {
        if (strcmp(words[i], word) == 0) {
            *index = i;
            return true;
        }
    }
    return false;
}

static bool parse(const hs_option *option, const char *word, hs_value *value)
{
    static const char *const switches[] = {"no",   "yes", "off", "on", "false",
                                           "true", "0",   "1",   NULL};
    switch (option->type) {
    case HS_CHOICE:
        return find_word(option->choices, word, &value->number);
    case HS_SWITCH:
        if (!find_word(switches, word, &value->number))
            return false;
        value->number = fmod(value->number, 2);
        return true;
    case HS_WHOLE:
        if (!hs_parse_whole(word, &value->whole))
            return false;
        value->number = (double)value->whole;
        break;
    default:
        if (!hs_parse_real(word, &value->number))
            return false;
    }
    return is_within(value->number, read_interval(option->range));
}

static void hint(hs_text *out, const hs_option *option, const char *word)
{
    if (option->type == HS_REAL && strchr(word, ','))
        hs_append(out, "; decimals are written with a point");
    if (option->type != HS_CHOICE)
        return;
    const char *nearest = option->choices[0];
    for (const char *const *choice = option->choices; *choice; choice++)
        if (hs_edit_distance(word, *choice) < hs_edit_distance(word, nearest))
            nearest = *choice;
    if (hs_edit_distance(word, nearest) <= 2)
        hs_append(out, "; did you mean '%s'?", nearest);
}

hearsay_status hs_read_value(const hs_option *option, const hs_entry *entry, hs_value *value)
{
    *value = (hs_value){0};
    if (option->type == HS_TEXT)
        return HEARSAY_OK;
    /* No number or word holds '#' or ';', so here a comment needs no blank before it. */
    char word[128];
    int length =
        hs_format(word, sizeof word, "%.*s", (int)strcspn(entry->value, "#;"), entry->value);
    hs_lower_case(word);
    if (length < (int)sizeof word && parse(option, word, value))
        return HEARSAY_OK;
    hs_text allowed = {0};
    hs_describe_values(&allowed, option);
    hint(&allowed, option, word);
    hs_set_error("%s: %s is '%.100s', but it must be %s", hs_place_of(entry).text, entry->key,
                 entry->value, hs_text_string(&allowed));
    hs_text_free(&allowed);
    return HEARSAY_ERROR_CONFIG;
}
