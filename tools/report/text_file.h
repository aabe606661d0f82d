/* Whole text files, as `hearsay report` and `hearsay sweep` read and write them. */
#pragma once

#include "base/text.h"

/* Appends the file's contents, or nothing if it cannot be read. */
void hs_text_file_read(const char *path, hs_text *);

/* Replaces the file, or writes to the standard output if `path` is NULL. Fails if the text is
 * incomplete for lack of memory. */
hearsay_status hs_text_file_write(const char *path, const hs_text *);
