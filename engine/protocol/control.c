#include "engine/protocol/control.h"

#include "base/units.h"
#include "engine/protocol/codec.h"

static void lay_split(struct codec *codec, struct engine_split *split)
{
    CODEC_PLAIN(codec, split->room);
    codec_count(codec, &split->peer_count, ENGINE_PEERS_MAX);
    for (size_t i = 0; i < split->peer_count; i++) {
        CODEC_CHARS(codec, split->peers[i].endpoint);
        codec_bool(codec, &split->peers[i].on_gpu);
        CODEC_PLAIN(codec, split->peers[i].lender);
        CODEC_PLAIN(codec, split->peers[i].room);
    }
}

static void lay_files(struct codec *codec, struct engine_files *files)
{
    codec_count(codec, &files->count, ENGINE_FILES_MAX);
    for (size_t i = 0; i < files->count; i++) {
        CODEC_ENUM(codec, files->items[i].role, ENGINE_FILE_ROLE_COUNT);
        codec_text(codec, &files->items[i].path);
        CODEC_PLAIN(codec, files->items[i].scale);
    }
}

#define LAY_INT(field) CODEC_PLAIN(codec, field)
#define LAY_BYTE(field) codec_int(codec, &(field), 0, UINT8_MAX)
#define LAY_REAL(field) CODEC_PLAIN(codec, field)
#define LAY_BOOL(field) codec_bool(codec, &(field))
#define LAY_TEXT(field) codec_optional_text(codec, &(field))
#define LAY_BACKEND(field) CODEC_ENUM(codec, field, ENGINE_BACKEND_COUNT)

static void lay_smaller(struct codec *codec, struct engine_options *options)
{
    codec_count(codec, &options->smaller_count, ENGINE_SMALLER_SHAPES_MAX);
    for (size_t i = 0; i < options->smaller_count; i++) {
#define FIELD(c_type, type, name) LAY_##type(options->smaller[i].name);
        ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD
    }
}

static void lay_options(struct codec *codec, struct engine_options *options)
{
    lay_files(codec, &options->files);
#define OPTION(type, name, keys, value) LAY_##type(options->name);
#include "engine/protocol/options.def"
    if (!codec->out && !options->pci)
        options->pci = "";
    lay_smaller(codec, options);
    codec_optional_text(codec, &options->saving.state_dir);
    CODEC_PLAIN(codec, options->saving.key);
    CODEC_PLAIN(codec, options->saving.quota_bytes);
    CODEC_PLAIN(codec, options->saving.timeout_ms);
    codec_bytes(codec, &options->sandbox.paths, &options->sandbox.paths_bytes);
    lay_split(codec, &options->split);
    codec_optional_text(codec, &options->lend_address);
}

static void lay_need(struct codec *codec, struct need *need)
{
    CODEC_PLAIN(codec, *need);
    codec_require(codec, need->device_bytes >= 0 && need->device_bytes <= SIZE_MAX_BYTES &&
                             need->host_bytes >= 0 && need->host_bytes <= SIZE_MAX_BYTES);
}

static void lay_plan(struct codec *codec, struct engine_plan *plan)
{
    codec_count(codec, &plan->step_count, ENGINE_PLAN_STEPS_MAX);
    codec_require(codec, plan->step_count > 0);
    for (size_t i = 0; i < plan->step_count; i++) {
        struct engine_plan_step *step = &plan->steps[i];
        codec_int(codec, &step->context, 1, INT32_MAX);
        lay_need(codec, &step->total);
        lay_need(codec, &step->weights);
        lay_need(codec, &step->kv);
        lay_need(codec, &step->compute);
        lay_need(codec, &step->overhead);
        CODEC_PLAIN(codec, step->shares);
    }
}

static void lay_model(struct codec *codec, struct engine_model *model)
{
    CODEC_ENUM(codec, model->task, ENGINE_TASK_COUNT);
    CODEC_PLAIN(codec, model->context);
    CODEC_PLAIN(codec, model->layers);
    CODEC_PLAIN(codec, model->device_layers);
    lay_need(codec, &model->buffers);
    CODEC_PLAIN(codec, model->rpc_port);
}

static void lay_device(struct codec *codec, struct engine_device *device)
{
    CODEC_ENUM(codec, device->backend, ENGINE_BACKEND_COUNT);
    CODEC_CHARS(codec, device->pci);
    CODEC_CHARS(codec, device->name);
    CODEC_CHARS(codec, device->architecture);
    codec_bool(codec, &device->integrated);
    CODEC_CHARS(codec, device->reason);
    CODEC_CHARS(codec, device->runtime);
    CODEC_PLAIN(codec, device->memory);
    lay_need(codec, &device->dry_run);
    lay_need(codec, &device->lender);
    CODEC_CHARS(codec, device->rpc_runtime);
}

static void lay_message(struct codec *codec, void *data)
{
    struct control_message *message = data;
    CODEC_ENUM(codec, message->kind, CONTROL_KIND_COUNT);
    codec_int(codec, &message->context, 0, INT32_MAX);
    switch (message->kind) {
    case CONTROL_HELLO:
        codec_text(codec, &message->version);
        break;
    case CONTROL_OPEN:
    case CONTROL_OPEN_VOCABULARY:
    case CONTROL_TRY:
    case CONTROL_GPU_MEMORY:
        lay_options(codec, &message->options);
        break;
    case CONTROL_STOP:
        CODEC_ENUM(codec, message->stop_mode, ENGINE_STOP_MODE_COUNT);
        break;
    case CONTROL_PLAN:
        lay_plan(codec, &message->plan);
        break;
    case CONTROL_PROGRESS:
        CODEC_PLAIN(codec, message->progress);
        codec_require(codec, message->progress >= 0 && message->progress <= 1);
        break;
    case CONTROL_READY:
        lay_model(codec, &message->model);
        break;
    case CONTROL_FAILED:
        codec_fault(codec, &message->failed);
        break;
    case CONTROL_DEVICE:
        lay_device(codec, &message->device);
        break;
    case CONTROL_MEMORY:
        CODEC_PLAIN(codec, message->memory);
        break;
    default:
        break;
    }
}

void control_put(struct buf *out, const struct control_message *message)
{
    codec_put(out, lay_message, message);
}

enum wire_status control_read(struct wire_reader *reader, int fd, struct control_message *out)
{
    return codec_read(reader, fd, lay_message, out, sizeof *out);
}
