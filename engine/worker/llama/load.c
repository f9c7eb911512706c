#include "engine/worker/llama/load.h"

#include <string.h>

#include "base/log.h"
#include "engine/worker/llama/backend.h"
#include "engine/worker/llama/cores.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/log.h"
#include "engine/worker/llama/rpc.h"
#include "engine/worker/process/prepare.h"

enum {
    DEVICE_SHARES = 128 /* at least llama_max_devices() */
};

struct named_value {
    const char *name;
    int value;
};

/* The first choice is the default, and a NULL name ends the list. */
static int choose(const char *setting, const char *name, const struct named_value *choices,
                  int *out, struct fault *fault)
{
    for (; choices->name; choices++) {
        if (!name || !*name || !strcasecmp(name, choices->name)) {
            *out = choices->value;
            return 0;
        }
    }
    return fault_invalid(fault, setting, "%s cannot be '%s'", setting, name);
}

static int choose_named_settings(const struct engine_options *options,
                                 struct llama_context_params *params, struct fault *fault)
{
    static const struct named_value kv_types[] = {
        {"f16", GGML_TYPE_F16},   {"f32", GGML_TYPE_F32},
        {"bf16", GGML_TYPE_BF16}, {"q8_0", GGML_TYPE_Q8_0},
        {"q5_1", GGML_TYPE_Q5_1}, {"q5_0", GGML_TYPE_Q5_0},
        {"q4_1", GGML_TYPE_Q4_1}, {"iq4_nl", GGML_TYPE_IQ4_NL},
        {"q4_0", GGML_TYPE_Q4_0}, {0}};
    static const struct named_value attentions[] = {{"auto", LLAMA_FLASH_ATTN_TYPE_AUTO},
                                                    {"on", LLAMA_FLASH_ATTN_TYPE_ENABLED},
                                                    {"off", LLAMA_FLASH_ATTN_TYPE_DISABLED},
                                                    {0}};
    static const struct named_value scalings[] = {{"auto", LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED},
                                                  {"none", LLAMA_ROPE_SCALING_TYPE_NONE},
                                                  {"linear", LLAMA_ROPE_SCALING_TYPE_LINEAR},
                                                  {"yarn", LLAMA_ROPE_SCALING_TYPE_YARN},
                                                  {0}};
    int kv_type = 0;
    int attention = 0;
    int scaling = 0;
    if (choose("kv_type", options->kv_type, kv_types, &kv_type, fault) < 0 ||
        choose("flash_attention", options->flash_attention, attentions, &attention, fault) < 0 ||
        choose("rope_scaling", options->rope_scaling, scalings, &scaling, fault) < 0)
        return -1;
    params->type_k = params->type_v = (enum ggml_type)kv_type;
    params->flash_attn_type = (enum llama_flash_attn_type)attention;
    params->rope_scaling_type = (enum llama_rope_scaling_type)scaling;
    return 0;
}

static int check_sizes(const struct engine_options *options, struct fault *fault)
{
    int most = (int)llama_max_parallel_sequences();
    if (options->parallel < 1 || options->parallel > most)
        return fault_invalid(fault, "parallel", "parallel must be 1 to %d", most);
    /* libllama rounds the cells up, in 32 bits. */
    int32_t longest = INT32_MAX / 2 / (options->kv_per_slot ? options->parallel : 1);
    if (options->context < 1 || options->context > longest)
        return fault_invalid(fault, "context", "context must be 1 to %d", longest);
    return 0;
}

int load_threads(int32_t wanted)
{
    cpu_set_t allowed;
    if (wanted > 0)
        return wanted;
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return GGML_DEFAULT_N_THREADS;
    return cores_usable("", &allowed);
}

int load_prepare(struct load *load, const struct engine_options *options, struct fault *fault)
{
    *load = (struct load){.options = options, .tuning = llama_context_default_params()};
    struct llama_context_params *tuning = &load->tuning;
    if (check_sizes(options, fault) < 0 || choose_named_settings(options, tuning, fault) < 0)
        return -1;
    int threads = load_threads(options->threads);
    int batch_threads = options->threads_batch > 0 ? options->threads_batch : threads;
    tuning->n_threads = MIN(threads, GGML_MAX_N_THREADS);
    tuning->n_threads_batch = MIN(batch_threads, GGML_MAX_N_THREADS);
    tuning->rope_freq_base = (float)options->rope_freq_base;
    tuning->rope_freq_scale = (float)options->rope_freq_scale;
    tuning->yarn_orig_ctx = (uint32_t)options->yarn_orig_context;
    tuning->no_perf = true;

    ggml_backend_dev_t device = backend_open(options->backend, options->pci, fault);
    load->gpu = options->backend == ENGINE_BACKEND_CPU ? NULL : device;
    for (size_t i = 0; device && i < options->split.peer_count; i++)
        device = load->peers[i] = rpc_connect(options->split.peers[i].endpoint, fault);
    return device ? 0 : -1;
}

int32_t load_lent_layers(const struct load *load)
{
    int32_t layers = 0;
    for (size_t i = 0; i < ENGINE_PEERS_MAX; i++)
        layers += load->lent_layers[i];
    return layers;
}

struct opening {
    const char *path;
    struct llama_model_params model_params;
    struct llama_context_params context_params;
    struct llama_model *model;
    struct llama_context *context;
};

static void open_model(void *data)
{
    struct opening *opening = data;
    opening->model = llama_model_load_from_file(opening->path, opening->model_params);
}

static void open_context(void *data)
{
    struct opening *opening = data;
    opening->context = llama_init_from_model(opening->model, opening->context_params);
}

/* Runs a step, and returns what libllama said or threw during it. */
static struct runtime_log listen_to(void (*step)(void *), struct opening *opening)
{
    struct fault thrown;
    runtime_log_take();
    bool threw = guard_run(step, opening, &thrown) < 0;
    struct runtime_log heard = runtime_log_take();
    if (threw) {
        log_error("%s", thrown.message);
        heard.no_room |= thrown.kind == FAULT_NO_ROOM;
    }
    return heard;
}

static bool keep_going(float progress, void *unused)
{
    (void)progress;
    (void)unused;
    return true;
}

/* libllama fills the CPU and then the devices in order, and counts the output as a last layer.
 * That stays on this host, so that no logits cross the network. */
static void place_layers(const struct load *load, struct llama_model_params *params)
{
    /* The model keeps pointers to these. */
    static ggml_backend_dev_t devices[ENGINE_PEERS_MAX + 2];
    static float shares[DEVICE_SHARES];
    static struct llama_model_tensor_buft_override output[2];
    int32_t lent = load_lent_layers(load);
    size_t count = 0;
    for (; lent && load->peers[count]; count++) {
        devices[count] = load->peers[count];
        shares[count] = (float)load->lent_layers[count];
    }
    devices[count] = load->gpu;
    params->devices = devices;
    params->n_gpu_layers = load->gpu ? -1 : 0;
    if (!lent)
        return;
    params->tensor_split = shares;
    if (load->gpu) {
        shares[count] = (float)(load->layers - lent + 1);
        return;
    }
    shares[count - 1]++;
    params->n_gpu_layers = lent + 1;
    output[0] = (struct llama_model_tensor_buft_override){"^(output|token_embd|cls)",
                                                          ggml_backend_cpu_buffer_type()};
    params->tensor_buft_overrides = output;
}

/* A dry run has no `progress`. */
static struct llama_model *read_model(const struct load *load, llama_progress_callback progress,
                                      struct runtime_log *out_heard)
{
    struct llama_model_params params = llama_model_default_params();
    place_layers(load, &params);
    params.no_alloc = !progress;
    /* Only the CPU reads the input embeddings, and pinning them is slow. */
    params.no_host = true;
    params.progress_callback = progress ? progress : keep_going;
    /* Mapped weights look like free memory, and are reported to hang HIP loads. */
#ifdef HAVE_LLAMA_LOAD_MODE
    params.load_mode = load->options->direct_io ? LLAMA_LOAD_MODE_DIRECT_IO : LLAMA_LOAD_MODE_NONE;
#else
    params.use_mmap = false;
    params.use_direct_io = load->options->direct_io;
#endif
#ifdef HAVE_LLAMA_BATCH_EXT
    params.load_mtp =
        load->options->head && !engine_file_path(&load->options->files, ENGINE_FILE_HEAD);
#endif
#ifdef HAVE_LLAMA_LAZY_MODE
    params.lazy_mode = LLAMA_LAZY_MODE_ON; /* AUTO is off on integrated GPUs */
#endif
    struct opening opening = {.path = engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS),
                              .model_params = params};
    *out_heard = listen_to(open_model, &opening);
    return opening.model;
}

static struct llama_model *blame_file(const struct load *load, struct fault *fault)
{
    fault_set(fault, FAULT_BAD_FILE, "%s is damaged or unsupported",
              engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS));
    return NULL;
}

static struct llama_model *blame_header(const struct load *load, struct runtime_log heard,
                                        struct fault *fault)
{
    /* With room for any sound header, a refusal means that this one asked for nonsense. */
    if (!heard.no_room || process_can_allocate((size_t)LOAD_DRY_RUN_BYTES))
        return blame_file(load, fault);
    fault_set(fault, FAULT_NO_ROOM, "no memory to read the model's header");
    return NULL;
}

struct llama_model *load_vocabulary(const struct engine_options *options, struct fault *fault)
{
    static ggml_backend_dev_t no_devices[1];
    struct opening opening = {.path = engine_file_path(&options->files, ENGINE_FILE_WEIGHTS),
                              .model_params = llama_model_default_params()};
    opening.model_params.vocab_only = true;
    opening.model_params.devices = no_devices;
    struct runtime_log heard = listen_to(open_model, &opening);
    return opening.model ? opening.model
                         : blame_header(&(struct load){.options = options}, heard, fault);
}

struct llama_model *load_dry_model(const struct load *load, struct fault *fault)
{
    struct runtime_log heard;
    struct llama_model *model = read_model(load, NULL, &heard);
    return model ? model : blame_header(load, heard, fault);
}

struct llama_model *load_model(const struct load *load, llama_progress_callback progress,
                               struct fault *fault)
{
    struct runtime_log heard;
    struct llama_model *model = read_model(load, progress, &heard);
    if (model && load->gpu && heard.layers_on_cpu) {
        fault_set(fault, FAULT_ENGINE, "libllama left %d layers on the CPU instead of %s",
                  heard.layers_on_cpu, ggml_backend_dev_name(load->gpu));
        llama_model_free(model);
        return NULL;
    }
    if (model)
        return model;
    if (!heard.no_room)
        return blame_file(load, fault);
    /* Only a file that a dry run accepts can be short of room. */
    model = load_dry_model(load, fault);
    if (model || fault->kind == FAULT_NO_ROOM)
        fault_set(fault, FAULT_NO_ROOM, "no memory for the weights");
    llama_model_free(model);
    return NULL;
}

struct llama_context *load_context(const struct load *load, struct llama_model *model,
                                   struct llama_context_params params, struct fault *fault)
{
    struct opening opening = {.model = model, .context_params = params};
    struct runtime_log heard = listen_to(open_context, &opening);
    if (!opening.context && heard.no_room)
        fault_set(fault, FAULT_NO_ROOM, "no memory for a context of %u tokens", params.n_ctx);
    else if (!opening.context)
        fault_set(fault, FAULT_INVALID, "%s cannot run with these settings",
                  engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS));
    return opening.context;
}

ggml_threadpool_t load_attach_threads(const struct load *load, struct llama_context *context)
{
    __typeof__(ggml_threadpool_new) *create = (__typeof__(create))ggml_backend_reg_get_proc_address(
        ggml_backend_reg_by_name("CPU"), "ggml_threadpool_new");
    struct ggml_threadpool_params params =
        ggml_threadpool_params_default(MAX(load->tuning.n_threads, load->tuning.n_threads_batch));
    /* Threads that spin between steps would take power from the GPU on the same chip. */
    if (load->gpu)
        params.poll = 0;
    ggml_threadpool_t threads = create ? create(&params) : NULL;
    llama_attach_threadpool(context, threads, NULL);
    return threads;
}
