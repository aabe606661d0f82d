/* Tests Hearsay as users get it: installed, as a tarball, as a Debian package and fetched by CMake.
 * Also checks the headers, the exports, the memory held, and the docs that are made from the code.
 */
#include "tests/support/process.h"

#include <stdlib.h>

SUITE(package, SLOW, .init = enter_scratch);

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

/* Writes a CMake project from the block of docs/installing.md that begins with `block`. */
static void write_project(const char *block, const char *more)
{
    process p = shell("sed -n '/^%s/,/^```/p' " SOURCE_DIR "/docs/installing.md | sed '$d'", block);
    write_file("CMakeLists.txt", format("cmake_minimum_required(VERSION 3.18)\nproject(mine C)\n"
                                        "add_executable(train line.c)\n%s%s",
                                        p.output, more));
}

Test(package, a_program_builds_with_cmake_and_trains, .init = install)
{
    write_project("find_package", "add_executable(alone line.c)\n"
                                  "target_link_libraries(alone Hearsay::static)\n");
    process p = shell("cmake -B b -DCMAKE_PREFIX_PATH=$PWD/prefix && cmake --build b");
    expect_success(p);
    expect_training("b/train");
    expect_training("b/alone");
    cr_expect_null(strstr(shell("LD_PRELOAD= ldd b/alone").output, "hearsay."));
}

/* Runs a script outside the checkout, and as the user nobody if the tests run as root. */
static process as_a_user(const char *command)
{
    write_file("script", command);
    return shell(
        "d=$(mktemp -d) && trap 'rm -rf $d' EXIT && cp -r . $d && cd $d && if [ $(id -u) = 0 ]; "
        "then chown -R 65534 . && u='setpriv --reuid=65534 --regid=65534 --clear-groups'; fi && "
        "HOME=$d LD_PRELOAD= $u sh -e script");
}

static void set_up_packages(void)
{
    enter_scratch();
    skip_if_sanitized("the library needs the sanitizer's runtime in its host");
    expect_success(shell("cp " SOURCE_DIR "/examples/line.c " CONFIGS "/bmuf.ini ."));
}

Test(package, the_unpacked_tarball_trains_without_root, .init = set_up_packages)
{
    expect_success(
        shell("cpack --config " BUILD_DIR "/CPackConfig.cmake -G TGZ -B . && rm -r _CPack*"));
    process p = as_a_user("tar xf hearsay-*.tar.gz; mv hearsay-*/ moved\n"
                          "export PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig\n"
                          "cc line.c -o line $(pkg-config --cflags --libs hearsay)\n"
                          "moved/bin/hearsay run -n 2 -- ./line bmuf.ini\n");
    expect_success(p);
    expect_text(p.output, "rank 1: y = 2.00x -1.00");
}

Test(package, a_project_that_fetches_it_from_git_trains_without_root, .init = set_up_packages)
{
    if (shell("command -v git").status != 0)
        cr_skip_test("git is not installed");
    expect_success(shell("mkdir source && tar -cC " SOURCE_DIR
                         " CMakeLists.txt layers.cmake README.md algorithms base cpu docs examples "
                         "gpu include packaging runtime tools transport | tar -xC source"));
    write_project("include(FetchContent", "target_link_libraries(train Hearsay::hearsay)\n");
    process p = as_a_user("cd source; git init -qb main; git add .; git -c user.name=a -c "
                          "user.email=a@b commit -qm a\n"
                          "cd ..; cmake -B b -DHEARSAY_URL=file://$PWD/source -DHEARSAY_CUDA=OFF "
                          "-DCMAKE_C_FLAGS_RELEASE=\n"
                          "grep -x CMAKE_BUILD_TYPE:STRING= b/CMakeCache.txt; cmake --build b -j2\n"
                          "b/_deps/hearsay-build/bin/hearsay run -n 2 -- b/train bmuf.ini\n");
    expect_success(p);
    expect_text(p.output, "rank 1: y = 2.00x -1.00");
}

/* dpkg gets a root folder of its own, so that the machine stays as it is. */
Test(package, the_deb_installs_trains_and_removes_cleanly, .init = set_up_packages)
{
    if (shell("command -v dpkg-shlibdeps && command -v file").status != 0)
        cr_skip_test("dpkg-dev or file is not installed");
    expect_success(shell("cpack --config " BUILD_DIR "/CPackConfig.cmake -G DEB -B ."));
    expect_text(shell("dpkg-deb -f hearsay_*.deb Depends").output, "libfabric1");
    const char *dpkg =
        "PATH=$PWD/bin:$PATH:/sbin:/usr/sbin dpkg --root=$PWD/root --log=/dev/null --force-depends "
        "--force-not-root --force-script-chrootless";
    expect_success(
        shell("mkdir -p bin root/var/lib/dpkg && ln -s /bin/true bin/ldconfig && %s -i "
              "hearsay_*.deb && ln -s root/usr prefix && cc line.c -o line "
              "$(PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig pkg-config --cflags --libs hearsay)",
              dpkg));
    expect_training("./line");
    expect_success(shell("%s -r hearsay", dpkg));
    cr_expect_str_eq(shell("ls root").output, "var\n");
}

Test(package, the_man_pages_are_well_formed_and_have_every_command_and_header, .init = install)
{
    if (shell("command -v groff").status != 0)
        cr_skip_test("groff is not installed");
    cr_expect_str_empty(shell("groff -man -ww -z prefix/share/man/man?/*").output);
    process p = shell(
        "for c in $(" HEARSAY " --help | sed -nE 's/^(usage:)? +hearsay ([a-z]+).*/\\2/p'); do "
        "grep -E \"^[.]B[IR]? .?$c\" prefix/share/man/man1/hearsay.1 || exit 1; done; "
        "for h in $(cd prefix/include; find * -type f); do "
        "grep -x \".I $h\" prefix/share/man/man3/hearsay.3 || exit 1; done");
    expect_success(p);
    expect_text(p.output, "doctor");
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

Test(package, the_library_exports_exactly_the_headers_functions_and_links_no_driver,
     .init = install)
{
    const char *declared = shell("grep -rhv '^ *[/*]' prefix/include | "
                                 "grep -o 'hearsay_[a-z_]*(' | tr -d '(' | sort")
                               .output;
    expect_text(declared, "hearsay_finish\n");
    write_file("declared", declared);
    process dropped = shell("grep -vxFf declared " SOURCE_DIR "/tests/fixtures/exports-0.txt");
    cr_expect_str_empty(dropped.output, "libhearsay.so.0 has promised %s", dropped.output);
    cr_expect_str_eq(shell("nm -Dj --defined-only prefix/lib/libhearsay.so | sort").output,
                     declared);
    cr_expect_str_eq(
        shell("nm -gj --defined-only prefix/lib/libhearsay.a | grep -v '^$\\|:$' | sort").output,
        declared);
    cr_expect_str_eq(
        shell("LD_PRELOAD= ldd prefix/lib/libhearsay.so | grep -E 'cuda|fabric|stdc'").output, "");
}

Test(package, the_docs_match_the_code)
{
    cr_expect_str_eq(shell(HEARSAY " options").output, read_file(SOURCE_DIR "/docs/options.md"),
                     "run: build/bin/hearsay options >docs/options.md");
    cr_expect(strstr(read_file(SOURCE_DIR "/README.md"), read_file(SOURCE_DIR "/examples/line.c")),
              "the README must quote examples/line.c whole");
}

Test(package, each_algorithm_holds_only_its_declared_state_for_each_parameter)
{
    skip_if_sanitized("its own memory would be counted");
    const struct {
        const char *name;
        double bytes;
    } limits[] = {{"allreduce", 0},
                  {"local_sgd", 0},
                  {"gossip", 0},
                  {"elastic", 8},
                  {"bmuf", 8},
                  {"async_bmuf", 8},
                  {"cocod", 8},
                  {"push_sum", 4},
                  {"exact_diffusion", 4},
                  /* three messages of 1% at 6 bytes, and top-k's candidates */
                  {"async_gossip", 8},
                  {"choco", 8.27}};
    process p = shell(HEARSAY " run -n 3 -- " BUILD_DIR "/bin/bench-memory 2000000 7000000");
    expect_success(p);
    for (size_t i = 0; i < HS_COUNT(limits); i++) {
        double held = number_after(p.output, format("| `%s` |", limits[i].name));
        /* How much of its transfer buffers a rank has touched may depend on timing. */
        double slack = strcmp(limits[i].name, "async_gossip") == 0 ? 0.5 : 0.15;
        cr_expect_float_eq(held, limits[i].bytes, slack, "%s holds %g", limits[i].name, held);
    }
}
