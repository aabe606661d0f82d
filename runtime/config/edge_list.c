#include "runtime/config/edge_list.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_LINE = 1024, MAX_ARCS = 1 << 24, MAX_LINES = 1 << 25 };

/* A spreadsheet's quotes, a tuple's brackets and no-break spaces count as blanks too. */
static const char BLANKS[] = " \t\"()\xc2\xa0";

typedef struct {
    hs_edge_list *list;
    const char *path;
    int ranks, line;
} reader;

static hearsay_status add(hs_edge_list *list, hs_arc arc)
{
    if (list->count == 2 * MAX_ARCS || hs_grow(&list->arcs, list->count, sizeof arc, "edges") < 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "there is no room for so many edges");
    list->arcs[list->count++] = arc;
    return HEARSAY_OK;
}

static bool skip(const char **at, const char *word)
{
    bool is_there = strncmp(*at, word, strlen(word)) == 0;
    *at += is_there ? strlen(word) : 0;
    *at += strspn(*at, BLANKS);
    return is_there;
}

/* NumPy and spreadsheets may write a rank with a point or an exponent. */
static bool parse_rank(const char **at, double *rank)
{
    char word[MAX_LINE + 1];
    size_t length = strspn(*at, "0123456789.eE+");
    hs_format(word, sizeof word, "%.*s", (int)length, *at);
    *at += length;
    skip(at, "");
    return hs_parse_real(word, rank) && *rank == floor(*rank);
}

/* Skips the separator of two ranks, and returns whether it marks a one-way edge. A ';' starts a
 * comment unless a rank follows. */
static bool parse_separator(const char **at)
{
    static const char *const both_ways[] = {"<->", "--", "-", ",", ";"};
    if (skip(at, "->") || skip(at, "→"))
        return true;
    for (size_t i = 0; i < HS_COUNT(both_ways) && !skip(at, both_ways[i]); i++)
        continue;
    return false;
}

static bool is_end_of_line(const char *at)
{
    return *at == '\0' || *at == '#' || (*at == ';' && (at[1] < '0' || at[1] > '9'));
}

static hearsay_status read_line(const reader *r, const char *line)
{
    const char *at = line;
    skip(&at, "\xef\xbb\xbf");
    if (is_end_of_line(at + strspn(at, ",")))
        return HEARSAY_OK;
    double from = 0, to = 0;
    bool has_start = parse_rank(&at, &from), is_one_way = parse_separator(&at);
    bool has_ends = parse_rank(&at, &to) && has_start;
    skip(&at, "{}"); /* NetworkX writes empty attributes so */
    if (!has_ends || !is_end_of_line(at + strspn(at, ",")))
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s:%d: expected two ranks and no weight, as in '0 1', or '0 -> 1' for one "
                       "way: %.80s",
                       r->path, r->line, line);
    if (from >= r->ranks || to >= r->ranks)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s:%d: there is no rank %g, since this run's ranks are 0 to %d", r->path,
                       r->line, fmax(from, to), r->ranks - 1);
    if (from == to) /* every rank has an edge to itself anyway */
        return HEARSAY_OK;
    HS_TRY(add(r->list, (hs_arc){(int)from, (int)to}));
    return is_one_way ? HEARSAY_OK : add(r->list, (hs_arc){(int)to, (int)from});
}

static hearsay_status read_lines(reader *r, FILE *file)
{
    char line[MAX_LINE + 1];
    size_t length = 0;
    for (int c = 0, previous = 0; c != EOF; previous = c) {
        c = getc(file);
        if (c == '\0')
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "%s holds NUL bytes, so it is UTF-16 or not text: save it as UTF-8",
                           r->path);
        if (length == MAX_LINE || r->line == MAX_LINES)
            return hs_fail(HEARSAY_ERROR_CONFIG, "%s:%d: this is too long for an edge list",
                           r->path, r->line);
        if (c != EOF && c != '\r' && c != '\n') {
            line[length++] = (char)c;
        } else if (c != '\n' || previous != '\r') {
            line[length] = '\0';
            HS_TRY(read_line(r, line));
            length = 0;
            r->line++;
        }
    }
    return HEARSAY_OK;
}

hearsay_status hs_edge_list_read(hs_edge_list *list, const char *path, int ranks)
{
    FILE *file = fopen(path, "re");
    hearsay_status status = file ? read_lines(&(reader){list, path, ranks, 1}, file) : HEARSAY_OK;
    if (!file || ferror(file))
        status = hs_fail(HEARSAY_ERROR_CONFIG, "cannot read the edge list %s: %s", path,
                         strerror(errno));
    if (file)
        fclose(file);
    list->count = hs_adjacency_sort_arcs(list->arcs, list->count);
    return status;
}
