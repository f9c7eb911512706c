/* roomctl: the command line of roomd. */
#include <stdlib.h>
#include <string.h>

#include "base/version.h"
#include "ctl/cli/command.h"

static const struct command *const commands[] = {
    &status_command, &models_command,   &list_command,   &ls_command,   &ps_command,
    &show_command,   &chat_command,     &plan_command,   &load_command, &unload_command,
    &events_command, &requests_command, &pull_command,   &rm_command,   &reload_command,
    &import_command, &run_command,      &doctor_command,
};

static int print_help(void)
{
    printf("usage: roomctl COMMAND [FLAGS]\n"
           "       roomctl --version\n\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-8s %s\n", commands[i]->name, commands[i]->summary);
    return command_print_help("\n`roomctl COMMAND --help` shows a command's own flags.\n");
}

static int dispatch(int argc, char **argv)
{
    enum {
        OPTION_VERSION = OPTION_FIRST_OWN
    };
    static const struct option options[] = {
        {"version", no_argument, NULL, OPTION_VERSION},
        COMMON_OPTIONS,
    };
    struct http_client_settings settings = {0};
    switch (command_next_option(&settings, argc, argv, options)) {
    case OPTION_END:
        break;
    case OPTION_HELP:
        return print_help();
    case OPTION_VERSION:
        puts("roomctl " ROOMD_VERSION);
        return EXIT_SUCCESS;
    default:
        return CTL_EXIT_USAGE;
    }
    int first = optind;
    if (first == argc) {
        ctl_say("a command is needed; see --help");
        return CTL_EXIT_USAGE;
    }
    optind = 0;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[first], commands[i]->name) == 0)
            return commands[i]->run(&settings, argc - first, argv + first);
    ctl_say("'%s' is not a command; see --help", argv[first]);
    return CTL_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    json_init();
    int code = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    ctl_say("cannot write to standard output");
    return EXIT_FAILURE;
}
