#include "server/api/routes.h"

#include "server/api/anthropic/messages.h"
#include "server/api/llama/llama.h"
#include "server/api/manage/manage.h"
#include "server/api/ollama/ollama.h"
#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "server/inference/run.h"
#include "server/page/page.h"
#include "server/proxy/proxy.h"

/* The route's detail is a struct dialect. */
static void handle_inference(struct exchange *exchange)
{
    if (!proxy_take(exchange))
        run_inference(exchange);
}

static void handle_ollama(struct exchange *exchange)
{
    if (!ollama_take_load(exchange))
        handle_inference(exchange);
}

static void handle_root(struct exchange *exchange)
{
    if (!ollama_take_probe(exchange))
        handle_page(exchange);
}

#define LLAMA(dialect) .handle = handle_inference, .detail = &(dialect), .envelope = llama_envelope

const struct route API_ROUTES[] = {
    {"POST", "/v1/chat/completions", .handle = handle_inference, .detail = &OPENAI_CHAT},
    {"POST", "/v1/completions", .handle = handle_inference, .detail = &OPENAI_COMPLETIONS},
    {"POST", "/v1/embeddings", .handle = handle_inference, .detail = &OPENAI_EMBEDDINGS},
    {"POST", "/v1/rerank", .handle = handle_inference, .detail = &RERANK},
    {"POST", "/v1/responses", .handle = handle_inference, .detail = &RESPONSES,
     .envelope = responses_envelope},
    {"POST", "/v1/messages", .handle = handle_inference, .detail = &MESSAGES,
     .envelope = messages_envelope},
    {"POST", "/v1/messages/count_tokens", .handle = handle_inference,
     .detail = &MESSAGES_COUNT_TOKENS, .envelope = messages_envelope},
    {"GET", "/v1/models", .handle = handle_model_list},
    {"GET", "/v1/models/*", .handle = handle_model},
    {"POST", "/api/chat", .handle = handle_ollama, .detail = &OLLAMA_CHAT,
     .envelope = ollama_envelope, .streams_lines = true},
    {"POST", "/api/generate", .handle = handle_ollama, .detail = &OLLAMA_GENERATE,
     .envelope = ollama_envelope, .streams_lines = true},
    {"POST", "/api/embed", .handle = handle_ollama, .detail = &OLLAMA_EMBED,
     .envelope = ollama_envelope},
    {"POST", "/api/embeddings", .handle = handle_ollama, .detail = &OLLAMA_EMBEDDINGS,
     .envelope = ollama_envelope},
    {"GET", "/api/version", .handle = handle_ollama_version, .envelope = ollama_envelope},
    {"GET", "/api/tags", .handle = handle_ollama_tags, .envelope = ollama_envelope},
    {"GET", "/api/ps", .handle = handle_ollama_ps, .envelope = ollama_envelope},
    {"POST", "/api/show", .handle = handle_ollama_show, .envelope = ollama_envelope},
    {"POST", "/api/pull", .handle = handle_ollama_pull, .envelope = ollama_envelope},
    {"POST", "/completion", LLAMA(LLAMA_COMPLETION)},
    {"POST", "/completions", LLAMA(LLAMA_COMPLETION)},
    {"POST", "/infill", LLAMA(LLAMA_INFILL)},
    {"POST", "/tokenize", LLAMA(LLAMA_TOKENIZE)},
    {"POST", "/detokenize", LLAMA(LLAMA_DETOKENIZE)},
    {"POST", "/apply-template", LLAMA(LLAMA_APPLY_TEMPLATE)},
    {"POST", "/chat/completions/input_tokens", LLAMA(LLAMA_INPUT_TOKENS)},
    {"POST", "/v1/chat/completions/input_tokens", LLAMA(LLAMA_INPUT_TOKENS)},
    {"POST", "/embedding", LLAMA(LLAMA_EMBEDDING)},
    {"POST", "/embeddings", LLAMA(LLAMA_EMBEDDING)},
    {"GET", "/props", .handle = handle_llama_props, .envelope = llama_envelope},
    {"POST", "/chat/completions", LLAMA(LLAMA_CHAT)},
    /* Other servers' paths for routes above and below. */
    {"POST", "/responses", .handle = handle_inference, .detail = &RESPONSES,
     .envelope = responses_envelope},
    {"POST", "/rerank", .handle = handle_inference, .detail = &RERANK},
    {"POST", "/reranking", .handle = handle_inference, .detail = &RERANK},
    {"POST", "/v1/reranking", .handle = handle_inference, .detail = &RERANK},
    {"POST", "/v2/rerank", .handle = handle_inference, .detail = &RERANK},
    {"GET", "/models", .handle = handle_model_list},
    {"GET", "/v1/health", .handle = handle_health, .public = true},
    {"GET", "/health", .handle = handle_health, .public = true},
    {"GET", "/budget", .handle = handle_budget, .monitors = true},
    {"GET", "/budget/history", .handle = handle_history, .monitors = true},
    {"GET", "/metrics", .handle = handle_metrics, .monitors = true},
    {"GET", "/openapi.json", .handle = handle_openapi},
    {"GET", "/", .handle = handle_root, .public = true},
    {"GET", "/page/*", .handle = handle_page, .public = true},
    {"GET", "/events", .handle = handle_events},
    {"GET", "/requests", .handle = handle_requests},
    {"GET", "/models/*/plan", .handle = handle_plan},
    {"POST", "/models/*/load", .handle = handle_load},
    {"POST", "/models/*/unload", .handle = handle_unload},
    {"POST", "/models/load", .handle = handle_llama_load, .envelope = llama_envelope},
    {"POST", "/models/unload", .handle = handle_llama_unload, .envelope = llama_envelope},
    {"GET", "/models/*/files", .handle = handle_model_files},
    {"POST", "/reload", .handle = handle_reload},
    {"GET", "/leases", .handle = handle_lease_list, .monitors = true},
    {"POST", "/leases", .handle = handle_lease_create},
    {"GET", "/leases/*", .handle = handle_lease_get},
    {"PUT", "/leases/*", .handle = handle_lease_update, .vital = true},
    {"DELETE", "/leases/*", .handle = handle_lease_release, .vital = true},
    {"POST", "/v1/*", .handle = handle_foreign_route, .fallback = true},
    {"POST", "/*", .handle = handle_foreign_route, .fallback = true},
    {0},
};
