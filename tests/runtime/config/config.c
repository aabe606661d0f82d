/* Tests reading experiment files as people write them: untidy spellings, mistakes and their
 * messages, overrides, the program's own sections, and round trips of random files. */
#include "runtime/config/config.h"
#include "base/random.h"
#include "tests/support/process.h"

#include <stdlib.h>

SUITE(config, QUICK, .init = enter_scratch);

/* Returns the resolved experiment for four ranks, or the error message. */
static const char *load_with(const char *text, int count, char *const *overrides)
{
    write_file("x.ini", text);
    hs_config config;
    hs_text out = {0};
    if (hs_config_load(&config, "x.ini", count, overrides, 4) == HEARSAY_OK)
        hs_config_write(&config, &out);
    const char *result = format("%s", out.data ? out.data : hearsay_last_error());
    hs_text_free(&out);
    hs_config_free(&config);
    return result;
}

static const char *load(const char *text)
{
    return load_with(text, 0, NULL);
}

#define CHOCO "[algorithm]\nname = choco\n"

Test(config, untidy_files_read_as_the_clean_one)
{
    const char *clean = load(CHOCO "period = 8\n[compression]\ndensity = 0.01\n");
    expect_text(clean, "name = choco\nperiod = 8\noverlap = 0\ngamma = 0.02\n");
    const char *variants[] = {
        "[algorithm]\r\nname = choco\r\nperiod = 8\r\n",
        "[algorithm]\rname = choco\rperiod = 8",
        "\xef\xbb\xbf" CHOCO "period = 8\n",
        "  [ Algorithm ] ; note\n\tname = CHOCO\n    Period = 8\n",
        "[algorithm]\nname: choco\nperiod:8\n",
        "[algorithm]\nname = \"choco\" # a \"quote\"\nperiod = '8'\n",
        "[algorithm]\nname\xc2\xa0=\xc2\xa0“choco”\nperiod = 8\xc2\xa0\n",
        "# top\n; too\n\n" CHOCO "period = 8 ; steps\n",
        "[algorithm]\nname=choco#it\nperiod=8;steps",
        CHOCO "period = 8.0\n[compression]\ndensity = 1e-2\n",
        CHOCO "[compression]\ndensity = 1%\n[algorithm]\nperiod = +8\n[run]\noutput =\n",
        CHOCO "period = 8\n[compression]\ndensity = .01\n[transport]\nprovider = AUTO\n[empty]\n",
    };
    for (size_t i = 0; i < HS_COUNT(variants); i++)
        cr_expect_str_eq(load(variants[i]), clean, "%s gave %s", variants[i], load(variants[i]));

    const char *switches[] = {"yes", "On", "TRUE", "1", "no", "off", "False", "0"};
    for (size_t i = 0; i < HS_COUNT(switches); i++)
        expect_text(load(format("[algorithm]\nname = bmuf\nnesterov = %s", switches[i])),
                    i < 4 ? "nesterov = yes" : "nesterov = no");
}

Test(config, text_values_keep_their_special_characters)
{
    expect_text(load(CHOCO "[transport]\nprovider = tcp;ofi_rxm ; layered\n"),
                "provider = \"tcp;ofi_rxm\"\n");
    const char *path = format("/Données é/lr=0.1:run#2/%01000d/it's here", 7);
    expect_text(load(format(CHOCO "[run]\noutput = %s\n", path)),
                format("output = \"%s\"\n", path));
}

Test(config, an_error_names_the_file_the_line_and_the_remedy)
{
    const char *cases[][3] = {
        {CHOCO "perod = 8", "x.ini:3: ", "nearest valid key is 'period'"},
        {"[algorithm]\nnmae = choco\ngamma = 1", "x.ini:2: ", "nearest valid key is 'name'"},
        {"[algoritm]\nname = choco", "x.ini:2: ", "did you mean [algorithm]?"},
        {CHOCO "[runs]\nseed = 2", "x.ini:4: ", "did you mean [run]?"},
        {CHOCO "[topo]\ngraph = star", "x.ini:4: ", "did you mean [topology]?"},
        {CHOCO "alpha = 0.1", "x.ini:3: ", "belongs to elastic, not to choco"},
        {CHOCO "density = 0.1", "x.ini:3: ", "belongs in [compression]"},
        {CHOCO "period = 8\nPERIOD = 9", "x.ini:4: ", "already set on line 3"},
        {CHOCO "period = 8x", "x.ini:3: ", "a whole number of at least 1"},
        {CHOCO "period = 2.5", "x.ini:3: ", "a whole number"},
        {CHOCO "period = 99999999999999999999", "x.ini:3: ", "a whole number"},
        {CHOCO "period =", "x.ini:3: ", "a whole number"},
        {CHOCO "gamma = nan", "x.ini:3: ", "a number above 0 and at most 1"},
        {CHOCO "[compression]\ndensity = 0", "x.ini:4: ", "above 0 and at most 1"},
        {CHOCO "[compression]\ndensity = 1.5", "x.ini:4: ", "above 0 and at most 1"},
        {CHOCO "[compression]\ndensity = 0,01", "x.ini:4: ", "written with a point"},
        {CHOCO "[compression]\nratio = 0.9", "x.ini:4: ",
         "'density' in [compression], which is "
         "the share of entries kept"},
        {"[algorithm]\nname = chocco", "x.ini:2: ", "did you mean 'choco'?"},
        {"[algorithm]\nname = elastic\nalpha = 0.4", "x.ini:3: ", "below 2/(ranks + 1) = 0.4"},
        {"[algorithm]\nname = async_bmuf\npull = 1", "x.ini:3: ", "above 0 and below 1"},
        {CHOCO "[faults]\non_failure = contine", "x.ini:4: ", "did you mean 'continue'"},
        {CHOCO "[checkpoint]\nevery = 5", "x.ini:4: ", "checkpoint.directory is not set"},
        {CHOCO "[checkpoint]\npreemptible = yes", "x.ini:4: ", "checkpoint.directory is not set"},
        {CHOCO "[checkpoints]\ndirectory = a", "x.ini:4: ", "did you mean [checkpoint]"},
        {"name = choco", "x.ini:1: ", "a section such as [algorithm]"},
        {"[algorithm\nname = choco", "x.ini:1: ", "[name]"},
        {CHOCO "period 8", "x.ini:3: ", "key = value"},
        {CHOCO "period = \"8", "x.ini:3: ", "quote"},
        {"", "x.ini does not set algorithm.name", "gossip, choco, "},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        const char *error = load(cases[i][0]);
        expect_text(error, cases[i][1]);
        expect_text(error, cases[i][2]);
    }
}

Test(config, sections_that_only_resemble_hearsays_belong_to_the_program)
{
    expect_text(load(CHOCO "[rnn]\nlayers = 2\n[defaults]\nx = 1\n[transform]\nflip = yes\n"),
                "[transform]\nflip = yes\n");
}

Test(config, unreadable_non_utf8_and_oversized_files_are_refused)
{
    expect_success(shell("printf '\\377\\376[\\0a\\0' >utf16; head -c 1048577 /dev/zero | "
                         "tr '\\0' '#' >large"));
    const char *cases[][2] = {
        {"missing", "No such file"}, {".", "Is a directory"},     {"utf16", "save it as UTF-8"},
        {"large", "over 1 MiB"},     {"/dev/zero", "over 1 MiB"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        hearsay_session *h;
        cr_expect_eq(hearsay_open(&h, cases[i][0]), HEARSAY_ERROR_CONFIG);
        expect_text(hearsay_last_error(), cases[i][1]);
    }
    expect_text(load(format(CHOCO "#%0*d", HS_MAX_FILE_BYTES - (int)sizeof CHOCO, 0)), "= choco");
}

Test(config, the_command_line_overrides_the_environment_which_overrides_the_file)
{
    setenv("HEARSAY_SET", " algorithm.period=2\tAlgorithm.Gamma=0.5 run.output='a b' ", 1);
    const char *resolved = load_with(CHOCO "period = 1", 1, (char *[]){"algorithm.gamma=0.25"});
    expect_text(resolved, "period = 2\noverlap = 0\ngamma = 0.25\n");
    expect_text(resolved, "output = \"a b\"\n");
    expect_text(load_with(CHOCO, 1, (char *[]){"algorithm.perod=2"}), "the command line: ");
    setenv("HEARSAY_SET", "period=2", 1);
    expect_text(load(CHOCO), "HEARSAY_SET: 'period=2' is not of the form section.key=value");
}

Test(config, an_override_with_a_question_mark_only_gives_a_default)
{
    setenv("HEARSAY_SET", "algorithm.gamma=0.5", 1);
    char *defaults[] = {"algorithm.period?=3", "Algorithm.Gamma ?= 0.25", "algorithm.overlap?=1"};
    expect_text(load_with(CHOCO "period = 2", 3, defaults),
                "period = 2\noverlap = 1\ngamma = 0.5\n");
    expect_text(load_with(CHOCO, 2, (char *[]){"algorithm.period?=3", "algorithm.period=4"}),
                "period = 4\n");
    expect_text(load_with(CHOCO, 1, (char *[]){"run.output=what?=x"}), "what?=x");
    expect_text(load_with(CHOCO, 1, (char *[]){"?=3"}), "is not of the form section.key=value");
}

Test(config, the_program_reads_its_own_sections_and_hearsays_resolved_values)
{
    write_file("x.ini", "[algorithm]\nname = elastic\n[Train]\nSteps = 1e3\nlr = 5%\nwarm = on\n"
                        "big = 9007199254740993\nTitle = A b\n");
    hearsay_session *h;
    cr_assert_eq(hearsay_open(&h, "x.ini"), HEARSAY_OK);
    int64_t steps = 0, big = 0, unset = 7, seed = 0;
    double lr = 0, alpha = 0;
    int warm = 0;
    const char *title = NULL;
    cr_expect(!hearsay_get_int(h, "train.steps", &steps) && steps == 1000);
    cr_expect(!hearsay_get_int(h, "train.big", &big) && big == 9007199254740993);
    cr_expect(!hearsay_get_int(h, "train.unset", &unset) && unset == 7);
    cr_expect(!hearsay_get_int(h, "run.seed", &seed) && seed == 1);
    cr_expect(!hearsay_get_double(h, "TRAIN.lr", &lr) && lr == 0.05);
    cr_expect(!hearsay_get_double(h, "algorithm.alpha", &alpha) && alpha == 0.9);
    cr_expect(!hearsay_get_bool(h, "train.warm", &warm) && warm == 1);
    cr_expect_eq(hearsay_check_section(h, "train"), HEARSAY_ERROR_CONFIG);
    cr_expect(!hearsay_get_string(h, "train.title", &title) && strcmp(title, "A b") == 0);
    cr_expect_eq(hearsay_check_section(h, "train"), HEARSAY_OK);
    cr_expect(hearsay_get_int(h, "train.lr", &steps) == HEARSAY_ERROR_CONFIG && steps == 1000);
    expect_text(hearsay_last_error(), "x.ini:5: train.lr is '5%', but it must be a whole number");
    hearsay_close(h);
}

Test(config, any_file_is_refused_or_reads_back_from_its_resolved_form)
{
    const char *pieces[] = {"\n[my]\n", "\nk=", "\nj = ", "\ni:", "\"", "'",  " ", "#",        ";",
                            "=",        "a",    "é",      "“",    "”",  "\t", "]", "\xc2\xa0", "1"};
    int accepted = 0;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        const char *text = CHOCO "[my]\nv =";
        for (uint64_t i = 0; i < 3 + seed % 8; i++)
            text = format("%s%s", text, pieces[hs_random(seed, i) % HS_COUNT(pieces)]);
        const char *resolved = load(text);
        if (resolved[0] != '[') {
            expect_text(resolved, "x.ini:");
            continue;
        }
        cr_assert_str_eq(load(resolved), resolved, "%s", text);
        accepted++;
    }
    cr_expect_gt(accepted, 300);
}
