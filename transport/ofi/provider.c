#include "transport/ofi/provider.h"

#include "base/memory.h"
#include "base/sockets.h"
#include "base/text.h"
#include "transport/transport.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

const hs_provider hs_providers[] = {
    {"shm", .shared_memory = true},
    {.name = "cxi"},
    {.name = "efa"},
    {.name = "opx"},
    {.name = "psm2"},
    {.name = "verbs;ofi_rxm"},
    {.name = "psm3"},
    {"net", .over_ip = true, .sleeps = true,
     .simultaneous_connect_fails = true}, /* called tcp from 1.18 */
    {"tcp", .over_ip = true, .sleeps = true, .simultaneous_connect_fails = true},
    {"tcp;ofi_rxm", .over_ip = true, .sleeps = true, .close_may_crash = true},
    {.name = NULL},
};

hs_provider hs_provider_of(const struct fi_info *info)
{
    const char *name = info->fabric_attr->prov_name;
    for (const hs_provider *known = hs_providers; known->name; known++)
        if (strcmp(known->name, name) == 0)
            return *known;
    bool over_ip = info->addr_format == FI_SOCKADDR_IN || info->addr_format == FI_SOCKADDR_IN6;
    return (hs_provider){name, .over_ip = over_ip,
                         .close_may_crash = strcmp(name, "net;ofi_rxm") == 0};
}

static hearsay_status read_forced(hs_injected_quirks *forced)
{
    const struct {
        const char *word;
        bool *flag;
    } switches[] = {
        {"mr_local", &forced->mr_local},
        {"mr_endpoint", &forced->mr_endpoint},
        {"mr_basic", &forced->mr_basic},
        {"context", &forced->context},
        {"small_messages", &forced->small_messages},
        {"few_receives", &forced->few_receives},
        {"no_sleep", &forced->no_sleep},
        {"busy", &forced->busy},
        {"reorder", &forced->reorder},
    };
    for (const char *at = getenv("HEARSAY_TEST_FABRIC"); at && *at; at += strspn(at, ",")) {
        size_t length = strcspn(at, ","), i = 0;
        while (i < HS_COUNT(switches) &&
               (strlen(switches[i].word) != length || strncmp(switches[i].word, at, length) != 0))
            i++;
        if (i == HS_COUNT(switches))
            return hs_fail(HEARSAY_ERROR_CONFIG, "HEARSAY_TEST_FABRIC has no switch '%.*s'",
                           (int)length, at);
        *switches[i].flag = true;
        at += length;
    }
    return HEARSAY_OK;
}

hearsay_status hs_provider_list_open(hs_provider_list *provider_list, const uint64_t job[2],
                                     int ranks)
{
    *provider_list = (hs_provider_list){0};
    HS_TRY(read_forced(&provider_list->forced));
    HS_TRY(hs_libfabric_load(&provider_list->library, job, ranks));
    const hs_libfabric *library = provider_list->library;
    struct fi_info *hints = library->dupinfo(NULL);
    if (!hints)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory in libfabric");
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR;

    hs_signal_actions dispositions;
    hs_libfabric_save_signals(&dispositions);
    int result = library->getinfo(library->version, NULL, NULL, 0, hints, &provider_list->all);
    hs_libfabric_restore_signals(&dispositions);
    library->freeinfo(hints);
    if (result != 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "libfabric offers no reliable tagged endpoint (%s); FI_PROVIDER is %s",
                       library->strerror(-result),
                       getenv("FI_PROVIDER") ? getenv("FI_PROVIDER") : "not set");
    return HEARSAY_OK;
}

void hs_provider_list_close(hs_provider_list *provider_list)
{
    if (provider_list->all)
        provider_list->library->freeinfo(provider_list->all);
    provider_list->all = NULL;
}

static const char *provider_name(const struct fi_info *info)
{
    return info->fabric_attr->prov_name;
}

static const char *interface_name(const struct fi_info *info)
{
    return info->domain_attr->name ? info->domain_attr->name : "";
}

/* 0 if the entry is not of that provider, and 2 if it has that very name. */
static int provider_fit(const struct fi_info *info, hs_provider_selector wish)
{
    const char *name = provider_name(info);
    size_t length = strlen(wish.provider);
    if (strcmp(name, wish.provider) == 0)
        return 2;
    bool layered = strncmp(name, wish.provider, length) == 0 && name[length] == ';';
    bool renamed = strcmp(wish.provider, "net") == 0 && strcmp(name, "tcp") == 0;
    return !wish.exact && (layered || renamed);
}

static bool interface_fits(const struct fi_info *info, hs_provider_selector wish)
{
    if (wish.interface)
        return strcmp(interface_name(info), wish.interface) == 0;
    return !hs_provider_of(info).over_ip ||
           (info->src_addr && strcmp(hs_socket_ip(info->src_addr).text, wish.address) == 0);
}

static bool has_enough_tag_bits(const struct fi_info *info)
{
    uint64_t format = info->ep_attr->mem_tag_format;
    return format == 0 || format >> (HS_TAG_BITS - 1) != 0;
}

/* Each distinct name once, in libfabric's order. */
static void list(hs_text *out, const hs_provider_list *provider_list,
                 const char *(*name_of)(const struct fi_info *))
{
    for (const struct fi_info *info = provider_list->all; info; info = info->next) {
        const struct fi_info *first = provider_list->all;
        while (strcmp(name_of(first), name_of(info)) != 0)
            first = first->next;
        if (first == info)
            hs_append(out, "%s%s", out->length ? ", " : "", name_of(info));
    }
}

static hearsay_status explain_absence(const hs_provider_list *provider_list,
                                      hs_provider_selector wish)
{
    bool provider_exists = false;
    for (const struct fi_info *info = provider_list->all; info; info = info->next)
        provider_exists |= provider_fit(info, wish) > 0;
    hs_text providers = {0}, interfaces = {0};
    list(&providers, provider_list, provider_name);
    list(&interfaces, provider_list, interface_name);
    if (provider_exists)
        hs_set_error("provider %s has no interface '%s' (transport.interface); the interfaces "
                     "here are %s",
                     wish.provider, wish.interface ? wish.interface : wish.address,
                     hs_text_string(&interfaces));
    else
        hs_set_error("there is no provider '%s' (transport.provider); the providers here are %s",
                     wish.provider, hs_text_string(&providers));
    hs_text_free(&providers);
    hs_text_free(&interfaces);
    return HEARSAY_ERROR_CONFIG;
}

hearsay_status hs_provider_select(const hs_provider_list *provider_list, hs_provider_selector wish,
                                  struct fi_info **chosen)
{
    int best = 0;
    for (struct fi_info *info = provider_list->all; info; info = info->next) {
        if (!interface_fits(info, wish) || !has_enough_tag_bits(info))
            continue;
        /* Of an interface's addresses, IPv4 is the one that is never link-local. */
        int score = provider_fit(info, wish) * (info->addr_format == FI_SOCKADDR_IN6 ? 2 : 3);
        if (score > best) {
            best = score;
            *chosen = info;
        }
    }
    return best > 0 ? HEARSAY_OK : explain_absence(provider_list, wish);
}
