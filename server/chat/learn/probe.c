/* Rendering made-up answers, and finding the model's part in the result. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/learn/learner.h"

/* Nine letters and digits, which every template takes. */
static const char *const call_ids[PROBE_CALLS_MAX] = {"Zqiaaaaaa", "Zqibbbbbb", "Zqicccccc"};

enum {
    TURN_MAX_BYTES = 16384, /* real ones are below 3,000; this bounds the work of comparing */
    PREAMBLE_MAX_BYTES = 65536,
    EPILOGUE_MIN_BYTES = 100, /* longer than any end of a turn */
};

static void add_probe(struct learner *learner, cJSON *messages, const struct probe *probe)
{
    cJSON *message = json_append_object(messages);
    json_add_text(message, "role", "assistant");
    json_add_text(message, "content", probe->content ? probe->content : "");
    if (probe->thought)
        json_add_text(message, "reasoning_content", probe->thought);
    cJSON *calls = probe->calls[0].name ? cJSON_AddArrayToObject(message, "tool_calls") : NULL;
    for (size_t i = 0; i < PROBE_CALLS_MAX && probe->calls[i].name; i++) {
        cJSON *call = json_append_object(calls);
        const char *name = probe->calls[i].name;
        json_add_text(call, "id",
                      learner->guesses & GUESS_NAME_IN_ID
                          ? piece_format(learner->pool, "functions.%s:%zu", name, i)
                          : call_ids[i]);
        cJSON *function = cJSON_AddObjectToObject(call, "function");
        json_add_text(function, "name", name);
        json_add_text(function, "arguments", probe->calls[i].arguments);
    }
}

/* The caller frees the text. */
static char *render(struct learner *learner, const struct probe *probe, enum probe_cue cue)
{
    cJSON *messages = cJSON_CreateArray();
    cJSON *question = json_append_object(messages);
    json_add_text(question, "role", "user");
    json_add_text(question, "content", PROBE_QUESTION);
    if (probe)
        add_probe(learner, messages, probe);
    learner->pool->failed |= json_take_failure() || !messages;
    const struct subject *subject = learner->subject;
    char *text = learner->pool->failed
                     ? NULL
                     : subject->render(subject->owner, messages, learner->shown_tools, cue);
    cJSON_Delete(messages);
    return text;
}

const char *probe_render(struct learner *learner, const struct probe *probe, enum probe_cue cue)
{
    char *text = render(learner, probe, cue);
    const char *turn = text ? piece_after(text, PROBE_QUESTION) : "";
    turn = strlen(turn) <= TURN_MAX_BYTES
               ? piece_replace(learner->pool, turn, learner->epilogue, "")
               : "";
    free(text);
    return turn;
}

bool probe_is_refused(struct learner *learner, const struct probe *probe)
{
    char *text = render(learner, probe, CUE_NONE);
    bool refused = !text;
    free(text);
    return refused;
}

const char *probe_preamble(struct learner *learner)
{
    char *text = render(learner, NULL, CUE_PLAIN);
    const char *preamble =
        piece_format(learner->pool, "%.*s", PREAMBLE_MAX_BYTES, text ? text : "");
    free(text);
    return preamble;
}

/* The turn starts where the text leaves the prompt. A prompt may also open or close reasoning, and
 * the history may leave that out or write it empty. */
static const char *turn_start(struct learner *learner, const char *rendered)
{
    const struct reasoning_format *reasoning = &learner->syntax->reasoning;
    const char *prompt = learner->prompts[0];
    const char *end = prompt + strlen(prompt);
    const char *markers[] = {reasoning->close, reasoning->open};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        const char *found = piece_find_last(prompt, end, markers[i]);
        if (found && piece_same(piece_span(learner->pool, found, end), markers[i]))
            end = found;
    }
    const char *start = piece_beyond(rendered, piece_span(learner->pool, prompt, end));
    const char *opened = piece_without(start, reasoning->open);
    const char *closed = piece_without(opened, reasoning->close);
    return closed == opened ? start : piece_without(closed, reasoning->next_message);
}

/* The token that ends a turn never reaches the reader. It is what also ends a turn of text, or else
 * a last tag in its place. */
static const char *before_turn_end(struct learner *learner, const char *turn)
{
    struct pieces *pool = learner->pool;
    const char *ending = piece_trim(
        pool, piece_without(learner->after_answer, learner->syntax->reasoning.answer_close));
    const char *last_word = piece_find_last(turn, turn + strlen(turn), "Zq");
    const char *rest = last_word ? last_word : turn;
    size_t tag_bytes = piece_tag_bytes(ending);
    const char *found =
        *ending ? strstr(rest, tag_bytes ? piece_span(pool, ending, ending + tag_bytes) : ending)
                : NULL;
    if (found || (found = strstr(rest, PROBE_END)))
        return piece_span(pool, turn, found);
    turn = piece_trim_end(pool, turn);
    const char *last = piece_last_unit(turn);
    bool stands_in = tag_bytes && piece_tag_bytes(last) && last[0] == ending[0] &&
                     last[1] == ending[1] && last[1] != '/';
    return stands_in ? piece_span(pool, turn, last) : turn;
}

const char *probe_turn(struct learner *learner, const char *rendered)
{
    return piece_trim(learner->pool, before_turn_end(learner, turn_start(learner, rendered)));
}

bool probe_ends_turn(struct learner *learner, const char *text)
{
    const char *ending = piece_trim_start(
        piece_without(learner->after_answer, learner->syntax->reasoning.answer_close));
    ending = piece_span(learner->pool, ending, ending + piece_tag_bytes(ending));
    return strstr(text, PROBE_END) || (*ending && strstr(text, ending));
}

void probe_find_epilogue(struct learner *learner)
{
    const char *uncued = probe_render(learner, NULL, CUE_NONE);
    const char *call =
        probe_render(learner, &(struct probe){.calls = {{PROBE_TOOL, PROBE_PAIR}}}, CUE_NONE);
    size_t size_bytes = piece_shared_end(uncued, call);
    if (size_bytes >= EPILOGUE_MIN_BYTES && !piece_same(uncued, learner->prompts[0]))
        learner->epilogue = uncued + strlen(uncued) - size_bytes;
    learner->prompts[0] = piece_replace(learner->pool, learner->prompts[0], learner->epilogue, "");
}

static const char *generalize(struct learner *learner, const char *text)
{
    for (size_t i = 0; i < PROBE_CALLS_MAX; i++)
        text = piece_replace(learner->pool, text, call_ids[i], MARKER_SKIP);
    if (!(learner->guesses & GUESS_NUMBERED))
        return text;
    struct buf out = {0};
    for (const char *at = text; *at; at++) {
        bool lone = *at >= '0' && *at <= '0' + PROBE_CALLS_MAX && !isalnum((unsigned char)at[1]) &&
                    (at == text || !isalnum((unsigned char)at[-1]));
        buf_add(&out, lone ? MARKER_SKIP : at, 1);
    }
    learner->pool->failed |= out.failed;
    text = piece_format(learner->pool, "%s", buf_text(&out));
    buf_free(&out);
    return text;
}

const char *probe_past_empty_answer(struct learner *learner, const char *turn)
{
    const struct reasoning_format *format = &learner->syntax->reasoning;
    const char *opened = piece_without(turn, format->answer_open);
    const char *closed = piece_without(opened, format->answer_close);
    return opened == turn || closed == opened
               ? turn
               : piece_trim_start(piece_without(closed, format->next_message));
}

const char *probe_calls(struct learner *learner, const struct probe *probe)
{
    const char *turn = probe_turn(learner, probe_render(learner, probe, CUE_NONE));
    return generalize(learner, probe_past_empty_answer(learner, turn));
}
