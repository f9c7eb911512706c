/* Drives the engine's client for tests. The argument is a JSON object of settings. Commands come
 * on stdin, and each report goes to stdout as a line of JSON. */
#include <math.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "engine/engine.h"
#include "engine/process/probe.h"
#include "engine/process/spawn.h"

static const cJSON *settings;
static sem_t exited;
/* As in the daemon, what led up to a report happens before the jobs that follow it. */
static atomic_int reports;

static int32_t number(const char *name, int32_t otherwise)
{
    int64_t value = 0;
    return json_to_int(json_get(settings, name), &value) ? (int32_t)value : otherwise;
}

static const char *text(const char *name, const char *otherwise)
{
    const char *value = json_get_string(settings, name);
    return value ? value : otherwise;
}

static enum engine_backend backend(void)
{
    enum engine_backend found = ENGINE_BACKEND_AUTO;
    while (strcmp(engine_backend_name(found), text("backend", "cpu")))
        found++;
    return found;
}

static cJSON *begin(const char *kind)
{
    cJSON *line = cJSON_CreateObject();
    json_add_text(line, "kind", kind);
    return line;
}

static void emit(cJSON *line)
{
    struct buf out = {0};
    json_print(line, &out);
    puts(buf_text(&out));
    (void)fflush(stdout);
    buf_free(&out);
}

static void add_fault(cJSON *line, const struct fault *fault)
{
    static const char *const names[FAULT_KIND_COUNT] = {
        [FAULT_INVALID] = "invalid", [FAULT_BAD_FILE] = "bad_file", [FAULT_NO_ROOM] = "no_room",
        [FAULT_ENGINE] = "engine",   [FAULT_TIMEOUT] = "timeout",
    };
    json_add_text(line, "fault", names[fault->kind]);
    json_add_text(line, "message", fault->message);
}

static void add_need(cJSON *parent, const char *name, struct need need)
{
    cJSON *object = cJSON_AddObjectToObject(parent, name);
    json_add_int(object, "device", need.device_bytes);
    json_add_int(object, "host", need.host_bytes);
}

static void print_report(void *owner, const struct engine_report *report)
{
    (void)owner;
    static const char *const kinds[] = {"started", "planned", "progress", "ready",
                                        "failed",  "saving",  "cut_off",  "exited"};
    cJSON *line = begin(kinds[report->kind]);
    json_add_int(line, "pid", report->pid);
    json_add_int(line, "peak_rss_bytes", report->peak_rss_bytes);
    cJSON *steps = report->plan ? cJSON_AddArrayToObject(line, "steps") : NULL;
    for (size_t i = 0; steps && i < report->plan->step_count; i++) {
        const struct engine_plan_step *step = &report->plan->steps[i];
        cJSON *object = json_append_object(steps);
        json_add_int(object, "context", step->context);
        add_need(object, "total", step->total);
        add_need(object, "weights", step->weights);
        add_need(object, "kv", step->kv);
        add_need(object, "compute", step->compute);
        add_need(object, "overhead", step->overhead);
    }
    if (report->model) {
        json_add_int(line, "layers", report->model->layers);
        json_add_int(line, "device_layers", report->model->device_layers);
        add_need(line, "buffers", report->model->buffers);
    }
    if (report->failure) {
        add_fault(line, &report->failure->fault);
        json_add_int(line, "refused_bytes", report->failure->refused_bytes);
        cJSON_AddBoolToObject(line, "on_device", report->failure->on_device);
        cJSON_AddBoolToObject(line, "killed", report->failure->killed);
    }
    reports++;
    emit(line);
    if (report->kind == ENGINE_EXITED)
        sem_post(&exited);
}

/* Runs `parallel` prompts of this many tokens, and generates a few more from each. */
static void generate(struct engine *engine, int32_t prompt_tokens)
{
    if (!reports)
        abort();
    struct engine_prompt prompts[ENGINE_CHOICES_MAX];
    int32_t count = number("parallel", 4);
    int32_t *tokens = calloc((size_t)prompt_tokens + (size_t)count, sizeof *tokens);
    for (int32_t i = 0; tokens && i < prompt_tokens + count; i++)
        tokens[i] = i % 97;
    for (int32_t i = 0; i < count; i++)
        prompts[i] = (struct engine_prompt){.tokens = tokens + i, .token_count = prompt_tokens};
    struct engine_job job = {.prompts = prompts,
                             .prompt_count = (size_t)count,
                             .choices = 1,
                             .max_tokens = 4,
                             .sampling = sampling_unset(),
                             .ignore_eos = true,
                             .top_logprobs = -1};
    struct engine_event event = {0};
    struct engine_stream *stream = engine_stream_open(engine, &job, &event.failed);
    enum engine_stream_status status = ENGINE_STREAM_WAIT;
    while (stream && status != ENGINE_STREAM_LOST && event.kind < ENGINE_EVENT_DONE) {
        struct pollfd wanted;
        status = engine_stream_next(stream, &event);
        engine_stream_pollfd(stream, &wanted);
        if (status == ENGINE_STREAM_WAIT)
            poll(&wanted, 1, -1);
    }
    cJSON *line = begin(event.kind == ENGINE_EVENT_DONE ? "done" : "lost");
    if (event.kind == ENGINE_EVENT_FAILED)
        add_fault(line, &event.failed);
    emit(line);
    engine_stream_close(stream);
    free(tokens);
}

static void run_engine(void)
{
    const char *draft_path = text("draft_path", NULL);
    struct engine_options options = {
        .files = {{{.path = text("path", "none.gguf")},
                   {.role = ENGINE_FILE_DRAFT, .path = draft_path}},
                  draft_path ? 2 : 1},
        .backend = backend(),
        .pci = "",
        .context = number("context", 512),
        .min_context = number("min_context", 0),
        .parallel = number("parallel", 4),
        .kv_per_slot = number("kv_per_slot", 0),
        .kv_type = text("kv_type", NULL),
        .flash_attention = text("flash_attention", NULL),
        .threads = number("threads", 1),
        .max_draft = number("max_draft", 0),
    };
    if (text("head_path", NULL))
        options.files.items[options.files.count++] =
            (struct engine_file){.role = ENGINE_FILE_HEAD, .path = text("head_path", NULL)};
    if (number("head", 0)) {
        options.smaller[options.smaller_count++] = engine_options_shape(&options, 0);
        options.head = true;
        options.rollback_tokens = ENGINE_ROLLBACK_TOKENS;
    }
    struct engine *engine = engine_start(&(struct engine_launch){
        .name = "driven",
        .options = &options,
        .environment = (const char *const[]){text("setting", NULL), text("setting2", NULL), NULL},
        .load_context = number("load_context", 0),
        .vocabulary_only = number("vocabulary_only", 0),
        .load_timeout_ms = number("load_timeout_ms", 100000),
        .decode_timeout_ms = number("decode_timeout_ms", 100000),
        .stop_timeout_ms = number("stop_timeout_ms", 100000),
        .report = print_report,
    });
    char command[64];
    while (fgets(command, sizeof command, stdin)) {
        int32_t value = (int32_t)strtol(command + strcspn(command, " "), NULL, 10);
        if (!strncmp(command, "load", 4))
            engine_load(engine, value);
        else if (!strncmp(command, "generate", 8))
            generate(engine, value);
        else if (!strncmp(command, "shed", 4))
            engine_shed(engine);
        else
            engine_stop(engine, ENGINE_STOP_MODE_DROP);
    }
    engine_stop(engine, ENGINE_STOP_MODE_DROP);
    sem_wait(&exited);
    engine_free(engine);
}

/* Then reads the monitor once for each line of input. */
static void run_probe(void)
{
    struct probe_setup setup = {.pci_folder = text("probe", ""),
                                .trial_timeout_ms = number("trial_timeout_ms", 100000)};
    struct engine_device device;
    struct fault fault;
    cJSON *line = begin("probed");
    if (probe_choose(&setup, backend(), text("pci", ""), &device, &fault) < 0) {
        add_fault(line, &fault);
        emit(line);
        return;
    }
    json_add_text(line, "backend", engine_backend_name(device.backend));
    json_add_text(line, "reason", device.reason);
    json_add_text(line, "runtime", device.runtime);
    add_need(line, "dry_run", device.dry_run);
    emit(line);
    struct gpu_memory *monitor = gpu_memory_open(&device);
    for (char command[64]; fgets(command, sizeof command, stdin);) {
        struct engine_memory memory = gpu_memory_read(monitor);
        line = begin("gpu_memory");
        json_add_int(line, "total_bytes", memory.total_bytes);
        json_add_int(line, "free_bytes", memory.free_bytes);
        emit(line);
    }
    gpu_memory_close(monitor);
}

int main(int argc, char **argv)
{
    /* As a daemon has them, so that tests can see that an engine does not. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    (void)signal(SIGPIPE, SIG_IGN);

    struct fault fault = {.message = "usage: drive_engine JSON"};
    json_init();
    log_set_level(LOG_LEVEL_DEBUG);
    sem_init(&exited, 0, 0);
    settings = argc == 2 ? json_parse(argv[1], strlen(argv[1]), &fault) : NULL;
    if (!settings || (text("program", NULL) ? engine_locate(text("program", NULL), &fault)
                                            : spawn_locate_beside(text("beside", ""), &fault))) {
        log_error("%s", fault.message);
        return 2;
    }
    if (text("probe", NULL))
        run_probe();
    else
        run_engine();
    return 0;
}
