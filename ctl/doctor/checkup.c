#include "ctl/doctor/checkup.h"

#include <string.h>

#include "base/text.h"

enum {
    FINDING_TEXT_BYTES = 2048
};

void checkup_add(struct checkup *checkup, enum finding_status status, const char *check,
                 const char *fix, const char *format, ...)
{
    static const char *const names[] = {"ok", "note", "problem"};
    char text[FINDING_TEXT_BYTES];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text_flatten(text);
    cJSON *finding = json_append_object(checkup->findings);
    json_add_text(finding, "check", check);
    json_add_text(finding, "status", names[status]);
    json_add_text(finding, "message", text);
    COPY_TEXT(text, fix ? fix : "");
    text_flatten(text);
    json_add_text(finding, "fix", fix ? text : NULL);
    checkup->problem_count += status == FINDING_PROBLEM;
}

enum finding_status checkup_hip_status(const struct checkup *checkup)
{
    const char *wanted = checkup->config->backend;
    enum engine_backend chosen = checkup->device.backend;
    bool on_another = chosen == ENGINE_BACKEND_VULKAN || chosen == ENGINE_BACKEND_CUDA;
    return strcmp(wanted, "hip") == 0 || (strcmp(wanted, "auto") == 0 && !on_another)
               ? FINDING_PROBLEM
               : FINDING_NOTE;
}

/* The daemon's own choice of backend, with its small computation on the device. */
static void choose_device(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    const char *program = config->engine_program;
    enum engine_backend backend = engine_backend_named(config->backend);
    checkup->has_engine = engine_locate(program[0] ? program : NULL, &checkup->device_fault) == 0;
    if (!checkup->has_engine ||
        engine_probe(backend, config->gpu, config->probe_root, config->load_timeout_ms,
                     ENGINE_IF_FULL_WAIT, &checkup->device, &checkup->device_fault) < 0)
        checkup->device = (struct engine_device){0};
}

void checkup_survey(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    struct fault fault;
    struct counters *counters =
        counters_open(config->probe_root, config->gpu, true, config->gpu_pool, &fault);
    if (counters)
        counters_read(counters, &checkup->readings);
    counters_close(counters);
    choose_device(checkup);
}

void checkup_print(const struct checkup *checkup, struct buf *out)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach (finding, checkup->findings) {
        const char *status = json_get_string(finding, "status");
        const char *check = json_get_string(finding, "check");
        const char *message = json_get_string(finding, "message");
        const char *fix = json_get_string(finding, "fix");
        out->failed |= !status || !check || !message;
        if (out->failed)
            return;
        buf_printf(out, "%-8s %-15s %s\n", status, check, message);
        if (fix)
            buf_printf(out, "%-8s %-15s fix: %s\n", "", "", fix);
    }
    if (checkup->problem_count)
        buf_printf(out, "\n%zu problem%s found.\n", checkup->problem_count,
                   checkup->problem_count == 1 ? "" : "s");
    else
        buf_puts(out, "\nNo problems found.\n");
}
