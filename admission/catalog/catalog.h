/* The models on disk, by id. Thread-safe. Its calls read the disk, so the admission thread never
 * makes them, except for the reference counts. What they read is kept for all requests, so none
 * of it is charged to the caller's share of the account. Those that read fail with
 * FAULT_QUEUE_FULL while too many wait for a disk. */
#ifndef ADMISSION_CATALOG_CATALOG_H
#define ADMISSION_CATALOG_CATALOG_H

#include "admission/catalog/model_info.h"
#include "admission/catalog/shapes.h"
#include "config/config.h"
#include "engine/engine.h"

enum {
    MODEL_ID_BYTES = 256,
    CONTEXT_UNKNOWN = INT32_MAX, /* of an external engine that declares its need, but no context */
};

/* All zero unless the model is served from an Ollama store. */
struct ollama_origin {
    bool is_stored;
    /* These two only where the GGUF has no chat template. */
    const char *template_path; /* in Go's language, or NULL */
    bool has_renderer;         /* Ollama's own code writes its prompts */
};

#define OLLAMA_FORM_ADVICE                                                                         \
    "Ollama stores some models in a form of its own, which libllama cannot load: fetch this "      \
    "one's GGUF with `roomctl pull OWNER/REPO`"

/* One validated version of a model, with its settings. Immutable and reference-counted. */
struct model_spec {
    char id[MODEL_ID_BYTES];
    /* Of the files' identity, the engine options and environment, and the device's backend and
     * runtime: it changes whenever a plan or a running engine would be stale. Two specs have the
     * same key exactly when one engine can serve both, though their ids, paths and other settings
     * may differ. */
    uint64_t key;
    const struct model_settings *settings;
    int64_t generation;                   /* of the config that it was made from */
    struct engine_options options;        /* with its largest shape, and the pooling resolved */
    const struct engine_options *smaller; /* the same for each of options.smaller */
    struct allowance allowance;
    int64_t extra_limit_bytes;              /* a shape that is planned to add more is never taken */
    bool drafts;                            /* as in struct shapes */
    const struct engine_command *command;   /* NULL unless an external engine serves it */
    const struct engine_options *text_only; /* the basic shape without its projector, or NULL */
    struct need dry_run;                    /* what making its plan takes */
    int64_t tensor_bytes;                   /* a lower bound on its need */
    struct model_info info;                 /* of its weights */
    struct ollama_origin ollama;
    int64_t created_s; /* Unix time */
    bool what_if;      /* from model_spec_what_if: only for REQUEST_PLAN */
};

/* The step of its plan that has its basic shape: what it needs when it takes no extra. */
static inline size_t model_spec_basic_step(const struct model_spec *spec)
{
    return spec->options.smaller_count;
}

static inline bool model_spec_lacks_projector(const struct model_spec *spec, size_t step)
{
    return spec->text_only && step > model_spec_basic_step(spec);
}

/* What to start an engine with, for a step of its plan. */
static inline const struct engine_options *model_spec_options(const struct model_spec *spec,
                                                              size_t step)
{
    if (model_spec_lacks_projector(spec, step))
        return spec->text_only;
    size_t shape = step < model_spec_basic_step(spec) ? step : model_spec_basic_step(spec);
    return shape ? &spec->smaller[shape - 1] : &spec->options;
}

/* Whether this context passes the trained length, with no setting that says how to stretch it. */
static inline bool model_spec_is_stretched(const struct model_spec *spec, int32_t context)
{
    const struct engine_options *options = &spec->options;
    return !spec->command && spec->info.trained_context && context > spec->info.trained_context &&
           !options->rope_freq_scale && !options->rope_freq_base && !options->yarn_orig_context;
}

struct catalog;

/* Scans once. A folder that is missing or unreadable is logged, not fatal. */
struct catalog *catalog_create(struct config *config, const struct engine_device *device,
                               struct fault *fault);
void catalog_free(struct catalog *catalog);

/* For a thread that keeps no connection: none of its later calls fails with FAULT_QUEUE_FULL. */
void catalog_always_wait(void);

/* Finds a model by id or alias, in any letter case, or by another spelling (spelling.h). Unless it
 * knows the very name, it rescans if a folder has changed, but another spelling of a known model
 * waits only a second for that. The caller owns a reference to the
 * result, which is the same spec while the files stay as they are. FAULT_NOT_FOUND, or
 * FAULT_BAD_FILE with file and cause. */
struct model_spec *catalog_find(struct catalog *catalog, const char *name, struct fault *fault);

/* For a request that names none: the first of `names` that can do the task, else the only listed
 * model that can. Never an external engine. Fails as catalog_find does, or with FAULT_INVALID. */
struct model_spec *catalog_find_default(struct catalog *catalog, const struct text_list *names,
                                        enum engine_task task, struct fault *fault);

/* The model as it would be with exactly this context. The caller owns a reference. */
struct model_spec *model_spec_what_if(struct model_spec *spec, int32_t context,
                                      struct fault *fault);

struct model_spec *model_spec_ref(struct model_spec *spec);
/* Accepts NULL. */
void model_spec_unref(struct model_spec *spec);

struct catalog_entry {
    char id[MODEL_ID_BYTES];
    struct model_spec *spec; /* NULL if its files are not valid */
    /* These three hold even without a spec. */
    const char *path; /* of its weights, or "" */
    const struct model_settings *settings;
    bool is_ollamas;
    struct catalog_model *owner; /* of those */
};

/* Rescans if a folder has changed, and lists every model in order of id, ignoring letter case. */
int catalog_list(struct catalog *catalog, struct catalog_entry **out, size_t *out_count,
                 struct fault *fault);
void catalog_list_free(struct catalog_entry *entries, size_t count);
/* For an entry that the caller takes out of the list before it frees that. */
void catalog_entry_release(const struct catalog_entry *entry);

/* The id that catalog_find would take `name` for after the last scan, whether or not that model is
 * valid. *out_exact says that `name` is that id or one of its aliases. */
int catalog_identify(struct catalog *catalog, const char *name, char out_id[MODEL_ID_BYTES],
                     bool *out_exact, struct fault *fault);

/* Shows `visit` the models of the last scan, in the same order, without touching the disk.
 * `visit` may not call the catalog. */
void catalog_visit(struct catalog *catalog,
                   void (*visit)(void *owner, const char *id, const struct model_settings *),
                   void *owner);

#endif
