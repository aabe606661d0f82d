#include "base/json.h"

#include <locale.h>

json_t *hs_json_parse(const char *text, size_t length, size_t flags, json_error_t *error)
{
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0), programs = uselocale(c);
    json_t *root = json_loadb(text, length, flags, error);
    uselocale(programs);
    if (c)
        freelocale(c);
    return root;
}
