/* Any text, as llama-swap's file and as a command line: roomd accepts what is printed for it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "config/config.h"
#include "ctl/import/llama_server.h"
#include "ctl/import/llama_swap.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static void check_accepted(const struct conf_draft *draft)
{
    struct buf text = {0};
    draft_print(draft, &text);
    int fd = memfd_create("roomd.conf", MFD_CLOEXEC);
    char flag[64];
    (void)snprintf(flag, sizeof flag, "--config=/proc/self/fd/%d", fd);
    if (file_write_all(fd, text.data, text.size_bytes) < 0)
        abort();
    enum config_action action;
    struct fault fault;
    struct config *config =
        config_load(3, (char *[]){"roomd", flag, "--state-dir=/unused"}, &action, &fault);
    if (!config) {
        fprintf(stderr, "%s\n%s", fault.message, buf_text(&text));
        abort();
    }
    config_unref(config);
    close(fd);
    buf_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf text = {0};
    buf_add(&text, data, size_bytes);
    struct conf_draft draft;
    struct fault fault;
    draft_init(&draft);
    if (llama_swap_import(&draft, buf_text(&text), text.size_bytes, &fault) == 0)
        check_accepted(&draft);
    draft_free(&draft);

    struct command_line line;
    draft_init(&draft);
    if (command_line_split(&draft, buf_text(&text), &line, &fault) == 0 &&
        llama_server_import(&draft, &line, &fault) == 0)
        check_accepted(&draft);
    draft_free(&draft);
    buf_free(&text);
    return 0;
}
