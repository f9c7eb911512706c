/* Lists whose entries come at most once and in any order: an object's members, or unique items.
 * A grammar needs a rule for each set of entries written so far, so only a few can be tracked. */
#ifndef SERVER_CHAT_SCHEMA_ARRANGEMENT_H
#define SERVER_CHAT_SCHEMA_ARRANGEMENT_H

#include "server/chat/schema/gbnf.h"

enum {
    TRACKED_MAX = 8
};

struct count_range {
    int64_t min, max; /* max may be GBNF_UNBOUNDED */
};

/* Entries are rules. Those of the three kinds may be mixed in any way. */
struct arrangement {
    int comma;
    int lead; /* GBNF_NEVER, or the entry that comes before all others */
    /* Each once, in this order. */
    const int *ordered;
    size_t ordered_count;
    /* Each at most once. */
    int tracked[TRACKED_MAX];
    size_t tracked_count;
    unsigned required; /* a bit for each of `tracked` */
    /* GBNF_NEVER, or the rule for the rest, which may repeat: up to `loose_max` in a row. */
    int loose;
    int64_t loose_max;
    struct count_range count; /* exact only if all entries are loose, or none */
};

/* How many entries there is room to track beside `ordered_count` others. */
size_t arrangement_room(const struct gbnf *gbnf, size_t ordered_count);

/* The rule for one entry or more. */
int arrangement_rule(struct gbnf *gbnf, const struct arrangement *list);
bool arrangement_may_be_empty(const struct arrangement *list);

#endif
