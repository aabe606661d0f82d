#include "program.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* In one write, so that the lines of several ranks do not mix. */
void say(const char *format, ...)
{
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", PROGRAM, message);
}

double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

void begin_program(int argc, char **argv)
{
    /* The next file to be opened would take the number of a closed stream, and receive its text. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
    if (argc < 2 || strcmp(argv[argc - 1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        fputs(HELP, argc < 2 ? stderr : stdout);
        exit(argc < 2 ? 2 : exit_status(true));
    }
}

int exit_status(bool has_succeeded)
{
    bool is_written =
        (fflush(stdout) == 0 && !ferror(stdout)) || complain("cannot write the output");
    return !(has_succeeded && is_written);
}

static bool in_range(const setting *s, double value)
{
    return s->least == s->most || (value >= s->least && value <= s->most) ||
           complain("%s is %.15g, but it must be from %.15g to %.15g", s->key, value, s->least,
                    s->most);
}

static bool read_key(hearsay_session *h, const setting *s)
{
    if (s->whole)
        return ok(hearsay_get_int(h, s->key, s->whole)) && in_range(s, (double)*s->whole);
    if (s->real)
        return ok(hearsay_get_double(h, s->key, s->real)) && in_range(s, *s->real);
    if (s->flag)
        return ok(hearsay_get_bool(h, s->key, s->flag));
    if (s->path)
        return ok(hearsay_get_path(h, s->key, s->path));
    return ok(hearsay_get_string(h, s->key, s->text));
}

bool read_keys(hearsay_session *h, const setting *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!read_key(h, &keys[i]))
            return false;
    return ok(hearsay_check_section(h, "train"));
}

const backend *open_backend(hearsay_session *h, const char *device, int threads)
{
    if (strcasecmp(device, "cpu") == 0)
        return open_cpu(threads);
    if (strcasecmp(device, "cuda") != 0) {
        say("train.device must be cpu or cuda");
        return NULL;
    }
    int gpu;
    if (hearsay_choose_gpu(h, &gpu) < 0) {
        say("train.device = cuda: %s", hearsay_last_error());
        return NULL;
    }
    void *stream;
    const backend *cuda = open_cuda(gpu, &stream);
    return cuda && ok(hearsay_set_stream(h, stream)) ? cuda : NULL;
}

int index_among_alive(hearsay_session *h, int *ranks, int *count)
{
    int place = 0;
    *count = hearsay_alive(h, ranks);
    while (ranks[place] != hearsay_rank(h))
        place++;
    return place;
}
