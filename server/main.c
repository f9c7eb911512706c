/* roomd: starts each part in order, serves, and stops them in reverse. */
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/log.h"
#include "base/log_queue.h"
#include "base/version.h"
#include "server/api/routes.h"
#include "server/lifecycle.h"
#include "systemd/service.h"

static int fail(const struct fault *fault, int exit_code)
{
    log_error("%s", fault->message);
    return fault->kind == FAULT_NO_MEMORY ? EX_OSERR : exit_code;
}

static void tune_process(void)
{
    /* glibc would keep an arena for each of many threads, and would stop giving big blocks back
     * to the system after the first one was freed. */
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    /* A request takes several descriptors, and nothing here uses select(). */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MAX(files.rlim_cur, MIN(files.rlim_max, 65536));
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* until there is something to reload */
}

/* What the settings' own reader cannot know: the key file, and how many listeners there may be. */
static int check_access(const struct config *config, struct fault *fault)
{
    struct access *access = access_create(config, fault);
    int result = access ? listeners_check(config, fault) : -1;
    access_free(access);
    return result;
}

static int find_device(const struct config *config, struct engine_device *out, struct fault *fault)
{
    enum engine_backend backend = ENGINE_BACKEND_AUTO;
    for (enum engine_backend each = 0; each < ENGINE_BACKEND_COUNT; each++) {
        if (strcmp(config->backend, engine_backend_name(each)) == 0)
            backend = each;
    }
    if (engine_locate(config->engine_program[0] ? config->engine_program : NULL, fault) < 0 ||
        engine_probe(backend, config->gpu, config->probe_root, out, fault) < 0)
        return -1;
    log_info("models run on %s (%s%s%s): %s", engine_backend_name(out->backend), out->name,
             out->pci[0] ? " at " : "", out->pci, out->reason);
    return 0;
}

static int serve(struct origin *origin, struct config *config, struct fault *fault)
{
    struct engine_device *device = &origin->device;
    struct listeners *listeners = &origin->listeners;
    struct server server = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct http *http = NULL;
    int signal_fd = lifecycle_catch_signals(fault);
    if (signal_fd < 0)
        return -1;
    server.admission = admission_start(config, device, fault);
    struct setup *setup = server.admission ? setup_create(config, device, fault) : NULL;
    if (setup) {
        server_install(&server, setup);
        http = http_start(server_site(&server, API_ROUTES), listeners, fault);
    }
    int result = -1;
    if (http) {
        for (size_t i = 0; i < listeners->count; i++)
            log_info("listening on http://%s", listeners->items[i].name);
        result = lifecycle_run(&server, origin, http, signal_fd, fault);
    }
    http_stop(http);
    admission_stop(server.admission);
    setup_unref(server.setup);
    close(signal_fd);
    return result;
}

static int run(int argc, char **argv, struct config *config)
{
    struct fault fault;
    struct origin origin = {.argc = argc, .argv = argv};
    tune_process();
    if (log_queue_start(&fault) < 0)
        return fail(&fault, EX_OSERR);
    if (listeners_open(config, &origin.listeners, &fault) < 0)
        return fail(&fault, fault.kind == FAULT_INVALID ? EX_CONFIG : EX_OSERR);
    int exit_code = EX_OK;
    if (find_device(config, &origin.device, &fault) < 0)
        exit_code = fail(&fault, EX_UNAVAILABLE);
    else if (serve(&origin, config, &fault) < 0)
        exit_code = fail(&fault, fault.kind == FAULT_INVALID ? EX_CONFIG : EX_OSERR);
    else
        log_info("stopped");
    listeners_close(&origin.listeners);
    return exit_code;
}

int main(int argc, char **argv)
{
    engine_run_if_keeper(argv);
    json_init();
    service_log_to_journal();
    struct fault fault;
    enum config_action action = CONFIG_RUN;
    struct config *config = config_load(argc, argv, &action, &fault);
    if (!config)
        return fail(&fault, EX_CONFIG);
    log_set_level_by_name(config->log_level);
    int exit_code = EX_OK;
    if (action == CONFIG_HELP)
        config_print_help(stdout);
    else if (action == CONFIG_VERSION)
        puts("roomd " ROOMD_VERSION);
    else if (check_access(config, &fault) < 0)
        exit_code = fail(&fault, EX_CONFIG);
    else if (action == CONFIG_CHECK)
        puts("the settings are valid");
    else
        exit_code = run(argc, argv, config);
    config_unref(config);
    log_queue_flush();
    return exit_code;
}
