/* The one internal request, and the parts of reading it that the dialects share. It borrows from
 * the parsed body. Failures go to the `fields` that a call is given. */
#ifndef SERVER_INFERENCE_REQUEST_H
#define SERVER_INFERENCE_REQUEST_H

#include "base/arena.h"
#include "engine/engine.h"
#include "server/chat/template/conversation.h"
#include "server/inference/attachments.h"
#include "server/inference/fields.h"
#include "server/inference/ignored.h"

struct inference {
    const cJSON *body;
    const char *model; /* "" until one is found for a request that names none */
    bool stream;
    bool shows_progress; /* a stream tells how much of the prompt has been read */
    bool stream_usage;   /* a stream ends with the token counts */
    /* With `conversation.messages`, the prompt and its grammar are made once the model is there.
     * Otherwise `job.prompts` holds the prompts. */
    struct conversation conversation;
    struct engine_job job;
    const cJSON *json_schema; /* the field of that name, or NULL */

    /* What profile.c must know to let the request's own values win, and what it has added. */
    bool has_max_tokens, has_truncation;
    bool names_seed;           /* even -1, which asks for a random one */
    bool effort_implied;       /* conversation.reasoning_effort is only the API's default */
    bool asks_to_think;        /* with or without an effort */
    size_t profile_stop_count; /* the last of job.stops, which the client does not know of */

    bool only_renders; /* its answer is the conversation's prompt, so no engine is asked */
    bool shows_prompt; /* its answer has that prompt too, which is therefore kept */

    bool takes_rows;       /* its answer can hold an embedding for each token */
    size_t dimensions;     /* of each embedding; 0 for the model's own */
    int64_t keep_alive_ms; /* as in struct admission_request */
    /* A context that the client would like, and the field that says so. No load depends on it. */
    int32_t wished_context;
    const char *wished_context_field;
    const void *notes; /* what the dialect keeps for its answer, from inference_alloc */

    struct ignored ignored;

    /* What it owns. */
    cJSON *messages, *tools;
    struct attachments attachments;
    struct arena arena;
};

/* A generation of one choice, with everything unset. */
void inference_init(struct inference *request, const cJSON *body);
void inference_free(struct inference *request);

/* Zeroed memory that lives as long as the request, or NULL. */
void *inference_alloc(struct inference *request, const struct fields *fields, size_t count,
                      size_t each_bytes);

/* ---- Building the conversation. A failed allocation is noticed after the dialect's parse. ---- */

/* Appends a message and returns it, for optional members. Borrows both strings. */
cJSON *inference_add_message(struct inference *request, const char *role, const char *content);
/* A NULL `id` gets a fresh one. `arguments` is a string of JSON, a JSON value, or NULL. */
void inference_add_call(cJSON *message, const char *id, const char *name, const cJSON *arguments);
/* Reads description and strict from `tool`, and its schema from the member `schema_name`. */
void inference_add_tool(struct inference *request, const char *name, const struct fields *tool,
                        const char *schema_name);
/* After the tools. Checks that the choice can be met; `name` is for TOOL_CHOICE_NAMED. */
void inference_choose_tool(struct inference *request, const struct fields *root,
                           enum tool_choice choice, const char *name);

/* ---- Reading ---- */

/* Frees `text`, and returns a copy that lives as long as the request. For lack of memory, it
 * returns NULL and fails `fields`. */
const char *inference_keep_text(struct inference *request, const struct fields *fields,
                                struct buf *text);
/* A string, or an array of parts, which are joined by newlines. An image or a file among them
 * becomes the mark of an attachment, and reasoning is skipped. Never NULL; lives as long as the
 * request. */
const char *inference_read_text(struct inference *request, const struct fields *fields,
                                const char *name);
/* A string, a token array, or an array of either, into `job.prompts`. Required. */
void inference_read_prompts(struct inference *request, const struct fields *fields,
                            const char *name);
/* The same. If the string `suffix_name` is there and not empty, each prompt is the text before a
 * gap that the model fills, and that string follows the gap. */
void inference_read_gaps(struct inference *request, const struct fields *fields, const char *name,
                         const char *suffix_name);
/* One prompt, in which strings and token ids may mix. The caller words a refusal. */
bool inference_read_prompt(struct inference *request, const struct fields *fields,
                           const cJSON *item, struct engine_prompt *out);
/* The rows of base/sampling.def, and the other fields that steer a draw, `grammar` too. `fields` is
 * the body, or the object in it where an API keeps them. */
void inference_read_sampling(struct inference *request, const struct fields *fields);
/* If it is there: -1 for no limit, or a count. */
void inference_read_max_tokens(struct inference *request, const struct fields *fields,
                               const char *name);
/* A string or an array of strings. */
void inference_read_stops(struct inference *request, const struct fields *fields, const char *name);

/* Refuses `name` unless it is absent, false, empty or the number `neutral` (NAN for none). */
void inference_refuse_option(const struct fields *fields, const char *name, double neutral);

enum {
    CALL_ID_BYTES = 32
};

/* A fresh id for a tool call. */
void call_id_create(char out[CALL_ID_BYTES]);

#endif
