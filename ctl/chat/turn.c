#include "ctl/chat/turn.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistd.h>
#include <unistr.h>

#include "base/text.h"
#include "ctl/chat/event_reader.h"
#include "ctl/cli/command.h"
#include "ctl/cli/screen.h"

/* The answer, or the reasoning before it. */
struct chat_channel {
    FILE *stream;
    bool dim;
    bool line_open;
    struct buf text;
};

struct chat_turn {
    struct chat_channel reasoning, content;
    char finish_reason[32];
    struct fault fault;
    int code;
};

static atomic_bool interrupted;

static void interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = true;
}

/* A terminal would obey the control characters that a model writes. */
static void print_harmless(const char *text, FILE *stream)
{
    ucs4_t code = 0;
    for (const uint8_t *at = (const uint8_t *)text, *next; (next = u8_next(&code, at)); at = next)
        if (!uc_is_cntrl(code) || code == '\n' || code == '\t')
            fwrite(at, 1, (size_t)(next - at), stream);
}

static void extend(struct chat_channel *channel, const char *text)
{
    if (!*text)
        return;
    buf_puts(&channel->text, text);
    fputs(channel->dim ? "\033[2m" : "", channel->stream);
    if (isatty(fileno(channel->stream)))
        print_harmless(text, channel->stream);
    else
        fputs(text, channel->stream);
    fputs(channel->dim ? "\033[0m" : "", channel->stream);
    fflush(channel->stream);
    channel->line_open = text[strlen(text) - 1] != '\n';
}

static void end_line(struct chat_channel *channel)
{
    if (channel->line_open)
        fputc('\n', channel->stream);
    fflush(channel->stream);
    channel->line_open = false;
}

static bool take_event(void *owner, const char *data, size_t size_bytes)
{
    struct chat_turn *turn = owner;
    cJSON *event = json_parse(data, size_bytes, &turn->fault);
    const cJSON *error = json_get(event, "error");
    if (error)
        fault_set(&turn->fault, FAULT_ENGINE, "%s", json_get_text(error, "message"));
    if (!event || error)
        turn->code = strcmp(json_get_text(error, "code"), "no_room") == 0 ? CTL_EXIT_NO_ROOM
                                                                          : CTL_EXIT_UNAVAILABLE;
    const cJSON *choice = cJSON_GetArrayItem(json_get(event, "choices"), 0);
    const cJSON *delta = json_get(choice, "delta");
    extend(&turn->reasoning, json_get_text(delta, "reasoning_content"));
    if (*json_get_text(delta, "content"))
        end_line(&turn->reasoning);
    extend(&turn->content, json_get_text(delta, "content"));
    if (json_get_string(choice, "finish_reason"))
        COPY_TEXT(turn->finish_reason, json_get_text(choice, "finish_reason"));
    cJSON_Delete(event);
    return !turn->code;
}

static bool take_bytes(void *owner, const char *data, size_t size_bytes)
{
    return event_reader_add(owner, data, size_bytes) && !ferror(stdout);
}

static int conclude(const struct chat_turn *turn, const struct http_reply *reply)
{
    if (interrupted)
        return 128 + SIGINT;
    if (turn->code) {
        ctl_say("%s", turn->fault.message);
        return turn->code;
    }
    if (ferror(stdout))
        return EXIT_FAILURE;
    if (!*turn->finish_reason) {
        ctl_say("%s", reply->status / 100 == 2 ? "the answer broke off" : reply->fault.message);
        return http_reply_is_refusal(reply) ? CTL_EXIT_NO_ROOM : CTL_EXIT_UNAVAILABLE;
    }
    if (strcmp(turn->finish_reason, "length") == 0)
        ctl_say("the answer was cut short by max_tokens or by the end of the context");
    return EXIT_SUCCESS;
}

static void remember(const struct chat_turn *turn, cJSON *messages)
{
    if (!turn->content.text.size_bytes)
        return;
    cJSON *message = json_append_object(messages);
    json_add_text(message, "role", "assistant");
    json_add_text(message, "content", buf_text(&turn->content.text));
    if (turn->reasoning.text.size_bytes)
        json_add_text(message, "reasoning_content", buf_text(&turn->reasoning.text));
}

int turn_take(struct http_client *client, const char *model, cJSON *messages)
{
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "model", model);
    cJSON_AddTrueToObject(body, "stream");
    json_attach(body, "messages", cJSON_Duplicate(messages, true));
    struct chat_turn turn = {.reasoning = {.stream = stderr, .dim = screen_open(stderr).coloured},
                             .content = {.stream = stdout}};
    struct event_reader reader = {.take = take_event, .owner = &turn};
    struct sigaction before;
    struct http_reply reply;
    interrupted = false;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, &before);
    http_client_cancel_on(client, &interrupted);
    http_client_stream(client, "/v1/chat/completions", body,
                       &(struct http_sink){take_bytes, &reader}, &reply);
    http_client_cancel_on(client, NULL);
    sigaction(SIGINT, &before, NULL);
    end_line(&turn.reasoning);
    end_line(&turn.content);
    int code = conclude(&turn, &reply);
    remember(&turn, messages);
    cJSON_Delete(reply.body);
    buf_free(&reader.line);
    buf_free(&turn.reasoning.text);
    buf_free(&turn.content.text);
    return code;
}
