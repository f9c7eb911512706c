/* Admission's results as JSON. These print decisions; none makes one. */
#ifndef ADMISSION_REPORT_REPORT_H
#define ADMISSION_REPORT_REPORT_H

#include "admission/core/core.h"
#include "base/json.h"

/* On the core's thread: the body for a request that has just become TICKET_DONE. */
cJSON *report_answer(const struct core *core, const struct counted_gpu *gpu,
                     const struct request *request);

/* `budget` is the body of /budget. */
void report_metrics(struct buf *out, const struct core *core, const cJSON *budget);

/* These add members to `object`. */
void report_need(cJSON *object, struct need need);
void report_breakdown(cJSON *object, const struct engine_plan_step *step);
void report_terms(cJSON *object, const struct budget *budget);
void report_refusal(cJSON *object, const struct forecast *forecast);
/* Adds the members of `figures`, a JSON object. */
void report_peer_refusal(cJSON *object, const char *figures);
/* What this host offers its peers, for /budget. */
void report_lending(cJSON *object, const struct core *core);
/* The parts of a split engine's model that its peers hold. */
void report_shares(cJSON *object, const struct holder *holder);
void report_plan(cJSON *object, const struct forecast *forecast);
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

/* As admission_add_unasked. */
void report_add_unasked(cJSON *budget, struct catalog *catalog);

#endif
