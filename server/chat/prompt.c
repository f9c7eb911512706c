#include "server/chat/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "server/chat/jinja/jinja.h"

int prompt_render(const struct prompt_template *template, const struct conversation *conversation,
                  struct prompt *out, struct fault *fault)
{
    const char *source = *template->source
                             ? template->source
                             : "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content "
                               "}}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";
    struct jinja_template *parsed = jinja_parse(source, strlen(source), fault);
    if (!parsed)
        return -1;
    cJSON *variables = conversation->template_kwargs
                           ? cJSON_Duplicate(conversation->template_kwargs, true)
                           : cJSON_CreateObject();
    cJSON *messages =
        json_attach(variables, "messages", cJSON_Duplicate(conversation->messages, true));
    cJSON *message;
    cJSON_ArrayForEach (message, messages)
        cJSON_GetObjectItem(message, "role")->type = cJSON_Raw;
    if (conversation->tools)
        json_attach(variables, "tools", cJSON_Duplicate(conversation->tools, true));
    cJSON_AddRawToObject(variables, "bos_token", template->bos_token);
    cJSON_AddRawToObject(variables, "eos_token", template->eos_token);
    cJSON_AddTrueToObject(variables, "add_generation_prompt");
    struct jinja_output output = {0};
    int result =
        messages ? jinja_render(parsed, variables, &output, fault) : fault_no_memory(fault);
    cJSON_Delete(variables);
    jinja_free(parsed);
    if (result < 0)
        return -1;
    *out = (struct prompt){output.text, output.size_bytes,
                           calloc(output.size_bytes / 2 + 1, sizeof *out->literals), 0};
    for (uint32_t i = 0; out->literals && i < output.size_bytes; i++) {
        if (output.from_client[i] && (i == 0 || !output.from_client[i - 1]))
            out->literals[out->literal_count++].start_bytes = i;
        if (output.from_client[i])
            out->literals[out->literal_count - 1].end_bytes = i + 1;
    }
    free(output.from_client);
    if (out->literals)
        return 0;
    prompt_free(out);
    return fault_no_memory(fault);
}

void prompt_free(struct prompt *prompt)
{
    free(prompt->text);
    free(prompt->literals);
    *prompt = (struct prompt){0};
}
