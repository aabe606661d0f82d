/* `hearsay simulate`: predicts a round on many ranks, or tries an experiment under faults. */
#include "tools/commands.h"
#include "tools/simulator/simulator.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    hs_experiment experiment;
    double bits, latency, memory, parameters, step, rounds, faults, seed;
} request;

/* ---- Arguments ---- */

typedef struct {
    const char *suffix;
    double factor;
} unit;

static const unit RATES[] = {{"bit", 1},    {"kbit", 1e3},  {"mbit", 1e6},
                             {"gbit", 1e9}, {"tbit", 1e12}, {0}};
static const unit SPEEDS[] = {{"mb", 1e6}, {"gb", 1e9}, {"tb", 1e12}, {0}};
static const unit TIMES[] = {{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9}, {0}};
static const unit COUNTS[] = {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"b", 1e9}, {0}};

static bool read_quantity(const char *text, const unit *units, double *value)
{
    char word[64], digits[64];
    if (hs_format(word, sizeof word, "%s", text) >= (int)sizeof word)
        return false;
    hs_lower_case(word);
    if ((units == RATES || units == SPEEDS) && strlen(word) > 2 &&
        strcmp(word + strlen(word) - 2, "/s") == 0)
        word[strlen(word) - 2] = '\0';
    for (const unit *u = units; u->suffix; u++) {
        int length = (int)strlen(word) - (int)strlen(u->suffix);
        hs_format(digits, sizeof digits, "%.*s", length, word);
        if (length > 0 && strcmp(word + length, u->suffix) == 0 && hs_parse_real(digits, value)) {
            *value =
                units == COUNTS && u->factor > 1 ? round(*value * u->factor) : *value * u->factor;
            return units != COUNTS || *value == floor(*value);
        }
    }
    return strcmp(word, "0") == 0 && hs_parse_real(word, value);
}

/* Returns an exit status. `*misplaced` is set for an option of predictions, or of trials. */
static int read_option(const char *name, const char *value, request *r, const char *misplaced[2])
{
    const struct {
        const char *name;
        double *value;
        const unit *units;
        double least, most;
        const char *needs;
    } options[] = {
        {"--bandwidth", &r->bits, RATES, 1e3, 1e15, "a rate such as 100mbit or 25gbit"},
        {"--latency", &r->latency, TIMES, 0, 100, "a time such as 50us or 20ms"},
        {"--memcpy", &r->memory, SPEEDS, 1e6, 1e15, "a speed such as 5GB/s"},
        {"--parameters", &r->parameters, COUNTS, 1, 1e13, "a count such as 25M"},
        {"--step", &r->step, TIMES, 0, 1e6, "a time such as 250ms"},
        {"--rounds", &r->rounds, COUNTS, 1, HS_MOST_ROUNDS, "a count from 1 to 1000"},
        {"--faults", &r->faults, COUNTS, 1, 1e9, "a number of runs, such as 100"},
        {"--seed", &r->seed, COUNTS, 0, 9e15, "a whole number"},
    };
    for (size_t i = 0; i < HS_COUNT(options); i++) {
        double *number = options[i].value;
        if (strcmp(name, options[i].name) != 0)
            continue;
        misplaced[number != &r->faults && number != &r->seed] = name;
        if (read_quantity(value, options[i].units, number) && *number >= options[i].least &&
            *number <= options[i].most)
            return 0;
        return hs_usage_error("%s needs %s, not '%s'", name, options[i].needs, value);
    }
    return hs_usage_error("simulate has no option '%s'", name);
}

/* ---- A prediction ---- */

/* A round's arithmetic takes about three copies of the model. Only a dense one hides it behind its
 * transfer. */
static void report_time(const request *r, const hs_config *c, double network)
{
    double work = network > 0 ? 3 * sizeof(float) * r->parameters / r->memory : 0;
    double seconds = hs_sends_messages(c) || c->low_rank ? network + work : fmax(network, work);
    double steps = c->plan.exchange == HEARSAY_EXCHANGE_NONE ? 1 : c->settings[HS_PERIOD].number;
    double hidden =
        r->step * (c->plan.background ? steps : (double)(c->overlap * c->schedule.fragments));
    if (hs_swaps(c))
        hidden = seconds;
    printf("seconds_per_round = %.4g\nnetwork_seconds = %.4g\n", seconds, network);
    if (r->step > 0)
        printf("time_against_no_communication = %.4g\n",
               1 + fmax(0, seconds - hidden) / (steps * r->step));
}

static void report_consensus(const hs_prediction *p)
{
    printf("disagreement_left = %.6g    ; after these rounds\n", p->disagreement);
    printf("consensus_rate = %.6g    ; the share of it that a late round removes\n", 1 - p->rate);
    if (p->rate < 1)
        printf("rounds_to_halve_it = %.4g\n", fmax(1, log(0.5) / log(p->rate)));
    else
        printf("; The ranks did not draw together. Try more --rounds, or a smaller gain.\n");
}

static hearsay_status predict(const request *r, const hs_config *c)
{
    hs_prediction p;
    HS_TRY(hs_simulator_predict(
        r->experiment, (hs_conditions){r->bits / 8, r->latency, r->parameters, (int)r->rounds},
        &p));
    printf("; %s on %d ranks: %.0f parameters, links of %g Gbit/s and %g us, memcpy at %g GB/s, %d "
           "rounds.\n",
           c->settings[HS_NAME].text, c->plan.ranks, r->parameters, r->bits / 1e9, r->latency * 1e6,
           r->memory / 1e9, p.rounds);
    report_time(r, c, p.seconds);
    printf("bytes_per_round = %.0f    ; that the busiest rank sends\n", p.busiest.bytes);
    printf("peers = %d    ; that it talks to\n", p.busiest.peers);
    if (c->plan.exchange != HEARSAY_EXCHANGE_NONE)
        report_consensus(&p);
    return HEARSAY_OK;
}

/* ---- Trials ---- */

static hearsay_status try_faults(const request *r)
{
    hs_fault_totals tally = {0};
    for (uint64_t seed = (uint64_t)r->seed; seed < (uint64_t)(r->seed + r->faults); seed++) {
        hearsay_status status =
            hs_simulator_try_faults(r->experiment, seed, r->faults == 1, &tally);
        if (status < 0)
            return hs_fail(status, "%s\nTo see it again: --faults 1 --seed %" PRIu64,
                           hearsay_last_error(), seed);
    }
    printf("; %.0f runs on %d ranks, with no hang and no broken invariant.\n"
           "faults = %" PRId64 "\nchecks = %" PRId64 "\nfinished_whole = %" PRId64
           "\nfinished_with_fewer = %" PRId64 "\nstopped_on_request = %" PRId64
           "\nfailed_together = %" PRId64 "\ntrace = %016" PRIx64 "\n",
           r->faults, r->experiment.ranks, tally.faults, tally.checks, tally.whole, tally.reduced,
           tally.stopped, tally.failed, tally.trace);
    return HEARSAY_OK;
}

static int simulate(const request *r)
{
    hs_experiment e = r->experiment;
    hs_config config;
    hearsay_status status = hs_config_load(&config, e.path, e.override_count, e.overrides, e.ranks);
    if (status == HEARSAY_OK && config.replica_size > 1) {
        hs_set_error(
            "simulate takes each rank for a replica: set it to 1, and count replicas in -n");
        status = hs_config_fail(&config, &config.settings[HS_REPLICA_SIZE]);
    }
    if (status == HEARSAY_OK) {
        hs_config_warn(&config, &(hs_logger){HS_WARNING, -1});
        status = r->faults > 0 ? try_faults(r) : predict(r, &config);
    }
    if (status < 0)
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
    hs_config_free(&config);
    return status < 0;
}

int hs_simulate_command(int count, char **words)
{
    request r = {.bits = 10e9, .latency = 50e-6, .memory = 5e9, .parameters = 25e6, .seed = 1};
    const char *misplaced[2] = {0};
    int kept = 0, ranks = 0;
    for (int i = 0; i < count; i++) {
        const char *word = words[i];
        if (strncmp(word, "-n", 2) == 0) {
            if (!hs_read_rank_count(word[2] ? word + 2 : words[++i], &ranks))
                return HS_EXIT_USAGE;
        } else if (word[0] != '-') {
            words[kept++] = words[i];
        } else if (read_option(word, i + 1 < count ? words[++i] : "", &r, misplaced) != 0) {
            return HS_EXIT_USAGE;
        }
    }
    if (kept == 0)
        return hs_usage_error("simulate needs an experiment file");
    if (ranks < 2 || ranks > HS_MOST_SIMULATED)
        return hs_usage_error("simulate needs -n and a number of ranks from 2 to %d",
                              HS_MOST_SIMULATED);
    if (misplaced[r.faults > 0])
        return hs_usage_error("%s is for a run %s --faults", misplaced[r.faults > 0],
                              r.faults > 0 ? "without" : "with");
    r.experiment = (hs_experiment){words[0], kept - 1, words + 1, ranks};
    return simulate(&r);
}
