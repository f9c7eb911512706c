/* What `roomctl doctor` knows so far, and its checks. */
#ifndef CTL_DOCTOR_CHECKUP_H
#define CTL_DOCTOR_CHECKUP_H

#include <pwd.h>

#include "admission/counters/amdgpu.h"
#include "base/json.h"
#include "config/config.h"

enum finding_status {
    FINDING_OK,
    FINDING_NOTE, /* worth knowing; models are served all the same */
    FINDING_PROBLEM,
};

struct checkup {
    const struct config *config;
    const struct passwd *account; /* that runs roomd; NULL if ours has no entry */
    bool for_service;             /* the settings are the system service's */
    struct readings readings;
    struct amdgpu gpu;           /* the chosen one; its address is "" if there is none */
    struct engine_device device; /* what the daemon would choose; its backend is AUTO if it fails */
    struct fault device_fault;   /* why it would fail */
    bool has_engine;
    char rocm_version[48]; /* the HIP runtime's; "" if unknown */
    cJSON *versions;       /* of the libraries that models would run on */
    cJSON *findings;       /* of {check, status, message, fix} */
    size_t problem_count;
};

/* `check` is a stable name for scripts. `fix` may be NULL. */
void checkup_add(struct checkup *checkup, enum finding_status status, const char *check,
                 const char *fix, const char *format, ...) PRINTF_LIKE(5, 6);

/* How much a fault in ROCm matters: little, if the settings choose another backend, or `auto`
 * finds another on the GPU. */
enum finding_status checkup_hip_status(const struct checkup *checkup);

/* Appends the findings as lines for people. */
void checkup_print(const struct checkup *checkup, struct buf *out);

/* Runs first, and fills `readings`, `device` and the fields about it. It adds no finding. */
void checkup_survey(struct checkup *checkup);

void check_memory(struct checkup *checkup);
/* The GPU's driver. It fills `gpu`. */
void check_kernel(struct checkup *checkup);
/* ROCm's and ggml's side, through roomd-engine. */
void check_runtime(struct checkup *checkup);
/* The hardware gate's record. It follows check_runtime, and fills `versions`. */
void check_validated(struct checkup *checkup);
/* The model folders. It runs last, as it may leave the process with other groups. */
void check_models(struct checkup *checkup);

#endif
