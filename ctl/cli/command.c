#include "ctl/cli/command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unistr.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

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

int command_read_text(const char *path, size_t max_bytes, struct buf *out, struct fault *fault)
{
    bool is_input = strcmp(path, "-") == 0;
    const char *name = is_input ? "standard input" : path;
    int error =
        -(is_input ? file_read_all(STDIN_FILENO, max_bytes, out) : file_read(path, max_bytes, out));
    if (error == EFBIG)
        return fault_set(fault, FAULT_TOO_LARGE, "%s holds more than %s", name,
                         size_format((int64_t)max_bytes).text);
    if (error)
        return fault_set(fault, FAULT_INVALID, "cannot read %s: %s", name, strerror(error));
    const char *text = buf_text(out);
    if (strlen(text) != out->size_bytes || u8_check((const uint8_t *)text, out->size_bytes))
        return fault_set(fault, FAULT_INVALID, "%s is not text in UTF-8", name);
    if (text_bom_bytes(text))
        buf_consume(out, text_bom_bytes(text));
    return 0;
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
