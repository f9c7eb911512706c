/* roomctl chat: a conversation on a terminal, or one answer for a script. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ctl/chat/line_editor.h"
#include "ctl/chat/turn.h"
#include "ctl/query/query.h"

enum {
    INPUT_MAX_BYTES = 32 * MIB /* the daemon's limit for a body */
};

#define KEYS_HELP                                                                                  \
    "  /clear               forget the conversation\n"                                             \
    "  /bye, Ctrl-D         leave\n"                                                               \
    "  Ctrl-C               stop the answer\n"                                                     \
    "  \"\"\"                  start and end a message of several lines\n"

static const char help[] =
    "usage: roomctl chat MODEL [--system TEXT] [MESSAGE]...\n"
    "\n"
    "Talks with a model. With a MESSAGE, or text on standard input, it prints one answer\n"
    "and ends. Reasoning goes to standard error. Exits 75 if there is no room.\n"
    "\n"
    "  --system TEXT        the system prompt\n"
    "\n"
    "In a conversation:\n" KEYS_HELP;

struct chat_session {
    struct query query;
    const char *system;
    cJSON *messages;
};

static void add_message(struct chat_session *chat, const char *role, const char *text)
{
    cJSON *message = json_append_object(chat->messages);
    json_add_text(message, "role", role);
    json_add_text(message, "content", text);
}

static void start_afresh(struct chat_session *chat)
{
    cJSON_Delete(chat->messages);
    chat->messages = cJSON_CreateArray();
    if (chat->system)
        add_message(chat, "system", chat->system);
}

/* A message that gets no answer is taken back, so that the conversation can go on. */
static int ask(struct chat_session *chat, const struct buf *text)
{
    if (text->failed) {
        ctl_say("out of memory");
        return EXIT_FAILURE;
    }
    int place = cJSON_GetArraySize(chat->messages);
    add_message(chat, "user", buf_text(text));
    int code = turn_take(chat->query.client, chat->query.model, chat->messages);
    if (cJSON_GetArraySize(chat->messages) == place + 1)
        cJSON_DeleteItemFromArray(chat->messages, place);
    return code;
}

static bool is_blank(const struct buf *text)
{
    return !text->failed && strspn(buf_text(text), " \t\r\n") == text->size_bytes;
}

/* One word after a slash. A message may well start with a path. */
static bool is_command(const char *text)
{
    return text[0] == '/' && !strpbrk(text + 1, " \n/");
}

static void converse(struct chat_session *chat, struct line_editor *editor)
{
    puts("Type a message, or /help. Ctrl-D leaves.");
    struct buf line = {0};
    while (!ferror(stdout) && line_editor_read(editor, &line)) {
        const char *text = buf_text(&line);
        if (strcmp(text, "/bye") == 0 || strcmp(text, "/exit") == 0)
            break;
        if (strcmp(text, "/clear") == 0) {
            start_afresh(chat);
            puts("The conversation is forgotten.");
        } else if (is_command(text)) {
            fputs(KEYS_HELP, stdout);
        } else if (!is_blank(&line)) {
            (void)ask(chat, &line);
            putchar('\n');
        }
    }
    buf_free(&line);
}

/* Loading first tells of a wrong name or a lack of room before the user has typed anything. */
static int chat_on_terminal(struct chat_session *chat)
{
    cJSON *model = NULL;
    int code = query_model(&chat->query, "POST", chat->query.model, "load", &model);
    cJSON_Delete(model);
    if (code)
        return code;
    struct line_editor *editor = line_editor_open();
    if (!editor) {
        ctl_say("out of memory");
        return EXIT_FAILURE;
    }
    converse(chat, editor);
    line_editor_close(editor);
    return EXIT_SUCCESS;
}

static int answer_once(struct chat_session *chat, char *const *words)
{
    struct buf text = {0};
    struct fault fault;
    int code = CTL_EXIT_USAGE;
    if (!isatty(STDIN_FILENO) && command_read_text("-", INPUT_MAX_BYTES, &text, &fault) < 0) {
        ctl_say("%s", fault.message);
    } else {
        for (char *const *word = words; *word; word++)
            buf_printf(&text, "%s%s", word > words ? " " : text.size_bytes ? "\n\n" : "", *word);
        if (is_blank(&text))
            ctl_say("there is no message: give one after the model, or on standard input");
        else
            code = ask(chat, &text);
    }
    buf_free(&text);
    return code;
}

static int chat(struct http_client_settings *settings, int argc, char **argv)
{
    enum {
        OPTION_SYSTEM = OPTION_FIRST_OWN
    };
    static const struct option options[] = {
        {"system", required_argument, NULL, OPTION_SYSTEM},
        COMMON_OPTIONS,
    };
    struct chat_session session = {0};
    for (int option;
         (option = command_next_option_anywhere(settings, argc, argv, options)) != OPTION_END;) {
        if (option != OPTION_SYSTEM)
            return option == OPTION_HELP ? command_print_help(help) : CTL_EXIT_USAGE;
        session.system = optarg;
    }
    session.query.model = argv[optind];
    if (!session.query.model || !*session.query.model) {
        ctl_say("chat needs a model; `roomctl models` lists them");
        return CTL_EXIT_USAGE;
    }
    struct fault fault;
    session.query.client = command_open_client(*settings, &fault);
    if (!session.query.client) {
        ctl_say("%s", fault.message);
        return CTL_EXIT_USAGE;
    }
    start_afresh(&session);
    char *const *words = argv + optind + 1;
    int code =
        *words || !isatty(STDIN_FILENO) ? answer_once(&session, words) : chat_on_terminal(&session);
    cJSON_Delete(session.messages);
    http_client_close(session.query.client);
    return code;
}

const struct command chat_command = {"chat", "talk with a model", chat};
