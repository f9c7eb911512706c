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
    const char *backend = checkup->config->backend;
    return strcmp(backend, "auto") == 0 || strcmp(backend, "hip") == 0 ? FINDING_PROBLEM
                                                                       : FINDING_NOTE;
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
