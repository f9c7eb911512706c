#include "engine/worker/plan/plan.h"

#include "base/log.h"
#include "engine/worker/draft/head.h"
#include "engine/worker/draft/head_load.h"
#include "engine/worker/draft/model.h"
#include "engine/worker/draft/model_load.h"
#include "engine/worker/llama/adapters.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/media/projector.h"
#include "engine/worker/plan/loop_memory.h"

/* An engine with no model has 11 MiB resident. */
#define PROCESS_BYTES (32 * MIB)
#define DIRECT_UPLOAD_BYTES (4 * 64 * MIB)
#define SCRATCH_FLOOR_BYTES (64 * MIB)

enum {
    /* A whole dry run with 262,144 tokens and 515,000 merges peaks at 125 MiB. */
    VOCABULARY_BYTES_PER_TOKEN = 512,
    /* These three are estimates. */
    BOOKKEEPING_BYTES_PER_CELL = 192,
    GRAPH_BYTES_PER_LAYER = 256 << 10,
    WORK_BYTES_PER_THREAD = 512 << 10,
    /* minimax-01's real compute buffers exceed those of its dry run by 27%. */
    SCRATCH_SHARE_OF_COMPUTE = 3,
    SCRATCH_SHARE_OF_BUFFERS = 64,
};

/* What a GPU's runtime takes before any model. CUDA's figures are measured, by the `memory`
 * benchmark. HIP's are not: they are CUDA's with a wider margin. Under Vulkan, an 8B Q4_0 model on
 * an H200 exceeded its dry run by 382 MiB of host and 80 MiB of device memory. */
static const struct need runtimes[ENGINE_BACKEND_COUNT] = {
    [ENGINE_BACKEND_HIP] = {560 * MIB, 352 * MIB},
    [ENGINE_BACKEND_CUDA] = {560 * MIB, 256 * MIB},
    [ENGINE_BACKEND_VULKAN] = {48 * MIB, 352 * MIB},
};

struct need plan_buffers(const struct engine_plan_step *step)
{
    return need_add(step->weights, need_add(step->kv, step->compute));
}

struct need plan_dry_run_need(enum engine_backend backend)
{
    return need_add(runtimes[backend], (struct need){.host_bytes = LOAD_DRY_RUN_BYTES});
}

struct need plan_lender_need(enum engine_backend backend)
{
    return need_add(runtimes[backend], (struct need){.host_bytes = PROCESS_BYTES});
}

static int dry_run(const struct load *load, struct llama_model *model,
                   struct llama_context_params params, struct engine_plan_step *out,
                   struct fault *fault)
{
    struct llama_context *context = load_context(load, model, params, fault);
    if (!context)
        return -1;
    int result = guard_breakdown(context, load->peers, out, fault);
    llama_free(context);
    return result;
}

static void extend_bytes(int64_t *one_bytes, int64_t two_bytes, int64_t sequences)
{
    *one_bytes += MAX(two_bytes - *one_bytes, 0) * (sequences - 1);
}

static void extend(struct need *one, struct need two, int64_t sequences)
{
    extend_bytes(&one->device_bytes, two.device_bytes, sequences);
    extend_bytes(&one->host_bytes, two.host_bytes, sequences);
}

static struct llama_context_params with_sequences(struct llama_context_params params,
                                                  uint32_t sequences)
{
    if (!params.kv_unified)
        params.n_ctx = params.n_ctx / params.n_seq_max * sequences;
    params.n_seq_max = sequences;
    return params;
}

/* A dry run really allocates recurrent state, so it never gets more than two sequences of it. */
static bool must_extrapolate(const struct llama_model *model, struct llama_context_params params)
{
    return params.n_seq_max > 2 &&
           (llama_model_is_recurrent(model) || llama_model_is_hybrid(model));
}

/* Some graphs have a part that grows with each sequence, yet hides behind a larger part at one and
 * two. It is at most the whole of the buffers for two sequences and the shortest context. */
static int bound_hidden_compute(const struct load *load, struct llama_model *model,
                                struct need *out, struct fault *fault)
{
    struct llama_context_params params = load->tuning;
    sizes_set_context(model, load->options, load->options->context, &params);
    *out = (struct need){0};
    if (!must_extrapolate(model, params))
        return 0;
    struct llama_context_params shortest = params;
    shortest.n_ctx = params.n_ubatch * (params.kv_unified ? 1 : params.n_seq_max);
    struct engine_plan_step two;
    if (dry_run(load, model, with_sequences(shortest, 2), &two, fault) < 0)
        return -1;
    *out = (struct need){two.compute.device_bytes * params.n_seq_max / 2,
                         two.compute.host_bytes * params.n_seq_max / 2};
    return 0;
}

static int size_buffers(const struct load *load, struct llama_model *model,
                        struct llama_context_params params, struct engine_plan_step *out,
                        struct fault *fault)
{
    if (!must_extrapolate(model, params))
        return dry_run(load, model, params, out, fault);
    struct engine_plan_step two;
    if (dry_run(load, model, with_sequences(params, 1), out, fault) < 0 ||
        dry_run(load, model, with_sequences(params, 2), &two, fault) < 0)
        return -1;
    extend(&out->kv, two.kv, params.n_seq_max);
    extend(&out->compute, two.compute, params.n_seq_max);
    for (size_t i = 0; load->peers[i]; i++) {
        extend_bytes(&out->shares[i].stored_bytes, two.shares[i].stored_bytes, params.n_seq_max);
        extend_bytes(&out->shares[i].compute_bytes, two.shares[i].compute_bytes, params.n_seq_max);
    }
    return 0;
}

/* A tensor that is repacked, or uploaded without streaming, passes through host memory whole. The
 * largest is the output matrix, often kept at 8.5 bits, or one of a layer's few large ones. */
static int64_t staging_bytes(const struct load *load, const struct llama_model *model)
{
    double size_bytes = (double)sizes_resident_bytes(model);
    double weight_bytes =
        (double)llama_model_size(model) / (double)MAX(llama_model_n_params(model), 1);
    bool quantized = weight_bytes < 2;
    if (!load->gpu && !quantized && !load->peers[0] && !load->options->direct_io)
        return 0;
    double output_bytes = (double)llama_vocab_n_tokens(llama_model_get_vocab(model)) *
                          llama_model_n_embd(model) * MAX(weight_bytes, 8.5 / 8);
    double layer_bytes = size_bytes / MAX(llama_model_n_layer(model), 1);
    /* One that goes to a peer is copied once more, into a message. */
    int64_t tensor_bytes =
        (int64_t)MAX(output_bytes, layer_bytes * 2 / 3 * (load->peers[0] ? 2 : 1));
    /* Direct I/O reads into aligned buffers of its own first. */
    if (load->options->direct_io)
        return load->gpu ? tensor_bytes + DIRECT_UPLOAD_BYTES : 2 * tensor_bytes;
    return tensor_bytes;
}

static int64_t gpu_scratch_bytes(int64_t stored_bytes, int64_t compute_bytes)
{
    return SCRATCH_FLOOR_BYTES + compute_bytes / SCRATCH_SHARE_OF_COMPUTE +
           stored_bytes / SCRATCH_SHARE_OF_BUFFERS;
}

/* An RPC server receives each tensor whole, and none is larger than its layer. */
static void total_share(const struct engine_peer *peer, const struct llama_model *model,
                        struct engine_share *share)
{
    int64_t buffer_bytes = share->stored_bytes + share->compute_bytes;
    int64_t layer_bytes = sizes_resident_bytes(model) / MAX(llama_model_n_layer(model), 1);
    share->total = peer->lender;
    share->total.host_bytes += share->layers * GRAPH_BYTES_PER_LAYER +
                               MAX(layer_bytes, share->stored_bytes / MAX(share->layers, 1));
    if (peer->on_gpu)
        share->total.device_bytes +=
            buffer_bytes + gpu_scratch_bytes(share->stored_bytes, share->compute_bytes);
    else
        share->total.host_bytes += buffer_bytes + share->compute_bytes / SCRATCH_SHARE_OF_COMPUTE;
}

static int64_t vocabulary_bytes(const struct llama_model *model)
{
    return (int64_t)llama_vocab_n_tokens(llama_model_get_vocab(model)) * VOCABULARY_BYTES_PER_TOKEN;
}

static int64_t bookkeeping_bytes(const struct llama_model *model,
                                 const struct llama_context_params *params,
                                 const struct engine_plan_step *step)
{
    int64_t threads = MAX(params->n_threads, params->n_threads_batch);
    return (int64_t)params->n_ctx * BOOKKEEPING_BYTES_PER_CELL +
           (int64_t)llama_model_n_layer(model) * GRAPH_BYTES_PER_LAYER +
           threads * WORK_BYTES_PER_THREAD + step->compute.host_bytes / SCRATCH_SHARE_OF_COMPUTE;
}

static struct need overhead(const struct load *load, const struct llama_model *model,
                            const struct llama_context_params *params,
                            const struct engine_plan_step *step)
{
    struct need need = runtimes[load->options->backend];
    need.host_bytes +=
        bookkeeping_bytes(model, params, step) + loop_memory_bytes(model, load->options, params);
    /* Staging is over before the context and the serving loop exist. */
    int64_t staging_excess_bytes =
        staging_bytes(load, model) - step->kv.host_bytes - step->compute.host_bytes;
    need.host_bytes = MAX(need.host_bytes, staging_excess_bytes);
    need.host_bytes += PROCESS_BYTES + vocabulary_bytes(model) +
                       guard_lazy_bytes(model) / ENGINE_CACHED_SHARE_OF_TABLE;
    if (load->gpu)
        need.device_bytes += gpu_scratch_bytes(step->weights.device_bytes + step->kv.device_bytes,
                                               step->compute.device_bytes);
    return need;
}

static int plan_step(const struct load *load, struct llama_model *model, struct need hidden_compute,
                     struct engine_plan_step *step, struct fault *fault)
{
    struct llama_context_params params = load->tuning;
    sizes_set_context(model, load->options, step->context, &params);
    if (size_buffers(load, model, params, step, fault) < 0)
        return -1;
    adapters_plan(load, step);
    step->overhead = overhead(load, model, &params, step);
    step->overhead.device_bytes += MAX(hidden_compute.device_bytes - step->compute.device_bytes, 0);
    step->overhead.host_bytes += MAX(hidden_compute.host_bytes - step->compute.host_bytes, 0);
    step->total = need_add(plan_buffers(step), step->overhead);
    for (size_t i = 0; load->peers[i]; i++) {
        step->shares[i].layers = load->lent_layers[i];
        total_share(&load->options->split.peers[i], model, &step->shares[i]);
    }
    return 0;
}

/* Adds a context that drafts, of which `own` has the buffers. */
static void add_drafter(const struct load *load, const struct draft_source_ops *source,
                        const struct draft_sizes *sizes, const struct engine_plan_step *own,
                        struct engine_plan_step *step)
{
    step->overhead.host_bytes +=
        bookkeeping_bytes(sizes->model, sizes->params, own) + source->host_bytes(sizes);
    /* Weights of its own load first, so they are staged in the room that its target will take. */
    if (need_total_bytes(own->weights))
        step->overhead.host_bytes +=
            vocabulary_bytes(sizes->model) +
            MAX(staging_bytes(load, sizes->model) + PROCESS_BYTES - step->total.host_bytes, 0);
    if (load->gpu)
        step->overhead.device_bytes += gpu_scratch_bytes(
            own->weights.device_bytes + own->kv.device_bytes, own->compute.device_bytes);
    step->weights = need_add(step->weights, own->weights);
    step->kv = need_add(step->kv, own->kv);
    step->compute = need_add(step->compute, own->compute);
    step->total = need_add(plan_buffers(step), step->overhead);
}

static int add_draft_to_step(const struct draft_load *draft, struct llama_model *model,
                             struct engine_plan_step *step, struct fault *fault)
{
    struct llama_context_params params = draft_context_params(draft, model, step->context);
    struct engine_plan_step own;
    if (size_buffers(&draft->load, model, params, &own, fault) < 0)
        return -1;
    add_drafter(&draft->load, &draft_model_ops,
                &(struct draft_sizes){(int32_t)params.n_seq_max, step->context, model, &params},
                &own, step);
    return 0;
}

static int add_head_to_step(const struct load *load, struct llama_model *model,
                            struct llama_model *head, struct engine_plan_step *step,
                            struct fault *fault)
{
    struct llama_context_params params = load->tuning;
    sizes_set_context(model, load->options, step->context, &params);
    /* The target keeps the hidden rows of a whole batch. */
    step->overhead.host_bytes +=
        (int64_t)sizeof(float) * llama_model_n_embd_out(model) * params.n_batch;
    bool shares = head_reads_target(head);
    struct llama_context *target = shares ? load_context(load, model, params, fault) : NULL;
    params = head_context_params(params, target);
    struct engine_plan_step own;
    int result = shares && !target ? -1 : dry_run(load, head, params, &own, fault);
    llama_free(target);
    if (result < 0)
        return -1;
    if (head == model)
        own.weights = (struct need){0};
    add_drafter(load, &draft_head_ops,
                &(struct draft_sizes){(int32_t)params.n_seq_max, step->context, head, &params},
                &own, step);
    return 0;
}

/* A load as one step of its plan has it. It must not move. */
struct step_load {
    struct engine_options options;
    struct load load;
};

static const struct load *load_of_step(struct step_load *out, const struct load *load, size_t step)
{
    out->options = engine_options_with(*load->options, engine_options_shape(load->options, step));
    out->load = *load;
    out->load.options = &out->options;
    return &out->load;
}

/* A larger shape that cannot run gets a need that rules it out: the model still has its basic one.
 */
static int excuse_larger(const struct load *load, struct engine_plan *plan, size_t step, int result)
{
    if (result == 0 || step >= load->options->smaller_count)
        return result;
    struct need endless = {.host_bytes = SIZE_MAX_BYTES / 2};
    plan->steps[step] = (struct engine_plan_step){
        .context = plan->steps[step].context, .total = endless, .overhead = endless};
    return 0;
}

static int add_draft(const struct load *load, struct draft_fit target, void (*note_work)(void),
                     struct engine_plan *plan, struct fault *fault)
{
    struct draft_load draft;
    draft_prepare(&draft, load);
    struct llama_model *model = load_dry_model(&draft.load, fault);
    if (!model)
        return -1;
    int result = draft_check(&draft, model, target, fault);
    for (size_t i = 0; i < plan->step_count && result == 0; i++) {
        note_work();
        struct step_load shaped;
        struct draft_load of_step;
        draft_prepare(&of_step, load_of_step(&shaped, load, i));
        result = add_draft_to_step(&of_step, model, &plan->steps[i], fault);
        result = excuse_larger(load, plan, i, result);
    }
    llama_model_free(model);
    return result;
}

/* One that libmtmd cannot use takes nothing, since it will not be loaded. */
static void add_projector(const struct load *load, const struct llama_model *model,
                          struct projector_sizes *sizes, struct engine_plan_step *step)
{
    if (!engine_file_path(&load->options->files, ENGINE_FILE_PROJECTOR))
        return;
    struct llama_context_params params = load->tuning;
    sizes_set_context(model, load->options, step->context, &params);
    struct fault ignored;
    projector_plan(load, model, &params, sizes, step, &ignored);
}

static void list_contexts(const struct engine_options *options, struct engine_plan *plan)
{
    int32_t context = engine_options_shape(options, options->smaller_count).context;
    int32_t floor = options->min_context < context ? options->min_context : 0;
    *plan = (struct engine_plan){0};
    for (size_t i = 0; i < options->smaller_count; i++)
        plan->steps[plan->step_count++].context = engine_options_shape(options, i).context;
    if (engine_file_path(&options->files, ENGINE_FILE_PROJECTOR))
        plan->steps[plan->step_count++].context = context;
    do {
        if (floor > context)
            plan->steps[plan->step_count++].context = floor;
        if (floor >= context)
            floor = 0;
        plan->steps[plan->step_count++].context = context;
        context /= 2;
    } while (context >= ENGINE_SMALLEST_HALVED_CONTEXT &&
             plan->step_count + (floor > 0) < ENGINE_PLAN_STEPS_MAX);
    if (floor > 0)
        plan->steps[plan->step_count++].context = floor;
}

/* Plans the steps from `first` up to `end`. `head` is NULL if they have none. */
static int plan_steps(const struct load *load, struct llama_model *model, struct llama_model *head,
                      size_t first, size_t end, void (*note_work)(void), struct engine_plan *plan,
                      struct fault *fault)
{
    struct need hidden_compute = {0};
    struct projector_sizes projector = {0};
    int result = 0;
    for (size_t i = first; i < end && result == 0; i++) {
        note_work();
        struct step_load shaped;
        const struct load *of_step = load_of_step(&shaped, load, i);
        if (i <= load->options->smaller_count)
            result = bound_hidden_compute(of_step, model, &hidden_compute, fault);
        if (result == 0)
            result = plan_step(of_step, model, hidden_compute, &plan->steps[i], fault);
        if (result == 0 && i <= load->options->smaller_count)
            add_projector(of_step, model, &projector, &plan->steps[i]);
        if (result == 0 && head)
            result = add_head_to_step(of_step, model, head, &plan->steps[i], fault);
        result = excuse_larger(load, plan, i, result);
    }
    return result;
}

/* The first `count` steps, whose weights include a head. */
static void plan_with_head(const struct load *load, size_t count, void (*note_work)(void),
                           struct engine_plan *plan)
{
    struct fault fault = {0};
    struct head_load file;
    struct llama_model *model = load_dry_model(load, &fault), *head = model;
    if (model && head_prepare(&file, load))
        head = load_dry_model(&file.load, &fault);
    if (head)
        plan_steps(load, model, head, 0, count, note_work, plan, &fault);
    for (size_t i = 0; !head && i < count; i++)
        excuse_larger(load, plan, i, -1);
    if (fault.kind)
        log_warn(ENGINE_NOTICE "cannot plan with the prediction head: %s", fault.message);
    if (head != model)
        llama_model_free(head);
    llama_model_free(model);
}

int plan_make(const struct load *load, void (*note_work)(void), struct engine_plan *out,
              struct fault *fault)
{
    list_contexts(load->options, out);
    if (load->peers[0])
        out->step_count = 1;
    size_t headless = 0;
    while (headless < load->options->smaller_count &&
           engine_options_shape(load->options, headless).head)
        headless++;
    struct step_load shaped;
    struct llama_model *model = load_dry_model(load_of_step(&shaped, load, headless), fault);
    if (!model)
        return -1;
    const char *unsupported = sizes_unsupported(model);
    int result =
        unsupported
            ? fault_set(fault, FAULT_BAD_FILE, "%s: %s",
                        engine_file_path(&load->options->files, ENGINE_FILE_WEIGHTS), unsupported)
            : plan_steps(load, model, NULL, headless, out->step_count, note_work, out, fault);
    bool has_draft = result == 0 && engine_file_path(&load->options->files, ENGINE_FILE_DRAFT);
    struct draft_fit fit = has_draft ? draft_fit_of(load, model) : (struct draft_fit){0};
    llama_model_free(model);
    if (result == 0 && headless)
        plan_with_head(load, headless, note_work, out);
    return has_draft ? add_draft(load, fit, note_work, out, fault) : result;
}
