/* Compiles or runs the fenced blocks of the README and the docs against the installed package, by
 * tests/snippets/check.py. */
#include "tests/support/process.h"

#define READERS BUILD_DIR "/readers/bin/python"

static void install(void)
{
    enter_scratch();
    skip_if_sanitized("the library needs the sanitizer's runtime in its host");
    expect_success(shell("cmake --install " BUILD_DIR " --prefix .local"));
}

SUITE(snippets, SLOW, .init = install);

static void check(const char *python, const char *languages, const char *a_page)
{
    process p = shell("%s " SOURCE_DIR "/tests/snippets/check.py %s", python, languages);
    expect_success(p);
    expect_text(p.output, a_page);
}

Test(snippets, the_docs_c_blocks_compile_and_their_experiments_are_valid)
{
    check("python3", "c ini console", "docs/replicas.md:");
}

Test(snippets, the_docs_shell_blocks_run)
{
    check("python3", "sh", "docs/slurm.md:");
}

Test(snippets, the_docs_python_blocks_run)
{
    if (shell(READERS " -c 'import safetensors'").status != 0)
        cr_skip_test("safetensors is not installed; `make test` does that");
    check(READERS, "python", "docs/checkpoints.md:");
}
