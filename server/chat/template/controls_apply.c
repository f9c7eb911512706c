/* From what a request asks of thinking to a template's variables. */
#include <string.h>

#include "server/chat/template/controls.h"
#include "server/chat/template/json_tree.h"

/* Most templates use these names, and the others ignore them. They are always set, since a
 * template may read them only in conversations unlike the trials. */
static const struct thinking_switch usual_switches[] = {{.variable = "enable_thinking"},
                                                        {.variable = "thinking"}};
static const char usual_effort[] = "reasoning_effort", usual_budget[] = "thinking_budget";

const char *controls_switch_name(const struct controls *controls)
{
    if (controls->switch_count)
        return controls->switches[0].variable;
    if (*controls->off_command)
        return controls->off_command;
    if (*controls->budget_variable)
        return controls->budget_variable;
    return controls->efforts & 1U << EFFORT_NONE ? controls->effort_variable : NULL;
}

struct setter {
    const struct controls *controls;
    const cJSON *given;
    struct tree tree;
    cJSON *kwargs;
    bool overrules; /* the request itself switches thinking, whatever `given` says */
};

static void set_switch(struct setter *setter, const struct thinking_switch *control, bool on)
{
    const cJSON *given = json_get(setter->given, control->variable);
    if (given && !setter->overrules && cJSON_IsBool(given) == !control->on)
        return;
    if (control->on)
        tree_borrow_word(&setter->tree, setter->kwargs, control->variable,
                         on ? control->on : control->off);
    else
        tree_put(&setter->tree, setter->kwargs, control->variable,
                 cJSON_CreateBool(on != control->inverted));
}

static void set_switches(struct setter *setter, bool on)
{
    for (size_t i = 0; i < COUNT_OF(usual_switches); i++)
        if (setter->overrules || !json_get(setter->given, usual_switches[i].variable))
            set_switch(setter, &usual_switches[i], on);
    for (size_t i = 0; i < setter->controls->switch_count; i++)
        set_switch(setter, &setter->controls->switches[i], on);
}

static void set_budget(struct setter *setter, int32_t tokens)
{
    const char *own = setter->controls->budget_variable;
    tree_put(&setter->tree, setter->kwargs, *own ? own : usual_budget, cJSON_CreateNumber(tokens));
}

/* A word that is not on the scale may be the template's own. */
static void set_effort(struct setter *setter, const char *word)
{
    const struct controls *controls = setter->controls;
    enum effort effort = effort_parse(word);
    if (effort != EFFORT_COUNT && controls->efforts) {
        effort = effort_nearest(effort, controls->efforts);
        word = effort == EFFORT_NONE ? controls->no_effort : effort_name(effort);
    } else if (effort == EFFORT_NONE) {
        word = effort_name(EFFORT_LOW);
    }
    const char *own = controls->effort_variable;
    tree_borrow_text(&setter->tree, setter->kwargs, *own ? own : usual_effort, word);
}

/* The usual variable counts as a request's effort where the template would refuse or miss it. */
static const char *misplaced_effort(const struct controls *controls, const cJSON *given)
{
    const char *word = json_get_string(given, usual_effort);
    if (!controls->efforts)
        return NULL;
    if (strcmp(controls->effort_variable, usual_effort) != 0)
        return json_get(given, controls->effort_variable) ? NULL : word;
    return controls->refused_efforts & 1U << effort_parse(word) ? word : NULL;
}

static const cJSON *given_switch(const cJSON *given)
{
    for (size_t i = 0; i < COUNT_OF(usual_switches); i++)
        if (cJSON_IsBool(json_get(given, usual_switches[i].variable)))
            return json_get(given, usual_switches[i].variable);
    return NULL;
}

cJSON *controls_apply(const struct controls *controls, struct conversation *conversation)
{
    const cJSON *given = conversation->template_kwargs;
    const char *effort = conversation->reasoning_effort;
    if (!effort)
        effort = misplaced_effort(controls, given);
    bool off = effort_parse(effort) == EFFORT_NONE;
    struct setter setter = {controls, given, .kwargs = cJSON_CreateObject(),
                            .overrules = off || conversation->must_think};
    tree_borrow_members(&setter.tree, setter.kwargs, given);

    const cJSON *switched = setter.overrules ? NULL : given_switch(given);
    off |= cJSON_IsFalse(switched);
    bool decided = effort || switched || conversation->must_think;
    if (decided)
        set_switches(&setter, !off);
    /* Where an effort is the only switch, its default may be none. */
    if (decided && !effort && (controls->efforts & 1U << EFFORT_NONE) &&
        (setter.overrules || !json_get(given, controls->effort_variable)))
        effort = effort_name(off ? EFFORT_NONE : EFFORT_HIGH);
    if (effort)
        set_effort(&setter, effort);
    if (off || conversation->limits_thinking)
        set_budget(&setter, off ? 0 : conversation->thinking_tokens);
    if (off && *controls->off_command)
        conversation->system_command = controls->off_command;

    if (!setter.kwargs || setter.tree.failed) {
        cJSON_Delete(setter.kwargs);
        return NULL;
    }
    conversation->template_kwargs = setter.kwargs;
    return setter.kwargs;
}
