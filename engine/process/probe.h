/* Choosing a backend, by trying each in a process of its own. */
#ifndef ENGINE_PROCESS_PROBE_H
#define ENGINE_PROCESS_PROBE_H

#include "engine/interface/device.h"

/* Where GPUs are looked for, and how long a trial may make no progress. */
struct probe_setup {
    const char *pci_folder;
    int64_t trial_timeout_ms;
    const struct hip_hazard *hip_hazard; /* or NULL */
    enum engine_if_full if_full;
};

extern const struct probe_setup probe_defaults;

/* One backend's trial. Its fault says why the backend cannot be used, and is FAULT_NO_ROOM only
 * if it was the GPU's memory that ran out. */
int probe_try(const struct probe_setup *setup, enum engine_backend backend, const char *pci,
              struct engine_device *out, struct fault *fault);

/* As engine_probe. */
int probe_choose(const struct probe_setup *setup, enum engine_backend backend, const char *pci,
                 struct engine_device *out, struct fault *fault);

#endif
