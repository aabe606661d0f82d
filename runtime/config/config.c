#include "runtime/config/config.h"

#include "runtime/config/means.h"
#include "runtime/config/paths.h"
#include "runtime/config/replicas.h"
#include "runtime/config/resolving.h"
#include "runtime/config/topology.h"
#include "runtime/config/unknown_keys.h"
#include "runtime/config/validate_plugin.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Settings ---- */

static hearsay_status resolve(const hs_ini *ini, const hearsay_option *option, hs_setting *s)
{
    *s = (hs_setting){option, hs_ini_find(ini, option->key), NAN, .applies = true};
    if (s->entry && option->type == HS_TEXT && s->entry->value[0] == '\0')
        s->entry = NULL; /* so that an override can take a value away */
    const hs_ini_entry fallback = {option->key, option->fallback, .source = "the default"};
    const hs_ini_entry *entry = s->entry ? s->entry : &fallback;
    s->text = entry->value;
    if (!entry->value || option->type == HS_TEXT)
        return HEARSAY_OK;
    hs_option_value value;
    HS_TRY(hs_option_read(option, entry, &value));
    hs_setting_set_number(s, value.number);
    return HEARSAY_OK;
}

/* Appends the settings for an algorithm's or a compressor's own options. */
static hearsay_status resolve_own(hs_config *c, const hearsay_option *options, double *numbers)
{
    for (int i = 0; i < HEARSAY_MAX_OPTIONS && options[i].key; i++) {
        hs_setting *s = &c->settings[c->setting_count++];
        HS_TRY(resolve(&c->ini, &options[i], s));
        numbers[i] = s->number;
    }
    return HEARSAY_OK;
}

hearsay_status hs_config_fail(const hs_config *c, const hs_setting *s)
{
    return hs_fail(HEARSAY_ERROR_CONFIG, "%s: %s is %s, but %s",
                   s->entry ? hs_ini_location_of(s->entry).text : c->ini.path, s->option->key,
                   s->text ? s->text : "unset", hearsay_last_error());
}

const hs_setting *hs_config_find(const hs_config *c, const char *key)
{
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++)
        if (strcmp(s->option->key, key) == 0)
            return s;
    return NULL;
}

/* ---- The algorithm and the compressor ---- */

static hearsay_status choose_from_registry(hs_config *c)
{
    hs_setting *name = &c->settings[HS_NAME], *method = &c->settings[HS_METHOD];
    HS_TRY(hs_registry_open(&c->registry, &c->ini));
    c->name_option = hs_common_options[HS_NAME];
    c->name_option.choices = c->registry.algorithm_names;
    c->method_option = hs_common_options[HS_METHOD];
    c->method_option.choices = c->registry.method_names;
    HS_TRY(resolve(&c->ini, &c->name_option, name));
    HS_TRY(resolve(&c->ini, &c->method_option, method));
    if (!method->entry)
        hs_setting_set_number(method, HS_TOPK); /* for an algorithm that asks for a compressor */
    c->algorithm = name->entry ? c->registry.algorithms[(int)name->number] : NULL;
    c->compressor.plugin = c->registry.compressors[(int)method->number];
    c->compressor.method = c->compressor.plugin ? HS_PLUGIN_METHOD : (hs_method)method->number;
    HS_TRY(hs_config_check_unknown_keys(c));
    if (c->algorithm)
        return HEARSAY_OK;
    hs_text names = {0};
    hs_option_describe_values(&names, name->option);
    hs_set_error("%s does not set algorithm.name: under [algorithm], write name = %s", c->ini.path,
                 hs_text_string(&names));
    hs_text_free(&names);
    return HEARSAY_ERROR_CONFIG;
}

/* A common option whose key is the algorithm's becomes one that no file can set. */
static const hearsay_option *common_option(const hs_config *c, int index)
{
    static const hearsay_option displaced = {"algorithm.", HS_TEXT, .local = true};
    const hearsay_option *common = &hs_common_options[index], *own = c->algorithm->options;
    for (int i = 0; hs_option_gives_way(index) && i < HEARSAY_MAX_OPTIONS && own[i].key; i++)
        if (strcmp(own[i].key, common->key) == 0)
            return &displaced;
    return common;
}

/* `earlier` is the plan for another number of ranks, or NULL. */
static hearsay_status declare(const hs_config *c, int ranks, hearsay_plan *plan,
                              const hearsay_plan *earlier)
{
    const hs_setting *own = c->settings + HS_COMMON_OPTIONS;
    *plan =
        (hearsay_plan){ranks, .safe_gain = hs_compressor_safe_gain(&c->compressor),
                       .travels = HEARSAY_X, .refused = -1, .cycle = hs_topology_cycle(c, ranks)};
    for (size_t i = 0; i < HS_COUNT(plan->then); i++)
        plan->then[i].travels = HEARSAY_X;
    for (int i = 0; i < c->own_count; i++)
        plan->option[i] = own[i].entry || own[i].option->fallback ? own[i].number : NAN;
    c->algorithm->declare(plan);
    if (!plan->refusal[0])
        return hs_validate_plan(c->algorithm, plan, earlier);
    hs_set_error("%.*s", (int)sizeof plan->refusal, plan->refusal);
    bool is_own = plan->refused >= 0 && plan->refused < c->own_count;
    return hs_config_fail(c, is_own ? &own[plan->refused] : &c->settings[HS_NAME]);
}

static hearsay_status make_plan(hs_config *c, int ranks)
{
    HS_TRY(resolve_own(c, c->algorithm->options, c->plan.option));
    c->own_count = c->setting_count - HS_COMMON_OPTIONS;
    if (c->compressor.plugin)
        HS_TRY(resolve_own(c, c->compressor.plugin->options, c->compressor_options));
    c->compressor.option = c->compressor_options;
    c->compressor.levels = (uint32_t)c->settings[HS_LEVELS].number;
    c->compressor.stages = (int)c->settings[HS_FIT_STAGES].number;
    hs_setting *density = &c->settings[HS_DENSITY];
    c->compressor.density = density->entry ? density->number : 0.01;
    HS_TRY(declare(c, ranks, &c->plan, NULL));
    if (!density->entry && c->plan.density > 0)
        c->compressor.density = c->plan.density;
    if (!c->settings[HS_PERIOD].entry && c->plan.default_period > 0)
        hs_setting_set_number(&c->settings[HS_PERIOD], (double)c->plan.default_period);
    hs_setting_set_number(density, c->compressor.density);
    for (int i = 0; i < c->own_count; i++)
        hs_setting_set_number(&c->settings[HS_COMMON_OPTIONS + i], c->plan.option[i]);
    if (!c->plan.cannot_continue || c->settings[HS_ON_FAILURE].number != HS_OTHERS_CONTINUE)
        return HEARSAY_OK;
    return hs_config_refuse(c, HS_ON_FAILURE, "%s cannot go on without a rank: %s",
                            c->algorithm->name, c->plan.cannot_continue);
}

hearsay_status hs_config_declare(const hs_config *c, int ranks, hearsay_plan *plan)
{
    hearsay_plan next;
    HS_TRY(declare(c, ranks, &next, plan));
    *plan = next;
    return HEARSAY_OK;
}

/* ---- The settings that depend on the plan ---- */

/* A blocking round may yet become an overlapped one, in apply_fragments. */
static void choose_round(hs_config *c)
{
    hearsay_exchange exchange = c->plan.exchange;
    c->round = exchange == HEARSAY_EXCHANGE_NONE   ? HS_ROUND_GRADIENTS
               : exchange == HEARSAY_EXCHANGE_SWAP ? HS_ROUND_ASYNC
               : c->plan.background                ? HS_ROUND_BACKGROUND
                                                   : HS_ROUND_BLOCKING;
    c->uses_graph =
        exchange >= HEARSAY_EXCHANGE_NEIGHBOURS && exchange != HEARSAY_EXCHANGE_GATHERED;
    c->algorithm_compresses =
        exchange == HEARSAY_EXCHANGE_COMPRESSED || exchange == HEARSAY_EXCHANGE_GATHERED ||
        (exchange == HEARSAY_EXCHANGE_NONE && c->algorithm->send && hs_plan_factors(&c->plan) == 0);
}

static hearsay_status apply_fragments(hs_config *c)
{
    hs_setting *s = c->settings;
    hs_schedule *t = &c->schedule;
    bool is_eager = c->plan.own_term > 0;
    s[HS_FRAGMENTS].applies =
        is_eager || (hs_plan_blocks_on_a_mean(&c->plan) && c->plan.travels == HEARSAY_X);
    if (c->plan.after_backward && s[HS_FRAGMENTS].applies && s[HS_FRAGMENTS].number > 1)
        return hs_config_refuse(c, HS_FRAGMENTS, "%s has one sum of the rates for all of the model",
                                c->algorithm->name);
    if (c->plan.exchange == HEARSAY_EXCHANGE_GATHERED && s[HS_FRAGMENTS].number > 1)
        return hs_config_refuse(c, HS_FRAGMENTS, "%s compresses all of the model at once",
                                c->algorithm->name);
    t->fragments = s[HS_FRAGMENTS].applies ? (int64_t)s[HS_FRAGMENTS].number : 1;
    s[HS_BLEND].applies = s[HS_FRAGMENTS].applies && (t->fragments > 1 || s[HS_BLEND].entry);
    if (!s[HS_BLEND].entry)
        hs_setting_set_number(&s[HS_BLEND], c->overlap > 0 ? 0.5 : 0);
    c->blends = s[HS_BLEND].applies && (c->overlap > 0 || s[HS_BLEND].number > 0);
    if (is_eager && (c->overlap > 0 || c->blends))
        return hs_config_refuse(c, c->overlap > 0 ? HS_OVERLAP : HS_BLEND,
                                "an eager step is applied at once, and its mean already runs "
                                "behind training. Set it to 0");
    if (c->overlap > 0 || c->blends)
        c->round = HS_ROUND_OVERLAPPED;

    const char *which = t->count > 1 ? "shortest " : "";
    if (t->fragments > t->shortest)
        return hs_config_refuse(c, HS_FRAGMENTS,
                                "each needs a step of its own, and the %speriod is %" PRId64, which,
                                t->shortest);
    if (c->overlap <= t->shortest / t->fragments)
        return HEARSAY_OK;
    hs_set_error("a round must land before the next begins, and the %speriod is %" PRId64, which,
                 t->shortest);
    if (t->fragments > 1)
        hs_set_error("%s, so fragments are %" PRId64 " apart", hearsay_last_error(),
                     t->shortest / t->fragments);
    return hs_config_fail(c, &s[HS_OVERLAP]);
}

static hearsay_status apply_timing(hs_config *c)
{
    hs_setting *s = c->settings, *schedule_text = &s[HS_SCHEDULE];
    schedule_text->applies = s[HS_PERIOD].applies = c->plan.exchange != HEARSAY_EXCHANGE_NONE;
    s[HS_OVERLAP].applies = c->round == HS_ROUND_BLOCKING || c->plan.own_term > 0;
    c->overlap = s[HS_OVERLAP].applies ? (int64_t)s[HS_OVERLAP].number : 0;
    if (c->overlap > 0 && c->plan.after_backward)
        return hs_config_refuse(c, HS_OVERLAP,
                                "every step of %s reads the state that its round is changing",
                                c->algorithm->name);
    if (c->round == HS_ROUND_ASYNC && s[HS_CONSENSUS].number == HS_EXACT_CONSENSUS)
        return hs_config_refuse(c, HS_CONSENSUS,
                                "the ranks of %s never wait for each other, so that would change "
                                "its results",
                                c->algorithm->name);
    if (hs_schedule_read(&c->schedule, (int64_t)s[HS_PERIOD].number, schedule_text->text,
                         &c->schedule_text) < 0)
        return hs_config_fail(c, schedule_text);
    schedule_text->text = c->schedule_text.data;
    return apply_fragments(c);
}

static hearsay_status apply_topology(hs_config *c)
{
    hs_setting *s = c->settings;
    bool has_choice = c->uses_graph && c->plan.graph != HEARSAY_GRAPH_PAIRS;
    hs_shape usual = c->plan.graph == HEARSAY_GRAPH_TREE ? HS_DOUBLE_BINARY_TREE : HS_RING;
    if (!s[HS_GRAPH].entry)
        hs_setting_set_number(&s[HS_GRAPH], s[HS_EDGE_FILE].entry ? HS_LISTED : usual);
    s[HS_GRAPH].applies = has_choice;
    s[HS_DEGREE].applies = has_choice && s[HS_GRAPH].number == HS_RANDOM_REGULAR;
    s[HS_EDGE_FILE].applies = s[HS_DIRECTED].applies = s[HS_EDGE_WEIGHTS].applies =
        has_choice && s[HS_GRAPH].number == HS_LISTED;
    s[HS_BUDGET].applies = has_choice && s[HS_BUDGET].entry;
    return hs_topology_choose(c);
}

/* A run that could not outlive a rank would end with the first joiner that fails. */
static hearsay_status apply_joining(hs_config *c)
{
    hs_setting *s = c->settings;
    s[HS_MAX_SIZE].applies = s[HS_MAX_SIZE].entry && s[HS_JOIN_DIRECTORY].text;
    s[HS_JOIN_DIRECTORY].applies = s[HS_JOIN_DIRECTORY].text != NULL;
    if (s[HS_MAX_SIZE].entry && !hs_ini_find(&c->ini, s[HS_JOIN_DIRECTORY].option->key))
        return hs_config_refuse(c, HS_MAX_SIZE,
                                "faults.join_directory is not set, so no process could join");
    if (!hs_config_is_joinable(c))
        return HEARSAY_OK;
    if (s[HS_ON_FAILURE].entry && s[HS_ON_FAILURE].number != HS_OTHERS_CONTINUE)
        return hs_config_refuse(c, HS_ON_FAILURE,
                                "a run with a faults.join_directory must continue after a loss");
    hs_setting_set_number(&s[HS_ON_FAILURE], HS_OTHERS_CONTINUE);
    return HEARSAY_OK;
}

/* Checkpoint settings without a directory are an error, or the user would believe that the run is
 * being saved. There are two exceptions: a batch script may make every run preemptible through
 * HEARSAY_SET, and an override may clear the directory. */
static hearsay_status apply_directory(hs_config *c)
{
    hs_setting *s = c->settings;
    for (int i = HS_EVERY; i <= HS_MARGIN && !s[HS_DIRECTORY].text; i++) {
        s[i].applies = i >= HS_PREEMPTIBLE && hs_config_is_joinable(c);
        if (s[i].applies)
            continue; /* a job that is pre-empted leaves the run to the other jobs */
        bool is_deliberate =
            s[i].entry && (i < HS_PREEMPTIBLE || strcmp(s[i].entry->source, "HEARSAY_SET") != 0);
        if (is_deliberate && !hs_ini_find(&c->ini, s[HS_DIRECTORY].option->key))
            return hs_config_refuse(c, i,
                                    "checkpoint.directory is not set, so nothing would be saved");
    }
    if (s[HS_INIT_EXCEPT].text && !hs_ini_find(&c->ini, s[HS_INIT_FROM].option->key))
        return hs_config_refuse(c, HS_INIT_EXCEPT, "checkpoint.init_from is not set");
    c->every = s[HS_EVERY].applies ? (int64_t)s[HS_EVERY].number : 0;
    c->preemptible = s[HS_PREEMPTIBLE].applies && s[HS_PREEMPTIBLE].number != 0;
    return HEARSAY_OK;
}

/* Asking for a file without run.output is an error, unless the key was cleared on purpose. */
static hearsay_status apply_output(hs_config *c)
{
    hs_setting *s = c->settings;
    s[HS_DUMP_EVERY].applies = s[HS_DUMP].text != NULL;
    c->dump_every = s[HS_DUMP].text && s[HS_OUTPUT].text ? (int64_t)s[HS_DUMP_EVERY].number : 0;
    bool is_exact = s[HS_CONSENSUS].number == HS_EXACT_CONSENSUS;
    int writer = s[HS_TENSORBOARD].number != 0 ? HS_TENSORBOARD
                 : s[HS_TIMELINE].number != 0  ? HS_TIMELINE
                 : s[HS_DUMP].text             ? HS_DUMP
                 : is_exact                    ? HS_CONSENSUS
                                               : -1;
    if (writer < 0 || hs_ini_find(&c->ini, s[HS_OUTPUT].option->key))
        return HEARSAY_OK;
    return hs_config_refuse(c, writer, "run.output is not set, so nothing would be written");
}

/* ---- Reading and planning ---- */

hearsay_status hs_config_read(hs_config *c, const char *path, int count, char *const *overrides)
{
    return hs_config_read_from(
        c, &(hearsay_options){path, NULL, (const char *const *)overrides, count});
}

hearsay_status hs_config_read_from(hs_config *c, const hearsay_options *o)
{
    *c = (hs_config){0};
    HS_TRY(o->path ? hs_ini_read(&c->ini, o->path)
                   : hs_ini_read_text(&c->ini, o->text ? o->text : ""));
    const char *from_environment = getenv("HEARSAY_SET");
    if (from_environment)
        HS_TRY(hs_ini_override_all(&c->ini, from_environment, "HEARSAY_SET"));
    for (int i = 0; i < o->override_count; i++)
        HS_TRY(hs_ini_override(&c->ini, o->overrides[i], "the command line"));
    hs_ini_entry *provider = hs_ini_find(&c->ini, hs_common_options[HS_PROVIDER].key);
    if (provider)
        hs_lower_case((char *)provider->value);

    HS_TRY(choose_from_registry(c));
    hs_setting *s = c->settings;
    for (int i = 0; i < HS_COMMON_OPTIONS; i++)
        if (!s[i].option)
            HS_TRY(resolve(&c->ini, common_option(c, i), &s[i]));
    c->setting_count = HS_COMMON_OPTIONS;
    if (!s[HS_START_TIMEOUT].entry)
        hs_setting_set_number(&s[HS_START_TIMEOUT], fmin(120, s[HS_STALL_TIMEOUT].number));
    HS_TRY(apply_joining(c));
    HS_TRY(apply_directory(c));
    return apply_output(c);
}

hearsay_status hs_config_resolve_folders(hs_config *c)
{
    hs_setting *folders[] = {&c->settings[HS_DIRECTORY], &c->settings[HS_OUTPUT],
                             &c->settings[HS_INIT_FROM], &c->settings[HS_JOIN_DIRECTORY]};
    for (size_t i = 0; i < HS_COUNT(folders); i++) {
        if (!folders[i]->entry)
            continue;
        HS_TRY(hs_paths_resolve(&c->ini, folders[i]->entry));
        folders[i]->text = folders[i]->entry->path.absolute;
    }
    return HEARSAY_OK;
}

hearsay_status hs_config_plan(hs_config *c, int ranks, const char *const *hosts)
{
    if (c->replica_size == 0)
        HS_TRY(hs_config_size_replicas(c, ranks, hosts));
    if (ranks % c->replica_size != 0)
        return hs_config_refuse(c, HS_MAX_SIZE, "ranks join as whole replicas of %d",
                                c->replica_size);
    HS_TRY(make_plan(c, ranks / c->replica_size));
    choose_round(c);
    HS_TRY(hs_config_check_replicas(c));
    HS_TRY(hs_config_apply_compression(c));
    HS_TRY(apply_timing(c));
    HS_TRY(hs_means_apply(c));
    return apply_topology(c);
}

hearsay_status hs_config_plan_founders(hs_config *c, int founders)
{
    const hs_setting *most = &c->settings[HS_MAX_SIZE];
    if (most->applies && most->number < founders)
        return hs_config_refuse(c, HS_MAX_SIZE, "%d ranks begin the run", founders);
    HS_TRY(hs_config_size_replicas(c, founders, NULL));
    return hs_config_plan(c, most->applies ? (int)most->number : founders, NULL);
}

hearsay_status hs_config_load(hs_config *c, const char *path, int count, char *const *overrides,
                              int ranks)
{
    HS_TRY(hs_config_read(c, path, count, overrides));
    return hs_config_plan(c, ranks, NULL);
}

void hs_config_free(hs_config *c)
{
    hs_graph_free(&c->graph);
    hs_edge_list_free(&c->edges);
    hs_text_free(&c->schedule_text);
    hs_registry_close(&c->registry);
    hs_ini_free(&c->ini);
}
