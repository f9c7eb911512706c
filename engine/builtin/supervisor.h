/* The engine that is a roomd-engine. Its supervising thread starts the process, holds it to its
 * deadlines, and reports. */
#ifndef ENGINE_BUILTIN_SUPERVISOR_H
#define ENGINE_BUILTIN_SUPERVISOR_H

#include "engine/process/engine_ops.h"

extern const struct engine_ops BUILTIN_ENGINE;

#endif
