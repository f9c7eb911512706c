#include "config/source.h"

#include <string.h>

int layer_add(struct layer *layer, struct assignment assignment, struct arena *arena,
              struct fault *fault)
{
    struct assignment *added = arena_take(arena, sizeof *added);
    if (!added)
        return fault_no_memory(fault);
    *added = assignment;
    *(layer->last ? &layer->last->next : &layer->first) = added;
    layer->last = added;
    return 0;
}

const struct assignment *layer_find(const struct layer *layer, const char *key)
{
    const struct assignment *found = layer->first;
    while (found && strcmp(found->setting->key, key) != 0)
        found = found->next;
    return found;
}

int source_blame(const struct source *source, const struct assignment *assignment,
                 struct fault *fault)
{
    const char *key = assignment->setting->key;
    if (fault->kind == FAULT_NO_MEMORY)
        return -1;
    if (!assignment->line)
        return fault_invalid(fault, key, "%s: %s", setting_flag(key).text, fault->message);
    return fault_invalid(fault, key, "%s:%d: %s: %s", source->file, assignment->line, key,
                         fault->message);
}
