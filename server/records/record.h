/* What one request did, as plain data. It never holds a prompt's or an answer's text, or a key. */
#ifndef SERVER_RECORDS_RECORD_H
#define SERVER_RECORDS_RECORD_H

#include "server/records/cache_miss.h"

/* A request is in one of these at each moment, so their times add up to its whole. */
enum phase {
    PHASE_PREPARING, /* its body arrives, and is checked, rendered and tokenized */
    PHASE_ROOM,
    PHASE_LOAD,
    PHASE_SLOT,
    PHASE_PROMPT,
    PHASE_ANSWER,
    PHASE_EXTERNAL, /* an external engine has it */
    PHASE_SENDING,
    PHASE_COUNT
};

/* Who asks. All zero where no keys are set. */
struct caller {
    bool unknown;      /* keys are set, and it has none of them */
    bool has_company;  /* there are other keys too */
    int key_number;    /* its place in the key file, from 1 */
    uint64_t key_hash; /* which, unlike that, outlasts a reload. Never shown */
};

/* Recognizes the start of a rendered prompt. Never shown. */
struct prompt_print {
    uint32_t size_bytes;
    uint64_t hash;
};

struct record {
    char id[REQUEST_ID_BYTES];
    int64_t unix_ms;
    char method[12], path[128];
    const char *route; /* its pattern, which is static; or NULL */
    char address[64], agent[96];
    struct caller caller;
    char model[256];
    bool model_found; /* so that is its id, and not just the client's word */

    unsigned status; /* 0 until it has been sent */
    bool ended, cancelled;
    char cause[32], detail[512]; /* "" unless it failed or was cancelled */
    const char *finish;          /* static, or NULL: why the model stopped */

    enum phase phase;
    int64_t phase_since_us;        /* by clock_kernel_us, which engines and clients share */
    int64_t spent_us[PHASE_COUNT]; /* until then */

    int64_t prompt_tokens, cached_tokens, prefilled_tokens, generated_tokens;
    struct cache_miss miss;
    struct prompt_print print; /* up to its last message's end, once an engine has read that */
};

/* Copies outside text into one of its arrays, cut to fit, as one line of valid UTF-8. */
#define RECORD_TEXT(array, text) record_text((array), sizeof(array), (text))
void record_text(char *array, size_t capacity_bytes, const char *text);

/* Ends its phase at `at_us`, which is taken to lie between that phase's start and now. */
void record_enter_at(struct record *record, enum phase phase, int64_t at_us);
void record_enter(struct record *record, enum phase phase);

/* Of these, only the first call counts. `detail` must not quote a prompt or an answer. */
void record_fail(struct record *record, const char *cause, const char *detail);
void record_cancel(struct record *record, const char *cause);

struct record_times {
    /* Until its present phase began. The first six add up to the last. */
    double queue_ms, load_ms, prompt_ms, predicted_ms, external_ms, send_ms, total_ms;
    double room_ms, slot_ms;                        /* parts of queue_ms */
    double prompt_per_second, predicted_per_second; /* 0 if unknown */
};

struct record_times record_times(const struct record *record);
/* Its phase or, once it has ended, "done", "failed" or "cancelled". */
const char *record_state(const struct record *record);

#endif
