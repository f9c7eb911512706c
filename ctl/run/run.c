/* roomctl run: a command under a lease. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "ctl/cli/command.h"
#include "ctl/run/command_process.h"
#include "ctl/run/lease.h"

enum {
    TTL_DEFAULT_MS = 30000,
    TTL_MIN_MS = 1000,
};

enum {
    OPTION_DEVICE = OPTION_FIRST_OWN,
    OPTION_HOST,
    OPTION_WAIT,
    OPTION_TTL,
    OPTION_NAME,
};

static const struct option options[] = {
    {"device", required_argument, NULL, OPTION_DEVICE},
    {"host", required_argument, NULL, OPTION_HOST},
    {"wait", required_argument, NULL, OPTION_WAIT},
    {"ttl", required_argument, NULL, OPTION_TTL},
    {"name", required_argument, NULL, OPTION_NAME},
    COMMON_OPTIONS,
};

static const char help[] =
    "usage: roomctl run [--device SIZE] [--host SIZE] [FLAGS] -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Reserves memory, runs the command, prints its peak and passes on its exit code.\n"
    "Exits 75 if there is no room, and 69 if the daemon cannot be used.\n"
    "\n"
    "  --device SIZE        GPU memory to reserve, such as 20GiB\n"
    "  --host SIZE          other memory to reserve\n"
    "  --wait TIME          how long to wait for room, such as 10m (default: 0)\n"
    "  --name NAME          what the daemon calls the lease (default: the command's name)\n"
    "  --ttl TIME           how long the lease outlives a killed roomctl (default: 30s)\n";

static int parse_ttl(const char *text, int64_t *out_ms, struct fault *fault)
{
    if (duration_parse(text, out_ms, fault) < 0)
        return -1;
    if (*out_ms < TTL_MIN_MS || *out_ms > LEASE_TTL_MAX_S * INT64_C(1000))
        return fault_set(fault, FAULT_INVALID, "'%s' is not between 1s and 7d", text);
    return 0;
}

static int set_option(int option, const char *value, struct lease *lease, int64_t *wait_ms,
                      struct fault *fault)
{
    switch (option) {
    case OPTION_DEVICE:
        return size_parse(value, &lease->need.device_bytes, fault);
    case OPTION_HOST:
        return size_parse(value, &lease->need.host_bytes, fault);
    case OPTION_WAIT:
        return duration_parse(value, wait_ms, fault);
    case OPTION_TTL:
        return parse_ttl(value, &lease->ttl_ms, fault);
    default:
        COPY_TEXT(lease->name, value);
        if (strlen(value) >= sizeof lease->name)
            return fault_set(fault, FAULT_INVALID, "a name has at most %zu bytes",
                             sizeof lease->name - 1);
        return 0;
    }
}

static void warn_of_excess(const char *kind, int64_t peak_bytes, int64_t leased_bytes, bool *warned)
{
    if (*warned || peak_bytes <= leased_bytes)
        return;
    *warned = true;
    ctl_say("the command has taken %s of %s memory, more than the %s that --%s reserves",
            size_format(peak_bytes).text, kind, size_format(leased_bytes).text, kind);
}

static int supervise(struct lease *lease, char *const *argv)
{
    struct command_process job;
    if (!command_process_start(&job, argv)) {
        lease_release(lease);
        return job.exit_code;
    }
    lease_keep(lease);
    /* Every command has some host memory: leaving out --host is not worth a warning. */
    bool warned_of_host = !lease->need.host_bytes;
    bool warned_of_device = false;
    while (command_process_watch(&job)) {
        lease_report(lease, job.now.held);
        warn_of_excess("device", job.peak.device_bytes, lease->need.device_bytes,
                       &warned_of_device);
        warn_of_excess("host", job.peak.host_bytes, lease->need.host_bytes, &warned_of_host);
    }
    lease_release(lease);
    if (command_process_count(&job))
        ctl_say("%zu of the command's processes run on, without a lease",
                command_process_count(&job));
    ctl_say("peak: %s device of %s leased, %s host of %s leased",
            size_format(job.peak.device_bytes).text, size_format(lease->need.device_bytes).text,
            size_format(job.peak.host_bytes).text, size_format(lease->need.host_bytes).text);
    return job.exit_code;
}

/* What the flags leave unset comes from the environment. */
static int run(struct http_client_settings *settings, int argc, char **argv)
{
    struct lease lease = {.ttl_ms = TTL_DEFAULT_MS};
    int64_t wait_ms = 0;
    struct fault fault;
    for (int option; (option = command_next_option(settings, argc, argv, options)) != OPTION_END;) {
        if (option == OPTION_HELP)
            return command_print_help(help);
        if (option == OPTION_INVALID)
            return CTL_EXIT_USAGE;
        if (set_option(option, optarg, &lease, &wait_ms, &fault) < 0) {
            ctl_say("--%s: %s", options[option - OPTION_FIRST_OWN].name, fault.message);
            return CTL_EXIT_USAGE;
        }
    }
    char *const *command = argv + optind;
    if (!command[0] || !(lease.need.device_bytes || lease.need.host_bytes)) {
        ctl_say("run needs a size and a command, as in: "
                "roomctl run --device 20GiB --host 2GiB -- python train.py");
        return CTL_EXIT_USAGE;
    }
    if (!lease.name[0])
        COPY_TEXT(lease.name, basename(command[0])[0] ? basename(command[0]) : "command");
    text_flatten(lease.name);

    struct http_client *client = command_open_client(*settings, &fault);
    if (!client) {
        ctl_say("%s", fault.message);
        return CTL_EXIT_USAGE;
    }
    lease.client = client;
    int code = lease_take(&lease, wait_ms);
    if (!code)
        code = supervise(&lease, command);
    http_client_close(client);
    return code;
}

const struct command run_command = {"run", "run a command under a memory lease", run};
