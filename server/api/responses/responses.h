/* OpenAI's Responses API, without stored state. */
#ifndef SERVER_API_RESPONSES_RESPONSES_H
#define SERVER_API_RESPONSES_RESPONSES_H

#include "server/inference/dialect.h"

extern const struct dialect RESPONSES;

/* The plain envelope, with this API's field names. */
problem_envelope responses_envelope;

void responses_parse(const struct fields *body, struct inference *request);

/* ---- The answer's objects ---- */

enum item_type {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_FUNCTION_CALL,
    ITEM_CUSTOM_CALL
};

enum item_status {
    STATUS_IN_PROGRESS,
    STATUS_COMPLETED,
    STATUS_INCOMPLETE,
    STATUS_FAILED, /* only of a whole response */
};

/* A segment, as an output item. */
struct item {
    const struct segment *segment;
    enum item_type type;
    const struct offered_tool *tool; /* NULL unless it calls one that was offered */
    char id[48];
};

struct item responses_item(const struct answer *answer, const struct segment *segment);
/* One that is in progress has no content yet. */
cJSON *responses_describe_item(const struct item *item, enum item_status status);
/* The one content part of a message or of reasoning. */
cJSON *responses_describe_part(const struct item *item, const char *text);
/* Its text, arguments or custom input, as a JSON string. */
cJSON *responses_item_text(const struct item *item);

/* Adds the settings that the answer was made with. */
void responses_echo_request(cJSON *response, const struct inference *request);

/* How a finished answer, and so its last item, ended. */
enum item_status responses_final_status(const struct answer *answer);
/* `problem` is for STATUS_FAILED, and otherwise NULL. */
cJSON *responses_describe(const struct answer *answer, enum item_status status,
                          const struct problem *problem);

#endif
