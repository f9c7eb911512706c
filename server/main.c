/* roomd: starts each part in order, serves, and stops them in reverse. */
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/log_queue.h"
#include "base/version.h"
#include "server/api/routes.h"
#include "server/inference/model_template.h"
#include "server/lifecycle.h"
#include "server/retrial.h"
#include "systemd/service.h"

enum {
    HTTP_STOP_S = 5
};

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
    /* Under a sanitizer this call is what sets glibc's heap up, which two threads would race on. */
    malloc_trim(0);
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

static int find_device(const struct config *config, struct origin *origin, struct fault *fault)
{
    if (engine_locate(config->engine_program[0] ? config->engine_program : NULL, fault) < 0)
        return -1;
    int result =
        engine_probe(engine_backend_named(config->backend), config->gpu, config->probe_root,
                     config->load_timeout_ms, ENGINE_IF_FULL_WAIT, &origin->device, fault);
    origin->untried = result == ENGINE_PROBE_PUT_OFF;
    if (result >= 0)
        retrial_log_device(&origin->device);
    return result;
}

static _Noreturn void exit_past_requests(struct server *server)
{
    admission_halt(server->admission);
    log_warn("stopped with a request still blocked, probably by a disk");
    log_queue_flush();
    _exit(EX_OK);
}

/* Leaves in *config the settings as they were last reloaded. */
static enum lifecycle_end serve(struct origin *origin, struct config **config, struct fault *fault)
{
    struct engine_device *device = &origin->device;
    struct listeners listeners = {0};
    struct server server = {.lock = PTHREAD_MUTEX_INITIALIZER,
                            .reloads.lock = PTHREAD_MUTEX_INITIALIZER};
    struct http *http = NULL;
    int signal_fd = lifecycle_catch_signals(fault);
    if (signal_fd < 0)
        return LIFECYCLE_FAILED;
    server.admission = admission_start(*config, device, fault);
    struct setup *setup = server.admission ? setup_create(*config, device, fault) : NULL;
    if (setup) {
        server_install(&server, setup);
        if (listeners_copy(&origin->listeners, &listeners, fault) == 0)
            http = http_start(server_site(&server, API_ROUTES), &listeners, fault);
    }
    enum lifecycle_end end = LIFECYCLE_FAILED;
    if (http) {
        for (size_t i = 0; i < listeners.count; i++)
            log_info("listening on http://%s", listeners.items[i].name);
        end = lifecycle_run(&server, origin, http, signal_fd, fault);
        config_unref(*config);
        *config = config_ref(server.setup->config);
    }
    if (end != LIFECYCLE_STOPPED)
        http_stop(http);
    else if (!http_stop_within(http, HTTP_STOP_S))
        exit_past_requests(&server);
    listeners_close(&listeners);
    if (end != LIFECYCLE_AGAIN)
        listeners_close(&origin->listeners);
    admission_stop(server.admission);
    setup_unref(server.setup);
    close(signal_fd);
    return end;
}

static int run(int argc, char **argv, struct config *config)
{
    struct fault fault;
    struct origin origin = {.argc = argc, .argv = argv};
    tune_process();
    if (log_queue_start(&fault) < 0)
        return fail(&fault, EX_OSERR);
    if (clock_skip_pauses() != 0) {
        fault_no_memory(&fault);
        return fail(&fault, EX_OSERR);
    }
    if (listeners_open(config, &origin.listeners, &fault) < 0)
        return fail(&fault, fault.kind == FAULT_INVALID ? EX_CONFIG : EX_OSERR);
    model_templates_warn(config);
    struct config *latest = config_ref(config);
    enum lifecycle_end end =
        find_device(config, &origin, &fault) < 0 ? LIFECYCLE_NO_DEVICE : LIFECYCLE_AGAIN;
    while (end == LIFECYCLE_AGAIN)
        end = serve(&origin, &latest, &fault);
    config_unref(latest);
    int exit_code = EX_OK;
    if (end == LIFECYCLE_NO_DEVICE)
        exit_code = fail(&fault, EX_UNAVAILABLE);
    else if (end == LIFECYCLE_FAILED)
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
    else if (check_access(config, &fault) < 0 ||
             (action == CONFIG_CHECK && model_templates_check(config, &fault) < 0))
        exit_code = fail(&fault, EX_CONFIG);
    else if (action == CONFIG_CHECK)
        puts("the settings are valid");
    else
        exit_code = run(argc, argv, config);
    config_unref(config);
    engine_join_ended();
    log_queue_flush();
    return exit_code;
}
