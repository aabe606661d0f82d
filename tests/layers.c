/* A folder includes only from the layers that layers.cmake puts below it. */
#include "tests/support/process.h"

#include <stdio.h>

#define CHECK "python3 " SOURCE_DIR "/tests/layers.py"

SUITE(layers, QUICK, .init = enter_scratch);

Test(layers, no_folder_includes_from_a_layer_that_is_not_below_it)
{
    process p = shell(CHECK);
    expect_success(p);
}

Test(layers, the_check_names_each_kind_of_violation)
{
    static const struct {
        const char *file, *line, *complaint;
    } cases[] = {
        {"a/low/x.c", "#include \"a/high/h.h\"", "a/low/x.c may not include a/high/h.h"},
        {"a/low/x.c", "#include \"../high/h.h\"", "a/low/x.c may not include ../high/h.h"},
        {"a/low/x.c", "# include <a/high/h.h>", "a/low/x.c may not include a/high/h.h"},
        {"a/new/x.c", "", "layers.cmake does not list a/new"},
        {"examples/x.c", "#include \"a/low/h.h\"", "examples/x.c may not include a/low/h.h"},
    };
    expect_success(shell("mkdir -p a/low a/high a/new examples && touch a/low/h.h"));
    write_file("layers.cmake", "add_layer(a/low)\nadd_layer(a/high a/low)\n");
    write_file("a/high/h.h", "#include \"a/low/h.h\"\n");
    cr_expect_eq(shell(CHECK " .").status, 0);
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        write_file(cases[i].file, cases[i].line);
        process p = shell(CHECK " .");
        cr_expect_eq(p.status, 1);
        expect_text(p.output, cases[i].complaint);
        remove(cases[i].file);
    }
}
