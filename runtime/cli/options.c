/* `hearsay options`: prints the option table as Markdown. docs/options.md is its output. */
#include "runtime/options.h"
#include "algorithms/algorithm.h"
#include "runtime/cli/commands.h"

#include <stdio.h>

static void print_table(const hs_option *options, int most)
{
    printf("| Key | Values | Default | Meaning |\n| --- | --- | --- | --- |\n");
    for (const hs_option *o = options; o < options + most && o->key; o++) {
        hs_text values = {0};
        hs_describe_values(&values, o);
        printf("| `%s` | %s | ", o->key, hs_text_string(&values));
        if (o->fallback)
            printf("`%s`", o->fallback);
        else
            printf("%s", o->derived ? o->derived : "required");
        printf(" | %s%s |\n", o->help, o->local ? " Ranks may differ in it." : "");
        hs_text_free(&values);
    }
}

int hs_options_command(int count, char **words)
{
    if (count > 0)
        return hs_usage_error("options takes no arguments");
    printf("# Options\n\nEvery key of an experiment file. `hearsay options` prints this page.\n\n"
           "## For all algorithms\n\n");
    print_table(hs_common_options, HS_COMMON_OPTIONS);
    for (int i = 0; hs_algorithms[i]; i++) {
        if (hs_algorithms[i]->options[0].key) {
            printf("\n## `%s`\n\n", hs_algorithm_names[i]);
            print_table(hs_algorithms[i]->options, HS_MAX_OPTIONS);
        }
    }
    return 0;
}
