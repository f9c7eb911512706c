/* What the validator looks up and remembers: references and patterns. */
#include <string.h>

#include "base/account.h"
#include "server/chat/schema/validator.h"
#include "server/chat/schema/walk.h"

void validator_free(struct validator *validator)
{
    table_free(&validator->references);
    table_free(&validator->verdicts);
    buf_free(&validator->targets);
    account_free(validator->nfa);
}

bool validator_spend(struct validator *validator, int64_t steps)
{
    validator->work_left -= steps;
    return validator->work_left >= 0 && !validator->no_memory;
}

/* With one document, a dynamic reference has only one place to go. */
const cJSON *validator_reference(const cJSON *schema)
{
    static const char *const keywords[] = {"$ref", "$dynamicRef", "$recursiveRef"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (json_get_string(schema, keywords[i]))
            return json_get(schema, keywords[i]);
    return NULL;
}

/* Whether two URIs are equal, or one is the other's last segments. */
static bool same_resource(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
    if (a_bytes < b_bytes)
        return same_resource(b, b_bytes, a, a_bytes);
    const char *tail = a + a_bytes - b_bytes;
    return b_bytes > 0 && memcmp(tail, b, b_bytes) == 0 &&
           (tail == a || tail[-1] == '/' || *b == '/');
}

/* `name` is "#anchor", or a URI without its fragment. */
static bool is_named(const cJSON *member, const char *name, size_t name_bytes)
{
    const char *text = cJSON_GetStringValue(member);
    if (!text || !member->string)
        return false;
    if (strcmp(member->string, "$anchor") == 0 || strcmp(member->string, "$dynamicAnchor") == 0)
        return *name == '#' && strcmp(text, name + 1) == 0;
    if (strcmp(member->string, "$id") != 0 && strcmp(member->string, "id") != 0)
        return false;
    return *name == '#' ? strcmp(text, name) == 0
                        : same_resource(text, strcspn(text, "#"), name, name_bytes);
}

static const cJSON *find_named(struct validator *validator, const cJSON *node, const char *name,
                               size_t name_bytes)
{
    const cJSON *found = NULL;
    for (const cJSON *item = node->child; item && validator_spend(validator, 8); item = item->next)
        if (is_named(item, name, name_bytes))
            return node;
    for (const cJSON *item = node->child; item && !found && validator_spend(validator, 1);
         item = item->next)
        found = find_named(validator, item, name, name_bytes);
    return found;
}

static const cJSON *resolve(struct validator *validator, const char *reference)
{
    const char *fragment = reference + strcspn(reference, "#");
    const cJSON *base = validator->root;
    validator_spend(validator, cJSON_GetArraySize(json_get(base, "$defs")) +
                                   cJSON_GetArraySize(json_get(base, "definitions")));
    if (fragment > reference)
        base = find_named(validator, base, reference, (size_t)(fragment - reference));
    if (!base || !*fragment)
        return base;
    return fragment[1] && fragment[1] != '/' ? find_named(validator, base, fragment, 0)
                                             : schema_resolve(base, fragment);
}

const cJSON *validator_follow(struct validator *validator, const cJSON *reference)
{
    struct buf *targets = &validator->targets;
    size_t size_bytes = strlen(reference->valuestring) + 1;
    int entry = table_add(&validator->references, reference->valuestring, size_bytes);
    validator->no_memory |= entry < 0;
    if (!validator_spend(validator, 20 + (int64_t)size_bytes))
        return NULL;
    const void *target = NULL;
    if ((size_t)entry < targets->size_bytes / sizeof target) {
        memcpy((void *)&target, targets->data + (size_t)entry * sizeof target, sizeof target);
        return target;
    }
    target = resolve(validator, reference->valuestring);
    buf_add(targets, (const void *)&target, sizeof target);
    validator->no_memory |= targets->failed;
    return target;
}

enum pattern_match validator_match(struct validator *validator, const char *pattern,
                                   const char *text)
{
    if (!validator->nfa)
        validator->nfa = account_calloc(1, sizeof *validator->nfa);
    struct nfa *nfa = validator->nfa;
    validator->no_memory |= !nfa;
    if (!nfa || !validator_spend(validator, 50))
        return MATCH_UNKNOWN;
    if (validator->nfa_pattern != pattern) {
        nfa_clear(nfa);
        nfa_add(nfa, pattern, false);
        validator->nfa_pattern = pattern;
        validator_spend(validator, 300 + 10 * nfa->work);
    }
    if (nfa->expression_count == 0)
        return MATCH_UNKNOWN;
    return nfa_accepts(nfa, text, &validator->work_left) ? MATCH_YES : MATCH_NO;
}
