/* A job, which is one request on a socket of its own, and its events. Pointers are borrowed: from
 * the sender's own data when it writes a message, and from the reader's frame when one is read. */
#ifndef ENGINE_PROTOCOL_JOB_H
#define ENGINE_PROTOCOL_JOB_H

#include "base/fault.h"
#include "base/sampling.h"
#include "base/text.h"
#include "engine/protocol/media.h"
#include "engine/protocol/model.h"

enum {
    ENGINE_JOBS_MAX = 1024,    /* open jobs of one engine */
    ENGINE_PROMPTS_MAX = 2048, /* prompts of one job */
    ENGINE_CHOICES_MAX = 128,  /* prompts x choices of one generation */
    ENGINE_SOURCE_FILES_MAX = 1024,
    ENGINE_TEXT_BIASES_MAX = 1024,
    ENGINE_SHOWN_BIASES_MAX = 1024, /* each result may repeat them */
    ENGINE_TEXT_BIAS_MAX_BYTES = 256,
    ENGINE_GRAMMAR_MAX_BYTES = 1 << 20,
    ENGINE_STOPS_MAX = 64,
    ENGINE_STOP_MAX_BYTES = 1024,
    ENGINE_BREAKERS_MAX = 256,
    ENGINE_BREAKER_MAX_BYTES = 128,
    ENGINE_TOP_LOGPROBS_MAX = 20,
};

/* Which of the model's BOS and EOS a text gets. */
enum engine_frame {
    ENGINE_FRAME_BOTH,
    ENGINE_FRAME_OPENING,
    ENGINE_FRAME_NONE,
    ENGINE_FRAME_COUNT
};

/* Another file of the project in which a gap is to be filled. */
struct engine_source_file {
    const char *name, *text;
};

/* Text, tokens, or text with tokens in it. */
struct engine_prompt {
    const char *text;
    size_t text_bytes;
    /* Ascending and disjoint. Control-token text that touches one of them stays text. */
    const struct text_span *literals;
    size_t literal_count;
    /* In the order of their marks. Only the one prompt of a conversation has any. */
    const struct engine_media *media;
    size_t media_count;
    const int32_t *tokens;
    size_t token_count;
    /* With both: the byte of the text that each token stands before. It then has no literals. */
    const uint32_t *token_places;
    enum engine_frame frame;
    bool plain; /* all of the text is literal */

    /* NULL, or the model is to write what lies between the text and this. Both are literal. */
    const char *suffix;
    bool in_project; /* `files` come first, under the model's marks for a project if it has any */
    const struct engine_source_file *files;
    size_t file_count;
    bool may_be_cut; /* to fit the context and leave room for the answer */
};

struct engine_bias {
    int32_t token;
    float bias; /* -100 or less bans the token */
};

/* For each token of a text. */
struct engine_text_bias {
    const char *text;
    float bias;
};

/* Of a chat's last message, which tells where later requests may return to. */
enum engine_speaker {
    ENGINE_SPEAKER_UNKNOWN,
    ENGINE_SPEAKER_USER,
    ENGINE_SPEAKER_TOOL,
    ENGINE_SPEAKER_COUNT
};

/* How a chat's reasoning is marked. Stop strings apply only to the answer that follows it. Each
 * text has at most ENGINE_STOP_MAX_BYTES. */
struct engine_reasoning {
    const char *open, *close;               /* NULL: all text is the answer */
    const char *next_message, *answer_open; /* NULL, or what may stand before the answer */
    bool begun;                             /* the prompt ends inside it */
    int32_t budget_tokens;                  /* after this many, `close` is written; -1: never */
};

/* How inputs to embed or rerank lose their ends. The tokens that frame them stay. */
struct engine_truncation {
    bool wanted;             /* otherwise an input that passes the context fails the job */
    int32_t input_tokens;    /* 0, or a limit below the context */
    int32_t document_tokens; /* 0, or a limit on each document, without its query */
};

struct engine_job {
    enum engine_task task;
    /* Text gets the model's BOS and EOS, where it uses them and the text does not have them.
     * To rerank, the first prompt is the query, and result i is for prompt i + 1. */
    const struct engine_prompt *prompts;
    size_t prompt_count;
    /* TEXT events have an entry of `logprobs` for each token, with or without its probability. So
     * ENGINE_TASK_COUNT_TOKENS lists its prompt. */
    bool lists_tokens;
    struct engine_truncation truncation;

    /* The rest is for ENGINE_TASK_GENERATE. Result index = prompt index x choices + choice. */
    enum engine_speaker last_speaker;
    int32_t task_end_bytes; /* 0, or where the user's message ends that the rest of a chat serves */
    int32_t choices;
    int32_t max_tokens; /* -1: until the context is full */
    struct sampling sampling;
    bool has_breakers; /* for DRY, in place of the usual ones */
    const char *const *breakers;
    size_t breaker_count;
    bool has_seed;
    uint64_t seed;
    bool ignore_eos;
    bool show_control; /* control tokens appear as their text; the one that ends never does */
    bool echo;         /* the prompt comes first, with log-probabilities if those are asked for */
    int32_t top_logprobs; /* -1: no log-probabilities */
    bool scores_draw;     /* the answer's are those that the samplers leave, not the model's own */
    const char *const *stops;
    size_t stop_count;
    int32_t least_indent;  /* a later line with fewer leading blanks ends the answer */
    int32_t line_limit_ms; /* 0, or how long after its first token a newline ends the answer */
    const struct engine_bias *biases;
    size_t bias_count;
    const struct engine_text_bias *text_biases;
    size_t text_bias_count;
    const char *grammar;       /* GBNF from the rule "root", or NULL */
    const char *grammar_after; /* NULL, or text after which the grammar starts to bind */
    struct engine_reasoning reasoning;
};

struct engine_candidate {
    const char *piece; /* raw bytes: may be part of a character */
    size_t piece_bytes;
    float logprob; /* NAN for a prompt's first token */
    int32_t token;
};

struct engine_logprob {
    struct engine_candidate chosen;
    const struct engine_candidate *top;
    size_t top_count;
};

enum engine_finish {
    ENGINE_FINISH_END,    /* the model ended its turn */
    ENGINE_FINISH_STOP,   /* a stop string matched */
    ENGINE_FINISH_LENGTH, /* max_tokens, a limit on lines, or the context is full */
    ENGINE_FINISH_COUNT
};

/* How a prompt stands to the cached one that it has most in common with, in memory or on disk. */
enum engine_kinship {
    ENGINE_KINSHIP_NONE,      /* nothing is cached */
    ENGINE_KINSHIP_PARTS,     /* both go on, differently */
    ENGINE_KINSHIP_TRIMMED,   /* the rest of that one gave way to other requests */
    ENGINE_KINSHIP_CONTINUES, /* one is the other's next turn */
    ENGINE_KINSHIP_COUNT
};

struct engine_nearest {
    enum engine_kinship kinship;
    int32_t shared_tokens; /* whether or not the model can resume there */
    bool on_disk;
};

/* What a job does from now on. */
enum engine_activity {
    ENGINE_ACTIVITY_WAITS, /* for a slot, since it has lost its last */
    ENGINE_ACTIVITY_READS, /* its prompt */
    ENGINE_ACTIVITY_ANSWERS,
    ENGINE_ACTIVITY_COUNT
};

/* A job's events: ACCEPTED, then TEXT and one FINISH for each result (or one VECTOR; without
 * pooling, one for each token), then DONE. STARTED and PROGRESS come in between, and only tell how
 * far it is. FAILED ends it at any point. */
enum engine_event_kind {
    ENGINE_EVENT_ACCEPTED, /* every prompt is tokenized and fits */
    ENGINE_EVENT_TEXT,
    ENGINE_EVENT_FINISH,
    ENGINE_EVENT_VECTOR,
    ENGINE_EVENT_STARTED, /* a result of a generation has its slot */
    ENGINE_EVENT_PROGRESS,
    ENGINE_EVENT_DONE,
    ENGINE_EVENT_FAILED,
    ENGINE_EVENT_KIND_COUNT
};

struct engine_event {
    enum engine_event_kind kind;
    int32_t index;         /* from TEXT to PROGRESS: which result */
    int32_t prompt_tokens; /* ACCEPTED: of all prompts; FAULT_TOO_LONG: of the one at fault */
    bool prompt_was_cut;   /* ACCEPTED */
    int64_t at_us;         /* ACCEPTED, STARTED, PROGRESS, FINISH: by clock_kernel_us */
    union {
        struct {
            const char *text; /* valid UTF-8 without NUL; may be "" beside log-probabilities */
            size_t text_bytes;
            const struct engine_logprob *logprobs;
            size_t logprob_count;
            int32_t generated_tokens; /* so far */
        } text;
        struct {
            enum engine_finish reason;
            int32_t stop_index; /* ENGINE_FINISH_STOP: which of the job's stops */
            int32_t cached_tokens, prefilled_tokens, generated_tokens;
            int32_t drafted_tokens, accepted_tokens;
        } finish;
        struct {
            int32_t prompt_tokens, cached_tokens;
            struct engine_nearest nearest;
            uint32_t shared_bytes; /* of the text, if the prompt is a conversation */
        } started;
        struct {
            enum engine_activity activity;
            int32_t prefilled_tokens; /* so far */
        } progress;
        struct {
            const float *values; /* an embedding, of unit length if pooled; or one score */
            size_t count;
        } vector;
        struct {
            struct sampling sampling;         /* a generation's, with the model's defaults */
            const struct engine_bias *biases; /* the first of those in force, bans included */
            size_t bias_count;
        } accepted;
        struct fault failed;
    };
};

/* What brings a vector to unit length; 0 for one of zeros. */
double engine_unit_scale(const float *values, size_t count);

#endif
