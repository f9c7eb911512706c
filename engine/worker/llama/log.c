#include "engine/worker/llama/log.h"

#include <llama.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "engine/process/log_clues.h"

static _Thread_local struct runtime_log heard;
static _Thread_local char line[1024];
static _Thread_local enum ggml_log_level line_level;

/* "add: tensor per_layer_token_embd.weight (size = 27465 MiB) lazy read enabled" */
static int64_t announced_lazy_bytes(void)
{
    static const char before[] = " (size = ";
    const char *size = strstr(line, before);
    if (!size || strncmp(line, "add: tensor ", strlen("add: tensor ")) != 0)
        return 0;
    char *after = NULL;
    int64_t size_mib = strtoll(size + strlen(before), &after, 10);
    bool is_lazy = strcmp(after, " MiB) lazy read enabled") == 0;
    return is_lazy && size_mib > 0 && size_mib < SIZE_MAX_BYTES / MIB ? size_mib * MIB : 0;
}

/* Debug lines stay here: there are thousands, and some quote the user's text. */
static void end_line(void)
{
    if (strstr(line, "assigned to device CPU"))
        heard.layers_on_cpu++;
    heard.lazy_bytes += announced_lazy_bytes();
    /* All that this means is a backend without a driver, which backend_open says better. */
    if (strstr(line, "ggml_backend_init returned NULL"))
        line_level = GGML_LOG_LEVEL_INFO;
    if (line_level == GGML_LOG_LEVEL_ERROR) {
        heard.no_room |= log_clues_say_no_room(line);
        log_error("%s", line);
    } else if (line_level == GGML_LOG_LEVEL_WARN) {
        log_warn("%s", line);
    } else if (line_level != GGML_LOG_LEVEL_DEBUG) {
        log_info("%s", line);
    }
    line[0] = '\0';
}

static void hear(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if (level != GGML_LOG_LEVEL_CONT) {
        if (line[0])
            end_line();
        line_level = level;
    }
    size_t used_bytes = strlen(line);
    size_t text_bytes = strlen(text);
    bool ends = text_bytes && text[text_bytes - 1] == '\n';
    (void)snprintf(line + used_bytes, sizeof line - used_bytes, "%.*s", (int)text_bytes - ends,
                   text);
    if (line[0] && (ends || level == GGML_LOG_LEVEL_ERROR))
        end_line();
}

void runtime_log_start(void)
{
    llama_log_set(hear, NULL);
}

struct runtime_log runtime_log_take(void)
{
    struct runtime_log taken = heard;
    heard = (struct runtime_log){0};
    return taken;
}
