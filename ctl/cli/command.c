#include "ctl/cli/command.h"

#include <stdlib.h>

#include "base/text.h"

static const char *coming_flag(char *const *argv)
{
    argv += MAX(optind, 1);
    while (*argv && !((*argv)[0] == '-' && (*argv)[1]))
        argv++;
    return *argv;
}

static int next_option(struct http_client_settings *settings, int argc, char **argv,
                       const char *letters, const struct option *options)
{
    for (;;) {
        const char *word = coming_flag(argv);
        int option = getopt_long(argc, argv, letters, options, NULL);
        switch (option) {
        case OPTION_URL:
            settings->url = optarg;
            break;
        case OPTION_API_KEY_FILE:
            settings->api_key_file = optarg;
            break;
        case 'h':
            return OPTION_HELP;
        case ':':
            ctl_say("%s needs a value", word);
            return OPTION_INVALID;
        case '?':
            ctl_say("'%s' is not a flag here; see --help", word);
            return OPTION_INVALID;
        default:
            return option;
        }
    }
}

struct http_client *command_open_client(struct http_client_settings settings, struct fault *fault)
{
    const char *url = getenv("ROOMD_URL");
    if (!settings.url)
        settings.url = url && *url ? url : CLIENT_DEFAULT_URL;
    settings.key_variable = "ROOMD_API_KEY";
    settings.key_advice = "give --api-key-file or set ROOMD_API_KEY";
    return http_client_open(&settings, fault);
}

int command_next_option(struct http_client_settings *settings, int argc, char **argv,
                        const struct option *options)
{
    return next_option(settings, argc, argv, "+:h", options);
}

int command_next_option_anywhere(struct http_client_settings *settings, int argc, char **argv,
                                 const struct option *options)
{
    return next_option(settings, argc, argv, ":h", options);
}

int command_print_help(const char *help)
{
    printf("%s\n"
           "Common flags:\n"
           "  --url URL            the daemon (default: $ROOMD_URL, else " CLIENT_DEFAULT_URL ")\n"
           "  --api-key-file FILE  a file that holds its key (default: the key in $ROOMD_API_KEY)\n"
           "  -h, --help           show this help\n",
           help);
    return EXIT_SUCCESS;
}

void ctl_say(const char *format, ...)
{
    char message[2048];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    text_flatten(message);
    fprintf(stderr, "roomctl: %s\n", message);
}
