/* roomctl's commands, and what they share. */
#ifndef CTL_CLI_COMMAND_H
#define CTL_CLI_COMMAND_H

#include <getopt.h>

#include "base/http_client.h"

enum {
    CTL_EXIT_USAGE = 2,
    CTL_EXIT_UNAVAILABLE = 69, /* the daemon cannot be reached, or rejects the request */
    CTL_EXIT_NO_ROOM = 75,     /* it may work later */
};

struct command {
    const char *name;
    const char *summary;
    /* argv[0] is the command's name. Returns the exit code. */
    int (*run)(struct http_client_settings *settings, int argc, char **argv);
};

extern const struct command requests_command;
extern const struct command status_command, models_command, show_command, plan_command,
    load_command, unload_command, events_command, pull_command, run_command, doctor_command;
extern const struct command list_command, ls_command, ps_command, chat_command, rm_command,
    reload_command, import_command;

enum {
    OPTION_END = -1,     /* the operands start at argv[optind] */
    OPTION_INVALID = -2, /* already reported */
    OPTION_HELP = 256,
    OPTION_URL,
    OPTION_API_KEY_FILE,
    OPTION_FIRST_OWN, /* a command numbers its own flags from here */
};

/* Ends every table of flags. */
#define COMMON_OPTIONS                                                                             \
    {"help", no_argument, NULL, OPTION_HELP}, {"url", required_argument, NULL, OPTION_URL},        \
        {"api-key-file", required_argument, NULL, OPTION_API_KEY_FILE},                            \
    {                                                                                              \
        0                                                                                          \
    }

/* The next flag that is not a connection setting; those go into `settings`. Flags end at the first
 * operand. Set optind to 0 before the first call. */
int command_next_option(struct http_client_settings *settings, int argc, char **argv,
                        const struct option *options);
/* The same, for a command whose flags may also follow its operands. */
int command_next_option_anywhere(struct http_client_settings *settings, int argc, char **argv,
                                 const struct option *options);

/* What the flags leave unset comes from the environment. */
struct http_client *command_open_client(struct http_client_settings settings, struct fault *fault);

/* Fills `out` with a text file, without its BOM. "-" is standard input. */
int command_read_text(const char *path, size_t max_bytes, struct buf *out, struct fault *fault);

/* Prints `help` and the common flags. Returns 0. */
int command_print_help(const char *help);

/* One line on stderr, safe for a terminal whatever it quotes. */
void ctl_say(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
