/* Where a request's body names its model. The body is passed on as it came, so it is searched, not
 * parsed and printed: that would round its large integers, and cost as much as its images. */
#ifndef SERVER_PROXY_MODEL_FIELD_H
#define SERVER_PROXY_MODEL_FIELD_H

#include "admission/catalog/catalog.h"
#include "base/buf.h"

struct model_field {
    char model[MODEL_ID_BYTES];
    bool stream;
    bool is_form;
    size_t start_bytes, end_bytes; /* of the name in the body, with its quotes */
};

/* Reads a JSON object or a multipart form. False if it is neither, or names no model. */
bool model_field_find(const struct buf *body, struct model_field *out);
/* Puts `name` in the model's place. `body` fails if memory runs out. */
void model_field_replace(struct buf *body, const struct model_field *field, const char *name);

#endif
