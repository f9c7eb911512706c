#include "engine/worker/llama/log.h"

#include <llama.h>
#include <string.h>

#include "base/log.h"
#include "engine/process/log_clues.h"

static _Thread_local struct runtime_log heard;
static _Thread_local char line[1024];
static _Thread_local enum ggml_log_level line_level;

/* Debug lines stay here: there are thousands, and some quote the user's text. */
static void end_line(void)
{
    if (strstr(line, "assigned to device CPU"))
        heard.layers_on_cpu++;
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
