#include "tools/supervisor/process.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int hs_process_status(int how)
{
    return WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
}

int hs_process_run(char *const *command, int output)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(output, STDOUT_FILENO);
        execvp(command[0], command);
        fprintf(stderr, "hearsay: cannot run %s: %s\n", command[0], strerror(errno));
        _exit(HS_NOT_FOUND);
    }
    int how;
    return child < 0 || waitpid(child, &how, 0) < 0 ? HS_NOT_FOUND : hs_process_status(how);
}

int hs_process_capture(char *const *command, hs_text *output)
{
    int file = memfd_create("output", MFD_CLOEXEC);
    if (file < 0)
        return HS_NOT_EXECUTABLE;
    int status = hs_process_run(command, file);
    char chunk[4096];
    lseek(file, 0, SEEK_SET);
    for (ssize_t length; (length = read(file, chunk, sizeof chunk)) > 0;)
        hs_append(output, "%.*s", (int)length, chunk);
    close(file);
    return status;
}

hs_path hs_process_own_program(void)
{
    hs_path self = {""};
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        return hs_path_of("hearsay");
    return self;
}

void hs_process_quote(hs_text *out, const char *word)
{
    hs_append(out, " '");
    for (; *word; word++)
        hs_append(out, *word == '\'' ? "'\"'\"'" : "%c", *word);
    hs_append(out, "'");
}

const char *hs_process_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

bool hs_process_make_directory(const char *parent, const char *name, hs_path *path)
{
    hs_path pattern = hs_path_of("%s/%s-XXXXXX", parent, name);
    return mkdtemp(pattern.text) && realpath(pattern.text, path->text);
}

void hs_process_remove_directory(const char *path)
{
    DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        unlinkat(dirfd(directory), entry->d_name, 0);
    if (directory)
        closedir(directory);
    rmdir(path);
}
