/* Tests what the Makefile and CMake do with a packager's settings. Each test configures a build of
 * its own, and none compiles the library. */
#include "tests/support/process.h"

static void set_up(void)
{
    enter_scratch();
    skip_if_sanitized("the library needs the sanitizer's runtime in its host");
}

SUITE(building, SLOW, .init = set_up);

#define CONFIGURE "cmake -S " SOURCE_DIR " -B b -DHEARSAY_EXAMPLES=OFF "

Test(building, relative_installation_folders_are_under_the_prefix)
{
    expect_success(shell(CONFIGURE
                         "-DHEARSAY_CUDA=OFF -DCMAKE_INSTALL_LIBDIR=lib/arch "
                         "-DCMAKE_INSTALL_BINDIR=libexec/h -DCMAKE_INSTALL_DOCDIR=manual"));
    const char *script = read_file("b/cmake_install.cmake");
    expect_text(script, "DESTINATION \"${CMAKE_INSTALL_PREFIX}/lib/arch\"");
    expect_text(script, "DESTINATION \"${CMAKE_INSTALL_PREFIX}/manual\"");
    expect_text(script, "$ORIGIN/../../lib/arch");
    expect_text(read_file("b/hearsay.pc"), "prefix=${pcfiledir}/../../..\n");

    expect_success(
        shell(CONFIGURE "-DCMAKE_INSTALL_LIBDIR=/opt/l -DCMAKE_INSTALL_INCLUDEDIR=/opt/i"));
    expect_text(read_file("b/cmake_install.cmake"), "NEW_RPATH \"/opt/l");
    expect_text(read_file("b/hearsay.pc"), "includedir=/opt/i\n");
}

/* pkg-config finds nothing here, and stand-ins for apt-get and sudo record their calls. */
static process make_without_packages(const char *target)
{
    expect_success(shell("mkdir -p bin && echo 'echo \"$*\" >>\"$CALLS\"' >bin/apt-get && "
                         "echo 'shift; \"$@\"' >bin/sudo && chmod +x bin/* && : >calls"));
    return shell("CALLS=$PWD/calls PATH=$PWD/bin:$PATH PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR=$PWD "
                 "MAKEFLAGS= make -C " SOURCE_DIR
                 " %s BUILD=$PWD/b PREFIX=$PWD/p CMAKE_FLAGS=-DHEARSAY_CUDA=OFF",
                 target);
}

Test(building, only_the_targets_that_say_so_install_packages)
{
    const char *targets[] = {"", "install", "package"};
    for (size_t i = 0; i < HS_COUNT(targets); i++) {
        process p = make_without_packages(targets[i]);
        cr_expect_neq(p.status, 0);
        expect_text(p.output, "sudo apt-get install libfabric-dev");
        cr_expect_str_empty(read_file("calls"));
    }
    expect_text(make_without_packages("demo").output, "Installing with apt-get: libfabric-dev");
    expect_text(read_file("calls"), "libfabric-dev");
}

/* Runs the choice of architectures with a stand-in for nvcc that knows these GPUs. */
static const char *architectures(const char *gpus, const char *variable, const char *flags)
{
    write_file("nvcc", format("#!/bin/sh\nprintf '%%s\\n' %s\n", gpus));
    write_file("choose.cmake", "include(" SOURCE_DIR "/packaging/cuda_architectures.cmake)\n"
                               "message(\"${CMAKE_CUDA_ARCHITECTURES}\")\n");
    return shell("chmod +x nvcc && CUDAARCHS='%s' cmake -DCMAKE_CUDA_COMPILER=./nvcc %s -P "
                 "choose.cmake",
                 variable, flags)
        .output;
}

Test(building, blackwell_gets_machine_code_where_nvcc_has_it_unless_the_user_chooses)
{
    const char *recent = "sm_80 sm_90 sm_100 sm_103 sm_120";
    cr_expect_str_eq(architectures("sm_80 sm_90", "", ""), "80-real;90\n");
    cr_expect_str_eq(architectures(recent, "", ""), "80-real;90;100-real;120-real\n");
    cr_expect_str_eq(architectures(recent, "86;89", ""), "86;89\n");
    cr_expect_str_eq(architectures(recent, "86", "-DCMAKE_CUDA_ARCHITECTURES=90"), "90\n");
}
