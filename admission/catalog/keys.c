#include "admission/catalog/keys.h"

#include <string.h>
#include <xxhash.h>

/* In order: a key takes in the options of its own level and above. */
enum option_keys {
    KEYS_LOAD,
    KEYS_LOAD_AND_STATE,
};

static uint64_t mix_number(uint64_t key, double number)
{
    return XXH3_64bits_withSeed(&number, sizeof number, key);
}

static uint64_t mix_hash(uint64_t key, uint64_t hash)
{
    return XXH3_64bits_withSeed(&hash, sizeof hash, key);
}

static uint64_t mix_text(uint64_t key, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text) + 1, key);
}

static uint64_t mix_list(uint64_t key, const struct text_list *list)
{
    for (char **item = list->items; *item; item++)
        key = mix_text(key, *item);
    return key;
}

/* The variables' order makes no difference. */
static uint64_t hash_environment(const struct model_settings *settings)
{
    uint64_t sum = 0;
    for (char **variable = settings->environment.items; *variable; variable++)
        sum += mix_text(0, *variable);
    return sum;
}

static uint64_t mix_files(uint64_t key, const struct model_files *files, enum option_keys level)
{
    for (size_t i = 0; i < files->list.count; i++) {
        const struct engine_file *file = &files->list.items[i];
        if (level == KEYS_LOAD || engine_file_role_changes_state(file->role))
            key = mix_hash(mix_number(mix_number(key, file->role), file->scale),
                           files->identities[i]);
    }
    return key;
}

#define MIX(key, value)                                                                            \
    _Generic((value), const char * : mix_text, default : mix_number)((key), (value))

static uint64_t mix_options(uint64_t key, const struct engine_options *options,
                            enum option_keys level)
{
    const uint64_t hashes[] = {
#define OPTION(type, name, keys, value) (keys) >= level ? MIX(0, options->name) : 0,
#include "engine/protocol/options.def"
    };
    return XXH3_64bits_withSeed(hashes, sizeof hashes, key);
}

static uint64_t mix_smaller_shapes(uint64_t key, const struct engine_options *options)
{
    for (size_t i = 0; i < options->smaller_count; i++) {
#define FIELD(c_type, type, name) key = mix_number(key, options->smaller[i].name);
        ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD
    }
    return key;
}

uint64_t key_of_load(const struct model_spec *spec, const struct model_files *files,
                     const char *runtime)
{
    const struct model_settings *settings = spec->settings;
    uint64_t key =
        mix_files(mix_hash(hash_environment(settings), files->file_systems), files, KEYS_LOAD);
    key = mix_list(key, &settings->peers);
    /* An external engine may take minutes to start, so settings that do not reach it stay out. */
    if (!settings_declare_need(settings))
        key = mix_options(mix_text(key, runtime), &spec->options, KEYS_LOAD);
    if (!spec->command)
        return mix_number(mix_smaller_shapes(key, &spec->options),
                          spec->options.saving.state_dir != NULL);
    /* A server may pick its model by each request's name, and then holds one for each name. */
    key = mix_text(key, *settings->upstream_model ? settings->upstream_model : spec->id);
    const int64_t numbers[] = {settings->device_bytes, settings->host_bytes, spec->options.context};
    return XXH3_64bits_withSeed(numbers, sizeof numbers, mix_list(key, &settings->command));
}

uint64_t key_of_state(const struct model_spec *spec, const struct model_files *files,
                      const char *runtime)
{
    uint64_t key = mix_files(hash_environment(spec->settings), files, KEYS_LOAD_AND_STATE);
    return mix_options(mix_text(key, runtime), &spec->options, KEYS_LOAD_AND_STATE);
}
