#include "admission/catalog/model_info.h"

#include <string.h>
#include <xxhash.h>

#include "base/units.h"

const char *model_info_pooling(const struct model_info *info, const char *setting)
{
    static const char *const by_number[] = {"none", "mean", "cls", "last", "rank"};
    if (strcmp(setting, "none") == 0)
        return "tokens";
    if (strcmp(setting, "auto") != 0)
        return setting;
    if (info->stated_pooling > 0 && info->stated_pooling < (int32_t)COUNT_OF(by_number))
        return by_number[info->stated_pooling];
    if (!info->is_encoder)
        return "none";
    return info->class_labels ? "rank" : "mean";
}

const char *model_kind_name(enum engine_task task)
{
    if (task == ENGINE_TASK_EMBED)
        return "embed";
    return task == ENGINE_TASK_RERANK ? "rerank" : "generate";
}

int model_info_template(const struct model_info *info, const char *path, bool with_tools,
                        struct buf *out, struct fault *fault)
{
    const struct template_place *chosen = with_tools && info->tool_template.place.size_bytes
                                              ? &info->tool_template
                                              : &info->chat_template;
    size_t start_bytes = out->size_bytes;
    size_t size_bytes = chosen->place.size_bytes;
    if (!size_bytes)
        return 0;
    if (size_bytes > TEMPLATE_MAX_BYTES)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' has a chat template of more than %s",
                         path, size_format(TEMPLATE_MAX_BYTES).text);
    if (gguf_read_text(path, chosen->place, out, fault) < 0) {
        fault->kind = fault->kind == FAULT_SYSTEM ? FAULT_BAD_FILE : fault->kind;
        return -1;
    }
    if (XXH3_64bits(out->data + start_bytes, size_bytes) != chosen->hash)
        return fault_set(fault, FAULT_BAD_FILE,
                         "'%.800s' changed while it was read; send the request again", path);
    return 0;
}
