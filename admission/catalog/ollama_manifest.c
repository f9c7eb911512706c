#include "admission/catalog/ollama_manifest.h"

#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/text.h"

#define LAYER_PREFIX "application/vnd.ollama.image."
#define LAYER(field) offsetof(struct ollama_manifest, field)

enum {
    DIGEST_DIGITS = 64
};

const char *const OLLAMA_MANIFEST_TREES[] = {"manifests-v2", "manifests", NULL};

static const struct {
    const char *type;
    size_t field;
} layer_types[] = {
    {"model", LAYER(weights)},     {"projector", LAYER(projector)},  {"draft", LAYER(draft)},
    {"params", LAYER(parameters)}, {"system", LAYER(system_prompt)}, {"template", LAYER(template)},
    {"prompt", LAYER(template)},   {"messages", LAYER(messages)},
};

static bool has_folder(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           file_stamp(path, &status) && S_ISDIR(status.st_mode);
}

bool ollama_is_store(const char *folder)
{
    if (!has_folder(folder, "blobs"))
        return false;
    for (const char *const *tree = OLLAMA_MANIFEST_TREES; *tree; tree++)
        if (has_folder(folder, *tree))
            return true;
    return false;
}

void ollama_model_name(const char *place, struct buf *out)
{
    const char *owner = strchr(place, '/') + 1, *tag = strrchr(place, '/');
    if (text_starts_with(place, "registry.ollama.ai/") || text_starts_with(place, "ollama.com/"))
        place = owner + (text_starts_with(owner, "library/") ? strlen("library/") : 0);
    const char *port = strcasestr(place, "%3A"); /* a host's colon, in the newer tree */
    if (port && port < owner) {
        buf_printf(out, "%.*s:", (int)(port - place), place);
        place = port + strlen("%3A");
    }
    buf_printf(out, "%.*s:%s", (int)(tag - place), place, tag + 1);
}

int ollama_read_text(const char *path, struct file_stamps *stamps, struct buf *out,
                     struct fault *fault)
{
    struct stat status;
    if (file_stamps_add(stamps, path, &status) && !S_ISREG(status.st_mode))
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is not a regular file", path);
    int result = file_read(path, OLLAMA_TEXT_MAX_BYTES, out);
    if (result == -ENOMEM)
        return fault_no_memory(fault);
    if (result == -EFBIG)
        return fault_set(fault, FAULT_BAD_FILE, "'%.800s' is larger than 1 MiB", path);
    return result < 0
               ? fault_set(fault, FAULT_SYSTEM, "cannot read '%.800s': %s", path, strerror(-result))
               : 0;
}

cJSON *ollama_read_json(const char *path, struct file_stamps *stamps, struct fault *fault)
{
    struct buf text = {0};
    cJSON *tree = NULL;
    if (ollama_read_text(path, stamps, &text, fault) == 0) {
        size_t skipped_bytes = text_bom_bytes(buf_text(&text));
        tree = json_parse(buf_text(&text) + skipped_bytes, text.size_bytes - skipped_bytes, fault);
        if (!tree && fault->kind != FAULT_NO_MEMORY)
            fault_set(fault, FAULT_BAD_FILE, "'%.800s' is damaged: %s", path, fault->message);
    }
    buf_free(&text);
    return tree;
}

/* The digest becomes part of a path, so it must be nothing else. */
static int find_blob(const cJSON *layer, const char *store, struct arena *arena, const char **out,
                     struct fault *fault)
{
    const char *digest = json_get_text(layer, "digest");
    bool is_named = text_starts_with(digest, "sha256:") || text_starts_with(digest, "sha256-");
    const char *digits = is_named ? digest + strlen("sha256:") : "";
    if (strspn(digits, "0123456789abcdefABCDEF") != DIGEST_DIGITS || digits[DIGEST_DIGITS])
        return fault_set(fault, FAULT_BAD_FILE, "its manifest has a digest that is no SHA-256");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/blobs/sha256-%s", store, digits);
    *out = arena_text(arena, path);
    return *out ? 0 : fault_no_memory(fault);
}

static int take_layer(const cJSON *layer, const char *store, struct arena *arena,
                      struct ollama_manifest *out, struct fault *fault)
{
    const char *type = json_get_text(layer, "mediaType");
    if (!text_starts_with(type, LAYER_PREFIX))
        return 0;
    type += strlen(LAYER_PREFIX);
    if (strcmp(type, "tensor") == 0)
        return fault_set(fault, FAULT_BAD_FILE, "it is stored as tensors for MLX, not as a GGUF");
    if (strcmp(type, "model") == 0 && out->weights)
        return fault_set(fault, FAULT_BAD_FILE,
                         "it is split into several blobs, and libllama finds a model's parts only "
                         "by their names: fetch it with `roomctl pull`");
    if (strcmp(type, "adapter") == 0)
        return out->adapter_count == MODEL_ADAPTERS_MAX
                   ? fault_set(fault, FAULT_BAD_FILE, "it has more than %d adapters",
                               MODEL_ADAPTERS_MAX)
                   : find_blob(layer, store, arena, &out->adapters[out->adapter_count++], fault);
    for (size_t i = 0; i < COUNT_OF(layer_types); i++) {
        const char **field = (const char **)(void *)((char *)out + layer_types[i].field);
        if (strcmp(type, layer_types[i].type) == 0 && !*field)
            return find_blob(layer, store, arena, field, fault);
    }
    return 0;
}

int ollama_manifest_parse(const cJSON *tree, const char *store, struct arena *arena,
                          struct ollama_manifest *out, struct fault *fault)
{
    *out = (struct ollama_manifest){0};
    const cJSON *layers = json_get(tree, "layers");
    const cJSON *layer = NULL;
    cJSON_ArrayForEach (layer, layers)
        if (take_layer(layer, store, arena, out, fault) < 0)
            return -1;
    if (!out->weights)
        return fault_set(fault, FAULT_BAD_FILE,
                         "its manifest names no weights, as for a model that runs in Ollama's "
                         "cloud");
    const cJSON *config = json_get(tree, "config");
    return *json_get_text(config, "digest") ? find_blob(config, store, arena, &out->config, fault)
                                            : 0;
}

struct manifest_reading {
    const char *store;
    struct arena *arena;
    struct file_stamps *stamps;
    struct ollama_manifest *out;
};

/* An entry of a list holds a build's manifest, or names the blob that does. */
static int read_build(const struct manifest_reading *reading, const cJSON *entry,
                      struct fault *fault)
{
    const char *path = NULL;
    if (json_get(entry, "layers"))
        return ollama_manifest_parse(entry, reading->store, reading->arena, reading->out, fault);
    if (find_blob(entry, reading->store, reading->arena, &path, fault) < 0)
        return -1;
    cJSON *tree = ollama_read_json(path, reading->stamps, fault);
    int result =
        tree ? ollama_manifest_parse(tree, reading->store, reading->arena, reading->out, fault)
             : -1;
    cJSON_Delete(tree);
    return result;
}

/* The build for the runner "llamacpp" is the one that libllama is sure to load. */
static int read_best_build(const struct manifest_reading *reading, const cJSON *builds,
                           struct fault *fault)
{
    fault_set(fault, FAULT_BAD_FILE, "its manifest lists no build that is a GGUF");
    for (int pass = 0; pass < 2; pass++) {
        const cJSON *entry = NULL;
        cJSON_ArrayForEach (entry, builds) {
            const char *runner = json_get_text(entry, "runner");
            if ((strcasecmp(runner, "llamacpp") == 0) != (pass == 0) ||
                strcasecmp(runner, "mlx") == 0)
                continue;
            struct stat status;
            if (read_build(reading, entry, fault) < 0)
                continue;
            if (file_stamps_add(reading->stamps, reading->out->weights, &status))
                return 0;
            fault_set(fault, FAULT_BAD_FILE, "its blob '%.800s' is missing", reading->out->weights);
        }
    }
    return -1;
}

int ollama_manifest_read(const char *path, struct arena *arena, struct file_stamps *stamps,
                         struct ollama_manifest *out, struct fault *fault)
{
    cJSON *tree = ollama_read_json(path, stamps, fault);
    if (!tree)
        return -1;
    char store[PATH_MAX];
    COPY_TEXT(store, path);
    for (int level = 0; level <= OLLAMA_NAME_DEPTH && strchr(store, '/'); level++)
        *strrchr(store, '/') = '\0';
    const struct manifest_reading reading = {store, arena, stamps, out};
    const cJSON *builds = json_get(tree, "manifests");
    int result = builds ? read_best_build(&reading, builds, fault)
                        : ollama_manifest_parse(tree, store, arena, out, fault);
    cJSON_Delete(tree);
    return result;
}
