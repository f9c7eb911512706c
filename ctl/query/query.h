/* What the commands that ask the daemon and print its answer share. Functions that return an int
 * return an exit code, and have said what went wrong. */
#ifndef CTL_QUERY_QUERY_H
#define CTL_QUERY_QUERY_H

#include "base/units.h"
#include "ctl/cli/command.h"
#include "ctl/cli/screen.h"

enum {
    QUERY_TIMEOUT_MS = 30000
};

enum {
    OPTION_JSON = OPTION_FIRST_OWN,
    OPTION_ALL,
    OPTION_FOLLOW,
    OPTION_CONTEXT,
    OPTION_YES,
};

#define QUERY_OPTIONS {"json", no_argument, NULL, OPTION_JSON}, COMMON_OPTIONS
#define QUERY_JSON_HELP "  --json               print the answer as JSON\n"

struct query {
    struct http_client *client;
    struct screen screen;
    bool json, all, follow, yes;
    int32_t context; /* 0 unless given */
    const char *model;
};

struct query_form {
    const char *help;
    const struct option *options; /* NULL for QUERY_OPTIONS alone */
    bool takes_model;             /* or --all */
    int (*act)(struct query *query);
};

int query_run(const struct query_form *form, struct http_client_settings *settings, int argc,
              char **argv);

/* Reports a failed call, with the daemon's error object on stdout under --json. Frees the body. */
int query_fail(const struct query *query, struct http_reply *answer);
/* Turns a 2xx answer that lacks `member` into a failure. */
bool query_check(struct http_reply *answer, const char *member);
/* On success the caller owns *out, which has `member`. */
int query_get(const struct query *query, const char *path, const char *member, cJSON **out);
/* `prefix`, then the id as a path spells it. The caller checks and frees it. */
struct buf query_model_path(const char *prefix, const char *id);
/* Calls /models/ID/ACTION, and waits as long as the daemon does. */
int query_model(const struct query *query, const char *method, const char *id, const char *action,
                cJSON **out);

/* Prints one line, and leaves the tree to the caller. */
int query_print_json(const cJSON *tree);
int query_print_table(struct query *query, struct columns *table);

/* A member, or 0 where it is missing or null. */
int64_t number_of(const cJSON *object, const char *name);
struct size_text size_of(const cJSON *object, const char *name);
struct size_text count_of(const cJSON *object, const char *name);

enum style state_style(const char *state);

/* The other name that has the bytes of this model's engine, or NULL. */
const char *query_charged_to(const cJSON *model);

#endif
