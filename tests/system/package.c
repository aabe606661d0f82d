/* The installed package, the project's layers, and the docs that are made from the code. */
#include "tests/support/process.h"

#include <stdlib.h>

TestSuite(package, .init = enter_scratch);

static void install(void)
{
    enter_scratch();
    skip_if_sanitized("the library needs the sanitizer's runtime in its host");
    expect_success(shell("cmake --install " BUILD_DIR " --prefix first && mv first prefix && "
                         "cp " SOURCE_DIR "/examples/line.c ."));
}

static void expect_training(const char *program)
{
    process p =
        shell("prefix/bin/hearsay run -n 3 -- %s prefix/share/hearsay/configs/bmuf.ini", program);
    expect_success(p);
    expect_text(p.output, "rank 2: y = 2.00x -1.00");
}

Test(package, a_program_builds_with_pkg_config_and_trains, .init = install)
{
    process p = shell("export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig; cc -std=c99 -pedantic "
                      "-Wall -Werror -Ofast line.c -o line $(pkg-config --cflags --libs hearsay)");
    expect_success(p);
    expect_training("./line");
    expect_text(shell("prefix/bin/hearsay-mlp --help").output, "usage:");
}

Test(package, a_program_builds_with_cmake_and_trains, .init = install)
{
    write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(mine C)\n"
                                 "find_package(Hearsay 0.1 REQUIRED)\nadd_executable(line line.c)\n"
                                 "target_link_libraries(line Hearsay::hearsay)\n");
    process p = shell("cmake -B b -DCMAKE_PREFIX_PATH=$PWD/prefix && cmake --build b");
    expect_success(p);
    expect_training("b/line");
}

Test(package, each_header_is_c99_and_cpp)
{
    const char *compilers[] = {"cc -std=c99 -x c", "c++ -std=c++11 -x c++"};
    for (size_t i = 0; i < HS_COUNT(compilers); i++) {
        process p = shell("cd " SOURCE_DIR
                          "/include && %s -pedantic -Wall -Werror -fsyntax-only -I. hearsay/*.h",
                          compilers[i]);
        expect_success(p);
    }
}

Test(package, exports_exactly_the_header_and_needs_no_driver, .init = install)
{
    const char *declared = shell("grep -rhv '^ *[/*]' prefix/include | "
                                 "grep -o 'hearsay_[a-z_]*(' | tr -d '(' | sort")
                               .output;
    expect_text(declared, "hearsay_finish\n");
    cr_expect_str_eq(shell("nm -Dj --defined-only prefix/lib/libhearsay.so | sort").output,
                     declared);
    cr_expect_str_eq(shell("ldd prefix/lib/libhearsay.so | grep -E 'cuda|fabric|stdc'").output, "");
}

Test(package, a_folder_includes_only_from_the_layers_below)
{
    const char *allowed[][2] = {
        {"include", "none"},
        {"base", "base"},
        {"algorithms", "algorithms|base"},
        {"transport", "transport|base"},
        {"cpu", "cpu|base"},
        {"gpu", "gpu|base"},
        {"runtime", "runtime|algorithms|transport|cpu|gpu|base"},
        {"examples", "none"},
    };
    for (size_t i = 0; i < HS_COUNT(allowed); i++) {
        process p = shell("cd " SOURCE_DIR " && grep -rE '^#include \".*/' %s | grep -vE '\"(%s)/'",
                          allowed[i][0], allowed[i][1]);
        cr_expect_str_eq(p.output, "", "%s", p.output);
    }
}

Test(package, the_docs_match_the_code)
{
    cr_expect_str_eq(shell(HEARSAY " options").output, read_file(SOURCE_DIR "/docs/options.md"),
                     "run: build/bin/hearsay options >docs/options.md");
    cr_expect(strstr(read_file(SOURCE_DIR "/README.md"), read_file(SOURCE_DIR "/examples/line.c")),
              "the README must quote examples/line.c whole");
}

Test(package, holds_no_more_bytes_for_each_parameter_than_the_state)
{
    skip_if_sanitized("its own memory would be counted");
    const struct {
        const char *name;
        double bytes;
    } limits[] = {{"allreduce", 0},    {"local_sgd", 0}, {"gossip", 0},
                  {"elastic", 8},      {"bmuf", 8},      {"async_bmuf", 8},
                  {"cocod", 8},        {"push_sum", 4},  {"exact_diffusion", 4},
                  {"async_gossip", 8}, {"choco", 8.27}}; /* three messages of 1% at 6 bytes,
and top-k's survivors */
    process p = shell(HEARSAY " run -n 3 -- " BUILD_DIR "/bin/bench-memory 2000000 7000000");
    expect_success(p);
    for (size_t i = 0; i < HS_COUNT(limits); i++) {
        double held = number_after(p.output, format("| `%s` |", limits[i].name));
        /* How much of its transfer buffers a rank has touched may depend on timing. */
        double slack = strcmp(limits[i].name, "async_gossip") == 0 ? 0.5 : 0.15;
        cr_expect_float_eq(held, limits[i].bytes, slack, "%s holds %g", limits[i].name, held);
    }
}
