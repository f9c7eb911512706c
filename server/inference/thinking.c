#include "server/inference/thinking.h"

#include <string.h>

#include "server/chat/template/effort.h"

enum {
    LOW_MAX_TOKENS = 4096,
    MEDIUM_MAX_TOKENS = 16384
};

struct wishes {
    bool on, off, adaptive;
    const char *effort;
    int64_t budget_tokens; /* -1: none */
    struct ignored *ignored;
};

static bool is_one_of(const char *word, const char *const *words)
{
    for (; *words; words++)
        if (strcasecmp(word, *words) == 0)
            return true;
    return false;
}

static void take_on(struct wishes *wishes, const char *parent, const char *name)
{
    wishes->on = true;
    ignored_note_wish(wishes->ignored, parent, name, ABILITY_REASONING);
}

/* False for a word that only an effort can be. */
static bool take_mode(struct wishes *wishes, const char *parent, const char *name, const char *word)
{
    if (effort_parse(word) == EFFORT_NONE)
        wishes->off = true;
    else if (is_one_of(word, (const char *const[]){"enabled", "on", NULL}))
        take_on(wishes, parent, name);
    else if (is_one_of(word, (const char *const[]){"adaptive", "auto", "default", NULL}))
        wishes->adaptive = true;
    else
        return false;
    return true;
}

static void take_word(struct wishes *wishes, const char *parent, const char *name, const char *word)
{
    if (!word || !*word || take_mode(wishes, parent, name, word))
        return;
    wishes->effort = word;
    ignored_note_wish(wishes->ignored, parent, name, ABILITY_EFFORTS);
}

static void take_flag(struct wishes *wishes, const struct fields *fields, const char *name)
{
    if (field_bool(fields, name, false))
        take_on(wishes, fields->name, name);
    wishes->off |= !field_bool(fields, name, true);
}

/* Of several, the least holds. */
static void take_budget(struct wishes *wishes, const struct fields *fields, const char *name)
{
    int64_t tokens = field_int(fields, name, -1, INT32_MAX, -1);
    if (tokens >= 0 && (wishes->budget_tokens < 0 || tokens < wishes->budget_tokens))
        wishes->budget_tokens = tokens;
}

/* Each of these names is a flag to some clients, a word to others, and an object to the rest. */
static void take_control(struct wishes *wishes, const struct fields *body, const char *name)
{
    const cJSON *item = json_get(body->object, name);
    if (cJSON_IsString(item)) {
        take_word(wishes, NULL, name, field_string(body, name));
    } else if (cJSON_IsObject(item)) {
        struct fields control = fields_child(body, name);
        const char *type = field_string(&control, "type");
        if (type && !take_mode(wishes, name, "type", type))
            wishes->adaptive = true;
        take_flag(wishes, &control, "enabled");
        take_word(wishes, name, "effort", field_string(&control, "effort"));
        take_budget(wishes, &control, "budget_tokens");
        take_budget(wishes, &control, "max_tokens");
    } else {
        take_flag(wishes, body, name);
    }
}

/* A model that is told an effort plans for it, and so is cut short less often. */
static const char *effort_for(int64_t budget_tokens)
{
    if (budget_tokens <= LOW_MAX_TOKENS)
        return effort_name(EFFORT_LOW);
    return effort_name(budget_tokens <= MEDIUM_MAX_TOKENS ? EFFORT_MEDIUM : EFFORT_HIGH);
}

bool inference_read_thinking(struct inference *request, const struct fields *body,
                             const char *effort)
{
    static const char *const CONTROLS[] = {"enable_thinking", "think", "thinking", "reasoning"};
    static const char *const BUDGETS[] = {"thinking_budget_tokens", "reasoning_budget_tokens",
                                          "thinking_token_budget", "thinking_budget",
                                          "reasoning_budget"};
    struct wishes wishes = {.budget_tokens = -1, .ignored = &request->ignored};
    for (size_t i = 0; i < COUNT_OF(CONTROLS); i++)
        take_control(&wishes, body, CONTROLS[i]);
    for (size_t i = 0; i < COUNT_OF(BUDGETS); i++)
        take_budget(&wishes, body, BUDGETS[i]);
    take_word(&wishes, NULL, "reasoning_effort", field_string(body, "reasoning_effort"));
    take_word(&wishes, "output_config", "effort", effort);

    struct conversation *conversation = &request->conversation;
    const cJSON *kwargs = fields_child(body, "chat_template_kwargs").object;
    bool kwargs_switch = json_get(kwargs, "enable_thinking") || json_get(kwargs, "thinking");
    bool kwargs_effort = json_get(kwargs, "reasoning_effort");
    conversation->template_kwargs = kwargs;
    conversation->limits_thinking = wishes.budget_tokens >= 0;
    conversation->thinking_tokens = (int32_t)wishes.budget_tokens;
    if (wishes.off || wishes.budget_tokens == 0) {
        conversation->reasoning_effort = effort_name(EFFORT_NONE);
        return true;
    }
    if (!wishes.effort && conversation->limits_thinking && !kwargs_effort)
        wishes.effort = effort_for(wishes.budget_tokens);
    conversation->reasoning_effort = wishes.effort;
    conversation->must_think = wishes.on && !kwargs_switch;
    request->asks_to_think = wishes.on || wishes.adaptive;
    return wishes.effort || request->asks_to_think || kwargs_switch || kwargs_effort;
}

void inference_check_thinking(struct inference *request, const struct template_facts *facts)
{
    ignored_add_unmet(&request->ignored, (facts->reasons ? ABILITY_REASONING : 0U) |
                                             (facts->efforts ? ABILITY_EFFORTS : 0U));
}
