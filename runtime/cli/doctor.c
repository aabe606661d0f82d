/* `hearsay doctor`: reads the request, and brings the ranks together. */
#include "runtime/doctor/doctor.h"
#include "base/random.h"
#include "runtime/cli/commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *after(const char *word, const char *key)
{
    return strncmp(word, key, strlen(key)) == 0 ? word + strlen(key) : NULL;
}

static int read_request(hs_doctor *d, int count, char **words)
{
    for (int i = 0; i < count; i++) {
        const char *provider = after(words[i], "transport.provider="),
                   *interface = after(words[i], "transport.interface=");
        if (provider)
            d->provider = strcmp(provider, "auto") == 0 ? NULL : provider;
        else if (interface)
            d->interface = *interface ? interface : NULL;
        else if (strcmp(words[i], "--directory") == 0 && i + 1 < count)
            d->folder = words[++i];
        else if (strcmp(words[i], "--timeout") != 0)
            return hs_usage_error("doctor has no option '%s', or it lacks its value", words[i]);
        else if (++i == count || !hs_parse_real(words[i], &d->timeout) || d->timeout < 1)
            return hs_usage_error("--timeout needs a number of seconds, from 1 up");
    }
    return 0;
}

static hearsay_status examine(hs_doctor *d)
{
    HS_TRY(hs_read_launch(&d->launch));
    HS_TRY(d->launch.size > 1 ? hs_rendezvous_open(&d->rendezvous, &d->launch, d->timeout)
                              : hs_entropy(d->rendezvous.job, sizeof d->rendezvous.job));
    HS_TRY(hs_examine_hosts(d));
    return hs_examine_links(d);
}

/* A rank that never met the others must speak for itself. */
static void explain_failure(const hs_doctor *d, hearsay_status status)
{
    fprintf(stderr, "hearsay: rank %d: %s\n", d->launch.rank, hearsay_last_error());
    if (status == HEARSAY_ERROR_PEER && !d->all)
        fprintf(stderr, "hearsay: the ranks did not meet. Remedy: see that each node reaches rank "
                        "0's over TCP, and shares the submission directory or $HOME with it\n");
}

int hs_doctor_command(int count, char **words)
{
    hs_doctor d = {.folder = ".", .timeout = 20};
    if (read_request(&d, count, words) != 0)
        return HS_EXIT_USAGE;
    hearsay_status status = examine(&d);
    if (status < 0)
        explain_failure(&d, status);
    bool has_problems = status < 0 || (d.launch.rank == 0 && hs_print_diagnosis(&d) > 0);
    if (d.transport)
        d.transport->close(d.transport);
    hs_catalogue_close(&d.catalogue);
    hs_rendezvous_close(&d.rendezvous);
    hs_text_free(&d.passed_over);
    free(d.all);
    free(d.trials);
    return has_problems;
}
