#include "base/sampling.h"

#include <math.h>
#include <stdint.h>

#include "base/util.h"

const struct sampling_parameter sampling_parameters[] = {
#define PARAMETER(name, kind, least, most, stage, help, ...)                                       \
    {#name, offsetof(struct sampling, name), SAMPLING_##kind, least, most, __VA_ARGS__},
#include "base/sampling.def"
};

const size_t sampling_parameter_count = COUNT_OF(sampling_parameters);

double *sampling_field(struct sampling *sampling, const struct sampling_parameter *parameter)
{
    return (double *)(void *)((char *)sampling + parameter->offset);
}

struct sampling sampling_unset(void)
{
    return (struct sampling){
#define PARAMETER(name, ...) .name = NAN,
#include "base/sampling.def"
    };
}

void sampling_fill(struct sampling *sampling, const struct sampling *defaults)
{
    struct sampling given = *defaults;
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        double *field = sampling_field(sampling, &sampling_parameters[i]);
        if (isnan(*field))
            *field = *sampling_field(&given, &sampling_parameters[i]);
    }
}
