/* Running an engine: what its owner asks for, and what it is told. */
#ifndef ENGINE_INTERFACE_LAUNCH_H
#define ENGINE_INTERFACE_LAUNCH_H

#include <sys/types.h>

#include "base/fault.h"
#include "engine/protocol/model.h"
#include "engine/protocol/vocabulary.h"

struct engine;

enum engine_report_kind {
    ENGINE_STARTED,  /* pid and keeper_pid; again whenever they change, and 0 for none */
    ENGINE_PLANNED,  /* plan; the engine then waits for engine_load or engine_stop */
    ENGINE_PROGRESS, /* progress, a few times a second at most */
    ENGINE_READY,    /* model */
    ENGINE_FAILED,   /* failure: at most once, and never after engine_stop; the process is ending */
    ENGINE_SAVING,   /* at most once, after engine_stop: SIGKILL is put off by saving.timeout_ms */
    ENGINE_CUT_OFF,  /* it serves on, but only a new engine could save conversations again */
    ENGINE_EXITED,   /* always the last; it never comes if the process cannot be killed */
};

struct engine_failure {
    /* FAULT_NO_ROOM (an allocation was refused), _BAD_FILE, _INVALID (settings that this model
     * cannot run with), _TIMEOUT (a load stalled), _NO_MEMORY or _ENGINE. */
    struct fault fault;
    int64_t refused_bytes; /* FAULT_NO_ROOM: the allocation's size, or 0 if unknown */
    bool on_device;        /* FAULT_NO_ROOM: which pool refused */
    bool killed;           /* it died, or may have, of a SIGKILL that we did not send */
    /* The message quotes an external command, and a FAULT_NO_ROOM has only its word behind it. */
    bool quotes_command;
    const char *peer; /* the URL of the peer that is behind it, or NULL */
    /* A peer's FAULT_NO_ROOM: the message is a whole refusal, and these go with it. */
    char *figures; /* a JSON object */
    char bound_by[16];
    bool retryable;
};

/* The pointers stay valid until engine_free. */
struct engine_report {
    enum engine_report_kind kind;
    pid_t pid;
    pid_t keeper_pid; /* if not 0, the engine is every process below this one */
    float progress;   /* 0 to 1 */
    const struct engine_plan *plan;
    const struct engine_model *model;
    const struct engine_failure *failure;
    int64_t peak_rss_bytes; /* ENGINE_EXITED: of the process itself, or 0 if unknown */
};

/* The hosts to split a model with. The engine holds a lease on each from its start to its end. It
 * must plan first, and its plan has one step, which counts only this host's part. */
struct engine_peering {
    const char *const *urls; /* ends with NULL; NULL for an engine without peers */
    const char *key_file;    /* or NULL */
    int64_t timeout_ms;      /* each lease's ttl */
    const char *rpc_runtime; /* as in engine_device */
    int64_t tensor_bytes;
    struct room room; /* this host's */
};

/* An HTTP server to run in place of roomd-engine. */
struct engine_command {
    const char *const *words; /* ends with NULL; "${PORT}" stands for its loopback port */
    struct need declared;     /* if both are 0, its plan is a dry run of the options' path */
    const char *ready_path;
    int64_t ready_timeout_ms;
};

struct engine_launch {
    const char *name; /* for the log */
    /* Borrowed until engine_free, like `environment`. */
    const struct engine_options *options;
    const struct engine_command *command; /* NULL for a built-in engine */
    const char *const *environment;       /* "NAME=value" additions; ends with NULL; may be NULL */
    int32_t load_context;                 /* load at once with this context; 0 to plan first */
    bool vocabulary_only;                 /* with any load_context but 0: it only tokenizes */
    int64_t load_timeout_ms;              /* without progress, while planning or loading */
    int64_t decode_timeout_ms;            /* without progress, once ready */
    int64_t stop_timeout_ms;              /* from engine_stop to SIGKILL */
    struct engine_peering peering;
    /* Called on the engine's supervising thread. Must not block. */
    void (*report)(void *owner, const struct engine_report *report);
    void *owner;
};

/* None of these blocks: a thread of the engine's own starts, watches and reaps the process. */

/* NULL if memory or threads ran out; every other failure is reported. */
struct engine *engine_start(const struct engine_launch *launch);
/* After ENGINE_PLANNED. */
void engine_load(struct engine *engine, int32_t context);
/* Asks it to give back the memory that it can rebuild. */
void engine_shed(struct engine *engine);
/* Ends it, with any jobs that it still has. */
void engine_stop(struct engine *engine, enum engine_stop_mode stop_mode);
/* After ENGINE_EXITED, and once no thread can still open a stream on it or has a call open. */
void engine_free(struct engine *engine);
/* Before the process exits: waits for the threads of the engines that have reported ENGINE_EXITED.
 * One that ended while libcurl's libraries clean up would race with them. */
void engine_join_ended(void);

/* This program is also the keeper of each external engine's processes. Call it first in main:
 * in a keeper, it does not return. */
void engine_run_if_keeper(char *const *argv);

#endif
