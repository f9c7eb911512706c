#include "config/llama_flags.h"

#include <string.h>

#include "base/util.h"

#define SWITCH(setting, text) .key = (setting), .value = (text)
#define NEEDLESS(text) .remark = (text), .needless = true
#define LACKING(text) .remark = (text)

const struct llama_flag llama_flags[] = {
    {"-m --model", .key = "path"},
    {"-a --alias", .key = "alias"},
    {"-mm --mmproj", .key = "mmproj"},
    {"--no-mmproj --no-mmproj-auto", SWITCH("mmproj", "none")},
    {"--image-max-tokens", .key = "max_image_tokens"},
    {"--lora --lora-scaled", .key = "lora"},
    {"-md --model-draft --spec-draft-model", .key = "draft_model"},
    {"--spec-draft-n-max --draft --draft-n --draft-max", .key = "max_draft"},
    {"--spec-type", .key = "speculation"},
    {"-c --ctx-size", .key = "context"},
    {"-fitc --fit-ctx", .key = "min_context"},
    {"-np --parallel", .key = "parallel"},
    {"-kvu --kv-unified", SWITCH("kv_layout", "unified")},
    {"-no-kvu --no-kv-unified", SWITCH("kv_layout", "split")},
    {"-ctk --cache-type-k -ctv --cache-type-v", .key = "kv_type"},
    {"-b --batch-size", .key = "batch_size"},
    {"-ub --ubatch-size", .key = "ubatch_size"},
    {"-t --threads", .key = "threads"},
    {"-tb --threads-batch", .key = "threads_batch"},
    {"-fa --flash-attn", SWITCH("flash_attention", "on")},
    {"-lm --load-mode", .key = "load_mode"},
    {"-dio --direct-io", SWITCH("load_mode", "direct")},
    {"-ndio --no-direct-io", SWITCH("load_mode", "buffered")},
    {"--rope-scaling", .key = "rope_scaling"},
    {"--rope-freq-base", .key = "rope_freq_base"},
    {"--rope-freq-scale --rope-scale", .key = "rope_freq_scale"},
    {"--yarn-orig-ctx", .key = "yarn_orig_context"},
    {"--pooling", .key = "pooling"},
    {"--rerank --reranking", SWITCH("pooling", "rank")},
    {"--sleep-idle-seconds", .key = "idle_ttl"},

    {"--chat-template-file", .key = "chat_template"},
    {"--chat-template-kwargs", .key = "chat_template_kwargs"},
    {"--reasoning-effort -rea --reasoning --reasoning-budget", .key = "reasoning_effort"},
    {"-n --predict --n-predict", .key = "max_tokens"},
    {"-r --reverse-prompt", .key = "stop"},
    {"-s --seed", .key = "seed"},
    {"--temp --temperature", .key = "temperature"},
    {"--top-k", .key = "top_k"},
    {"--top-p", .key = "top_p"},
    {"--min-p", .key = "min_p"},
    {"--top-nsigma --top-n-sigma", .key = "top_n_sigma"},
    {"--typical --typical-p", .key = "typical_p"},
    {"--repeat-last-n", .key = "repeat_last_n"},
    {"--repeat-penalty", .key = "repeat_penalty"},
    {"--presence-penalty", .key = "presence_penalty"},
    {"--frequency-penalty", .key = "frequency_penalty"},
    {"--xtc-probability", .key = "xtc_probability"},
    {"--xtc-threshold", .key = "xtc_threshold"},
    {"--dry-multiplier", .key = "dry_multiplier"},
    {"--dry-base", .key = "dry_base"},
    {"--dry-allowed-length", .key = "dry_allowed_length"},
    {"--dry-penalty-last-n", .key = "dry_penalty_last_n"},
    {"--dynatemp-range", .key = "dynatemp_range"},
    {"--dynatemp-exp", .key = "dynatemp_exponent"},

    {"--host --port", .key = "listen"},
    {"--models-dir", .key = "models"},
    {"--api-key-file", .key = "api_key_file"},
    {"--cors-origins", .key = "cors_origins"},
    {"-to --timeout", .key = "client_timeout"},
    {"--sse-ping-interval", .key = "heartbeat"},
    {"-v --verbose --log-verbose", SWITCH("log_level", "debug")},

    {"-ngl --gpu-layers --n-gpu-layers -ngld --gpu-layers-draft --n-gpu-layers-draft "
     "--spec-draft-ngl",
     NEEDLESS("roomd puts every layer on the GPU, or with backend = cpu none")},
    {"--jinja", NEEDLESS("roomd always uses the model's Jinja template")},
    {"--mmap --no-mmap --mlock --warmup --no-warmup",
     NEEDLESS("roomd chooses how to load a model; see load_mode")},
    {"--embedding --embeddings", NEEDLESS("roomd reads from the GGUF what a model is for")},
    {"--mmproj-auto", NEEDLESS("roomd finds a projector that is beside its model")},
    {"-cb --cont-batching --threads-http", NEEDLESS("roomd always answers requests side by side")},
    {"--cache-prompt -cram --cache-ram -ctxcp --ctx-checkpoints --swa-checkpoints -cms "
     "--checkpoint-min-step --cache-idle-slots -sps --slot-prompt-similarity --slot-save-path -dt "
     "--defrag-thold",
     NEEDLESS("roomd caches prompts and saves conversations by itself; see save_conversations")},
    {"-fit --fit -fitt --fit-target --models-max --models-autoload",
     NEEDLESS("roomd loads models on demand, as many as fit; see memory_limit and gpu_reserve")},
    {"--spec-default --spec-draft-n-min --draft-min --draft-n-min --spec-draft-p-min --draft-p-min",
     NEEDLESS("roomd tunes its drafts while it runs; see speculation")},
    {"--metrics --slots --no-slots --props --perf --no-perf --ui --webui --no-ui --no-webui",
     NEEDLESS("roomd always serves /metrics, /budget and its status page")},
    {"--no-context-shift", NEEDLESS("roomd never drops the start of a conversation")},
    {"--offline", NEEDLESS("roomd downloads nothing")},
    {"--log-colors --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps",
     NEEDLESS("roomd's log has one format")},

    {"-hf -hfr --hf-repo -hff --hf-file -hfd -hfrd --hf-repo-draft --spec-draft-hf -hft --hf-token "
     "-mu --model-url -mmu --mmproj-url",
     LACKING("roomd downloads nothing; `roomctl pull OWNER/REPO:QUANT` fetches a model")},
    {"--api-key", LACKING("put the keys in a file, one to a line, and name it in api_key_file")},
    {"--ssl-key-file --ssl-cert-file --api-prefix", LACKING("put a reverse proxy before roomd")},
    {"-ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -nkvo --no-kv-offload "
     "--no-mmproj-offload",
     LACKING("roomd does not divide a model between the GPU and the CPU")},
    {"-dev --device -mg --main-gpu -sm --split-mode -ts --tensor-split",
     LACKING("all models run on one device, which backend and gpu choose")},
    {"--rpc", LACKING("roomd splits a model with other roomd hosts; see peers")},
    {"--chat-template --no-jinja",
     LACKING("roomd uses the GGUF's template, or the Jinja file that chat_template names")},
    {"--reasoning-format", LACKING("reasoning always comes apart from the answer")},
    {"--context-shift --keep --cache-reuse",
     LACKING("roomd reuses a prompt's start, and never shifts the context")},
    {"-l --logit-bias --ignore-eos --grammar --grammar-file -j --json-schema -jf "
     "--json-schema-file --dry-sequence-breaker",
     LACKING("roomd has no default for it, so send it with each request")},
    {"--samplers --sampler-seq --sampling-seq",
     LACKING("the samplers run in llama-server's default order")},
    {"--mirostat --mirostat-lr --mirostat-ent --adaptive-target --adaptive-decay",
     LACKING("roomd does not have this sampler")},
    {"--models-preset", LACKING("write a [model NAME] section for each preset")},
    {"--log-file --log-disable -lv --verbosity --log-verbosity",
     LACKING("roomd logs to stderr or the journal; see log_level")},
    {"--swa-full --numa --prio --poll -C --cpu-mask -Cr --cpu-range --cpu-strict --override-kv "
     "--image-min-tokens --control-vector --control-vector-scaled --yarn-ext-factor "
     "--yarn-attn-factor --yarn-beta-slow --yarn-beta-fast",
     LACKING("roomd has no setting for it")},
};

const size_t llama_flag_count = COUNT_OF(llama_flags);

static bool is_listed(const char *names, const char *name)
{
    while (*names) {
        const char *at = name;
        for (; *names && *names != ' ' && *names == (*at == '_' ? '-' : *at); names++)
            at++;
        if (!*at && (!*names || *names == ' '))
            return true;
        names += strcspn(names, " ");
        names += strspn(names, " ");
    }
    return false;
}

const struct llama_flag *llama_flag_find(const char *name)
{
    for (size_t i = 0; i < llama_flag_count; i++)
        if (is_listed(llama_flags[i].names, name))
            return &llama_flags[i];
    return NULL;
}
