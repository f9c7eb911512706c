/* The daemon's side of its engines: probing the device, running an engine, and giving it work.
 * An engine is a roomd-engine, which takes jobs, or an external one, which takes calls.
 * Other folders include only this header. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "engine/interface/call.h"
#include "engine/interface/device.h"
#include "engine/interface/launch.h"
#include "engine/interface/stream.h"

#endif
