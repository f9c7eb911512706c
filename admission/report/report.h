/* Admission's results as data, JSON and metrics. These print decisions; none makes one. */
#ifndef ADMISSION_REPORT_REPORT_H
#define ADMISSION_REPORT_REPORT_H

#include "admission/core/core.h"
#include "admission/report/snapshot.h"
#include "base/json.h"

/* On the core's thread, for a request that has just become TICKET_DONE. NULL if memory ran out. */
struct admission_snapshot *report_take_snapshot(const struct core *core,
                                                const struct counted_gpu *gpu,
                                                const struct request *request);
/* Adds the catalog's models that it does not list. False if memory ran out. */
bool report_add_catalog(struct admission_snapshot *snapshot, struct catalog *catalog);
/* Merges copies of these, the oldest first, into its queue. False if memory ran out. */
bool report_add_waiting(struct admission_snapshot *snapshot, const struct waiting_status *more,
                        size_t count);
/* Accepts NULL. */
void report_free_snapshot(struct admission_snapshot *snapshot);

/* The body for a request that is TICKET_DONE. */
cJSON *report_answer(const struct request *request, const struct admission_snapshot *snapshot);

/* Figures that the JSON and the metrics both show. */
const char *report_reading_state(enum reading_state state);
/* A pool's size, or a limit. */
int64_t report_size_bytes(const struct budget *budget, enum term term);
int64_t report_model_bytes(const struct term_figures *figures);
int64_t report_unowned_bytes(const struct term_figures *figures);
double report_progress(const struct engine_status *engine);

/* These add members to `object`. */
void report_breakdown(cJSON *object, const struct engine_plan_step *step);
void report_terms(cJSON *object, const struct budget *budget);
void report_refusal(cJSON *object, const struct forecast *forecast);
/* Adds the members of `figures`, a JSON object. */
void report_peer_refusal(cJSON *object, const char *figures);
/* What this host offers its peers, for /budget. */
void report_lending(cJSON *object, const struct admission_snapshot *snapshot);
/* The parts of a split engine's model that its peers hold. */
void report_shares(cJSON *object, const struct engine_status *engine);
void report_plan(cJSON *object, const struct forecast *forecast);
void report_lookup_table(cJSON *object, const struct model_spec *spec);
void report_shape(cJSON *object, const struct model_spec *spec, const struct forecast *forecast);
/* Adds null unless `known`. */
void report_int_or_null(cJSON *object, const char *name, bool known, int64_t value);

enum {
    HEALTH_REASONS_MAX = 8
};

struct health {
    char reasons[HEALTH_REASONS_MAX][MODEL_ID_BYTES + 128];
    size_t reason_count;
};

void report_health(const struct core *core, struct health *out);
void health_add(struct health *health, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
