/* `hearsay doctor`: reads the request, and brings the ranks together. */
#include "tools/doctor/doctor.h"
#include "base/random.h"
#include "runtime/config/ini.h"
#include "tools/commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *wish(const hs_ini *settings, const char *key)
{
    const hs_ini_entry *e = hs_ini_find(settings, key);
    return e && *e->value && strcasecmp(e->value, "auto") != 0 ? e->value : NULL;
}

static bool is_wish(const char *word)
{
    return strstr(word, "transport.provider=") == word ||
           strstr(word, "transport.interface=") == word;
}

/* As for a job, the command line wins over HEARSAY_SET. */
static int read_request(hs_doctor *d, hs_ini *settings, int count, char **words)
{
    const char *set = getenv("HEARSAY_SET");
    if (set && hs_ini_override_all(settings, set, "HEARSAY_SET") < 0)
        return hs_usage_error("%s", hearsay_last_error());
    for (int i = 0; i < count; i++) {
        if (is_wish(words[i])) {
            if (hs_ini_override(settings, words[i], "the command line") < 0)
                return hs_usage_error("%s", hearsay_last_error());
        } else if (strcmp(words[i], "--directory") == 0 && i + 1 < count) {
            d->folder = words[++i];
        } else if (strcmp(words[i], "--timeout") != 0) {
            return hs_usage_error("doctor has no option '%s', or it lacks its value", words[i]);
        } else if (++i == count || !hs_parse_real(words[i], &d->timeout) || d->timeout < 1) {
            return hs_usage_error("--timeout needs a number of seconds, from 1 up");
        }
    }
    d->provider = wish(settings, "transport.provider");
    d->interface = wish(settings, "transport.interface");
    return 0;
}

static hearsay_status examine(hs_doctor *d)
{
    HS_TRY(hs_launch_read(&d->launch));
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
    hs_ini settings = {0};
    if (read_request(&d, &settings, count, words) != 0) {
        hs_ini_free(&settings);
        return HS_EXIT_USAGE;
    }
    hearsay_status status = examine(&d);
    if (status < 0)
        explain_failure(&d, status);
    bool has_problems = status < 0 || (d.launch.rank == 0 && hs_print_diagnosis(&d) > 0);
    if (d.transport)
        d.transport->close(d.transport);
    hs_provider_list_close(&d.provider_list);
    hs_rendezvous_close(&d.rendezvous);
    hs_text_free(&d.passed_over);
    hs_ini_free(&settings);
    free(d.all);
    free(d.trials);
    return has_problems;
}
