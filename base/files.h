/* Paths, and whole reads and writes. A call that returns false leaves the reason in errno. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdbool.h>

/* One that would be too long is cut to a length that the kernel refuses. */
typedef struct {
    char text[PATH_MAX + 1];
} hs_path;

hs_path hs_path_of(const char *format, ...) HS_PRINTF(1);

/* With its parents. It may exist already. */
bool hs_make_folder(const char *path);

/* NFS remembers that a name was missing, until its folder is opened anew. This does that. */
bool hs_refresh_folder(const char *path);

bool hs_write_fully(int file, const void *data, size_t bytes);

/* A file that ends too soon gives EIO. */
bool hs_read_fully(int file, void *data, size_t bytes, size_t offset);
