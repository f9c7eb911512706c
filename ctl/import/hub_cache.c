#include "ctl/import/hub_cache.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"

static void add_matches(struct conf_draft *draft, const char *variable, const char *rest,
                        glob_t *found)
{
    const char *folder = getenv(variable);
    if (folder && *folder)
        (void)glob(draft_format(draft, "%s/%s", folder, rest), GLOB_BRACE | GLOB_APPEND, NULL,
                   found);
}

static void list_files(struct conf_draft *draft, const char *owner, const char *name, glob_t *found)
{
    const char *in_hub = draft_format(draft, "models--%s--%s/snapshots/*/{,*/}*.gguf", owner, name);
    add_matches(draft, "LLAMA_CACHE", in_hub, found);
    add_matches(draft, "HF_HUB_CACHE", in_hub, found);
    add_matches(draft, "HF_HOME", draft_format(draft, "hub/%s", in_hub), found);
    add_matches(draft, "HOME", draft_format(draft, ".cache/huggingface/hub/%s", in_hub), found);
    if (found->gl_pathc)
        return;
    /* Older versions keep every file in one folder. */
    const char *flat = draft_format(draft, "%s_%s_*.gguf", owner, name);
    add_matches(draft, "LLAMA_CACHE", flat, found);
    add_matches(draft, "HOME", draft_format(draft, ".cache/llama.cpp/%s", flat), found);
}

static bool starts_a_model(const char *name)
{
    return !is_named(name, PROJECTOR_PATTERN) && !is_named(name, HEAD_PREFIX "*") &&
           (!is_named(name, PART_PATTERN) || is_named(name, "*-00001-of-*"));
}

static const char *only_match(const glob_t *found, const char *pattern, const char *part_pattern)
{
    const char *path = NULL;
    for (size_t i = 0; i < found->gl_pathc; i++) {
        const char *name = strrchr(found->gl_pathv[i], '/') + 1;
        if (!starts_a_model(name) || !(is_named(name, pattern) || is_named(name, part_pattern)))
            continue;
        if (path && strcmp(strrchr(path, '/') + 1, name) != 0)
            return NULL;
        path = path ? path : found->gl_pathv[i];
    }
    return path;
}

const char *hub_cache_find(struct conf_draft *draft, const char *repository, const char *file)
{
    const char *slash = strchr(repository, '/');
    if (!slash || strpbrk(repository, "*?[{\\") || strchr(slash + 1, '/'))
        return NULL;
    const char *colon = strchrnul(slash, ':');
    const char *tag = *colon && strcmp(colon, ":latest") != 0 ? colon + 1 : NULL;
    glob_t found = {0};
    list_files(draft, draft_format(draft, "%.*s", (int)(slash - repository), repository),
               draft_format(draft, "%.*s", (int)(colon - slash - 1), slash + 1), &found);
    const char *path = NULL;
    if (file) {
        path = only_match(&found, draft_format(draft, "*%s", basename(file)), "");
    } else {
        const char *stem = draft_format(draft, "*[-._]%s", tag ? tag : "Q4_K_M");
        path = only_match(&found, draft_format(draft, "%s.gguf", stem),
                          draft_format(draft, "%s-00001-of-*", stem));
        path = path || tag ? path : only_match(&found, "*", "");
    }
    path = path ? draft_format(draft, "%s", path) : NULL;
    globfree(&found);
    return path;
}
