#include "runtime/config/edge_list.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 1024, MOST_ARCS = 1 << 24, MOST_LINES = 1 << 25 };

/* With the quotes of a spreadsheet, the brackets of a tuple, and no-break spaces. */
static const char BLANKS[] = " \t\"()\xc2\xa0";

typedef struct {
    hs_edge_list *list;
    const char *path;
    int ranks, line;
} reader;

static hearsay_status add(hs_edge_list *list, hs_arc arc)
{
    if (list->count == list->room) {
        size_t room = 2 * list->room + 64;
        hs_arc *larger = room <= 2 * MOST_ARCS ? realloc(list->arcs, room * sizeof arc) : NULL;
        if (!larger)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "there is no room for so many edges");
        list->arcs = larger;
        list->room = room;
    }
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

/* NumPy and spreadsheets may write it with a point or an exponent. */
static bool take_rank(const char **at, double *rank)
{
    char word[LONGEST_LINE + 1];
    size_t length = strspn(*at, "0123456789.eE+");
    hs_format(word, sizeof word, "%.*s", (int)length, *at);
    *at += length;
    skip(at, "");
    return hs_parse_real(word, rank) && *rank == floor(*rank);
}

/* Returns whether it says that the edge is one-way. A ';' is a comment unless a rank follows. */
static bool take_link(const char **at)
{
    static const char *const both_ways[] = {"<->", "--", "-", ",", ";"};
    if (skip(at, "->") || skip(at, "→"))
        return true;
    for (size_t i = 0; i < HS_COUNT(both_ways) && !skip(at, both_ways[i]); i++)
        continue;
    return false;
}

static bool is_over(const char *at)
{
    return *at == '\0' || *at == '#' || (*at == ';' && (at[1] < '0' || at[1] > '9'));
}

static hearsay_status read_line(const reader *r, const char *line)
{
    const char *at = line;
    skip(&at, "\xef\xbb\xbf");
    if (is_over(at + strspn(at, ",")))
        return HEARSAY_OK;
    double from = 0, to = 0;
    bool has_start = take_rank(&at, &from), is_one_way = take_link(&at);
    bool has_ends = take_rank(&at, &to) && has_start;
    skip(&at, "{}"); /* as NetworkX writes it */
    if (!has_ends || !is_over(at + strspn(at, ",")))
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
    char line[LONGEST_LINE + 1];
    size_t length = 0;
    for (int c = 0, before = 0; c != EOF; before = c) {
        c = getc(file);
        if (c == '\0')
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "%s holds NUL bytes, so it is UTF-16 or not text: save it as UTF-8",
                           r->path);
        if (length == LONGEST_LINE || r->line == MOST_LINES)
            return hs_fail(HEARSAY_ERROR_CONFIG, "%s:%d: this is too long for an edge list",
                           r->path, r->line);
        if (c != EOF && c != '\r' && c != '\n') {
            line[length++] = (char)c;
        } else if (c != '\n' || before != '\r') {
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
