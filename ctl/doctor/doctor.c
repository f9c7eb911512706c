/* roomctl doctor: is this host set up well? It needs no daemon. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/value.h"
#include "ctl/cli/command.h"
#include "ctl/doctor/checkup.h"

enum {
    OPTION_JSON = OPTION_FIRST_OWN,
    OPTION_PROBE_ROOT,
    OPTION_CONFIG,
    OPTION_USER,
};

#define SERVICE_CONFIG "/etc/roomd/roomd.conf"
#define SERVICE_USER "roomd"

static const struct option options[] = {
    {"json", no_argument, NULL, OPTION_JSON},
    {"probe-root", required_argument, NULL, OPTION_PROBE_ROOT},
    {"config", required_argument, NULL, OPTION_CONFIG},
    {"user", required_argument, NULL, OPTION_USER},
    COMMON_OPTIONS,
};

static const char help[] =
    "usage: roomctl doctor [--json] [--probe-root DIR] [--config FILE] [--user NAME]\n"
    "\n"
    "Checks the GPU, the kernel's limits, ROCm and the model folders, and prints the\n"
    "fix for each problem. "
    "It needs no daemon. Exits 1 if it finds a problem.\n"
    "\n"
    "  --json               print the findings as JSON\n"
    "  --probe-root DIR     look for proc/, sys/ and dev/ under this folder\n"
    "  --config FILE        check with the daemon's settings; by default, the service's\n"
    "  --user NAME          the account that must be able to read the models\n";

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

/* As the service reads it: `~`, its state and the default models folder are in its own home. */
static struct config *load_service_config(const struct passwd *account, char *probe_root,
                                          struct fault *fault)
{
    struct buf root = {0};
    const char *own_home = getenv("HOME");
    if (probe_root && value_resolve_path(probe_root, NULL, &root, fault) < 0)
        return NULL;
    struct config *config = NULL;
    if (chdir(account->pw_dir) < 0 || setenv("HOME", account->pw_dir, true) < 0 ||
        setenv("STATE_DIRECTORY", account->pw_dir, true) < 0)
        fault_set(fault, FAULT_SYSTEM, "cannot enter the service's folder %s: %m", account->pw_dir);
    else
        config = load_config(SERVICE_CONFIG, root.data, fault);
    setenv("HOME", own_home ? own_home : "/", true);
    buf_free(&root);
    return config;
}

static bool means_service(const char *file, const char *user)
{
    return (!file || strcmp(file, SERVICE_CONFIG) == 0) &&
           (!user || strcmp(user, SERVICE_USER) == 0) && access(SERVICE_CONFIG, F_OK) == 0 &&
           getpwnam(SERVICE_USER);
}

static int examine(struct checkup checkup, bool as_json)
{
    cJSON *report = cJSON_CreateObject();
    checkup.findings = cJSON_AddArrayToObject(report, "findings");
    checkup.versions = cJSON_AddObjectToObject(report, "versions");
    checkup_survey(&checkup);
    check_memory(&checkup);
    check_kernel(&checkup);
    check_runtime(&checkup);
    check_validated(&checkup);
    check_models(&checkup);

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

static int examine_host(char *file, char *probe_root, const char *user, bool as_json)
{
    struct checkup checkup = {.for_service = means_service(file, user)};
    user = checkup.for_service ? SERVICE_USER : user;
    checkup.account = user ? getpwnam(user) : getpwuid(geteuid());
    if (user && !checkup.account) {
        ctl_say("--user: there is no user '%s'", user);
        return CTL_EXIT_USAGE;
    }
    struct fault fault;
    struct config *config = checkup.for_service
                                ? load_service_config(checkup.account, probe_root, &fault)
                                : load_config(file, probe_root, &fault);
    if (!config) {
        ctl_say("%s", fault.message);
        return CTL_EXIT_USAGE;
    }
    checkup.config = config;
    int code = examine(checkup, as_json);
    config_unref(config);
    return code;
}

static int doctor(struct http_client_settings *settings, int argc, char **argv)
{
    bool as_json = false;
    char *file = NULL;
    char *probe_root = NULL;
    const char *user = NULL;
    for (int option; (option = command_next_option(settings, argc, argv, options)) != OPTION_END;) {
        if (option == OPTION_JSON)
            as_json = true;
        else if (option == OPTION_PROBE_ROOT)
            probe_root = optarg;
        else if (option == OPTION_CONFIG)
            file = optarg;
        else if (option == OPTION_USER)
            user = optarg;
        else
            return option == OPTION_HELP ? command_print_help(help) : CTL_EXIT_USAGE;
    }
    if (optind < argc) {
        ctl_say("doctor takes flags only, not '%s'", argv[optind]);
        return CTL_EXIT_USAGE;
    }
    return examine_host(file, probe_root, user, as_json);
}

const struct command doctor_command = {"doctor", "check the GPU, the kernel's limits and ROCm",
                                       doctor};
