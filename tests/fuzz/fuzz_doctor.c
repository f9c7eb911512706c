/* The input is at once the hardware gate's record, amdgpu's lockup_timeout and the list of mounts.
 * A verdict needs its evidence, and no file adds a line or an escape to the report. */
#include <stdlib.h>
#include <string.h>

#include "ctl/doctor/checkup.h"
#include "tests/fuzz/scratch_folder.h"
#include "tests/support/fake_files.h"

#define GPU_FOLDER "sys/bus/pci/devices/0000:c5:00.0"
#define LIBLLAMA_VERSION "0.7.0"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static char input_path[PATH_MAX];
static const struct config config = {
    .probe_root = scratch_folder,
    .state_dir = scratch_folder,
    .backend = "auto",
    .gpu = "",
};

static void make_tree(void)
{
    scratch_make();
    source_path(input_path, "%s/input", scratch_folder);
    fake_link(scratch_folder, "validated/vulkan.json", input_path);
    fake_link(scratch_folder, "sys/module/amdgpu/parameters/lockup_timeout", input_path);
    fake_link(scratch_folder, "proc/self/mountinfo", input_path);
    fake_file(scratch_folder, GPU_FOLDER "/mem_info_gtt_total", "0\n");
    fake_link(scratch_folder, "sys/class/drm/card0/device", "../../../../" GPU_FOLDER);
    /* Keeps the user's own record out. */
    if (setenv("XDG_STATE_HOME", scratch_folder, 1) != 0)
        abort();
}

static bool has_finding(const struct checkup *checkup, const char *check, const char *status)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach (finding, checkup->findings)
        if (strcmp(json_get_text(finding, "check"), check) == 0)
            return strcmp(json_get_text(finding, "status"), status) == 0;
    return false;
}

static void check_verdicts(const struct checkup *checkup, const char *text)
{
    cJSON *record = cJSON_Parse(text);
    const char *validated = json_get_text(json_get(record, "versions"), "libllama");
    if (has_finding(checkup, "validated", "ok") && strcmp(validated, LIBLLAMA_VERSION) != 0)
        abort();
    cJSON_Delete(record);
    if (has_finding(checkup, "job_timeout", "problem") && !strpbrk(text, "123456789abcdefABCDEF"))
        abort();
    if (has_finding(checkup, "lxc", "note") && !strstr(text, "fuse.lxcfs"))
        abort();
}

static void check_messages(const struct checkup *checkup)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach (finding, checkup->findings)
        for (const char *at = json_get_text(finding, "message"); *at; at++)
            if ((unsigned char)*at < ' ')
                abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!*input_path)
        make_tree();
    sandbox_write(input_path, data, size_bytes);
    struct checkup checkup = {
        .config = &config,
        .readings = READINGS_NONE,
        .device = {.backend = ENGINE_BACKEND_VULKAN, .runtime = "libllama " LIBLLAMA_VERSION},
        .versions = cJSON_CreateObject(),
        .findings = cJSON_CreateArray(),
    };
    checkup.readings.apu = true;
    check_memory(&checkup);
    check_kernel(&checkup);
    check_validated(&checkup);

    char *text = strndup((const char *)data, size_bytes);
    check_verdicts(&checkup, text);
    check_messages(&checkup);
    free(text);
    cJSON_Delete(checkup.versions);
    cJSON_Delete(checkup.findings);
    return 0;
}
