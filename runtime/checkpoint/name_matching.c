#include "runtime/checkpoint/name_matching.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One of the program's names or of the file's. */
typedef struct {
    char *plain;
    size_t index; /* in the matches, or in the header's tensors */
    bool is_paired;
} name;

typedef struct {
    name *names; /* sorted */
    size_t count;
} side;

enum { PROGRAM, FILE_SIDE };

/* Two names that are equal once `longer` has lost its first `length` bytes. */
typedef struct {
    const name *longer, *shorter;
    size_t length;
    int side; /* of `longer` */
} pair;

typedef struct {
    side sides[2];
    pair *pairs;
    size_t pair_count;
} matcher;

/* ---- The names of each side ---- */

/* Undoes two well-known renamings: PEFT moves the layer that it adapts into `base_layer`, and
 * BERT's published files have TensorFlow's names for a norm's weights. */
static char *plain_form(const char *given)
{
    static const char *const renamings[][2] = {{".base_layer.", "."},
                                               {"LayerNorm.gamma", "LayerNorm.weight"},
                                               {"LayerNorm.beta", "LayerNorm.bias"}};
    for (size_t i = 0; i < HS_COUNT(renamings); i++) {
        const char *at = strstr(given, renamings[i][0]);
        char *plain;
        if (at)
            return asprintf(&plain, "%.*s%s%s", (int)(at - given), given, renamings[i][1],
                            at + strlen(renamings[i][0])) < 0
                       ? NULL
                       : plain;
    }
    return strdup(given);
}

static hearsay_status add_name(side *s, const char *given, size_t index)
{
    s->names[s->count] = (name){plain_form(given), index};
    return s->names[s->count++].plain
               ? HEARSAY_OK
               : hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the table of tensors");
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const name *)a)->plain, ((const name *)b)->plain);
}

static name *find(const side *s, char *plain)
{
    return bsearch(&(name){plain}, s->names, s->count, sizeof(name), by_name);
}

/* A checkpoint's shard has tensors of Hearsay's own, and no program can have a very long name. */
static hearsay_status list_names(matcher *m, const hs_name_match *matches, size_t n,
                                 const hs_safetensors_header *h)
{
    HS_TRY(HS_ALLOCATE(m->sides[PROGRAM].names, n, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(m->sides[FILE_SIDE].names, h->tensor_count, "the table of tensors"));
    for (size_t i = 0; i < n; i++)
        HS_TRY(add_name(&m->sides[PROGRAM], matches[i].name, i));
    for (size_t i = 0; i < h->tensor_count; i++) {
        const char *given = h->tensors[i].name;
        if (strlen(given) <= 2 * (size_t)HS_MAX_NAME &&
            strncmp(given, HS_OWN_PREFIX, strlen(HS_OWN_PREFIX)) != 0)
            HS_TRY(add_name(&m->sides[FILE_SIDE], given, i));
    }
    for (side *s = m->sides; s < m->sides + 2; s++)
        qsort(s->names, s->count, sizeof(name), by_name);
    return HEARSAY_OK;
}

/* ---- Pairing ---- */

/* Returns the number of pairs. */
static size_t pair_equal_names(matcher *m, hs_name_match *matches, const hs_safetensors_header *h)
{
    size_t count = 0;
    for (size_t i = 0; i < m->sides[PROGRAM].count; i++) {
        name *ours = &m->sides[PROGRAM].names[i], *theirs = find(&m->sides[FILE_SIDE], ours->plain);
        if (!theirs)
            continue;
        hs_name_match *match = &matches[ours->index];
        const hs_tensor_entry *identical = hs_safetensors_find_tensor(h, match->name);
        match->found = identical ? identical : &h->tensors[theirs->index];
        ours->is_paired = theirs->is_paired = true;
        count++;
    }
    return count;
}

static hearsay_status list_pairs(matcher *m, int with_prefix)
{
    const side *s = &m->sides[with_prefix];
    for (const name *longer = s->names; longer < s->names + s->count; longer++) {
        for (char *rest = longer->plain; !longer->is_paired && (rest = strchr(rest, '.'));) {
            const name *shorter = find(&m->sides[!with_prefix], ++rest);
            if (!shorter || shorter->is_paired)
                continue;
            HS_TRY(hs_grow(&m->pairs, m->pair_count, sizeof(pair), "the table of tensors"));
            m->pairs[m->pair_count++] =
                (pair){longer, shorter, (size_t)(rest - longer->plain), with_prefix};
        }
    }
    return HEARSAY_OK;
}

static int by_prefix(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    if (a->side != b->side || a->length != b->length)
        return a->side != b->side ? a->side - b->side : (int)a->length - (int)b->length;
    return memcmp(a->longer->plain, b->longer->plain, a->length);
}

static hearsay_status pair_by_prefix(matcher *m, size_t equal_names, hs_name_match *matches,
                                     const hs_safetensors_header *h, hs_name_prefix *prefix)
{
    if (m->pair_count == 0)
        return HEARSAY_OK;
    qsort(m->pairs, m->pair_count, sizeof(pair), by_prefix);
    const pair *best = NULL, *rival = NULL, *end = m->pairs + m->pair_count;
    size_t most = equal_names;
    for (const pair *first = m->pairs, *next = first; first < end; first = next) {
        while (next < end && by_prefix(first, next) == 0)
            next++;
        size_t count = (size_t)(next - first);
        rival = count > most ? NULL : count == most ? first : rival;
        best = count > most ? first : best;
        most = hs_max(most, count);
    }
    if (!best)
        return HEARSAY_OK;
    if (rival)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "its names fit the program's equally well by the prefixes '%.*s' and "
                       "'%.*s'. Give the tensors the file's names",
                       (int)best->length, best->longer->plain, (int)rival->length,
                       rival->longer->plain);
    prefix->is_in_file = best->side == FILE_SIDE;
    hs_format(prefix->text, sizeof prefix->text, "%.*s", (int)best->length, best->longer->plain);
    for (const pair *p = best; p < best + most; p++)
        matches[(prefix->is_in_file ? p->shorter : p->longer)->index].found =
            &h->tensors[(prefix->is_in_file ? p->longer : p->shorter)->index];
    return HEARSAY_OK;
}

static hearsay_status run(matcher *m, hs_name_match *matches, size_t n,
                          const hs_safetensors_header *h, hs_name_prefix *prefix)
{
    HS_TRY(list_names(m, matches, n, h));
    size_t equal_names = pair_equal_names(m, matches, h);
    HS_TRY(list_pairs(m, PROGRAM));
    HS_TRY(list_pairs(m, FILE_SIDE));
    return pair_by_prefix(m, equal_names, matches, h, prefix);
}

hearsay_status hs_name_matching_run(hs_name_match *matches, size_t n,
                                    const hs_safetensors_header *h, hs_name_prefix *prefix)
{
    matcher m = {0};
    *prefix = (hs_name_prefix){0};
    hearsay_status status = run(&m, matches, n, h, prefix);
    for (side *s = m.sides; s < m.sides + 2; s++) {
        for (size_t i = 0; i < s->count; i++)
            free(s->names[i].plain);
        free(s->names);
    }
    free(m.pairs);
    return status;
}
