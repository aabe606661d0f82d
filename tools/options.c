/* `hearsay options`: prints every key of an experiment file as Markdown. docs/options.md is this
 * output. */
#include "runtime/config/options.h"
#include "runtime/config/registry.h"
#include "tools/commands.h"

#include <stdio.h>
#include <string.h>

static void print_table(const hearsay_option *options, int most)
{
    printf("| Key | Values | Default | Meaning |\n| --- | --- | --- | --- |\n");
    for (const hearsay_option *o = options; o < options + most && o->key; o++) {
        hs_text values = {0};
        hs_option_describe_values(&values, o);
        printf("| `%s` | %s | ", o->key, hs_text_string(&values));
        if (o->fallback)
            printf("`%s`", o->fallback);
        else
            printf("%s", o->derived ? o->derived : "required");
        printf(" | %s%s |\n", o->help, o->local ? " May differ between ranks." : "");
        hs_text_free(&values);
    }
}

static int options_main(hs_arguments *a)
{
    if (a->word_count > 0)
        return hs_fail(HS_BAD_COMMAND, "options takes no arguments");
    printf("# Options\n\nEvery key of an experiment file. `hearsay options` prints this page.\n\n"
           "## For all algorithms\n\n");
    hs_registry registry = {0};
    hs_registry_open(&registry, NULL);
    hearsay_option common[HS_COMMON_OPTIONS];
    memcpy(common, hs_common_options, sizeof common);
    common[HS_NAME].choices = registry.algorithm_names;
    common[HS_METHOD].choices = registry.method_names;
    print_table(common, HS_COMMON_OPTIONS);
    for (const hearsay_algorithm *const *each = registry.algorithms; *each; each++) {
        if ((*each)->options[0].key) {
            printf("\n## `%s`\n\n", (*each)->name);
            print_table((*each)->options, HEARSAY_MAX_OPTIONS);
        }
    }
    return 0;
}

const hs_command hs_options_command = {"options", options_main, "hearsay options",
                                       "lists every key of an experiment file."};
