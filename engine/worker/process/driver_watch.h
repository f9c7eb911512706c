/* Tells when the GPU's kernel driver refuses memory. The runtimes above it often do not: HIP then
 * says that it has no code for the GPU or finds no GPU, RADV loses the device, and either may crash
 * without a word. */
#ifndef ENGINE_WORKER_PROCESS_DRIVER_WATCH_H
#define ENGINE_WORKER_PROCESS_DRIVER_WATCH_H

/* From now on, each refusal by KFD or DRM puts LOG_CLUE_DRIVER_REFUSED on stderr. Call it before
 * the runtime is loaded. */
void driver_watch_start(void);

#endif
