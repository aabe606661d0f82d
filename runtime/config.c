#include "runtime/config.h"

#include "runtime/strays.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void set_number(hs_setting *s, double number)
{
    s->number = number;
    if (s->option->type == HS_CHOICE) {
        s->text = s->option->choices[(int)number];
    } else if (s->option->type == HS_SWITCH) {
        s->text = number != 0 ? "yes" : "no";
    } else {
        s->digits = hs_print_real(number + 0.0); /* which makes -0 into 0 */
        s->text = s->digits.text;
    }
}

static hearsay_status resolve(const hs_ini *ini, const hs_option *option, hs_setting *s)
{
    *s = (hs_setting){option, hs_ini_find(ini, option->key), NAN, .applies = true};
    if (s->entry && option->type == HS_TEXT && s->entry->value[0] == '\0')
        s->entry = NULL; /* so that an override can take a value away */
    const hs_entry fallback = {option->key, option->fallback, .source = "the default"};
    const hs_entry *entry = s->entry ? s->entry : &fallback;
    s->text = entry->value;
    if (!entry->value || option->type == HS_TEXT)
        return HEARSAY_OK;
    hs_value value;
    HS_TRY(hs_read_value(option, entry, &value));
    set_number(s, value.number);
    return HEARSAY_OK;
}

/* Puts the setting and its place before this thread's error. */
static hearsay_status blame(const hs_config *c, const hs_setting *s)
{
    return hs_fail(HEARSAY_ERROR_CONFIG, "%s: %s is %s, but %s",
                   s->entry ? hs_place_of(s->entry).text : c->ini.path, s->option->key, s->text,
                   hearsay_last_error());
}

static hearsay_status choose_algorithm(hs_config *c)
{
    hs_setting *name = &c->settings[HS_NAME];
    HS_TRY(resolve(&c->ini, &hs_common_options[HS_NAME], name));
    HS_TRY(hs_refuse_strays(&c->ini, name->entry ? (int)name->number : -1));
    if (name->entry) {
        c->algorithm = hs_algorithms[(int)name->number];
        return HEARSAY_OK;
    }
    hs_text names = {0};
    hs_describe_values(&names, name->option);
    hs_set_error("%s does not set algorithm.name: under [algorithm], write name = %s", c->ini.path,
                 hs_text_string(&names));
    hs_text_free(&names);
    return HEARSAY_ERROR_CONFIG;
}

static hearsay_status make_plan(hs_config *c, int ranks)
{
    hs_setting *own = c->settings + HS_COMMON_OPTIONS;
    int own_count = 0;
    c->compressor = (hs_compressor){.method = (hs_method)c->settings[HS_METHOD].number,
                                    .density = c->settings[HS_DENSITY].number};
    c->plan = (hs_plan){.ranks = ranks, .compressor = &c->compressor};
    for (; own_count < HS_MAX_OPTIONS && c->algorithm->options[own_count].key; own_count++) {
        HS_TRY(resolve(&c->ini, &c->algorithm->options[own_count], &own[own_count]));
        c->plan.option[own_count] = own[own_count].number;
    }
    c->setting_count = HS_COMMON_OPTIONS + own_count;
    if (c->algorithm->declare(&c->plan) < 0)
        return blame(c, &own[c->plan.refused]);
    for (int i = 0; i < own_count; i++)
        set_number(&own[i], c->plan.option[i]);

    c->graph = (hs_graph){(hs_shape)c->settings[HS_GRAPH].number, ranks};
    if (hs_uses_graph(&c->plan) && hs_graph_check(c->graph) < 0)
        return blame(c, &c->settings[HS_GRAPH]);
    return HEARSAY_OK;
}

/* Settles the settings that depend on the plan. */
static hearsay_status apply_plan(hs_config *c)
{
    hs_setting *s = c->settings;
    const hs_plan *plan = &c->plan;
    bool compresses = plan->exchange == HS_COMPRESSED;
    if (!compresses && !s[HS_METHOD].entry)
        set_number(&s[HS_METHOD], c->compressor.method = HS_UNCOMPRESSED);
    hs_method method = c->compressor.method;
    bool is_dense = !compresses && (plan->exchange != HS_NOTHING || plan->gradient_steps > 0);
    c->narrow = is_dense && hs_is_narrow(method);

    s[HS_PERIOD].applies = plan->exchange != HS_NOTHING;
    s[HS_OVERLAP].applies = s[HS_PERIOD].applies && !plan->background;
    s[HS_GRAPH].applies = hs_uses_graph(plan);
    s[HS_METHOD].applies = compresses || c->narrow || (is_dense && method == HS_UNCOMPRESSED);
    s[HS_SCOPE].applies = compresses;
    s[HS_DENSITY].applies = compresses && method == HS_TOPK;
    c->overlap = s[HS_OVERLAP].applies ? (int64_t)s[HS_OVERLAP].number : 0;

    if (compresses && method == HS_UNCOMPRESSED) {
        hs_set_error("%s needs a compressor; without one it is gossip", s[HS_NAME].text);
        return blame(c, &s[HS_METHOD]);
    }
    if ((double)c->overlap > s[HS_PERIOD].number) {
        hs_set_error("a round must land before the next begins, and the period is %s",
                     s[HS_PERIOD].text);
        return blame(c, &s[HS_OVERLAP]);
    }
    return HEARSAY_OK;
}

/* Silence would let a user believe that the run is being saved. But a batch script may make every
 * run preemptible, and an override may take the directory away. */
static hearsay_status apply_directory(hs_config *c)
{
    hs_setting *s = c->settings;
    for (int i = HS_EVERY; i <= HS_MARGIN && !s[HS_DIRECTORY].text; i++) {
        s[i].applies = false;
        bool is_meant =
            s[i].entry && (i < HS_PREEMPTIBLE || strcmp(s[i].entry->source, "HEARSAY_SET") != 0);
        if (is_meant && !hs_ini_find(&c->ini, s[HS_DIRECTORY].option->key)) {
            hs_set_error("checkpoint.directory is not set, so nothing would be saved");
            return blame(c, &s[i]);
        }
    }
    c->every = s[HS_EVERY].applies ? (int64_t)s[HS_EVERY].number : 0;
    c->preemptible = s[HS_PREEMPTIBLE].applies && s[HS_PREEMPTIBLE].number != 0;
    return HEARSAY_OK;
}

hearsay_status hs_config_load(hs_config *c, const char *path, int count, char *const *overrides,
                              int ranks)
{
    *c = (hs_config){0};
    HS_TRY(hs_ini_read(&c->ini, path));
    const char *from_environment = getenv("HEARSAY_SET");
    if (from_environment)
        HS_TRY(hs_ini_override_all(&c->ini, from_environment, "HEARSAY_SET"));
    for (int i = 0; i < count; i++)
        HS_TRY(hs_ini_override(&c->ini, overrides[i], "the command line"));
    hs_entry *provider = hs_ini_find(&c->ini, hs_common_options[HS_PROVIDER].key);
    if (provider)
        hs_lower_case((char *)provider->value);

    HS_TRY(choose_algorithm(c));
    hs_setting *s = c->settings;
    for (int i = 0; i < HS_COMMON_OPTIONS; i++)
        HS_TRY(resolve(&c->ini, &hs_common_options[i], &s[i]));
    if (!s[HS_START_TIMEOUT].entry)
        set_number(&s[HS_START_TIMEOUT], fmin(120, s[HS_STALL_TIMEOUT].number));
    if (!s[HS_METHOD].entry)
        set_number(&s[HS_METHOD], HS_TOPK); /* for an algorithm that asks for a compressor */
    HS_TRY(make_plan(c, ranks));
    HS_TRY(apply_directory(c));
    return apply_plan(c);
}

static bool is_derived(const hs_config *c, const hs_setting *s)
{
    return s >= c->settings + HS_COMMON_OPTIONS && !s->entry && s->option->derived;
}

hs_decimal hs_value_in_force(const hs_config *c, const hs_setting *s)
{
    if (is_derived(c, s))
        return hs_print_real(c->plan.option[s - c->settings - HS_COMMON_OPTIONS]);
    hs_decimal value;
    hs_format(value.text, sizeof value.text, "%s", s->text);
    return value;
}

hearsay_status hs_config_replan(hs_config *c, int ranks)
{
    const hs_setting *own = c->settings + HS_COMMON_OPTIONS;
    for (int i = 0; i < c->setting_count - HS_COMMON_OPTIONS; i++)
        if (is_derived(c, &own[i]))
            c->plan.option[i] = NAN;
    c->plan.ranks = c->graph.ranks = ranks;
    return c->algorithm->declare(&c->plan);
}

void hs_config_free(hs_config *c)
{
    hs_ini_free(&c->ini);
}

void hs_config_warn(const hs_config *c, const hs_logger *logger)
{
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        const hs_setting *cause =
            &c->settings[c->plan.exchange == HS_COMPRESSED ? HS_METHOD : HS_NAME];
        if (s->entry && !s->applies && !hs_same_section(s->option->key, "checkpoint"))
            hs_log(logger, HS_WARNING, "%s: %s has no effect under %s", hs_place_of(s->entry).text,
                   s->option->key, cause->text);
    }
    if (c->plan.ranks == 2 && c->settings[HS_ON_FAILURE].number == HS_OTHERS_CONTINUE)
        hs_log(logger, HS_WARNING,
               "faults.on_failure = continue needs 3 ranks, since one of two is no majority");
    /* docs/algorithms.md has the reasons. */
    const hs_entry *overlap = c->settings[HS_OVERLAP].entry;
    if (2 * (double)c->overlap > c->settings[HS_PERIOD].number)
        hs_log(logger, HS_WARNING,
               "%s: algorithm.overlap is more than half the period, and the run may diverge",
               hs_place_of(overlap).text);
    else if (c->overlap > 0 && c->plan.too_bold)
        hs_log(logger, HS_WARNING, "%s: algorithm.overlap may make the run diverge with %s",
               hs_place_of(overlap).text, c->plan.too_bold);
}

const hs_setting *hs_find_setting(const hs_config *c, const char *key)
{
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++)
        if (strcmp(s->option->key, key) == 0)
            return s;
    return NULL;
}

static void write_settings(const hs_config *c, int first, int end, const char **previous,
                           hs_text *out)
{
    for (const hs_setting *s = c->settings + first; s < c->settings + end; s++) {
        if (s->applies && s->text) {
            hs_ini_write(out, *previous, s->option->key, s->text);
            *previous = s->option->key;
        }
    }
}

void hs_config_write(const hs_config *c, hs_text *out)
{
    const char *previous = NULL;
    write_settings(c, HS_NAME, HS_GRAPH, &previous, out);
    write_settings(c, HS_COMMON_OPTIONS, c->setting_count, &previous, out);
    write_settings(c, HS_GRAPH, HS_COMMON_OPTIONS, &previous, out);
    for (const hs_entry *entry = c->ini.first; entry; entry = entry->next) {
        if (!hs_find_setting(c, entry->key)) {
            hs_ini_write(out, previous, entry->key, entry->value);
            previous = entry->key;
        }
    }
}
