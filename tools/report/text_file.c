#include "tools/report/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

void hs_text_file_read(const char *path, hs_text *text)
{
    FILE *file = fopen(path, "re");
    char chunk[4096];
    for (size_t length; file && (length = fread(chunk, 1, sizeof chunk, file)) > 0;)
        hs_append(text, "%.*s", (int)length, chunk);
    if (file)
        fclose(file);
}

hearsay_status hs_text_file_write(const char *path, const hs_text *text)
{
    HS_TRY(hs_text_status(text));
    FILE *file = path ? fopen(path, "we") : stdout;
    bool written = file && fwrite(hs_text_string(text), 1, text->length, file) == text->length;
    if (file && (path ? fclose(file) : fflush(file)) == 0 && written)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write %s: %s", path ? path : "the output",
                   strerror(errno));
}
