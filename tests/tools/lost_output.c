/* Tests that every command and example fails, and says why, if its standard output is full or
 * closed. */
#include "tests/support/process.h"

SUITE(lost_output, SLOW, .init = enter_scratch);

static void expect_failures(const char *const *commands, size_t count)
{
    const char *redirections[] = {">/dev/full", ">&-"};
    for (size_t i = 0; i < count * HS_COUNT(redirections); i++) {
        const char *command = format("%s %s", commands[i / 2], redirections[i % 2]);
        process p = shell("%s", command);
        cr_expect(p.status == 1 && strstr(p.output, " output"), "%s: status %d: %s", command,
                  p.status, p.output);
    }
}

Test(lost_output, every_command_fails)
{
    expect_success(shell("cp -r " SOURCE_DIR "/tests/fixtures/checkpoint-1 c && cp -r " SOURCE_DIR
                         "/tests/fixtures/sweep-1 runs && cp " CONFIGS "/bmuf.ini ."));
    const char *commands[] = {
        HEARSAY " --version",
        HEARSAY " --help",
        HEARSAY " run --help",
        HEARSAY " options",
        HEARSAY " check bmuf.ini",
        HEARSAY " simulate bmuf.ini -n 2 --parameters 1000",
        HEARSAY " bench bmuf.ini --parameters 1000 --seconds 0",
        HEARSAY " doctor",
        HEARSAY " inspect c",
        HEARSAY " report runs --csv",
        HEARSAY " sweep bmuf.ini -o swept -n 1 -- " LINE,
        HEARSAY " run -n 2 -- " LINE " bmuf.ini",
    };
    expect_failures(commands, HS_COUNT(commands));
    cr_expect_str_empty(read_file("swept/.lock"), "the table went into another file");
}

Test(lost_output, every_example_fails)
{
    expect_success(shell("seq 3000 >text"));
    const char *commands[] = {
        LINE " " CONFIGS "/bmuf.ini",
        BUILD_DIR "/bin/embedding",
        BUILD_DIR "/bin/parameter_server",
        MLP " --help",
        BUILD_DIR "/bin/hearsay-gpt " CONFIGS
                  "/gpt/none.ini train.data=text train.steps=2 run.output=out",
    };
    expect_failures(commands, HS_COUNT(commands));
    cr_expect_str_empty(shell("grep -r train_seconds= out").output);
}
