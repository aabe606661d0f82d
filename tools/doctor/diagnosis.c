/* Turns what the ranks have gathered into tables, and into a list of problems with their remedies.
 */
#include "base/files.h"
#include "base/memory.h"
#include "tools/doctor/doctor.h"
#include "transport/link_meter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const hs_doctor *d;
    hs_text problems;
    int count;
} diagnosis;

HS_PRINTF(3) static void add_problem(diagnosis *g, const char *remedy, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    hs_append(&g->problems, "%d. ", ++g->count);
    hs_vappend(&g->problems, format, arguments);
    hs_append(&g->problems, "\n   Remedy: %s\n", remedy);
    va_end(arguments);
}

static hs_path name_of(const hs_doctor *d, int rank)
{
    return hs_path_of("%s (rank %d)", d->names[rank], rank);
}

/* ---- Hosts ---- */

/* The name of the rank's host, with the rank if another host has the same name. */
static hs_path host_of(const hs_doctor *d, int rank)
{
    for (int other = 0; other < d->launch.size; other++)
        if (d->hosts[other].identity != d->hosts[rank].identity &&
            strcmp(d->names[other], d->names[rank]) == 0)
            return name_of(d, rank);
    return hs_path_of("%s", d->names[rank]);
}

/* Names the hosts on which `fails` holds for some rank. Returns how many there are. */
static int list_hosts(const hs_doctor *d, bool (*fails)(const hs_host_info *, int), int detail,
                      hs_path *names)
{
    enum { NAMED = 8 };
    int count = 0;
    *names = (hs_path){""};
    for (int rank = 0; rank < d->launch.size; rank++) {
        const hs_host_info *s = &d->hosts[rank];
        bool is_listed = false;
        for (int earlier = rank - 1; earlier >= 0 && fails(s, detail) && !is_listed; earlier--)
            is_listed =
                d->hosts[earlier].identity == s->identity && fails(&d->hosts[earlier], detail);
        if (fails(s, detail) && !is_listed && count++ < NAMED)
            *names =
                hs_path_of("%s%s%s", names->text, count > 1 ? ", " : "", host_of(d, rank).text);
    }
    if (count > NAMED)
        *names = hs_path_of("%s and %d more", names->text, count - NAMED);
    return count;
}

static bool lacks_provider(const hs_host_info *s, int index)
{
    return !(s->usable >> index & 1);
}

static bool lacks_folder(const hs_host_info *s, int unused)
{
    return !s->sees_folder;
}

static bool has_fewer_gpus(const hs_host_info *s, int most)
{
    return s->gpus < most;
}

static bool locks_less(const hs_host_info *s, int mebibytes)
{
    return s->locked_bytes >> 20 < (uint64_t)mebibytes;
}

static void check_providers(diagnosis *g)
{
    const hs_doctor *d = g->d;
    const char *remedy = "load the same libfabric on every node, unset FI_PROVIDER, and see that "
                         "`fi_info -l` lists it and its adapter is up.";
    hs_path names;
    int before = g->count;
    for (int i = 0; hs_doctor_candidate(d, i) && i != d->chosen; i++) {
        bool is_anywhere = d->provider;
        for (int rank = 0; rank < d->launch.size; rank++)
            is_anywhere |= !lacks_provider(&d->hosts[rank], i);
        bool could_serve = d->provider || d->host_count == 1 || !hs_providers[i].shared_memory;
        if (is_anywhere && could_serve && list_hosts(d, lacks_provider, i, &names) > 0)
            add_problem(g, remedy, "The provider %s is missing on %s.", hs_doctor_candidate(d, i),
                        names.text);
    }
    if (d->chosen < 0 && g->count == before && d->interface)
        add_problem(g, "name one that the table lists for every host.",
                    "No provider has the interface %s on all hosts.", d->interface);
    else if (d->chosen < 0 && g->count == before)
        add_problem(g, remedy, "No provider serves all ranks, for the reasons above.");
}

static void check_hosts(diagnosis *g)
{
    const hs_doctor *d = g->d;
    hs_path names;
    if (!d->hosts[0].sees_folder)
        add_problem(g, "name one that exists and is yours with --directory.",
                    "Rank 0 cannot write in the directory %s.", d->folder);
    else if (list_hosts(d, lacks_folder, 0, &names) > 0)
        add_problem(
            g,
            "put checkpoint.directory, run.output and sweeps on a file system that all nodes "
            "mount.",
            "The directory %s is not shared: what %s wrote there did not appear on %s.", d->folder,
            host_of(d, 0).text, names.text);

    int most = 0;
    for (int rank = 0; rank < d->launch.size; rank++)
        most = d->hosts[rank].gpus > most ? d->hosts[rank].gpus : most;
    if (list_hosts(d, has_fewer_gpus, most, &names) > 0)
        add_problem(
            g, "ask for as many on each node, as with --gpus-per-node, and try nvidia-smi there.",
            "A rank sees %d GPUs, but those on %s see fewer.", most, names.text);

    /* An RDMA adapter can read only memory that is locked. */
    enum { ENOUGH = 256 };
    struct fi_info *info;
    bool locks = d->chosen >= 0 && hs_doctor_select(d, d->chosen, &info) == HEARSAY_OK &&
                 !hs_provider_of(info).over_ip && !hs_provider_of(info).shared_memory;
    if (locks && list_hosts(d, locks_less, ENOUGH, &names) > 0)
        add_problem(
            g, "run `ulimit -l unlimited` before srun, or ask the site to raise slurmd's limit.",
            "Less than %d MiB of memory can be locked on %s.", ENOUGH, names.text);
}

static bool shares_adapter(const hs_doctor *d, int a, int b)
{
    return d->hosts[a].identity == d->hosts[b].identity &&
           strncmp(d->links[a].interface, d->links[b].interface, sizeof d->links->interface) == 0;
}

/* Prints the interface of the host whose lowest rank is `first`. If the host's ranks use several,
 * it prints each with its ranks: "cxi0 (ranks 0, 2), cxi1 (ranks 1, 3)". */
static void print_adapters(const hs_doctor *d, int first)
{
    bool uses_several = false;
    for (int rank = first; rank < d->launch.size; rank++)
        uses_several |=
            d->hosts[rank].identity == d->hosts[first].identity && !shares_adapter(d, first, rank);
    printf("%s", uses_several ? "" : hs_path_of("%.63s", d->links[first].interface).text);
    for (int rank = first; uses_several && rank < d->launch.size; rank++) {
        if (d->hosts[rank].identity != d->hosts[first].identity)
            continue;
        int lowest = first;
        while (!shares_adapter(d, lowest, rank))
            lowest++;
        if (lowest < rank)
            continue;
        hs_text others = {0};
        for (int other = rank + 1; other < d->launch.size; other++)
            if (shares_adapter(d, rank, other))
                hs_append(&others, ", %d", other);
        printf("%s%.63s (rank%s %d%s)", rank > first ? ", " : "", d->links[rank].interface,
               others.length ? "s" : "", rank, hs_text_string(&others));
        hs_text_free(&others);
    }
}

static void print_hosts(const hs_doctor *d)
{
    printf("| Host | Providers | Interfaces | Uses | GPUs | Locked memory | Sees %s |\n"
           "| --- | --- | --- | --- | --- | --- | --- |\n",
           d->folder);
    for (int rank = 0; rank < d->launch.size; rank++) {
        const hs_host_info *s = &d->hosts[rank];
        hs_path locked = s->locked_bytes == UINT64_MAX
                             ? hs_path_of("unlimited")
                             : hs_path_of("%.3g MiB", (double)s->locked_bytes / (1 << 20));
        if (!hs_doctor_leads_host(d, rank))
            continue;
        printf("| %s | %s | %s | ", host_of(d, rank).text, s->providers, s->interfaces);
        if (d->links)
            print_adapters(d, rank);
        printf(" | %d | %s | %s |\n", s->gpus, locked.text, s->sees_folder ? "yes" : "no");
    }
    printf("\n%s", hs_text_string(&d->skipped));
    if (d->survey.outcome != HS_ADDRESSES_KEPT && !d->interface)
        printf("- %s.\n", hs_survey_explain_outcome(&d->survey, d->names).text);
    if (d->chosen >= 0)
        printf("- The provider is %s: %s.\n", hs_doctor_candidate(d, d->chosen),
               d->provider ? "you named it" : "the best that every rank has");
}

/* ---- Links ---- */

typedef struct {
    double rate;    /* 0 if the link is cut; it comes first for sorting */
    double seconds; /* 0 if the link is cut even for short messages */
    int ends[2];
} measured;

/* Lists each link once. A link is cut if either end found it so. */
static size_t list_links(const hs_doctor *d, measured *links)
{
    size_t count = 0;
    for (int rank = 0; rank < d->launch.size; rank++) {
        for (int round = 0; round < HS_DOCTOR_ROUNDS; round++) {
            hs_link_result t = d->links[rank].by_round[round];
            if (t.peer <= rank || t.peer >= d->launch.size)
                continue;
            bool is_cut = t.is_cut || d->links[t.peer].by_round[round].is_cut;
            links[count++] = (measured){is_cut ? 0 : t.rate, t.seconds, {rank, t.peer}};
        }
    }
    return count;
}

/* Returns the rank whose links are exactly the slow ones, links[first] to links[end - 1], provided
 * that there are several. Otherwise returns -1. */
static int rank_at_fault(const measured *links, size_t count, size_t first, size_t end)
{
    for (int side = 0; side < 2 && end - first > 1; side++) {
        int rank = links[first].ends[side];
        bool explains = true;
        for (size_t i = first; i < count; i++)
            explains &= (links[i].ends[0] == rank || links[i].ends[1] == rank) == (i < end);
        if (explains)
            return rank;
    }
    return -1;
}

enum { NAMED_LINKS = 8 };

static void check_mtus(diagnosis *g)
{
    const hs_survey *survey = &g->d->survey;
    for (size_t i = 0; i < hs_min(survey->fault_count, NAMED_LINKS); i++)
        add_problem(g,
                    "raise the MTU of the switch ports on the way, or lower that of the hosts with "
                    "`ip link set DEVICE mtu BYTES`.",
                    "The %s.", hs_survey_explain_fault(survey, i, g->d->names).text);
}

static void report_cuts(diagnosis *g, const measured *cuts, size_t count)
{
    const hs_doctor *d = g->d;
    int before = g->count;
    for (const measured *l = cuts; l < cuts + count && g->count - before < NAMED_LINKS; l++) {
        hs_path link = hs_path_of("The link between %s and %s", name_of(d, l->ends[0]).text,
                                  name_of(d, l->ends[1]).text);
        if (l->seconds == 0)
            add_problem(g,
                        "check the cable, routes and firewall, name another with "
                        "transport.interface, or leave a node out with `srun --exclude`.",
                        "%s is cut.", link.text);
        else if (d->survey.fault_count == 0)
            add_problem(g, "compare the MTUs of the adapters and of the switch ports on the way.",
                        "%s is cut for long messages, though short ones pass.", link.text);
    }
}

static void check_links(diagnosis *g, const measured *links, size_t count)
{
    enum { SLOWER = 4 };
    const hs_doctor *d = g->d;
    size_t cut = 0, slow;
    while (cut < count && links[cut].rate == 0)
        cut++;
    report_cuts(g, links, cut);

    /* On a single host the rates reflect the CPU scheduler, so no link counts as slow. */
    double usual = cut < count && d->host_count > 1 ? links[cut + (count - cut) * 3 / 4].rate : 0;
    for (slow = cut; slow < count && links[slow].rate * SLOWER < usual;)
        slow++;
    const char *remedy = "compare the ports' speeds by ethtool or ibstat, look for another job's "
                         "traffic, or leave the node out with `srun --exclude`.";
    int rank = rank_at_fault(links, count, cut, slow);
    if (rank >= 0)
        add_problem(g, remedy, "The link of %s is slow: the others are %.0f times as fast.",
                    name_of(d, rank).text, usual / links[slow - 1].rate);
    for (size_t i = cut; rank < 0 && i < hs_min(slow, cut + NAMED_LINKS); i++)
        add_problem(g, remedy,
                    "The link between %s and %s is slow: the others are %.0f times as fast.",
                    name_of(d, links[i].ends[0]).text, name_of(d, links[i].ends[1]).text,
                    usual / links[i].rate);
}

static void print_links(const hs_doctor *d, const measured *links, size_t count)
{
    enum { SHOWN = 28 };
    printf("\n| Between | And | Short exchange, µs | MB/s each way |\n| --- | --- | --- | --- |\n");
    for (const measured *l = links; l < links + hs_min(count, SHOWN); l++) {
        printf("| %s | %s |", name_of(d, l->ends[0]).text, name_of(d, l->ends[1]).text);
        printf(l->rate > 0 ? " %.0f | %.1f |\n" : " cut | |\n", l->seconds * 1e6, l->rate / 1e6);
    }
    if (count > SHOWN)
        printf("\n%zu more links are faster, up to %.1f MB/s.\n", count - SHOWN,
               links[count - 1].rate / 1e6);
}

/* This is no problem in itself, since the link may be slower than the buffers allow. */
static void print_longest_link(const hs_doctor *d, const measured *links, size_t count)
{
    const measured *longest = links;
    for (const measured *l = links; l < links + count; l++)
        longest = l->seconds > longest->seconds ? l : longest;
    double round_trip = 2 * longest->seconds; /* both ends of a short exchange send at once */
    if (d->host_count == 1 || round_trip < HS_LONG_ROUND_TRIP)
        return;
    const int *ends = longest->ends;
    printf(
        "\nA round trip between %s and %s takes %.0f ms. The table's rate is for 1 MB at a time, "
        "whereas a run keeps more in flight.\n",
        name_of(d, ends[0]).text, name_of(d, ends[1]).text, round_trip * 1e3);
    uint64_t window = hs_min(d->hosts[ends[0]].tcp_window, d->hosts[ends[1]].tcp_window);
    if (d->is_over_ip && window > 0)
        printf("The kernel's TCP buffers allow at most %.0f MB/s there. If the link is faster, "
               "raise net.ipv4.tcp_wmem and net.ipv4.tcp_rmem on both hosts.\n",
               (double)window / round_trip / 1e6);
}

int hs_doctor_diagnose(const hs_doctor *d)
{
    diagnosis g = {d};
    print_hosts(d);
    check_providers(&g);
    check_hosts(&g);
    check_mtus(&g);
    int before_links = g.count;
    measured *links =
        hs_allocate((size_t)d->launch.size, HS_DOCTOR_ROUNDS * sizeof *links, "the links");
    if (!links) {
        add_problem(&g, "try fewer ranks.", "%s.", hearsay_last_error());
    } else if (d->links) {
        size_t count = list_links(d, links);
        qsort(links, count, sizeof *links, hs_compare_doubles);
        print_links(d, links, count);
        print_longest_link(d, links, count);
        check_links(&g, links, count);
    } else if (d->launch.size == 1) {
        printf("\nTo try the links, run it on the nodes: srun -N4 hearsay doctor\n");
    }
    if (*d->udp_fault && g.count == before_links) /* A cut link stops UDP too. */
        add_problem(&g,
                    "let the firewall pass it. The failure detector relies on it, and "
                    "faults.on_failure = continue needs it.",
                    "UDP does not pass between all hosts (%s).", d->udp_fault);
    printf("\n%s%s", g.count ? "Problems:\n\n" : "No problem was found.\n",
           hs_text_string(&g.problems));
    hs_text_free(&g.problems);
    free(links);
    return g.count;
}
