#include "server/chat/template/learning.h"

#include <stdlib.h>
#include <string.h>

#include "server/chat/learn/learn.h"
#include "server/chat/template/quirks.h"
#include "server/chat/template/variables.h"

/* One probe may send a template into endless recursion. More would only cost time. */
enum {
    LIMITS_HIT_MAX = 2
};

struct renderer {
    const struct jinja_template *template;
    unsigned quirks;
    const struct controls *controls;
    const cJSON *kwargs;
    int limits_hit;
    bool out_of_memory;
};

static char *render(void *owner, const cJSON *messages, const cJSON *tools, enum probe_cue cue)
{
    static const struct prompt_template tokens = {.bos_token = "<s>", .eos_token = PROBE_END};
    struct renderer *renderer = owner;
    if (renderer->out_of_memory || renderer->limits_hit == LIMITS_HIT_MAX)
        return NULL;
    cJSON *switches = cJSON_CreateObject();
    cJSON *given = NULL;
    cJSON_ArrayForEach (given, renderer->kwargs)
        if (cJSON_IsString(given) && strcmp(given->string, "reasoning_effort") != 0)
            cJSON_AddItemReferenceToObject(switches, given->string, given);
    struct conversation conversation = {.messages = messages,
                                        .tools = tools,
                                        .template_kwargs = switches,
                                        .must_think = cue == CUE_THINKING};
    cJSON *kwargs = json_take_failure() ? NULL : controls_apply(renderer->controls, &conversation);
    cJSON *variables =
        kwargs ? variables_build(&tokens, &conversation, renderer->quirks, cue != CUE_NONE) : NULL;
    struct jinja_output output = {0};
    struct fault fault = {0};
    if (variables)
        jinja_render(renderer->template, variables, &output, &fault);
    renderer->out_of_memory = !variables || fault.kind == FAULT_NO_MEMORY;
    renderer->limits_hit += fault.kind == FAULT_TOO_LARGE;
    cJSON_Delete(variables);
    cJSON_Delete(kwargs);
    cJSON_Delete(switches);
    free(output.from_client);
    return output.text;
}

struct syntax *template_learn(const struct known_template *known, const cJSON *kwargs,
                              struct fault *fault)
{
    /* These remedies write what is roomd's own, and not the model's. */
    const unsigned own = QUIRK_CALLS_AS_TEXT | QUIRK_TOOLS_AS_TEXT | QUIRK_USER_LAST;
    struct renderer renderer = {.template = known->parsed,
                                .quirks = known->quirks & ~own,
                                .controls = &known->controls,
                                .kwargs = kwargs};
    struct syntax *syntax =
        syntax_learn(&(struct subject){.source = known->source,
                                       .single_calls = known->quirks & QUIRK_SINGLE_CALLS,
                                       .render = render,
                                       .owner = &renderer});
    if (syntax && !renderer.out_of_memory)
        return syntax;
    syntax_free(syntax);
    fault_no_memory(fault);
    return NULL;
}
