#include "runtime/telemetry/output_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

hs_path hs_output_folder(const hs_config *config, int number)
{
    const char *output = config->settings[HS_OUTPUT].text;
    return number <= 1 ? hs_path_of("%s", output) : hs_path_of("%s/run-%d", output, number);
}

int hs_output_create(const hs_config *config, int number, const char *name, int flags,
                     hs_path *path)
{
    hs_path folder = hs_output_folder(config, number);
    *path = hs_path_of("%s/%s", folder.text, name);
    return hs_make_folder(folder.text) ? open(path->text, O_CREAT | O_CLOEXEC | flags, 0666) : -1;
}

hearsay_status hs_output_cannot_write(const char *path)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write under run.output (%s): %s", strerror(errno),
                   path);
}

hearsay_status hs_output_claim(const hs_config *config, const hs_logger *logger, int *number)
{
    hs_path path = hs_path_of("%s/config.ini", hs_output_folder(config, *number).text);
    if (*number > 0 && access(path.text, F_OK) == 0)
        return HEARSAY_OK;
    int file;
    *number = 0;
    do
        file = hs_output_create(config, ++*number, "config.ini", O_WRONLY | O_EXCL, &path);
    while (file < 0 && errno == EEXIST);
    if (file < 0)
        return hs_output_cannot_write(path.text);
    if (*number > 1)
        hs_log(logger, HS_INFO, "run.output holds an earlier run, so this one goes to %s",
               hs_output_folder(config, *number).text);
    hs_text text = {0};
    hs_config_write(config, &text);
    hearsay_status status = hs_text_status(&text);
    bool written = dprintf(file, "%s", hs_text_string(&text)) >= 0;
    if (close(file) != 0 || !written)
        status = hs_output_cannot_write(path.text);
    hs_text_free(&text);
    return status;
}

hearsay_status hs_output_attach_timeline(hs_timeline *t, const hs_config *config,
                                         const hs_network *network, hs_run run)
{
    hs_path folder = hs_output_folder(config, run.number);
    hs_path path = hs_path_of("%s/timeline.%d.json", folder.text, run.rank);
    if (!t || hs_timeline_attach(t, path.text, run.rank, network->hosts[run.rank]))
        return HEARSAY_OK;
    return hs_output_cannot_write(path.text);
}
