/* "anyOf" and "oneOf". Each branch is compiled together with the keywords around it. */
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"

struct branch {
    struct terms terms;
    const char *first_member; /* NULL unless its objects always start with this member */
    const char *tag;          /* NULL, or a required member with listed values */
    struct terms tag_terms;
    bool dropped;
};

static void describe(struct compiler *compiler, struct branch *branch, const cJSON *schema)
{
    const struct terms *terms = &branch->terms;
    terms_add(compiler, &branch->terms, schema);
    const cJSON *properties = json_get(terms_with(terms, "properties"), "properties");
    if (!properties || !cJSON_IsObject(properties) || !(terms->types & SCHEMA_OBJECT))
        return;
    for (const cJSON *item = properties->child; item && !branch->tag; item = item->next) {
        if (!compiler_spend(compiler, terms->size) || !terms_require(terms, item->string))
            continue;
        if (item == properties->child)
            branch->first_member = item->string;
        const cJSON *last = NULL;
        branch->tag_terms = terms_of_member(compiler, terms, item->string);
        if (terms_listed(&branch->tag_terms, &last))
            branch->tag = item->string;
    }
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
           !terms_exclude(compiler, &a->tag_terms, &b->tag_terms);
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

static bool all_exclusive(struct compiler *compiler, const struct branch *branches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i && compiler_spend(compiler, 1); j++)
            if (!terms_exclude(compiler, &branches[i].terms, &branches[j].terms))
                return false;
    return true;
}

static int branches_rule(struct compiler *compiler, const struct terms *terms, const cJSON *schema,
                         const char *keyword, struct context context)
{
    const cJSON *list = json_get(schema, keyword);
    size_t count = (size_t)cJSON_GetArraySize(list);
    if (!compiler_spend(compiler, (int64_t)(count * (count + 2000))))
        return GBNF_NEVER;
    struct branch *branches = calloc(count + 1, sizeof *branches);
    if (!branches) {
        compiler->gbnf->no_memory = true;
        return GBNF_NEVER;
    }
    const cJSON *item = list->child;
    for (size_t i = 0; i < count; i++, item = item->next) {
        branches[i].terms = *terms;
        describe(compiler, &branches[i], item);
    }
    if (compiler->source->strict && strcmp(keyword, "oneOf") == 0 &&
        !all_exclusive(compiler, branches, count))
        compiler_refuse(compiler, schema, keyword,
                        "cannot be enforced, as its branches may overlap: use `anyOf`, or set "
                        "`strict` to false");
    lead_with_tags(branches, count);
    int alike = count_alike(compiler, branches, count, context.readings > READINGS_MAX);
    context.readings = MIN(context.readings * alike, READINGS_MAX + 1);
    struct buf body = {0};
    for (size_t i = 0; i < count; i++) {
        struct context inner = context;
        if (!inner.first_member && branches[i].tag == branches[i].first_member)
            inner.first_member = branches[i].tag;
        if (!branches[i].dropped)
            gbnf_or_rule(&body, choice_rule(compiler, &branches[i].terms, inner));
    }
    free(branches);
    return gbnf_rule(compiler->gbnf, &body);
}

static int first_choice_rule(struct compiler *compiler, const struct terms *terms,
                             struct context context)
{
    struct terms rest = *terms;
    const char *keyword = NULL;
    const cJSON *schema = terms_take_choice(&rest, &keyword);
    if (schema)
        return branches_rule(compiler, &rest, schema, keyword, context);
    return plain_rule(compiler, terms, context);
}

int choice_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    if (compiler->depth >= COMPILE_DEPTH_MAX)
        compiler_refuse(compiler, terms->schemas[0], "", "is nested too deeply");
    if (terms->types == 0 || !compiler_spend(compiler, 500 + 32 * terms->size))
        return GBNF_NEVER;
    compiler->depth++;
    int rule = first_choice_rule(compiler, terms, context);
    compiler->depth--;
    return rule;
}
