#include "server/preload.h"

#include "base/log.h"

static void report(const char *name, const struct fault *fault)
{
    log_warn("cannot preload '%s': %s", name, fault->message);
}

static void open_next(struct preload *preload)
{
    while (!preload->ticket && preload->next < preload->count) {
        struct model_spec *spec = preload->entries[preload->next++].spec;
        if (!spec || !spec->settings->preload)
            continue;
        struct fault fault;
        struct admission_request load = {.kind = REQUEST_LOAD, .spec = spec};
        preload->ticket = ticket_open(preload->admission, &load, &fault);
        if (!preload->ticket)
            report(spec->id, &fault);
    }
}

/* The list is silent about a section whose file is missing or damaged. */
static void check_sections(const struct setup *setup)
{
    for (size_t i = 0; i < setup->config->section_count; i++) {
        const struct model_settings *section = &setup->config->sections[i];
        if (!section->preload)
            continue;
        struct fault fault;
        struct model_spec *spec = catalog_find(setup->catalog, section->name, &fault);
        if (!spec)
            report(section->name, &fault);
        model_spec_unref(spec);
    }
}

void preload_list(struct preload *preload, const struct setup *setup)
{
    *preload = (struct preload){0};
    check_sections(setup);
    struct fault fault;
    if (catalog_list(setup->catalog, &preload->entries, &preload->count, &fault) < 0)
        log_warn("cannot preload: %s", fault.message);
}

void preload_start(struct preload *preload, struct admission *admission)
{
    preload->admission = admission;
    open_next(preload);
}

int preload_fd(const struct preload *preload)
{
    return preload->ticket ? ticket_fd(preload->ticket) : -1;
}

void preload_advance(struct preload *preload)
{
    enum ticket_state state = ticket_state(preload->ticket);
    if (state != TICKET_DONE && state != TICKET_FAILED)
        return;
    if (state == TICKET_FAILED) {
        cJSON *figures = cJSON_CreateObject();
        report(preload->entries[preload->next - 1].id,
               ticket_failure(preload->ticket, figures).fault);
        cJSON_Delete(figures);
    }
    ticket_close(preload->ticket);
    preload->ticket = NULL;
    open_next(preload);
}

void preload_stop(struct preload *preload)
{
    ticket_close(preload->ticket);
    catalog_list_free(preload->entries, preload->count);
    *preload = (struct preload){0};
}
