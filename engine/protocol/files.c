#include "engine/protocol/files.h"

#include "base/util.h"

static const struct {
    const char *name;
    bool changes_state;
} ROLES[] = {
    [ENGINE_FILE_WEIGHTS] = {"path", true},          [ENGINE_FILE_PROJECTOR] = {"mmproj", true},
    [ENGINE_FILE_HEAD] = {"prediction head", false}, [ENGINE_FILE_DRAFT] = {"draft_model", false},
    [ENGINE_FILE_ADAPTER] = {"lora", true},
};
_Static_assert(COUNT_OF(ROLES) == ENGINE_FILE_ROLE_COUNT, "every role has a row");

const char *engine_file_path(const struct engine_files *files, enum engine_file_role role)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i].role == role)
            return files->items[i].path;
    return NULL;
}

const char *engine_file_role_name(enum engine_file_role role)
{
    return ROLES[role].name;
}

bool engine_file_role_changes_state(enum engine_file_role role)
{
    return ROLES[role].changes_state;
}
