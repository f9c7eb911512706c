/* A failure as a client sees it. */
#ifndef SERVER_HTTP_PROBLEM_H
#define SERVER_HTTP_PROBLEM_H

#include "base/json.h"

/* Zero-initialise it, and fill `fault` or call problem_refuse. */
struct problem {
    struct fault fault;
    /* 0 and NULL follow from the fault's kind. */
    unsigned status;
    const char *type, *code;
    int32_t retry_after_s;
    bool final;     /* a retry cannot succeed */
    cJSON *figures; /* NULL, or an object of further members for the error; see problem_clear */
};

/* For a failure that has an HTTP status of its own rather than a fault kind. Returns -1. */
int problem_refuse(struct problem *problem, unsigned status, const char *code, const char *format,
                   ...) PRINTF_LIKE(4, 5);

/* Fills in what follows from the fault's kind. */
void problem_classify(struct problem *problem);

/* The error object of a classified problem: message, type, code, param and the figures. */
cJSON *problem_error(const struct problem *problem);

/* Wraps a classified problem as one API's error body. The caller owns the result. */
typedef cJSON *problem_envelope(const struct problem *problem);

/* {"error": {...}}, as OpenAI's routes and roomd's own have it. */
problem_envelope problem_plain_envelope;

/* The body to send when there is no memory left to build one. */
extern const char PROBLEM_OUT_OF_MEMORY[];

/* Frees the figures and empties it. */
void problem_clear(struct problem *problem);

#endif
