/* Runs every fuzz target on its stored inputs and on seeded mutations of them, so that builds
 * without libFuzzer check them too. A target must accept each input named seed-*. */
#include "base/random.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/process.h"

#include <glob.h>
#include <stdio.h>

SUITE(fuzz_replay, QUICK, .init = enter_scratch);

enum { LONGEST = 4096, MUTATIONS = 200 };

typedef struct {
    uint8_t bytes[LONGEST];
    size_t size;
} sample;

static void mutate(sample *s, uint64_t seed)
{
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '\n', '"', '.', '-', '9', 'e', ' '};
    if (s->size == 0)
        return;
    size_t at = hs_random(seed, 0) % s->size, from = hs_random(seed, 1) % s->size;
    size_t span = hs_min(1 + hs_random(seed, 2) % 8, s->size - hs_max(at, from));
    switch (seed % 8) {
    case 0:
        s->size = at;
        break;
    case 1:
        s->size -= span;
        memmove(s->bytes + at, s->bytes + at + span, s->size - at);
        break;
    case 2:
        memmove(s->bytes + at, s->bytes + from, span);
        break;
    case 3:
    case 4:
        memset(s->bytes + at, edges[hs_random(seed, 3) % HS_COUNT(edges)], span);
        break;
    default:
        s->bytes[at] ^= 1U << hs_random(seed, 3) % 8;
    }
}

static void replay_file(fuzz_function *reader, const char *path)
{
    sample original;
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "%s", path);
    original.size = fread(original.bytes, 1, LONGEST, file);
    fclose(file);
    size_t accepted = fuzz_accepted;
    reader(original.bytes, original.size);
    cr_expect(fuzz_accepted > accepted || !strstr(path, "/seed-"), "%s is refused", path);
    for (uint64_t i = 0; i < MUTATIONS; i++) {
        sample s = original;
        for (uint64_t j = 0; j <= i % 3; j++)
            mutate(&s, hs_random(i, j));
        reader(s.bytes, s.size);
    }
}

static void replay(const char *name)
{
    glob_t found;
    cr_assert_eq(glob(format(SOURCE_DIR "/tests/fuzz/inputs/%s/*", name), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay_file(fuzz_find(name), found.gl_pathv[i]);
    globfree(&found);
}

#define REPLAY(name)                                                                               \
    Test(fuzz_replay, name##_reader_accepts_its_seeds_and_survives_mutations)                      \
    {                                                                                              \
        replay(#name);                                                                             \
    }

REPLAY(address_file)
REPLAY(checkpoint)
REPLAY(model_file)
REPLAY(edges)
REPLAY(experiment)
REPLAY(rendezvous)
REPLAY(named_collectives)
REPLAY(barrier)
REPLAY(message)
REPLAY(metrics)
REPLAY(target)
REPLAY(report)
REPLAY(connect)
REPLAY(control_messages)
REPLAY(membership)
REPLAY(ending)
REPLAY(handshake)
REPLAY(survey)
REPLAY(recovery)
REPLAY(ring)
REPLAY(notices)
REPLAY(run_file)
REPLAY(join_requests)
REPLAY(join_replies)
REPLAY(join_link)
REPLAY(admission)
REPLAY(state_transfer)
REPLAY(meeting)
