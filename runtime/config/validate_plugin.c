#include "runtime/config/validate_plugin.h"

#include "runtime/config/config.h"

#include <math.h>
#include <string.h>

enum { MAX_WORD = 31 };

static bool is_word(const char *text)
{
    size_t length = text ? strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
    return length > 0 && length <= MAX_WORD && text[length] == '\0';
}

#define A_WORD "1 to 31 lower-case letters, digits and '_'"

/* ---- Options ---- */

/* Each of the *_error functions returns the end of a sentence that describes the mistake, or NULL.
 */
static const char *choices_error(const char *const *choices)
{
    if (!choices || !*choices)
        return "is a choice with no words";
    for (; *choices; choices++)
        if (!is_word(*choices))
            return "has a word that is not " A_WORD;
    return NULL;
}

static const char *option_error(const hearsay_option *o, const hearsay_option *first,
                                const char *section)
{
    bool may_derive = strcmp(section, "algorithm.") == 0;
    if (strncmp(o->key, section, strlen(section)) != 0 || !is_word(o->key + strlen(section)))
        return may_derive ? "must be \"algorithm.\" and then " A_WORD
                          : "must be \"compression.\" and then " A_WORD;
    for (int i = 0; i < HS_COMMON_OPTIONS; i++)
        if (!hs_option_gives_way(i) && strcmp(o->key, hs_common_options[i].key) == 0)
            return "is one of Hearsay's own";
    for (; first < o; first++)
        if (!first->key || strcmp(o->key, first->key) == 0)
            return "is listed twice, or after a gap";
    if ((unsigned)o->type > HEARSAY_CHOICE)
        return "has a type that does not exist";
    if (o->range && !hs_option_is_range(o->range))
        return "has a range that is not of the form \"(0, 1]\" or \"[1, inf)\"";
    if (!o->fallback && !(may_derive && o->derived))
        return "needs a fallback";
    return o->type == HEARSAY_CHOICE ? choices_error(o->choices) : NULL;
}

static hearsay_status validate_options(const char *owner, const hearsay_option *options,
                                       const char *section)
{
    for (const hearsay_option *o = options; o < options + HEARSAY_MAX_OPTIONS; o++) {
        const char *error = o->key ? option_error(o, options, section) : NULL;
        if (error)
            return hs_fail(HEARSAY_ERROR_USAGE, "%s: the option '%s' %s", owner, o->key, error);
        hs_option_value value;
        if (o->key && o->fallback &&
            hs_option_read(o, &(hs_ini_entry){o->key, o->fallback, "its fallback"}, &value) < 0)
            return hs_fail(HEARSAY_ERROR_USAGE, "%s: %s", owner, hearsay_last_error());
    }
    return HEARSAY_OK;
}

/* ---- Algorithms and compressors ---- */

static hearsay_status validate_version_and_name(int version, const char *const *name)
{
    if (version < 1)
        return hs_fail(HEARSAY_ERROR_USAGE, "its version must be HEARSAY_PLUGIN_VERSION");
    if (version > HEARSAY_PLUGIN_VERSION)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "it was built for version %d of the plug-in interface, and this Hearsay has "
                       "version %d",
                       version, HEARSAY_PLUGIN_VERSION);
    return is_word(*name) ? HEARSAY_OK : hs_fail(HEARSAY_ERROR_USAGE, "its name must be " A_WORD);
}

hearsay_status hs_validate_algorithm(const hearsay_algorithm *a)
{
    HS_TRY(validate_version_and_name(a->version, &a->name));
    if (!a->declare)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s has no `declare`", a->name);
    return validate_options(a->name, a->options, "algorithm.");
}

hearsay_status hs_validate_compressor(const hearsay_compressor *c)
{
    HS_TRY(validate_version_and_name(c->version, &c->name));
    if (strcmp(c->name, "none") == 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "the name 'none' means that there is no compressor");
    if (!c->bytes || !c->encode || !c->decode)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s needs `bytes`, `encode` and `decode`", c->name);
    return validate_options(c->name, c->options, "compression.");
}

/* ---- Plans ---- */

static bool can_travel(const hearsay_plan *p, int index)
{
    if (hs_plan_factors(p) > 0)
        return index >= 0 && index < hs_plan_factors(p);
    return index == HEARSAY_X || (index >= 0 && index < HEARSAY_MAX_STATE && p->state[index].name);
}

static const char *state_error(const hearsay_plan *p)
{
    for (int i = 0; i < HEARSAY_MAX_STATE; i++) {
        const hearsay_state *s = &p->state[i];
        if (s->name ? !is_word(s->name) : s->starts_as_model || s->shared)
            return "state whose name is not " A_WORD;
        for (int j = 0; s->name && j < i; j++)
            if (!p->state[j].name || strcmp(p->state[j].name, s->name) == 0)
                return "state with one name twice, or after a gap";
    }
    for (int i = 0; i < hs_plan_phases(p); i++)
        if (!can_travel(p, i == 0 ? p->travels : p->then[i - 1].travels))
            return hs_plan_factors(p) > 0 ? "factors, and a phase whose `travels` is none of them"
                                          : "that state travels which it has not named";
    return NULL;
}

static const char *scalars_error(const hearsay_plan *p)
{
    for (int i = 0; i < HEARSAY_MAX_SCALARS; i++) {
        const hearsay_scalar *s = &p->scalar[i];
        if (s->name ? !is_word(s->name) : s->start != 0)
            return "a scalar whose name is not " A_WORD;
        if (!isfinite(s->start))
            return "a scalar whose start is not finite";
        for (int j = 0; s->name && j < i; j++)
            if (!p->scalar[j].name || strcmp(p->scalar[j].name, s->name) == 0)
                return "scalars with one name twice, or after a gap";
    }
    bool mixes =
        p->exchange == HEARSAY_EXCHANGE_NEIGHBOURS || p->exchange == HEARSAY_EXCHANGE_COMPRESSED;
    return p->scalar[0].name && !mixes ? "scalars, which only an exchange with the neighbours mixes"
                                       : NULL;
}

static const char *factors_error(const hearsay_algorithm *a, const hearsay_plan *p)
{
    int count = hs_plan_factors(p);
    for (int i = 0; i < HEARSAY_MAX_FACTORS; i++) {
        const hearsay_factor *f = &p->factor[i];
        bool is_kept = f->starts_random || f->shared;
        if (i < count ? (unsigned)f->side > HEARSAY_RIGHT : f->side || f->name || is_kept)
            return "a factor that is neither left nor right, or after a gap";
        if (f->name ? !is_word(f->name) : is_kept)
            return "a factor that outlasts a round, whose name is not " A_WORD;
        for (int j = 0; f->name && j < i; j++)
            if (p->factor[j].name && strcmp(p->factor[j].name, f->name) == 0)
                return "factors with one name twice";
    }
    if (count == 0)
        return NULL;
    if (p->exchange != HEARSAY_EXCHANGE_NONE || p->gradient_steps <= 0)
        return "factors, which need gradient steps and no exchange";
    if (!a->send || (!a->merge && hs_plan_phases(p) == 1))
        return "factors, but has no `send` to make them, or no `merge` to make the mean";
    for (int i = 0; i < hs_plan_phases(p); i++) {
        int travels = i == 0 ? p->travels : p->then[i - 1].travels;
        if (can_travel(p, travels) && p->factor[travels].name)
            return "that a named factor travels, which a round that breaks would spoil";
    }
    return NULL;
}

static const char *phases_error(const hearsay_plan *p)
{
    bool is_plain = p->exchange >= HEARSAY_EXCHANGE_SUM &&
                    p->exchange <= HEARSAY_EXCHANGE_NEIGHBOURS && !p->background;
    for (int i = hs_plan_phases(p) - 1; i < HEARSAY_MAX_PHASES - 1; i++)
        if (p->then[i].send || p->then[i].merge || p->then[i].travels > 0)
            return "a phase with no `merge`, or after a gap";
    if (hs_plan_phases(p) > 1 && !is_plain && hs_plan_factors(p) == 0)
        return "later phases, which follow only a sum, a mean or an exchange with the neighbours, "
               "and not in the background";
    if (p->after_backward && (p->exchange == HEARSAY_EXCHANGE_NONE || p->background ||
                              p->exchange == HEARSAY_EXCHANGE_SWAP || p->gradient_steps > 0))
        return "an `after_backward`, which needs rounds that block, and no gradient steps";
    if (p->exchange != HEARSAY_EXCHANGE_EDGES)
        return p->graph == HEARSAY_GRAPH_TREE ? "a tree, which is only for edges" : NULL;
    if (p->background || (p->graph != HEARSAY_GRAPH_SYMMETRIC && p->graph != HEARSAY_GRAPH_TREE))
        return "edges, which need a symmetric graph or a tree, and no background";
    return NULL;
}

static const char *exchange_error(const hearsay_algorithm *a, const hearsay_plan *p)
{
    bool is_compressed = p->exchange == HEARSAY_EXCHANGE_COMPRESSED;
    if ((unsigned)p->exchange > HEARSAY_EXCHANGE_GATHERED ||
        (unsigned)p->graph > HEARSAY_GRAPH_CYCLE || (unsigned)p->base > HEARSAY_BASE_FIRST_STATE ||
        p->gradient_steps < 0 || p->default_period < 0)
        return "an exchange, a graph, a base or a number of steps that does not exist";
    bool is_idle = p->exchange == HEARSAY_EXCHANGE_NONE;
    bool merges_in_vain = a->merge && hs_plan_factors(p) == 0;
    if (is_idle && ((a->send && p->gradient_steps == 0) || merges_in_vain || p->background))
        return "no exchange, so its rounds would never happen";
    for (int i = 0; is_idle && i < HEARSAY_MAX_STATE; i++)
        if (p->state[i].name && (!a->send || p->state[i].starts_as_model))
            return "no exchange, so its state is for a `send` on the gradients, and starts as 0";
    if (!(p->density >= 0 && p->density <= 1) || p->denser_steps < 0 ||
        (p->denser_steps > 0 && !is_idle))
        return "a density out of range, or denser steps for anything but gradients";
    if ((p->masks || p->graph == HEARSAY_GRAPH_CYCLE) &&
        (!is_compressed || p->travels != HEARSAY_X || p->graph == HEARSAY_GRAPH_ANY))
        return "a mask or a cycle of graphs, which are for a compressed exchange of x with no mass";
    if (is_compressed && !a->send)
        return "a compressed exchange, but has no `send` to compress in";
    if (p->exchange == HEARSAY_EXCHANGE_GATHERED &&
        (!a->send || !a->merge || p->background || p->travels != HEARSAY_X))
        return "a gathered exchange, which needs a `send` and a `merge` on x, and no background";
    if (p->background && (p->travels == HEARSAY_X || is_compressed))
        return "a background exchange, in which only state can travel, uncompressed";
    if (p->exchange == HEARSAY_EXCHANGE_SWAP &&
        (p->background || p->gradient_steps > 0 || p->graph == HEARSAY_GRAPH_ANY))
        return "swaps, which go with no background, no gradient steps and no mass";
    if (p->base == HEARSAY_BASE_FIRST_STATE && (!p->state[0].shared || p->travels == 0))
        return "the first state as its base, which must then be shared, and not travel";
    if (p->base == HEARSAY_BASE_LAST_RESULT && p->exchange == HEARSAY_EXCHANGE_SUM)
        return "the last result as the base of a sum, which only a mean can have";
    if (p->own_term != 0 &&
        (p->own_term < 0 || !can_travel(p, p->own_term) || p->own_term == p->travels ||
         p->exchange != HEARSAY_EXCHANGE_MEAN || !p->background || p->base != HEARSAY_BASE_NONE))
        return "an own term, which needs a state of its own and a background mean with no base";
    if (!(p->lr_momentum >= 0 && p->lr_momentum < 1))
        return "an lr_momentum that is not at least 0 and below 1";
    if (p->rebuild &&
        ((p->exchange != HEARSAY_EXCHANGE_NEIGHBOURS && !is_compressed) || p->rebuilt_from < 0 ||
         p->rebuilt_from >= HEARSAY_MAX_STATE || !p->state[p->rebuilt_from].name))
        return "a `rebuild` with no neighbours, or from state that it has not named";
    return NULL;
}

static bool has_same_structure(const hearsay_plan *a, const hearsay_plan *b)
{
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        if (!a->state[i].name != !b->state[i].name)
            return false;
    for (int i = 0; i < HEARSAY_MAX_SCALARS; i++)
        if (!a->scalar[i].name != !b->scalar[i].name)
            return false;
    for (int i = 0; i < HEARSAY_MAX_FACTORS; i++)
        if (a->factor[i].side != b->factor[i].side || !a->factor[i].name != !b->factor[i].name)
            return false;
    for (int i = 0; i < HEARSAY_MAX_PHASES - 1; i++)
        if (a->then[i].travels != b->then[i].travels || !a->then[i].merge != !b->then[i].merge)
            return false;
    return !a->after_backward == !b->after_backward && a->exchange == b->exchange &&
           a->travels == b->travels && a->base == b->base && a->graph == b->graph &&
           a->masks == b->masks && a->background == b->background && a->own_term == b->own_term &&
           (a->gradient_steps > 0) == (b->gradient_steps > 0);
}

hearsay_status hs_validate_plan(const hearsay_algorithm *a, const hearsay_plan *p,
                                const hearsay_plan *earlier)
{
    const char *error = factors_error(a, p);
    error = error ? error : state_error(p);
    error = error ? error : scalars_error(p);
    error = error ? error : exchange_error(a, p);
    error = error ? error : phases_error(p);
    if (!error && earlier && !has_same_structure(p, earlier))
        error = "other state or another exchange when the number of ranks changes";
    if (error)
        return hs_fail(HEARSAY_ERROR_USAGE, "the algorithm %s declares %s", a->name, error);
    for (int i = 0; i < HEARSAY_MAX_OPTIONS && a->options[i].key; i++)
        if (!hs_option_allows(&a->options[i], p->option[i]))
            return hs_fail(HEARSAY_ERROR_USAGE,
                           "the algorithm %s leaves %s at %g, which that option does not allow",
                           a->name, a->options[i].key, p->option[i]);
    return HEARSAY_OK;
}
