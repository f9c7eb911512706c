#include "admission/catalog/adapter.h"

#include <string.h>

static void take_pair(void *owner, const char *key, const struct gguf_value *value)
{
    struct adapter_info *info = owner;
    if (value->kind == GGUF_TEXT && strcmp(key, "general.architecture") == 0)
        COPY_TEXT(info->architecture, value->text);
    else if (value->kind == GGUF_TEXT && strcmp(key, "adapter.type") == 0)
        info->is_lora = strcmp(value->text, "lora") == 0;
    else if (strcmp(key, "adapter.alora.invocation_tokens") == 0)
        info->has_trigger = true;
}

static void take_tensor(void *owner, const struct gguf_tensor *tensor)
{
    struct adapter_info *info = owner;
    if (!info->input_width && strstr(tensor->name, ".attn_q.weight.lora_a"))
        info->input_width = tensor->row_elements;
}

struct gguf_visitor adapter_info_visitor(struct adapter_info *info)
{
    return (struct gguf_visitor){.owner = info, .pair = take_pair, .tensor = take_tensor};
}

int adapter_check(const struct adapter_info *info, const char *path, const struct model_info *model,
                  struct fault *fault)
{
    if (!info->is_lora)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is not a LoRA adapter", path);
    if (info->has_trigger)
        return fault_set(
            fault, FAULT_BAD_FILE,
            "'%.800s' is an activated LoRA, and roomd applies an adapter to every token", path);
    if (strcmp(info->architecture, model->architecture) != 0)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is for a %s model, and this one is %s",
                         path, info->architecture, model->architecture);
    if (info->input_width && info->input_width != (uint64_t)model->embedding_width)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is for a model of another size", path);
    return 0;
}
