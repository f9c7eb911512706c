/* The sampling parameters, as sampling.def lists them. */
#ifndef BASE_SAMPLING_H
#define BASE_SAMPLING_H

#include <stdbool.h>
#include <stddef.h>

/* NAN is unset. A request's value wins over its name's settings, those over the GGUF's, and those
 * over the usual one. It holds no pointers, so it is copied and sent as it is. */
struct sampling {
#define PARAMETER(name, ...) double name;
#include "base/sampling.def"
};

#define SAMPLING_USUAL_DRY_BASE 1.75

enum sampling_kind {
    SAMPLING_REAL,
    SAMPLING_WHOLE,
};

struct sampling_parameter {
    const char *name;
    size_t offset;
    enum sampling_kind kind;
    double least, most;
    double usual;
    const char *gguf_key;    /* after "general.sampling.", or NULL */
    const char *synonyms[2]; /* other APIs' names for it in a request; its own name wins */
    /* false, "" and [] mean unset. A row that was once UNSUPPORTED needs it, since that took them.
     */
    bool takes_blank;
    /* A request's list `samplers` that has none of these names sets it to `off`. */
    const char *sampler[2];
    double off;
};

extern const struct sampling_parameter sampling_parameters[];
extern const size_t sampling_parameter_count;

double *sampling_field(struct sampling *sampling, const struct sampling_parameter *parameter);

struct sampling sampling_unset(void);
/* Fills the unset fields of *sampling. */
void sampling_fill(struct sampling *sampling, const struct sampling *defaults);

#endif
