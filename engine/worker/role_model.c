/* A model's life in its engine: plan, load, serve. */
#include <malloc.h>

#include "base/log.h"
#include "engine/protocol/job_check.h"
#include "engine/worker/control_thread.h"
#include "engine/worker/draft/head_load.h"
#include "engine/worker/draft/model_load.h"
#include "engine/worker/llama/adapters.h"
#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/plan/plan.h"
#include "engine/worker/plan/split.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/roles.h"

/* The rest of a load is the context and the warm-up. */
#define WEIGHTS_SHARE 0.95F

static int plan_and_wait(struct load *load, int32_t *out_context, struct fault *fault)
{
    struct control_message message = {.kind = CONTROL_PLAN};
    channel_signal(CONTROL_READING);
    int result = load->peers[0] ? split_plan(load, control_thread_note_work, &message.plan, fault)
                                : plan_make(load, control_thread_note_work, &message.plan, fault);
    if (result < 0)
        return -1;
    channel_send(&message);
    malloc_trim(0);
    *out_context = control_thread_await_load();
    return 0;
}

static bool on_weights_read(float share, void *unused)
{
    (void)unused;
    control_thread_progress(share * WEIGHTS_SHARE);
    return true;
}

static bool on_draft_weights_read(float share, void *unused)
{
    (void)share;
    (void)unused;
    control_thread_note_work();
    return true;
}

/* The CPU backend calls this between graph nodes: a long step is progress, and can be cut short. */
static bool on_node_computed(void *unused)
{
    (void)unused;
    control_thread_note_work();
    return control_thread_stop_wanted();
}

static int describe(const struct load *load, const struct serve_setup *setup,
                    struct engine_model *out, struct fault *fault)
{
    const struct llama_model *model = llama_get_model(setup->context);
    struct engine_plan_step held, draft = {0}, head = {0};
    if (guard_breakdown(setup->context, load->peers, &held, fault) < 0 ||
        (setup->draft_context &&
         guard_breakdown(setup->draft_context, load->peers, &draft, fault) < 0) ||
        (setup->head_context &&
         guard_breakdown(setup->head_context, load->peers, &head, fault) < 0))
        return -1;
    if (setup->head_context && llama_get_model(setup->head_context) == model)
        head.weights = (struct need){0};
    if (load->gpu && !held.weights.device_bytes)
        return fault_set(fault, FAULT_ENGINE, "libllama put no weights on %s",
                         ggml_backend_dev_name(load->gpu));
    *out = (struct engine_model){
        .task = engine_task_of(load->options),
        .context = setup->sequence_tokens,
        .layers = llama_model_n_layer(model),
        .device_layers = load->gpu ? llama_model_n_layer(model) - load_lent_layers(load) : 0,
        .buffers =
            need_add(plan_buffers(&held), need_add(plan_buffers(&draft), plan_buffers(&head))),
    };
    return 0;
}

/* A projector that libmtmd cannot use leaves a model that reads text. */
static int open_projector(const struct load *load, struct serve_setup *setup, struct fault *fault)
{
    struct media_rules *media = &setup->media;
    if (!engine_file_path(&load->options->files, ENGINE_FILE_PROJECTOR))
        return 0;
    media->projector = projector_open(load, setup->context, control_thread_note_work, &media->lack);
    if (media->projector)
        return 0;
    *fault = media->lack;
    if (fault->kind != FAULT_BAD_FILE)
        return -1;
    log_warn(ENGINE_NOTICE "it will read only text: %s", fault->message);
    return 0;
}

static int open_for_serving(const struct load *load, int32_t context, struct serve_setup *out,
                            struct fault *fault)
{
    struct draft_load draft;
    draft_prepare(&draft, load);
    struct llama_model *draft_model = NULL;
    if (draft.options.files.count) {
        draft_model = load_model(&draft.load, on_draft_weights_read, fault);
        if (!draft_model)
            return -1;
        malloc_trim(0);
    }
    struct head_load head;
    struct llama_model *head_model = NULL;
    if (head_prepare(&head, load)) {
        head_model = load_model(&head.load, on_draft_weights_read, fault);
        if (!head_model)
            return -1;
        malloc_trim(0);
    }
    struct llama_model *model = load_model(load, on_weights_read, fault);
    struct adapters adapters;
    if (!model || adapters_open(&adapters, load, model, fault) < 0)
        return -1;
    /* The parsed header and the staging buffer are free again. */
    malloc_trim(0);
    struct llama_context_params params = load->tuning;
    params.abort_callback = on_node_computed;
    *out = (struct serve_setup){
        .options = load->options,
        .sequence_tokens = sizes_set_context(model, load->options, context, &params),
        .submit_fd = CONTROL_SUBMIT_FD,
        .note_work = control_thread_note_work,
    };
    out->context = load_context(load, model, params, fault);
    if (!out->context || adapters_apply(&adapters, out->context, fault) < 0)
        return -1;
    ggml_threadpool_t threads = load_attach_threads(load, out->context);
    if (load->options->head) {
        out->head_context = load_context(load, head_model ? head_model : model,
                                         head_context_params(params, out->context), fault);
        if (!out->head_context)
            return -1;
        llama_attach_threadpool(out->head_context, threads, NULL);
    }
    if (draft_model) {
        params = draft_context_params(&draft, draft_model, context);
        out->draft_context = load_context(&draft.load, draft_model, params, fault);
        if (!out->draft_context)
            return -1;
        llama_attach_threadpool(out->draft_context, threads, NULL);
    }
    control_thread_note_work();
    return open_projector(load, out, fault);
}

static void announce_saving(void)
{
    channel_signal(CONTROL_SAVING);
}

int role_serve(const struct engine_options *options, int32_t context, struct fault *fault)
{
    struct load load;
    struct serve_setup setup;
    if (control_thread_start(fault) < 0 || load_prepare(&load, options, fault) < 0 ||
        (!context && plan_and_wait(&load, &context, fault) < 0) ||
        open_for_serving(&load, context, &setup, fault) < 0)
        return -1;
    struct control_message ready = {.kind = CONTROL_READY};
    struct serve *serve = serve_create(&setup, fault);
    if (!serve || describe(&load, &setup, &ready.model, fault) < 0)
        return -1;
    control_thread_serve(serve, options->backend == ENGINE_BACKEND_VULKAN);
    channel_send(&ready);
    if (serve_run(serve, fault) < 0)
        return -1;
    serve_finish(serve, control_thread_stop_mode(), announce_saving);
    return 0;
}
