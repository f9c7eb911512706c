#include "engine/protocol/job.h"

#include <math.h>

double engine_unit_scale(const float *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return squares > 0 ? 1 / sqrt(squares) : 0;
}
