/* "anyOf" and "oneOf". Each branch is compiled together with the keywords around it. */
#include <string.h>

#include "server/chat/schema/compiler.h"

enum {
    /* Past this share of the grammar's limits, the values of a strict schema are held only to their
     * types, and the rest is left to the final check. */
    EXACT_ROOM_PERCENT = 60
};

struct branch {
    struct terms terms;
    const char *first_member; /* NULL, or a required member that its objects can start with */
    const char *tag;          /* NULL, or a required member with listed values */
    struct terms tag_terms;
    bool dropped;
};

static void describe(struct compiler *compiler, struct branch *branch)
{
    const struct terms *terms = &branch->terms;
    const cJSON *properties = json_get(terms_with(terms, "properties"), "properties");
    if (!properties || !cJSON_IsObject(properties) || !(terms->types & SCHEMA_OBJECT))
        return;
    for (const cJSON *item = properties->child; item && !branch->tag; item = item->next) {
        if (!compiler_spend(compiler, terms->size) || !terms_require(terms, item->string))
            continue;
        if (!branch->first_member)
            branch->first_member = item->string;
        branch->tag_terms = terms_of_member(compiler, terms, item->string);
        if (terms_listing(&branch->tag_terms))
            branch->tag = item->string;
    }
}

static bool share_a_value(struct compiler *compiler, const struct terms *a, const struct terms *b)
{
    struct listed values = {0};
    bool shared = false;
    listed_add(compiler, &values, a);
    for (size_t i = 0; i < values.count && !shared; i++)
        shared = terms_admit(compiler, b, listed_at(&values, i));
    buf_free(&values.pointers);
    return shared;
}

/* Whether a nested value could be read as part of either. */
static bool look_alike(struct compiler *compiler, const struct branch *a, const struct branch *b)
{
    unsigned shared_types = a->terms.types & b->terms.types;
    if (shared_types & SCHEMA_ARRAY)
        return true;
    if (!(shared_types & SCHEMA_OBJECT))
        return false;
    if (!a->first_member || !b->first_member)
        return true;
    if (strcmp(a->first_member, b->first_member) != 0)
        return false;
    return a->first_member != a->tag || b->first_member != b->tag ||
           share_a_value(compiler, &a->tag_terms, &b->tag_terms);
}

/* Puts a tag first where another branch has the same one, as in a discriminated union. */
static void lead_with_tags(struct branch *branches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; branches[i].tag && j < count; j++)
            if (j != i && branches[j].tag && strcmp(branches[i].tag, branches[j].tag) == 0)
                branches[i].first_member = branches[i].tag;
}

/* Returns the most branches that look like one. With `prune`, drops the later ones of those. */
static int count_alike(struct compiler *compiler, struct branch *branches, size_t count, bool prune)
{
    int most = 1;
    for (size_t i = 0; i < count; i++) {
        int alike = 1;
        for (size_t j = 0; j < i && compiler_spend(compiler, 1); j++)
            alike += !branches[j].dropped && look_alike(compiler, &branches[i], &branches[j]);
        branches[i].dropped = prune && alike > 1;
        most = MAX(most, alike);
    }
    return prune ? 1 : most;
}

/* The branches that only list values go to `values`, and the others to `branches`. */
static void sort_branches(struct compiler *compiler, const struct terms *terms, const cJSON *list,
                          struct listed *values, struct buf *branches)
{
    for (const cJSON *item = list->child; item && compiler_spend(compiler, 200);
         item = item->next) {
        struct branch branch = {.terms = *terms};
        terms_add(compiler, &branch.terms, item);
        struct terms rest = branch.terms;
        const char *keyword = NULL;
        if (!branch.terms.types || (values && !terms_take_choice(&rest, &keyword) &&
                                    listed_add(compiler, values, &branch.terms)))
            continue;
        describe(compiler, &branch);
        buf_add(branches, &branch, sizeof branch);
        compiler_spend(compiler, 2000 + (int64_t)(branches->size_bytes / sizeof branch));
    }
    compiler->gbnf->no_memory |= branches->failed;
}

/* "oneOf" is taken as "anyOf": only the final check can tell that no second branch holds. */
static int branches_rule(struct compiler *compiler, const struct terms *terms, const cJSON *list,
                         struct context context)
{
    struct listed values = {0};
    struct buf room = {0};
    struct buf body = {0};
    sort_branches(compiler, terms, list, context.place == PLACE_TAGGED_OBJECT ? NULL : &values,
                  &room);
    gbnf_or_rule(&body, listed_rule(compiler, &values, context.place));
    buf_free(&values.pointers);
    struct branch *branches = (struct branch *)(void *)room.data;
    size_t count = compiler_spend(compiler, 1) ? room.size_bytes / sizeof *branches : 0;
    size_t objects = 0;
    for (size_t i = 0; i < count; i++)
        objects += (branches[i].terms.types & SCHEMA_OBJECT) != 0;
    lead_with_tags(branches, count);
    int alike = count_alike(compiler, branches, count, context.readings > READINGS_MAX);
    context.readings = MIN(context.readings * alike, READINGS_MAX + 1);
    for (size_t i = 0; i < count; i++) {
        struct context inner = context;
        if (!inner.first_member && objects > 1)
            inner.first_member = branches[i].first_member;
        if (!branches[i].dropped)
            gbnf_or_rule(&body, choice_rule(compiler, &branches[i].terms, inner));
    }
    buf_free(&room);
    return gbnf_rule(compiler->gbnf, &body);
}

static int first_choice_rule(struct compiler *compiler, const struct terms *terms,
                             struct context context)
{
    struct terms rest = *terms;
    const char *keyword = NULL;
    const cJSON *schema = terms_take_choice(&rest, &keyword);
    if (schema)
        return branches_rule(compiler, &rest, json_get(schema, keyword), context);
    return plain_rule(compiler, terms, context);
}

int choice_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    bool too_deep = terms->count > 0 && compiler->depth >= COMPILE_DEPTH_MAX;
    if (compiler->source->strict && terms->count > 0 &&
        (too_deep || !gbnf_has_room(compiler->gbnf, EXACT_ROOM_PERCENT)))
        return value_rule(compiler, &(struct terms){.types = terms->types},
                          (struct context){.place = context.place});
    if (too_deep)
        compiler_refuse(compiler, terms->schemas[0], "", "is nested too deeply");
    if (terms->types == 0 || !compiler_spend(compiler, 500 + 32 * terms->size))
        return GBNF_NEVER;
    compiler->depth++;
    int rule = first_choice_rule(compiler, terms, context);
    compiler->depth--;
    return rule;
}
