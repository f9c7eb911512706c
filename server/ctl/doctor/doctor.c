/* roomctl doctor: is this host set up well? It needs no daemon. */
#include <stdlib.h>
#include <string.h>

#include "server/ctl/command.h"
#include "server/ctl/doctor/checkup.h"

enum {
    OPTION_JSON = OPTION_FIRST_OWN,
    OPTION_PROBE_ROOT,
    OPTION_CONFIG,
};

static const struct option options[] = {
    {"json", no_argument, NULL, OPTION_JSON},
    {"probe-root", required_argument, NULL, OPTION_PROBE_ROOT},
    {"config", required_argument, NULL, OPTION_CONFIG},
    COMMON_OPTIONS,
};

static const char help[] =
    "usage: roomctl doctor [--json] [--probe-root DIR] [--config FILE]\n"
    "\n"
    "Checks the GPU, the kernel's limits and ROCm, and prints the fix for each problem.\n"
    "It needs no daemon. Exits 1 if it finds a problem.\n"
    "\n"
    "  --json               print the findings as JSON\n"
    "  --probe-root DIR     look for proc/, sys/ and dev/ under this folder\n"
    "  --config FILE        check with the daemon's settings\n";

/* The settings' own loader reads both flags, so they mean what they mean to the daemon. */
static struct config *load_config(char *file, char *probe_root, struct fault *fault)
{
    char *argv[] = {"roomctl", NULL, NULL, NULL, NULL, NULL};
    int argc = 1;
    if (file) {
        argv[argc++] = "--config";
        argv[argc++] = file;
    }
    if (probe_root) {
        argv[argc++] = "--probe-root";
        argv[argc++] = probe_root;
    }
    enum config_action action;
    return config_load(argc, argv, &action, fault);
}

static int examine(const struct config *config, bool as_json)
{
    cJSON *report = cJSON_CreateObject();
    struct checkup checkup = {.config = config,
                              .findings = cJSON_AddArrayToObject(report, "findings")};
    check_kernel(&checkup);
    check_runtime(&checkup);

    struct buf text = {0};
    if (as_json) {
        cJSON_AddBoolToObject(report, "ok", !checkup.problem_count);
        json_print(report, &text);
        buf_putc(&text, '\n');
    } else {
        checkup_print(&checkup, &text);
        cJSON_Delete(report);
    }
    bool passed = !checkup.problem_count && !text.failed;
    if (text.failed)
        ctl_say("out of memory");
    else
        fputs(text.data, stdout);
    buf_free(&text);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int doctor(struct client_settings *settings, int argc, char **argv)
{
    bool as_json = false;
    char *file = NULL;
    char *probe_root = NULL;
    for (int option; (option = command_next_option(settings, argc, argv, options)) != OPTION_END;) {
        if (option == OPTION_JSON)
            as_json = true;
        else if (option == OPTION_PROBE_ROOT)
            probe_root = optarg;
        else if (option == OPTION_CONFIG)
            file = optarg;
        else
            return option == OPTION_HELP ? command_print_help(help) : CTL_EXIT_USAGE;
    }
    if (optind < argc) {
        ctl_say("doctor takes flags only, not '%s'", argv[optind]);
        return CTL_EXIT_USAGE;
    }
    struct fault fault;
    struct config *config = load_config(file, probe_root, &fault);
    if (!config) {
        ctl_say("%s", fault.message);
        return CTL_EXIT_USAGE;
    }
    int code = examine(config, as_json);
    config_unref(config);
    return code;
}

const struct command doctor_command = {"doctor", "check the GPU, the kernel's limits and ROCm",
                                       doctor};
