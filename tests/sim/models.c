/* A host's models and their names, and the reloads that change them. */
#include "tests/sim/sim.h"

enum {
    FIRST_VERSION = SIM_LOADS + SIM_SECOND_NAMES
};

/* The loads that a reload may swap for another version. None has a second name. */
static const int VERSIONED[SIM_VERSIONS] = {2, 3, 7};

struct model_spec *model_spec_ref(struct model_spec *spec)
{
    ((struct sim_model *)spec)->references++;
    return spec;
}

void model_spec_unref(struct model_spec *spec)
{
    ((struct sim_model *)spec)->references--;
}

struct sim_model *sim_stand_in(const struct sim_model *removed)
{
    for (int i = 0; i < SIM_VERSIONS; i++) {
        struct sim_model *first = &host->models[VERSIONED[i]];
        struct sim_model *second = &host->models[FIRST_VERSION + i];
        if (removed == first || removed == second)
            return removed == first ? second : first;
    }
    return &host->models[removed->spec.key];
}

static void change_settings(void)
{
    struct config *config = &host->config;
    if (chance(4)) {
        config->host_reserve_bytes = pick(2, 8) * GIB;
        if (config->memory_limit_bytes >= 0)
            config->memory_limit_bytes = pick(80, 110) * GIB;
        host->changed_ms = host->outsiders_ms = world.now_ms;
        world.tally.changed_limits++;
    }
    host->models[4].settings.pinned = chance(4);
    host->models[4].settings.priority = (int32_t)pick(-1, 1);
}

/* Second names come and go, and some loads get other files. */
void sim_reload(void)
{
    change_settings();
    for (int i = SIM_LOADS; i < FIRST_VERSION; i++)
        host->models[i].removed = chance(4);
    for (int i = 0; i < SIM_VERSIONS; i++) {
        struct sim_model *first = &host->models[VERSIONED[i]];
        first->removed ^= chance(3);
        sim_stand_in(first)->removed = !first->removed;
    }
    struct catalog_entry entries[SIM_MODELS];
    size_t count = 0;
    host->config.generation++;
    for (struct sim_model *model = host->models; model < host->models + SIM_MODELS; model++) {
        if (model->removed)
            continue;
        model->spec.generation = host->config.generation;
        entries[count++] = (struct catalog_entry){.spec = &model->spec};
    }
    world.tally.reloads++;
    core_reconfigure(host->core, &host->config, entries, count, CLOCK_NEVER);
}

/* As new files would, so that dry runs also happen on a full host. */
void sim_forget_plans(void)
{
    struct model *model;
    TAILQ_FOREACH (model, &host->core->models, link)
        if (model->users == 0)
            model->plan.dry_run.step_count = 0;
}

/* A version of a load has its name and settings, and a key and plan of its own. */
static void build_model(int index, int load)
{
    static const int64_t weights_gib[SIM_LOADS] = {18, 40, 1, 62, 30, 5, 85, 115, 135};
    static char *peers[] = {SIM_PEER_URL, NULL};
    struct sim_model *model = &host->models[index];
    model->settings = (struct model_settings){.pinned = load == 2,
                                              .priority = load == 1 ? 1 : -(load == 5),
                                              .idle_ttl_ms = load == 4 ? 20000 : 0,
                                              .max_wait_ms = load == 3  ? 0
                                                             : load % 2 ? 30000
                                                                        : -1,
                                              .peers = {.items = peers, .count = load >= 6},
                                              .peer_key_file = "",
                                              .peer_timeout_ms = SIM_LOAN_TTL_MS};
    model->spec =
        (struct model_spec){.key = (uint64_t)index,
                            .settings = &model->settings,
                            .dry_run = host->device.dry_run,
                            .options.min_context = load == 4 ? 8192 : 0,
                            .info.token_count = 10000000, /* absurd, so that its room matters */
                            .tensor_bytes = weights_gib[load] * GIB};
    (void)snprintf(model->spec.id, sizeof model->spec.id, "model%d", load);
    int larger = load == 3 || load == 5 ? 0 : SIM_LARGER_SHAPES;
    model->spec.options.smaller_count = (size_t)larger;
    model->spec.smaller = model->smaller;
    model->spec.extra_limit_bytes = 12 * GIB;
    model->plan.step_count = (size_t)larger + SIM_STEPS;
    int64_t kv_bytes = pick(GIB, 12 * GIB);
    int64_t host_bytes = pick(500 * MIB, 2 * GIB);
    for (int i = 0; i < SIM_STEPS; i++)
        model->plan.steps[larger + i] = (struct engine_plan_step){
            .context = 32768 >> i,
            .total = {model->spec.tensor_bytes + (kv_bytes >> i), host_bytes}};
    int64_t extra_bytes = pick(6 * GIB, 14 * GIB);
    for (int i = 0; i < larger; i++)
        model->plan.steps[i] = (struct engine_plan_step){
            .context = 32768 << (larger - i),
            .total = need_add(model->plan.steps[larger].total,
                              (struct need){extra_bytes >> i, 300 * MIB >> i})};
}

/* Another name for a load, which differs from the first in how long it would keep it. */
static void build_second_name(int index)
{
    static const struct {
        int load;
        struct model_settings settings;
    } names[SIM_SECOND_NAMES] = {
        {0, {.priority = 2, .max_wait_ms = 0}},
        {1, {.priority = -1, .max_wait_ms = 60000}},
        {1, {.idle_ttl_ms = 5000, .max_wait_ms = 2000}},
        {4, {.idle_ttl_ms = 60000, .max_wait_ms = 30000}},
        {5, {.pinned = true, .max_wait_ms = 30000}},
    };
    struct sim_model *model = &host->models[index];
    *model = host->models[names[index - SIM_LOADS].load];
    model->settings = names[index - SIM_LOADS].settings;
    model->spec.settings = &model->settings;
    model->spec.smaller = model->smaller;
    (void)snprintf(model->spec.id, sizeof model->spec.id, "model%d", index);
}

void sim_models_build(void)
{
    for (int i = 0; i < SIM_LOADS; i++)
        build_model(i, i);
    for (int i = SIM_LOADS; i < FIRST_VERSION; i++)
        build_second_name(i);
    for (int i = 0; i < SIM_VERSIONS; i++)
        build_model(FIRST_VERSION + i, VERSIONED[i]);
}
