/* What can be asked of admission, and how far an answer has come. */
#ifndef ADMISSION_CORE_REQUEST_H
#define ADMISSION_CORE_REQUEST_H

#include "admission/catalog/catalog.h"

enum {
    LEASE_ID_BYTES = 40,
    LEASE_NAME_BYTES = 128,
    LEASES_MAX = 256,
    LEASE_TTL_MAX_S = 7 * 86400,
    LEASE_WAIT_MAX_S = 86400,
};

enum request_kind {
    REQUEST_USE,           /* spec: hold the model from its load until the ticket closes */
    REQUEST_LOAD,          /* spec */
    REQUEST_UNLOAD,        /* spec or, with a NULL spec, model_id; waits for answers under way */
    REQUEST_PLAN,          /* spec */
    REQUEST_TOKENIZE,      /* spec: as REQUEST_USE, but loads at most its vocabulary */
    REQUEST_LEASE_CREATE,  /* lease: name, sizes, ttl and wait */
    REQUEST_LEASE_UPDATE,  /* lease: id and what changes */
    REQUEST_LEASE_RELEASE, /* lease: id */
    REQUEST_LEASE_GET,     /* lease: id */
    REQUEST_LEASES,
    REQUEST_BUDGET,
    REQUEST_MODELS, /* only a snapshot, with the models of a REQUEST_BUDGET, and at once */
    REQUEST_EVENTS, /* after_event */
};

/* In an update, -1 keeps a figure as it is. */
struct lease_request {
    char id[LEASE_ID_BYTES];
    char name[LEASE_NAME_BYTES];
    int64_t device_bytes, host_bytes;
    int64_t held_device_bytes, held_host_bytes;
    int64_t ttl_ms;
    int64_t wait_ms;
    bool rpc; /* of a new lease: it comes with an RPC server */
};

/* Why a REQUEST_TOKENIZE is asked. One that only settles a doubt ahead of a load is never refused:
 * it is TICKET_DONE at once where a count would spare nothing, or has no room. */
enum prompt_doubt {
    PROMPT_DOUBT_NONE,   /* the client asked for the count */
    PROMPT_DOUBT_SLIGHT, /* the prompt may be too long: worth a count before an eviction */
    PROMPT_DOUBT_STRONG, /* it probably is: worth a count before any load */
};

struct admission_request {
    enum request_kind kind;
    struct model_spec *spec;
    char model_id[MODEL_ID_BYTES];
    enum prompt_doubt doubt;
    bool needs_projector; /* REQUEST_USE: its prompt has a picture or a sound */
    /* REQUEST_USE: 0, or what its prompt needs. An engine with less is replaced if there is room,
     * and is granted as it is otherwise. */
    int32_t least_context;
    /* REQUEST_USE, REQUEST_LOAD: 0, or what stands in for idle_ttl until the model is unloaded.
     * CLOCK_NEVER is for ever. */
    int64_t keep_alive_ms;
    struct lease_request lease;
    int64_t after_event; /* only events with a larger sequence number */
    /* REQUEST_BUDGET: also list its models that nobody has asked for. May be NULL. Borrowed, and
     * read only on the asker's thread. */
    struct catalog *catalog;
};

enum ticket_state {
    TICKET_WAITING,
    TICKET_QUEUED,   /* with max_wait = auto, behind answers that may take minutes */
    TICKET_ADMITTED, /* its model has room and is loading */
    TICKET_GRANTED,  /* to use or tokenize. Becomes TICKET_FAILED if the engine dies or hangs */
    TICKET_DONE,
    TICKET_FAILED,
};

#endif
