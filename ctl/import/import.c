/* roomctl import. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "ctl/cli/command.h"
#include "ctl/import/llama_server.h"
#include "ctl/import/llama_swap.h"

enum {
    SOURCE_MAX_BYTES = MIB
};

static const char help[] =
    "usage: roomctl import FILE > roomd.conf\n"
    "       roomctl import llama-server FLAGS... > roomd.conf\n"
    "\n"
    "Prints roomd's settings for llama-swap's config.yaml, or for a command line of\n"
    "llama-server, which may also be in the FILE. A FILE of - is standard input. Each thing\n"
    "that could not be carried over is named in a comment, and on standard error. It needs\n"
    "no daemon, and runs nothing. Start it in the other server's folder, for the sake of\n"
    "relative paths.\n";

/* Only if it starts with the server, as other commands might change what its words mean. */
static bool read_as_command(struct conf_draft *draft, const char *text, struct command_line *out)
{
    struct fault ignored;
    size_t first_flag =
        command_line_split(draft, text, out, &ignored) == 0 ? command_line_find_flags(out) : 0;
    for (size_t i = 0; i + 1 < first_flag; i++)
        if (!word_is_variable(out->words[i]) && strcmp(out->words[i], "exec") != 0)
            return false;
    return first_flag > 0;
}

static int import_file(struct conf_draft *draft, const char *path, struct fault *fault)
{
    struct buf text = {0};
    struct command_line line;
    int result = command_read_text(path, SOURCE_MAX_BYTES, &text, fault);
    if (result == 0 && read_as_command(draft, buf_text(&text), &line))
        result = llama_server_import(draft, &line, fault);
    else if (result == 0 && llama_swap_import(draft, buf_text(&text), text.size_bytes, fault) < 0)
        result = fault_set(fault, fault->kind, "%s: %s", path, fault->message);
    buf_free(&text);
    return result;
}

static int import_operands(struct conf_draft *draft, char *const *words, size_t count,
                           struct fault *fault)
{
    struct command_line line = {.count = count};
    if (count == 1 && (!strstr(words[0], " -") || access(words[0], F_OK) == 0))
        return import_file(draft, words[0], fault);
    if (count > COMMAND_WORDS_MAX)
        return fault_set(fault, FAULT_INVALID, "there are more than %d words", COMMAND_WORDS_MAX);
    for (size_t i = 0; i < count; i++)
        line.words[i] = words[i];
    if (count == 1 && command_line_split(draft, words[0], &line, fault) < 0)
        return fault_set(fault, fault->kind, "the command line: %s", fault->message);
    return llama_server_import(draft, &line, fault);
}

static void report(const struct conf_draft *draft)
{
    size_t unfinished = 0;
    for (const struct conf_section *section = &draft->daemon; section; section = section->next) {
        unfinished += section->unfinished;
        for (const char *note = buf_text(&section->lost), *end; (end = strchr(note, '\n'));
             note = end + 1)
            ctl_say("%s%snot carried over: %.*s", section->name ? section->name : "",
                    section->name ? ": " : "", (int)(end - note), note);
    }
    if (unfinished)
        ctl_say("%zu of %zu models are printed as comments, for you to finish", unfinished,
                draft->model_count);
}

static int import(struct http_client_settings *settings, int argc, char **argv)
{
    static const struct option options[] = {COMMON_OPTIONS};
    int option = command_next_option(settings, argc, argv, options);
    if (option != OPTION_END)
        return option == OPTION_HELP ? command_print_help(help) : CTL_EXIT_USAGE;
    if (optind == argc) {
        ctl_say("import needs llama-swap's file, or llama-server's command line; see --help");
        return CTL_EXIT_USAGE;
    }
    struct conf_draft draft;
    struct fault fault;
    struct buf text = {0};
    draft_init(&draft);
    int result = import_operands(&draft, argv + optind, (size_t)(argc - optind), &fault);
    draft_print(&draft, &text);
    if (result == 0 && text.failed)
        result = fault_no_memory(&fault);
    if (result == 0 && text.size_bytes > SOURCE_MAX_BYTES)
        result =
            fault_set(&fault, FAULT_TOO_LARGE, "the settings would pass roomd's limit of 1 MiB");
    if (result == 0) {
        fputs(buf_text(&text), stdout);
        fflush(stdout);
        report(&draft);
    } else {
        ctl_say("%s", fault.message);
    }
    buf_free(&text);
    draft_free(&draft);
    return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command import_command = {
    "import", "print settings for llama-swap's file or llama-server's flags", import};
