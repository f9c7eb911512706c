/* roomd-engine: runs one model for roomd, and reports on the GPU for people. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "base/version.h"
#include "engine/process/probe.h"
#include "engine/process/spawn.h"
#include "engine/worker/check/check_ops.h"
#include "engine/worker/kv/folder_watch.h"
#include "engine/worker/kv/state_dir.h"
#include "engine/worker/llama/log.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/process/prepare.h"
#include "engine/worker/process/sandbox.h"
#include "engine/worker/rocm/rocm.h"
#include "engine/worker/roles.h"

enum {
    EXIT_USAGE = 2
};

static const char usage[] =
    "Usage: roomd-engine OPTION\n"
    "roomd starts this program for each model. By hand, it reports on the GPU.\n"
    "\n"
    "  --probe     try each backend, and say which one backend = auto takes and why\n"
    "  --doctor    the GPU checks of `roomctl doctor`\n"
    "  --check-ops BACKEND [ADDRESS]\n"
    "              compare a backend's operations with the CPU's\n"
    "  --version   print the version\n"
    "  --help      print this text\n";

static void tell_cut_off(void)
{
    channel_signal(CONTROL_CUT_OFF);
}

static int run_model(const struct control_message *order, struct fault *fault)
{
    const struct engine_options *options = &order->options;
    bool serves = order->kind == CONTROL_OPEN;
    int own_fd = serves && options->saving.state_dir ? state_dir_claim(&options->saving) : -1;
    int entered = sandbox_enter(options, own_fd, fault);
    if (entered < 0 || (entered && own_fd >= 0 &&
                        folder_watch_start(&options->saving, own_fd, tell_cut_off, fault) < 0))
        return -1;
    return serves ? role_serve(options, order->context, fault) : role_vocabulary(options, fault);
}

static _Noreturn void work_for_daemon(void)
{
    process_prepare();
    runtime_log_start();
    channel_send(&(struct control_message){.kind = CONTROL_HELLO, .version = ROOMD_BUILD});
    struct control_message order;
    channel_receive(CLOCK_NEVER, &order);
    channel_keep();

    struct fault fault;
    int result = 0;
    if (order.kind == CONTROL_OPEN && order.options.lend_address)
        result = role_lend(&order.options, &fault);
    else if (order.kind == CONTROL_OPEN || order.kind == CONTROL_OPEN_VOCABULARY)
        result = run_model(&order, &fault);
    else if (order.kind == CONTROL_TRY)
        result = role_trial(&order.options, &fault);
    else if (order.kind == CONTROL_GPU_MEMORY)
        result = role_gpu_memory(&order.options, &fault);
    if (result == 0)
        _exit(EXIT_SUCCESS);
    /* However small the allocation, it has cost the whole model. */
    if (fault.kind == FAULT_NO_MEMORY)
        fault_set(&fault, FAULT_NO_ROOM, "the engine ran out of memory");
    channel_fail(&fault);
}

static void print_trial(enum engine_backend backend)
{
    struct engine_device device;
    struct fault fault;
    printf("  %-7s ", engine_backend_name(backend));
    (void)fflush(stdout);
    if (probe_try(&probe_defaults, backend, "", &device, &fault) < 0) {
        printf("unusable: %s\n", fault.message);
        return;
    }
    printf("works on %s", device.name);
    if (*device.architecture)
        printf(" (%s)", device.architecture);
    if (*device.pci)
        printf(" at %s", device.pci);
    if (device.memory.free_bytes >= 0)
        printf(", %s free of %s", size_format(device.memory.free_bytes).text,
               size_format(device.memory.total_bytes).text);
    printf("\n");
}

static int print_probe(const char *own_name)
{
    struct engine_device device;
    struct fault fault;
    /* Under a private loader, /proc/self/exe is the loader. */
    if (spawn_locate_beside(strchr(own_name, '/') ? own_name : "/proc/self/exe", &fault) < 0) {
        log_error("%s", fault.message);
        return EXIT_FAILURE;
    }
    printf("ggml backends:\n");
    for (int backend = ENGINE_BACKEND_AUTO + 1; backend < ENGINE_BACKEND_COUNT; backend++)
        print_trial((enum engine_backend)backend);
    int result = engine_probe(ENGINE_BACKEND_AUTO, "", "", probe_defaults.trial_timeout_ms,
                              ENGINE_IF_FULL_WAIT, &device, &fault);
    if (result < 0)
        printf("\nbackend = auto fails: %s\n\n", fault.message);
    else
        printf("\nbackend = auto takes %s: %s\nruntime: %s\n\n",
               engine_backend_name(device.backend), device.reason, device.runtime);
    /* Last, because ROCm runs in this process: a crash in it loses nothing above. */
    (void)fflush(stdout);
    rocm_print_report(stdout);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct stat control;
    if (argc == 1 && fstat(CONTROL_FD, &control) == 0 && S_ISSOCK(control.st_mode))
        work_for_daemon();
    if ((argc == 3 || argc == 4) && !strcmp(argv[1], "--check-ops"))
        check_ops_main(argv[2], argc == 4 ? argv[3] : "");
    const char *option = argc == 2 ? argv[1] : "";
    if (!strcmp(option, "--probe"))
        return print_probe(argv[0]);
    if (!strcmp(option, "--doctor"))
        return rocm_doctor_main();
    if (!strcmp(option, "--version"))
        return puts("roomd-engine " ROOMD_VERSION) < 0;
    bool asked = !strcmp(option, "--help");
    (void)fputs(usage, asked ? stdout : stderr);
    return asked ? EXIT_SUCCESS : EXIT_USAGE;
}
