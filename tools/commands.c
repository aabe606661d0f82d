#include "tools/commands.h"

#include "base/files.h"
#include "base/text.h"
#include "transport/transport.h"

#include <getopt.h>
#include <string.h>

/* What getopt_long returns for a flag: the letter of a short one, or a number past all letters. */
static int code_of(const hs_flag *flags, int index)
{
    return flags[index].name[1] == '-' ? 256 + index : flags[index].name[1];
}

/* getopt_long starts afresh for each word, so an unknown flag never consumes the word after it.
 * The "+" stops it from reordering the words, whatever POSIXLY_CORRECT says. */
static int next_code(char **words, const hs_flag *flags)
{
    struct option longs[HS_MOST_FLAGS + 1] = {0}, *next = longs;
    char shorts[3 + 2 * HS_MOST_FLAGS] = "+:", *end = shorts + 2;
    for (int i = 0; flags[i].name; i++) {
        if (flags[i].name[1] == '-')
            *next++ = (struct option){flags[i].name + 2, !!flags[i].value, NULL, code_of(flags, i)};
        else
            end = stpcpy(stpcpy(end, flags[i].name + 1), flags[i].value ? ":" : "");
    }
    optind = 0;
    return getopt_long(words[1] ? 3 : 2, words - 1, shorts, longs, NULL);
}

bool hs_arguments_next(hs_arguments *a)
{
    const hs_flag *flags = a->command->flags;
    if (!(a->word = *a->rest))
        return false;
    int code = next_code(a->rest, flags);
    a->lacks_value = code == ':';
    a->value = optarg ? optarg : "";
    a->flag = a->word[0] == '-' ? HS_UNKNOWN_FLAG : HS_OPERAND;
    /* getopt_long also takes abbreviations, which would become public names, and --name=value,
     * which sweep must hand on to sbatch. Hence the comparison of the spelling. */
    for (int i = 0; flags[i].name; i++)
        if (code_of(flags, i) == (a->lacks_value ? optopt : code) &&
            (code_of(flags, i) == 'n' || strcmp(a->word, flags[i].name) == 0))
            a->flag = i;
    a->rest += a->flag >= 0 ? optind - 1 : 1;
    if (a->flag == HS_OPERAND)
        a->operands[a->operand_count++] = a->word;
    return true;
}

hearsay_status hs_arguments_refuse(const hs_arguments *a)
{
    if (a->flag < 0)
        return hs_fail(HS_BAD_COMMAND, "%s has no option '%s'", a->command->name, a->word);
    return hs_fail(HS_BAD_COMMAND, "%s needs %s, not '%s'", a->word,
                   a->command->flags[a->flag].needs, a->value);
}

hearsay_status hs_arguments_check(hs_arguments *a)
{
    if (a->flag == HS_UNKNOWN_FLAG)
        return hs_arguments_refuse(a);
    if (a->flag == HS_OPERAND || code_of(a->command->flags, a->flag) != 'n')
        return HEARSAY_OK;
    int64_t number;
    if (!hs_parse_whole(a->value, &number) || number < 1 || number > HS_MAX_RANKS)
        return hs_fail(HS_BAD_COMMAND, "-n needs a number of ranks from 1 to %d, not '%s'",
                       HS_MAX_RANKS, a->value);
    a->ranks = (int)number;
    return HEARSAY_OK;
}

const hs_unit *hs_command_quantity(const char *text, size_t length, const hs_unit *u, double *value)
{
    for (; u->suffix; u++) {
        int digits = (int)length - (int)strlen(u->suffix);
        if (digits > 0 && strncmp(text + digits, u->suffix, strlen(u->suffix)) == 0 &&
            hs_parse_real(hs_path_of("%.*s", digits, text).text, value)) {
            *value *= u->factor;
            return u;
        }
    }
    return NULL;
}
