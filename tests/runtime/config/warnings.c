/* The warnings that settings call for, as `hearsay check` prints them. Whatever key one names must
 * have an effect in that experiment. No shipped experiment draws a warning. */
#include "runtime/config/warnings.h"
#include "algorithms/registry.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <glob.h>

SUITE(warnings, SLOW, .init = enter_scratch);

static const char *warnings_of(const char *arguments)
{
    process p = shell(HEARSAY " check %s 2>&1 >/dev/null", arguments);
    expect_success(p);
    return p.output;
}

static void expect_keys_to_apply(const char *settings, const char *text)
{
    char *words[MAX_WORDS];
    hs_config c;
    int count = split_words((char *)format("%s", settings), words);
    ok(hs_config_load(&c, "/dev/null", count, words, 4));
    hs_advice remedies = hs_warnings_remedies(&c, &c.plan);
    text = format("%s %s", text, remedies.text);
    const char *sections[] = {"algorithm.", "compression.", "topology."};
    for (size_t i = 0; i < HS_COUNT(sections); i++) {
        for (const char *at = text; (at = strstr(at, sections[i])); at++) {
            size_t length = strlen(sections[i]);
            length += strspn(at + length, "abcdefghijklmnopqrstuvwxyz_");
            const hs_setting *s = hs_config_find(&c, format("%.*s", (int)length, at));
            cr_expect(s && s->applies, "%s: %s", settings, at);
        }
    }
    hs_config_free(&c);
}

Test(warnings, a_name_alone_draws_a_warning_under_just_the_rules_that_then_train_badly)
{
    for (const hearsay_algorithm *const *a = hs_algorithms; *a; a++) {
        const char *name = (*a)->name, *settings = format("algorithm.name=%s", name);
        const char *text = warnings_of(format("-n 4 /dev/null %s", settings));
        if (strstr(" bmuf diloco slowmo noloco ", format(" %s ", name)))
            expect_text(text, "algorithm.period is 1 by default");
        else if (strstr(" dgc quasi_global ", format(" %s ", name)))
            expect_text(text, "unless the optimiser's own is 0");
        else
            cr_expect_str_empty(text, "%s: %s", name, text);
        expect_keys_to_apply(settings, text);
    }
}

Test(warnings, each_names_keys_that_apply_and_ends_once_its_advice_is_taken)
{
    const char *cases[][3] = {
        {"diloco", "below 32: raise it, or lower algorithm.momentum", "algorithm.period=32"},
        {"bmuf", "lower algorithm.momentum", "algorithm.momentum=0"},
        {"slowmo algorithm.eager=yes", "below 5: raise it", "algorithm.period=5"},
        {"bmuf algorithm.period=32 algorithm.schedule=100:2", "schedule has a period of 2,",
         "algorithm.schedule=100:16"},
        {"bmuf algorithm.momentum=0 algorithm.outer_lr=1.9", "it, or lower algorithm.outer_lr",
         "algorithm.outer_lr=1"},
        {"dgc", "set algorithm.momentum", "algorithm.momentum=0.9"},
        {"diloco algorithm.period=32 compression.method=sign", ": lower algorithm.momentum",
         "algorithm.momentum=0.5"},
        {"local_sgd compression.method=topk compression.density=0.9", "lower compression.density",
         "compression.density=0.1"},
        {"local_sgd compression.method=qsgd compression.levels=200",
         "compression: set compression.method = int8", "compression.levels=4"},
        {"bmuf algorithm.period=32 algorithm.overlap=20", "set algorithm.eager = yes",
         "algorithm.overlap=0 algorithm.eager=yes"},
        {"local_sgd algorithm.period=8 algorithm.fragments=2 algorithm.overlap=2 "
         "compression.method=topk",
         "blend is 0.5 by default, so what topk holds back", "algorithm.blend=0"},
        {"noloco algorithm.period=32 algorithm.overlap=20", "more than half the period",
         "algorithm.overlap=16"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        const char *settings = format("algorithm.name=%s", cases[i][0]);
        const char *text = warnings_of(format("-n 8 /dev/null %s", settings));
        expect_text(text, cases[i][1]);
        expect_keys_to_apply(settings, text);
        text = warnings_of(format("-n 8 /dev/null %s %s", settings, cases[i][2]));
        cr_expect_str_empty(text, "%s: %s", settings, text);
    }
}

/* The plug-in's experiment names its shared object by a path from where the run starts. */
Test(warnings, no_shipped_experiment_draws_one)
{
    glob_t files;
    expect_success(shell("ln -s $(find " BUILD_DIR " -name momentum_gossip.so | head -n 1) ."));
    cr_assert_eq(glob(CONFIGS "/../{*,configs/gpt}/*.ini", GLOB_BRACE, NULL, &files), 0);
    cr_expect_gt(files.gl_pathc, 30);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *text = warnings_of(format("-n 4 %s", files.gl_pathv[i]));
        cr_expect_str_empty(text, "%s: %s", files.gl_pathv[i], text);
    }
    globfree(&files);
}
