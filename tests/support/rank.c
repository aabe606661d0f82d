#include "tests/support/rank.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    const char *name;
    rank_program *run;
} programs[256];
static size_t program_count;
static _Thread_local hearsay_session *latest;

void register_rank_program(const char *name, rank_program *run)
{
    REQUIRE(program_count < HS_COUNT(programs) && !find_rank_program(name));
    programs[program_count].name = name;
    programs[program_count++].run = run;
}

rank_program *find_rank_program(const char *name)
{
    for (size_t i = 0; i < program_count; i++)
        if (strcmp(programs[i].name, name) == 0)
            return programs[i].run;
    return NULL;
}

void rank_fails(const char *format, ...)
{
    char text[HS_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%s (last error: %s)\n", text, hearsay_last_error());
    fflush(stdout);
    _exit(1);
}

void ok(hearsay_status status)
{
    if (status == HEARSAY_OK)
        return;
    printf("status=%d at=%.3f: %s\n", status, hs_now(), hearsay_last_error());
    hearsay_close(latest);
    _exit(LIBRARY_ERROR);
}

int split_words(char *text, char *words[MAX_WORDS])
{
    int count = 0;
    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        REQUIRE(count < MAX_WORDS);
        words[count++] = word;
    }
    return count;
}

hearsay_session *open_session(const char *format, ...)
{
    char text[1024], *words[MAX_WORDS];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    int count = split_words(text, words);
    ok(hearsay_open_with(&latest, "/dev/null", count, words));
    return latest;
}

/* Many ranks open dozens of sessions. If the allocator gave one's memory back, each would spend
 * most of its time on page faults in the provider's buffers. */
static void keep_freed_memory(void)
{
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
}

void close_session(hearsay_session *h)
{
    /* Under a sanitizer, mallopt is what starts glibc's allocator, which two threads must not. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_freed_memory);
    hearsay_close(h);
    latest = NULL;
}

int own_rank(void)
{
    const char *rank = getenv("HEARSAY_RANK");
    return rank ? (int)strtol(rank, NULL, 10) : 0;
}

void announce(const char *word)
{
    close(open(word, O_WRONLY | O_CREAT, 0600));
}

void wait_for(const char *word)
{
    while (access(word, F_OK) != 0)
        hs_sleep(0.002);
}

toy start_toy(hearsay_session *h, size_t count)
{
    toy t = {h, calloc(count + 1, sizeof(float)), calloc(count + 1, sizeof(float)), count};
    REQUIRE(t.x && t.grad);
    for (size_t i = 0; i < count; i++)
        t.x[i] = t.grad[i] = hs_random_signed(100 + (uint64_t)hearsay_rank(h), i);
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"toy", t.x, t.grad, count}));
    ok(hearsay_start(h));
    return t;
}

hearsay_status step_toy(toy *t)
{
    uint64_t rank = (uint64_t)hearsay_rank(t->h);
    float *x = t->x, *grad = t->grad;
    size_t count = t->count;
    for (size_t i = 0; i < count; i++)
        grad[i] = x[i] - hs_random_signed(rank, i);
    HS_TRY(hearsay_after_backward(t->h));
    for (size_t i = 0; i < count; i++)
        x[i] -= 0.1F * grad[i];
    return hearsay_after_update(t->h, 0.1);
}

void run_toy(toy *t, int steps)
{
    for (int i = 0; i < steps; i++)
        ok(step_toy(t));
}

uint64_t hash_bytes(uint64_t seed, const void *data, size_t bytes)
{
    uint64_t hash = seed, word = 0;
    size_t whole = bytes / sizeof word * sizeof word;
    for (size_t at = 0; at < whole; at += sizeof word) {
        memcpy(&word, (const char *)data + at, sizeof word);
        hash = hs_random(hash ^ word, at);
    }
    for (size_t at = whole; at < bytes; at++)
        hash = hs_random(hash ^ ((const uint8_t *)data)[at], at);
    return hash;
}

uint64_t hash_toy(const toy *t)
{
    return hash_bytes(0, t->x, t->count * sizeof(float));
}

void close_toy(toy *t)
{
    close_session(t->h);
    free(t->x);
    free(t->grad);
}

size_t resident_bytes(void)
{
    char text[128] = "", *second;
    int file = open("/proc/self/statm", O_RDONLY);
    REQUIRE(file >= 0 && read(file, text, sizeof text - 1) > 0);
    close(file);
    strtoul(text, &second, 10);
    return strtoul(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}
