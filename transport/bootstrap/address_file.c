#include "transport/bootstrap/address_file.h"

#include "base/files.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINE = 2048 };

hearsay_status hs_address_file_write(const char *path, const hs_address_file *a)
{
    char temporary[PATH_MAX + 8];
    hs_format(temporary, sizeof temporary, "%s.XXXXXX", path);
    int file = mkostemp(temporary, O_CLOEXEC);
    bool written = file >= 0 && dprintf(file, "hearsay-card %s %d", a->token, a->port) > 0;
    for (int i = 0; written && i < a->address_count; i++)
        written = dprintf(file, " %s", a->addresses[i].text) > 0;
    written = written && dprintf(file, "\n") > 0;
    if (file >= 0 && close(file) == 0 && written && rename(temporary, path) == 0)
        return HEARSAY_OK;
    hs_set_error("cannot write %s (%s): set HEARSAY_RENDEZVOUS to a directory that all ranks share",
                 path, strerror(errno));
    if (file >= 0)
        unlink(temporary);
    return HEARSAY_ERROR_SYSTEM;
}

static bool parse(char *line, hs_address_file *a)
{
    char *rest;
    const char *kind = strtok_r(line, " \n", &rest), *token = strtok_r(NULL, " \n", &rest),
               *port = strtok_r(NULL, " \n", &rest);
    int64_t number;
    if (!port || strcmp(kind, "hearsay-card") != 0 || !hs_parse_whole(port, &number) ||
        number < 1 || number > 65535)
        return false;
    *a = (hs_address_file){.port = (int)number};
    hs_format(a->token, sizeof a->token, "%s", token);
    for (const char *address = strtok_r(NULL, " \n", &rest);
         address && a->address_count < HS_MAX_ADDRESSES; address = strtok_r(NULL, " \n", &rest))
        hs_format(a->addresses[a->address_count++].text, sizeof(hs_ip), "%s", address);
    return a->address_count > 0;
}

bool hs_address_file_read(const char *path, hs_address_file *a)
{
    hs_path copy = hs_path_of("%s", path);
    hs_refresh_folder(dirname(copy.text));
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return false;
    struct stat info;
    char line[MAX_LINE] = "";
    bool is_private = fstat(file, &info) == 0 && info.st_uid == geteuid() && !(info.st_mode & 077);
    ssize_t length = is_private ? read(file, line, sizeof line - 1) : 0;
    close(file);
    return length > 0 && line[length - 1] == '\n' && parse(line, a);
}
