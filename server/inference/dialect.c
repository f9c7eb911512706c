#include "server/inference/dialect.h"

int dialect_parse(const struct dialect *dialect, const cJSON *body, struct inference *out,
                  struct fault *fault)
{
    inference_init(out, body);
    struct fields root = fields_root(body, fault);
    out->model = field_name(&root, "model");
    dialect->parse(&root, out);
    if (json_take_failure())
        return fault_no_memory(fault);
    return fields_ok(&root) ? 0 : -1;
}
