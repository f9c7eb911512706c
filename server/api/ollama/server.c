/* What Ollama's clients ask about the server itself, and how they are told of a failure. */
#include <string.h>

#include "base/text.h"
#include "base/version.h"
#include "server/api/ollama/ollama.h"
#include "server/inference/live_config.h"

/* Clients compare it with the first version of Ollama that had what they need. */
#define API_VERSION "0.14.0"
#define OLLAMA_PORT ":11434"

cJSON *ollama_envelope(const struct problem *problem)
{
    cJSON *body = problem_error(problem);
    json_attach(body, "error", cJSON_DetachItemFromObjectCaseSensitive(body, "message"));
    return body;
}

void handle_ollama_version(struct exchange *exchange)
{
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "version", API_VERSION);
    json_add_text(body, "roomd", ROOMD_VERSION);
    exchange_send_json(exchange, 200, body);
}

/* Many compare the whole text. On any other port, and for a browser, / is the status page. */
bool ollama_take_probe(struct exchange *exchange)
{
    const char *host = exchange_header(exchange, "Host");
    const char *port = host ? strrchr(host, ':') : NULL;
    const char *accept = exchange_header(exchange, "Accept");
    if (!port || strcmp(port, OLLAMA_PORT) != 0 || (accept && strcasestr(accept, "text/html")))
        return false;
    struct buf text = {0};
    buf_puts(&text, "Ollama is running");
    exchange_send(exchange, 200, "text/plain; charset=utf-8", &text);
    return true;
}

const char *ollama_read_model(struct exchange *exchange, struct fault *fault)
{
    const cJSON *tree = exchange_json(exchange, fault);
    if (!tree)
        return NULL;
    struct fields body = fields_root(tree, fault);
    bool older = !*json_get_text(tree, "model") && json_get(tree, "name");
    const char *name = field_name(&body, older ? "name" : "model");
    return fields_ok(&body) ? name : NULL;
}

/* What follows Hugging Face's host in `name`, or NULL. */
static const char *repository_of(const char *name)
{
    static const char *const HOSTS[] = {"hf.co/", "huggingface.co/"};
    for (size_t i = 0; i < COUNT_OF(HOSTS); i++)
        if (text_starts_with(name, HOSTS[i]))
            return name + strlen(HOSTS[i]);
    return NULL;
}

static void advise_pull(const char *name, struct fault *fault)
{
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789-_./:";
    /* The command will be pasted into a shell. */
    if (name[strspn(name, PLAIN)] || *name == '-' || strlen(name) >= MODEL_ID_BYTES)
        name = "NAME";
    const char *repository = repository_of(name);
    if (repository && *repository && *repository != '-')
        fault_set(fault, FAULT_NOT_FOUND,
                  "the model is not here, and roomd does not download on request. On its machine, "
                  "run `roomctl pull %s`",
                  repository);
    else
        fault_set(fault, FAULT_NOT_FOUND,
                  "the model is not here, and roomd does not download on request. On its machine, "
                  "run `roomctl pull OWNER/REPO:QUANT` with a GGUF repository of Hugging Face or, "
                  "if roomd serves Ollama's store, `ollama pull %s` against Ollama itself",
                  name);
    COPY_TEXT(fault->param, "model");
}

/* Scripts pull before each use, so a model that is here is a success. */
void handle_ollama_pull(struct exchange *exchange)
{
    struct problem problem = {0};
    const char *name = ollama_read_model(exchange, &problem.fault);
    struct model_spec *spec = name ? find_model(exchange, name, &problem.fault) : NULL;
    if (!spec) {
        if (name && problem.fault.kind == FAULT_NOT_FOUND)
            advise_pull(name, &problem.fault);
        exchange_fail(exchange, &problem);
        return;
    }
    model_spec_unref(spec);
    struct buf line = {0};
    buf_puts(&line, "{\"status\":\"success\"}\n");
    exchange_send(exchange, 200, "application/json", &line);
}
