#include <math.h>

#include "base/units.h"
#include "config/checks.h"
#include "config/config.h"
#include "config/settings.h"

#define DAEMON(field) .scope = SCOPE_DAEMON, .offset = offsetof(struct config, field)
#define AT_START(field) DAEMON(field), .needs_restart = true
#define MODEL(field) .scope = SCOPE_MODEL, .offset = offsetof(struct model_settings, field)
#define ONE_MODEL(field) .scope = SCOPE_ONE_MODEL, .offset = offsetof(struct model_settings, field)

#define BOOL .type = SETTING_BOOL, .initial = "false"
#define INT(low, high) .type = SETTING_INT, .min = (low), .max = (high)
#define REAL(low, high) .type = SETTING_REAL, .min = (low), .max = (high)
#define WHOLE(low, high) .type = SETTING_WHOLE, .min = (low), .max = (high)
#define SIZE .type = SETTING_SIZE, .max = SIZE_MAX_BYTES
#define DURATION(low_ms) .type = SETTING_DURATION, .min = (low_ms), .max = INFINITY
#define CHOICE(names) .type = SETTING_CHOICE, .choices = (names)
#define TEXT(function) .type = SETTING_TEXT, .check = (function)
#define PATH .type = SETTING_PATH
#define DEFAULT(text) .initial = (text)
#define DEFAULT_WORD(text, value) .initial = (text), .word = (text), .word_value = (value)

enum {
    TOKENS_MAX = 1 << 24,
    THREADS_MAX = 512,
};

const struct setting settings_table[] = {
    {"listen", AT_START(listen), TEXT(check_listen), DEFAULT("127.0.0.1:8151"), .list = LIST_COMMAS,
     .help = "Addresses to serve on; port 0 takes any free port"},
    {"models", DAEMON(models), PATH, DEFAULT("models"), .list = LIST_LINES,
     .help = "Folders to search for GGUF files"},
    {"state_dir", AT_START(state_dir), PATH, DEFAULT(""),
     .help = "Folder for saved state; unset: systemd's, else ~/.local/state/roomd"},
    {"api_key_file", DAEMON(api_key_file), PATH, DEFAULT(""), .check = check_readable,
     .help = "File of API keys; required to listen beyond loopback"},
    {"allow_keyless", DAEMON(allow_keyless), BOOL, .help = "Listen beyond loopback without a key"},
    {"cors_origins", DAEMON(cors_origins), TEXT(check_origin), DEFAULT(""), .list = LIST_COMMAS,
     .help = "Origins of web pages that may call the API, or * for all"},
    {"allowed_hosts", DAEMON(allowed_hosts), TEXT(check_host), DEFAULT(""), .list = LIST_COMMAS,
     .help = "Host names that a request without a key may use, or * for all"},
    {"backend", AT_START(backend), CHOICE("auto, hip, vulkan, cuda, cpu"), DEFAULT("auto"),
     .help = "Where models run"},
    {"gpu", AT_START(gpu), TEXT(check_pci), DEFAULT(""),
     .help = "PCI address of the GPU, such as 0000:c5:00.0"},
    {"gpu_pool", AT_START(gpu_pool), CHOICE("auto, gtt, vram"), DEFAULT("auto"),
     .help = "The pool that HIP allocates from"},
    {"gpu_reserve", DAEMON(gpu_reserve_bytes), SIZE, DEFAULT("1GiB"),
     .help = "GPU memory to leave free"},
    {"host_reserve", DAEMON(host_reserve_bytes), SIZE, DEFAULT_WORD("auto", -1),
     .help = "RAM to leave free; auto is 3% of RAM, within 256 MiB and 4 GiB"},
    {"memory_limit", DAEMON(memory_limit_bytes), SIZE, DEFAULT_WORD("none", -1),
     .help = "Fixed limit on the need of everything admitted"},
    {"lend_address", AT_START(lend_address), TEXT(check_lend_address), DEFAULT(""),
     .help = "IPv4 address on which to lend memory to peers, unauthenticated; unset: lend none"},
    {"probe_root", AT_START(probe_root), PATH, DEFAULT(""),
     .help = "Read the proc/ and sys/ counters under this folder"},
    {"engine_program", AT_START(engine_program), PATH, DEFAULT(""),
     .help = "The roomd-engine to run; unset: the one installed with roomd"},
    {"log_level", DAEMON(log_level), CHOICE("error, warning, info, debug"), DEFAULT("info"),
     .help = "How much to log"},
    {"max_queue", DAEMON(max_queue), INT(1, 1000), DEFAULT("256"),
     .help = "Requests held at once; more get 429"},
    {"max_connections", AT_START(max_connections), INT(1, 16384), DEFAULT("512"),
     .help = "Connections open at once"},
    {"client_timeout", DAEMON(client_timeout_ms), DURATION(1), DEFAULT("60s"),
     .help = "How long a client may stay idle or stalled"},
    {"heartbeat", DAEMON(heartbeat_ms), DURATION(1), DEFAULT("10s"),
     .help = "Time between heartbeats in a silent stream"},
    {"header_wait", DAEMON(header_wait_ms), DURATION(0), DEFAULT("60s"),
     .help = "Time until a stream that is still loading or queued gets its 200"},
    {"load_timeout", DAEMON(load_timeout_ms), DURATION(1), DEFAULT("120s"),
     .help = "How long a load may make no progress"},
    {"decode_timeout", DAEMON(decode_timeout_ms), DURATION(1), DEFAULT("120s"),
     .help = "How long a busy engine may make no progress"},
    {"release_timeout", DAEMON(release_timeout_ms), DURATION(1), DEFAULT("5s"),
     .help = "Time for an engine to exit, and again for its memory to come back"},
    {"priority_hold", DAEMON(priority_hold_ms), DURATION(0), DEFAULT("60s"),
     .help = "How long after use a model is safe from lower priorities"},
    {"drain_timeout", DAEMON(drain_timeout_ms), DURATION(0), DEFAULT("20s"),
     .help = "Time that answers under way get when roomd stops"},
    {"save_quota", DAEMON(save_quota_bytes), SIZE, DEFAULT("32GiB"),
     .help = "Disk space for the saved conversations of all models"},
    {"save_timeout", DAEMON(save_timeout_ms), DURATION(1), DEFAULT("30s"),
     .help = "Time that an engine may spend on saving conversations"},

    {"path", ONE_MODEL(path), PATH, DEFAULT(""),
     .help = "The GGUF to serve under the section's name"},
    {"alias", ONE_MODEL(alias), TEXT(check_model_name), DEFAULT(""), .list = LIST_COMMAS,
     .help = "Other names for the model"},

    {"context", MODEL(context), INT(0, TOKENS_MAX), DEFAULT_WORD("auto", 0),
     .help = "Tokens of context; auto is the trained length, up to 32768"},
    {"min_context", MODEL(min_context), INT(0, TOKENS_MAX), DEFAULT_WORD("none", 0),
     .help = "Let the context shrink as far as this to fit"},
    {"parallel", MODEL(parallel), INT(1, 256), DEFAULT("4"), .help = "Requests answered at once"},
    {"kv_layout", MODEL(kv_layout), CHOICE("unified, split"), DEFAULT("unified"),
     .help = "One context shared by all requests, or a whole one for each"},
    {"kv_type", MODEL(kv_type), CHOICE("f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl"),
     DEFAULT("f16"), .help = "Number format of the KV cache"},
    {"pinned", MODEL(pinned), BOOL, .help = "Never evict the model"},
    {"preload", MODEL(preload), BOOL, .help = "Load the model when roomd starts"},
    {"idle_ttl", MODEL(idle_ttl_ms), DURATION(0), DEFAULT_WORD("never", 0),
     .help = "Unload the model after this long without use"},
    {"save_conversations", MODEL(save_conversations), .type = SETTING_BOOL, DEFAULT("true"),
     .help = "Keep long conversations on disk, to spare a later prefill"},
    {"priority", MODEL(priority), INT(-1000, 1000), DEFAULT("0"),
     .help = "Models of lower priority give way first"},
    {"max_wait", MODEL(max_wait_ms), DURATION(0), DEFAULT("30s"),
     .help = "How long a request waits for room that a busy model holds"},
    {"batch_size", MODEL(batch_size), INT(0, 1 << 20), DEFAULT_WORD("auto", 0),
     .help = "Tokens in one batch"},
    {"ubatch_size", MODEL(ubatch_size), INT(0, 1 << 20), DEFAULT_WORD("auto", 0),
     .help = "Tokens computed in one step of a batch"},
    {"threads", MODEL(threads), INT(0, THREADS_MAX), DEFAULT_WORD("auto", 0),
     .help = "CPU threads for generating"},
    {"threads_batch", MODEL(threads_batch), INT(0, THREADS_MAX), DEFAULT_WORD("auto", 0),
     .help = "CPU threads for reading prompts"},
    {"load_mode", MODEL(load_mode), CHOICE("auto, buffered, direct"), DEFAULT("auto"),
     .help = "Read weights through the page cache or past it"},
    {"flash_attention", MODEL(flash_attention), CHOICE("auto, on, off"), DEFAULT("auto"),
     .help = "Whether to use flash attention"},
    {"speculation", MODEL(speculation), CHOICE("auto, off"), DEFAULT("auto"),
     .help = "Guess several tokens a step, where that is faster"},
    {"max_draft", MODEL(max_draft), INT(1, 255), DEFAULT("31"),
     .help = "The most tokens guessed in one step"},
    {"rope_scaling", MODEL(rope_scaling), CHOICE("auto, none, linear, yarn"), DEFAULT("auto"),
     .help = "How to stretch the context past the trained length"},
    {"rope_freq_base", MODEL(rope_freq_base), REAL(0, 1e12), DEFAULT_WORD("auto", 0),
     .help = "RoPE base frequency"},
    {"rope_freq_scale", MODEL(rope_freq_scale), REAL(0, 1000), DEFAULT_WORD("auto", 0),
     .help = "RoPE frequency scale; 0.25 stretches the context four times"},
    {"yarn_orig_context", MODEL(yarn_orig_context), INT(0, TOKENS_MAX), DEFAULT_WORD("auto", 0),
     .help = "The trained length that YaRN stretches"},
    {"pooling", MODEL(pooling), CHOICE("auto, mean, cls, last, rank"), DEFAULT("auto"),
     .help = "Pooling of an embedding or reranking model"},
    {"peers", MODEL(peers), TEXT(check_peer), DEFAULT(""), .list = LIST_COMMAS,
     .help = "Other roomd hosts to split the model with when it does not fit here"},
    {"peer_key_file", MODEL(peer_key_file), PATH, DEFAULT(""), .check = check_readable,
     .help = "File whose first key the peers accept"},
    {"peer_timeout", MODEL(peer_timeout_ms), .type = SETTING_DURATION, .min = 1000, .max = 3600000,
     DEFAULT("30s"), .help = "Silence after which the two sides of a split give each other up"},
    {"environment", MODEL(environment), TEXT(check_variable), DEFAULT(""), .list = LIST_VARIABLES,
     .help = "NAME=value for the engine's environment"},
    {"chat_template", MODEL(chat_template), PATH, DEFAULT(""), .check = check_readable,
     .help = "Jinja file to use in place of the GGUF's chat template"},
    {"chat_template_kwargs", MODEL(chat_template_kwargs), TEXT(check_json_object), DEFAULT(""),
     .help = "JSON object of variables for the chat template"},
    {"temperature", MODEL(temperature), REAL(0, 100), DEFAULT_WORD("auto", NAN),
     .help = "Default temperature; 0 is greedy"},
    {"top_k", MODEL(top_k), WHOLE(0, TOKENS_MAX), DEFAULT_WORD("auto", NAN),
     .help = "Default top-k; 0 is off"},
    {"top_p", MODEL(top_p), REAL(0, 1), DEFAULT_WORD("auto", NAN),
     .help = "Default top-p; 1 is off"},
    {"min_p", MODEL(min_p), REAL(0, 1), DEFAULT_WORD("auto", NAN),
     .help = "Default min-p; 0 is off"},
    {"repeat_penalty", MODEL(repeat_penalty), REAL(0.01, 100), DEFAULT_WORD("auto", NAN),
     .help = "Default repeat penalty; 1 is off"},
    {"repeat_last_n", MODEL(repeat_last_n), WHOLE(-1, TOKENS_MAX), DEFAULT_WORD("auto", NAN),
     .help = "Tokens that the penalties look back over; -1 is the whole context"},
    {"presence_penalty", MODEL(presence_penalty), REAL(-2, 2), DEFAULT_WORD("auto", NAN),
     .help = "Default presence penalty"},
    {"frequency_penalty", MODEL(frequency_penalty), REAL(-2, 2), DEFAULT_WORD("auto", NAN),
     .help = "Default frequency penalty"},
};

const size_t settings_count = COUNT_OF(settings_table);
