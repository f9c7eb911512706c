/* The pictures, sounds and files in a conversation. Each stands in its message's text as a mark,
 * which passes through the chat template like any text.
 *
 * One that the model cannot take is refused only in the newest user message. Anywhere else it
 * becomes a note, because a client sends its history again with every turn, and a refusal would end
 * its session for good. */
#ifndef SERVER_INFERENCE_ATTACHMENTS_H
#define SERVER_INFERENCE_ATTACHMENTS_H

#include "admission/catalog/catalog.h"
#include "base/arena.h"
#include "server/inference/fields.h"

/* Zero-initialise it. It borrows from the parsed body. */
struct attachments {
    struct attachment **items;
    size_t count;
    char stem[24]; /* of the marks; random, so that no client's text has it */
    struct arena arena;
};

/* Whether a part of this type, in any API, is one. */
bool attachments_has_type(const char *type);

/* Takes a part that is not text, or a string that is a picture's base64, and returns its mark, or
 * "" after a failure. The caller sets the mark apart from the text around it with `gap_bytes`
 * newlines.
 */
const char *attachments_add(struct attachments *attachments, const struct fields *part,
                            size_t gap_bytes);

/* Decodes those that a model with these modalities can take, and turns the others into notes in
 * `messages`. FAULT_INVALID names the part that is refused. */
int attachments_settle(struct attachments *attachments, cJSON *messages, const char *model,
                       unsigned modalities, struct fault *fault);

/* Gives a rendered prompt the media whose marks are in its text. They live as long as this. */
int attachments_place(struct attachments *attachments, struct engine_prompt *prompt,
                      struct fault *fault);

void attachments_free(struct attachments *attachments);

#endif
