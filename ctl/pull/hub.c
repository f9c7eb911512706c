#include "ctl/pull/hub.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/libcurl.h"
#include "base/text.h"
#include "base/units.h"
#include "ctl/cli/command.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum {
    LISTING_MAX_BYTES = 32 * MIB,
    NAME_MAX_BYTES = 96,
    REDIRECTS_MAX = 10,
    STALL_TIMEOUT_S = 30,
    RATE_WAIT_MAX_S = 900, /* the hub's windows last five minutes */
    RATE_WAITS_MAX = 3,
    RECEIVE_BUFFER_BYTES = 512 * KIB,
};

struct transfer {
    CURL *curl;
    int64_t offset_bytes;
    bool begun, sink_failed;
    hub_sink *sink;
    void *context;
    struct fault *fault;
};

/* The end of an owner's or a repository's name, or NULL. Both become folders. */
static const char *skip_name(const char *text)
{
    size_t size_bytes =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    return size_bytes && size_bytes <= NAME_MAX_BYTES && text[0] != '.' ? text + size_bytes : NULL;
}

static bool is_repository(const char *text)
{
    text = skip_name(text);
    text = text && *text == '/' ? skip_name(text + 1) : NULL;
    return text && !*text;
}

/* The one that `hf auth login` stored, if any. */
static void read_stored_token(struct buf *out)
{
    static const char *const places[][2] = {{"HF_TOKEN_PATH", ""},
                                            {"HF_HOME", "/token"},
                                            {"XDG_CACHE_HOME", "/huggingface/token"},
                                            {"HOME", "/.cache/huggingface/token"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *start = getenv(places[i][0]);
        if (!start || !*start)
            continue;
        char path[PATH_MAX];
        struct fault ignored;
        (void)snprintf(path, sizeof path, "%s%s", start, places[i][1]);
        if (api_keys_read(path, out, &ignored) < 0)
            buf_free(out);
        return;
    }
}

static int read_environment(struct hub *hub, struct fault *fault)
{
    const char *endpoint = getenv("HF_ENDPOINT");
    if (!endpoint || !endpoint[0])
        endpoint = DEFAULT_ENDPOINT;
    if (!text_starts_with(endpoint, "https://") && !text_starts_with(endpoint, "http://"))
        return fault_set(fault, FAULT_INVALID, "write HF_ENDPOINT like " DEFAULT_ENDPOINT);
    size_t size_bytes = strlen(endpoint);
    buf_add(&hub->endpoint, endpoint, size_bytes - (endpoint[size_bytes - 1] == '/'));

    struct buf tokens = {0};
    int result = api_keys_from_environment("HF_TOKEN", &tokens, fault);
    if (result == 0 && !tokens.size_bytes)
        read_stored_token(&tokens);
    if (result == 0 && tokens.size_bytes)
        hub->token = *(const struct key *)tokens.data;
    buf_free(&tokens);
    return result;
}

static size_t receive(const char *data, size_t item_bytes, size_t count, void *context)
{
    struct transfer *transfer = context;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return 0;
    if (!transfer->begun && status == 200)
        transfer->offset_bytes = 0;
    transfer->begun = true;
    size_t size_bytes = item_bytes * count;
    transfer->sink_failed = transfer->sink(transfer->context, transfer->offset_bytes, data,
                                           size_bytes, transfer->fault) < 0;
    transfer->offset_bytes += (int64_t)size_bytes;
    return transfer->sink_failed ? 0 : size_bytes;
}

static void configure(const struct hub *hub)
{
    CURL *curl = hub->curl;
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS_MAX);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     text_starts_with(hub->endpoint.data, "https:") ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    if (!hub->token.text[0])
        return;
    /* libcurl withholds it when a redirect changes the host, the port or the scheme. */
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, hub->token.text);
}

int hub_open(struct hub *hub, const char *repository, struct fault *fault)
{
    *hub = (struct hub){.repository = repository};
    if (!is_repository(repository))
        return fault_set(fault, FAULT_INVALID,
                         "'%s' is not a repository: write it like Qwen/Qwen3-8B-GGUF:Q4_K_M",
                         repository);
    if (read_environment(hub, fault) < 0)
        return -1;
    hub->curl = libcurl_open(LIBCURL_PROXIED);
    if (!hub->curl || hub->endpoint.failed)
        return fault_no_memory(fault);
    configure(hub);
    return 0;
}

void hub_close(struct hub *hub)
{
    curl_easy_cleanup(hub->curl);
    buf_free(&hub->endpoint);
    buf_free(&hub->revision);
}

/* The server's own words are left out: they may quote the token. */
static int explain_status(const struct hub *hub, long status, struct fault *fault)
{
    struct curl_header *code = NULL;
    bool gated =
        curl_easy_header(hub->curl, "X-Error-Code", 0, CURLH_HEADER, -1, &code) == CURLHE_OK &&
        strcmp(code->value, "GatedRepo") == 0;
    const char *advice =
        hub->token.text[0] ? "check that HF_TOKEN gives access to it" : "set HF_TOKEN";
    if (gated)
        return fault_set(fault, FAULT_NOT_FOUND, "%s is gated: accept its terms at %s/%s, and %s",
                         hub->repository, hub->endpoint.data, hub->repository, advice);
    if (status == 401 || status == 403 || status == 404)
        return fault_set(fault, FAULT_NOT_FOUND,
                         "%s answers %ld for %s: check the name and, if it is private, %s",
                         hub->endpoint.data, status, hub->repository, advice);
    return fault_set(fault, status == 429 || status >= 500 ? FAULT_TIMEOUT : FAULT_NOT_FOUND,
                     "%s answers %ld for %s", hub->endpoint.data, status, hub->repository);
}

static bool may_pass(CURLcode code)
{
    return code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_TOO_MANY_REDIRECTS &&
           code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_URL_MALFORMAT;
}

/* How long a 429 says to wait, as in `RateLimit: "resolvers";r=0;t=240`, or 0. */
static long rate_wait_s(const struct hub *hub)
{
    long status = 0;
    curl_off_t wait_s = 0;
    struct curl_header *limit = NULL;
    curl_easy_getinfo(hub->curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(hub->curl, CURLINFO_RETRY_AFTER, &wait_s);
    if (curl_easy_header(hub->curl, "RateLimit", 0, CURLH_HEADER, -1, &limit) == CURLHE_OK &&
        strstr(limit->value, ";t="))
        wait_s = strtol(strstr(limit->value, ";t=") + strlen(";t="), NULL, 10);
    return status == 429 && wait_s > 0 && wait_s <= RATE_WAIT_MAX_S ? (long)wait_s : 0;
}

static CURLcode perform(const struct hub *hub)
{
    CURLcode code = curl_easy_perform(hub->curl);
    for (int waits = 0; waits < RATE_WAITS_MAX && rate_wait_s(hub); waits++) {
        ctl_say("%s limits the rate of requests; waiting %ld s, as it asks", hub->endpoint.data,
                rate_wait_s(hub));
        (void)poll(NULL, 0, (int)rate_wait_s(hub) * 1000);
        code = curl_easy_perform(hub->curl);
    }
    return code;
}

/* Frees the URL. */
static int get(struct hub *hub, struct buf *url, struct transfer *transfer)
{
    char range[24];
    (void)snprintf(range, sizeof range, "%" PRId64 "-", transfer->offset_bytes);
    transfer->curl = hub->curl;
    curl_easy_setopt(hub->curl, CURLOPT_URL, url->data);
    curl_easy_setopt(hub->curl, CURLOPT_RANGE, transfer->offset_bytes ? range : NULL);
    curl_easy_setopt(hub->curl, CURLOPT_WRITEDATA, transfer);
    CURLcode code = url->failed ? CURLE_OUT_OF_MEMORY : perform(hub);
    buf_free(url);
    long status = 0;
    curl_easy_getinfo(hub->curl, CURLINFO_RESPONSE_CODE, &status);
    if (transfer->sink_failed)
        return -1;
    if (code != CURLE_OK && code != CURLE_WRITE_ERROR)
        return fault_set(transfer->fault, may_pass(code) ? FAULT_TIMEOUT : FAULT_NOT_FOUND,
                         "the transfer from %s failed: %s", hub->endpoint.data,
                         curl_easy_strerror(code));
    return status == 200 || status == 206 ? 0 : explain_status(hub, status, transfer->fault);
}

static int collect(void *context, int64_t offset_bytes, const char *data, size_t size_bytes,
                   struct fault *fault)
{
    struct buf *text = context;
    if (offset_bytes > LISTING_MAX_BYTES)
        return fault_set(fault, FAULT_NOT_FOUND, "the repository's listing is longer than %s",
                         size_format(LISTING_MAX_BYTES).text);
    buf_add(text, data, size_bytes);
    return text->failed ? fault_no_memory(fault) : 0;
}

/* Escapes all but the slashes. */
static void add_path(struct buf *url, const char *path)
{
    for (size_t size_bytes; *path; path += size_bytes + (path[size_bytes] == '/')) {
        size_bytes = strcspn(path, "/");
        char *escaped = size_bytes ? curl_easy_escape(NULL, path, (int)size_bytes) : NULL;
        buf_printf(url, "/%s", escaped ? escaped : "");
        url->failed |= size_bytes && !escaped;
        curl_free(escaped);
    }
}

cJSON *hub_list(struct hub *hub, struct fault *fault)
{
    struct buf url = {0};
    struct buf text = {0};
    buf_printf(&url, "%s/api/models/%s?blobs=true", hub->endpoint.data, hub->repository);
    int result = get(hub, &url, &(struct transfer){.sink = collect, &text, fault});
    cJSON *listing = result < 0 ? NULL : json_parse(buf_text(&text), text.size_bytes, fault);
    buf_free(&text);
    if (result < 0)
        return NULL;
    if (!cJSON_IsArray(json_get(listing, "siblings"))) {
        cJSON_Delete(listing);
        fault_set(fault, FAULT_NOT_FOUND, "the answer of %s lists no files: is it a model hub?",
                  hub->endpoint.data);
        return NULL;
    }
    const char *commit = json_get_string(listing, "sha");
    bool is_commit = commit && commit[0] && !commit[strspn(commit, "0123456789abcdef")];
    buf_puts(&hub->revision, is_commit ? commit : "main");
    return listing;
}

int hub_download(struct hub *hub, const char *path, int64_t offset_bytes, hub_sink *sink,
                 void *context, struct fault *fault)
{
    struct buf url = {.failed = hub->revision.failed};
    buf_printf(&url, "%s/%s/resolve/%s", hub->endpoint.data, hub->repository,
               buf_text(&hub->revision));
    add_path(&url, path);
    return get(hub, &url,
               &(struct transfer){.offset_bytes = offset_bytes, .sink = sink, context, fault});
}
