#include "sample.h"

#include "operations.h"
#include "program.h"
#include "random.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Adding Gumbel noise and taking the greatest draws from softmax(scores/temperature). */
static uint8_t draw(const float *scores, double temperature, uint64_t *random)
{
    int best = 0;
    double top = -INFINITY;
    for (int byte = 0; byte < BYTES; byte++) {
        double uniform = ((double)(next_random(random) >> 12) + 0.5) * 0x1p-52;
        double score = scores[byte] - temperature * log(-log(uniform));
        if (score > top) {
            top = score;
            best = byte;
        }
    }
    return (uint8_t)best;
}

/* The last bytes, as many as the context holds. */
typedef struct {
    uint8_t *bytes;
    int length, most;
} window;

static void push(window *w, uint8_t byte)
{
    if (w->length == w->most)
        memmove(w->bytes, w->bytes + 1, (size_t)--w->length);
    w->bytes[w->length++] = byte;
}

/* Positions shift as the window slides, so each byte takes a whole forward pass. */
static bool continue_text(model *m, const settings *s, window *w)
{
    uint64_t random = (uint64_t)s->sample_seed;
    for (int64_t i = 0; i < s->sample; i++) {
        float scores[BYTES];
        if (!set_batch(m, w->bytes, 1, w->length))
            return false;
        forward(m);
        if (!m->on->copy(scores, m->scores + (w->length - 1) * BYTES, sizeof scores))
            return false;
        uint8_t byte = draw(scores, s->temperature, &random);
        push(w, byte);
        putchar(iscntrl(byte) && byte != '\n' && byte != '\t' ? '?' : byte); /* for the terminal */
    }
    return true;
}

bool print_sample(model *m, const settings *s)
{
    window w = {calloc((size_t)m->size.context + 1, 1), 0, m->size.context};
    if (!w.bytes)
        return complain("out of memory");
    for (const char *c = *s->prompt ? s->prompt : "\n"; *c; c++)
        push(&w, (uint8_t)*c);
    fputs(s->prompt, stdout);
    bool done = continue_text(m, s, &w);
    putchar('\n');
    free(w.bytes);
    return done;
}
