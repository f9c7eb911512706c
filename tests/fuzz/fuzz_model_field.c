/* Any body: a model's name that is found can be replaced, and is then found in its place. */
#include <stdlib.h>
#include <string.h>

#include "server/proxy/model_field.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf body = {0};
    struct model_field field;
    buf_add(&body, data, size_bytes);
    if (model_field_find(&body, &field)) {
        model_field_replace(&body, &field, "another name");
        /* A form's boundary may be part of the new name. */
        if (!field.is_form &&
            (!model_field_find(&body, &field) || strcmp(field.model, "another name") != 0))
            abort();
    }
    buf_free(&body);
    return 0;
}
