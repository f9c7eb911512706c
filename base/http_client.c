#include "base/http_client.h"

#include <stdlib.h>
#include <string.h>

#include "base/api_keys.h"
#include "base/libcurl.h"
#include "base/units.h"

enum {
    CONNECT_TIMEOUT_MS = 5000,
    ANSWER_MAX_BYTES = 32 * MIB,
};

struct http_client {
    struct buf base_url; /* without a trailing slash */
    struct curl_slist *headers;
    const char *key_advice;
    const atomic_bool *cancel;
};

static void cut_suffix(struct buf *text, const char *suffix)
{
    size_t kept_bytes = text->size_bytes - strlen(suffix);
    if (text->size_bytes > strlen(suffix) && strcmp(text->data + kept_bytes, suffix) == 0)
        buf_truncate(text, kept_bytes);
}

/* Also takes "host:port", and the base URL that OpenAI clients are given. */
static int set_url(struct http_client *client, const char *url, struct fault *fault)
{
    struct buf *base = &client->base_url;
    buf_printf(base, "%s%s", strstr(url, "://") ? "" : "http://", url);
    cut_suffix(base, "/");
    cut_suffix(base, "/v1");
    const char *text = buf_text(base);
    CURLU *parsed = curl_url();
    bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, text, 0) == CURLUE_OK &&
                 !strpbrk(text, "?#") &&
                 (strncasecmp(text, "http:", strlen("http:")) == 0 ||
                  strncasecmp(text, "https:", strlen("https:")) == 0);
    curl_url_cleanup(parsed);
    if (!valid)
        return fault_set(fault, FAULT_INVALID,
                         "'%s' is not a daemon's address: write it like " CLIENT_DEFAULT_URL, url);
    return 0;
}

static int add_header(struct http_client *client, const char *header, struct fault *fault)
{
    struct curl_slist *headers = curl_slist_append(client->headers, header);
    if (!headers)
        return fault_no_memory(fault);
    client->headers = headers;
    return 0;
}

static int set_key(struct http_client *client, const struct http_client_settings *settings,
                   struct fault *fault)
{
    struct buf keys = {0};
    int result = 0;
    if (settings->api_key_file)
        result = api_keys_read(settings->api_key_file, &keys, fault);
    else if (settings->key_variable)
        result = api_keys_from_environment(settings->key_variable, &keys, fault);
    if (result == 0 && keys.size_bytes) {
        char header[sizeof "Authorization: Bearer " + KEY_MAX_BYTES];
        (void)snprintf(header, sizeof header, "Authorization: Bearer %s",
                       ((const struct key *)keys.data)->text);
        result = add_header(client, header, fault);
    }
    buf_free(&keys);
    return result;
}

struct http_client *http_client_open(const struct http_client_settings *settings,
                                     struct fault *fault)
{
    struct http_client *client = calloc(1, sizeof *client);
    if (!client) {
        fault_no_memory(fault);
        return NULL;
    }
    client->key_advice = settings->key_advice;
    if (set_url(client, settings->url, fault) < 0 || set_key(client, settings, fault) < 0 ||
        add_header(client, "Content-Type: application/json", fault) < 0) {
        http_client_close(client);
        return NULL;
    }
    return client;
}

void http_client_close(struct http_client *client)
{
    if (!client)
        return;
    curl_slist_free_all(client->headers);
    buf_free(&client->base_url);
    free(client);
}

void http_client_cancel_on(struct http_client *client, const atomic_bool *flag)
{
    client->cancel = flag;
}

static int is_cancelled(void *flag, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                        curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return *(const atomic_bool *)flag;
}

struct http_download {
    CURL *curl;
    const struct http_sink *sink; /* or NULL */
    struct buf text;
};

static size_t collect(const char *data, size_t item_bytes, size_t count, void *context)
{
    struct http_download *download = context;
    const struct http_sink *sink = download->sink;
    long status = 0;
    curl_easy_getinfo(download->curl, CURLINFO_RESPONSE_CODE, &status);
    if (sink && status / 100 == 2)
        return sink->take(sink->owner, data, item_bytes * count) ? item_bytes * count : 0;
    struct buf *text = &download->text;
    buf_add(text, data, item_bytes * count);
    return text->failed || text->size_bytes > ANSWER_MAX_BYTES ? 0 : item_bytes * count;
}

static CURLcode transfer(const struct http_client *client, const char *method, const char *url,
                         const char *body, int64_t timeout_ms, struct http_download *download,
                         long *out_status)
{
    CURL *curl = download->curl = libcurl_open(LIBCURL_DIRECT);
    if (!curl)
        return CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, download);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client->cancel);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!client->cancel);
    if (body || strcmp(method, "POST") == 0)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body ? body : "");
    CURLcode code = curl_easy_perform(curl);
    if (code == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, out_status);
    curl_easy_cleanup(curl);
    return code;
}

static void explain_status(const struct http_client *client, struct http_reply *answer)
{
    const char *message = json_get_string(json_get(answer->body, "error"), "message");
    if (answer->status == 401)
        fault_set(&answer->fault, FAULT_INVALID, "%s wants a valid key: %s", client->base_url.data,
                  client->key_advice);
    else if (message)
        fault_set(&answer->fault, FAULT_INVALID, "%s", message);
    else
        fault_set(&answer->fault, FAULT_INVALID, "%s answered with status %ld: is it roomd?",
                  client->base_url.data, answer->status);
}

bool http_reply_is_outage(const struct http_reply *answer)
{
    const char *code = json_get_string(json_get(answer->body, "error"), "code");
    return !answer->status || (code && strcmp(code, "shutting_down") == 0);
}

bool http_reply_is_refusal(const struct http_reply *answer)
{
    return (answer->status == 503 || answer->status == 429) && !http_reply_is_outage(answer) &&
           json_get_string(json_get(answer->body, "error"), "code");
}

static bool call(const struct http_client *client, const char *method, const char *path,
                 cJSON *body, int64_t timeout_ms, const struct http_sink *sink,
                 struct http_reply *out)
{
    struct buf url = {0};
    struct buf sent = {0};
    struct http_download received = {.sink = sink};
    *out = (struct http_reply){0};
    buf_printf(&url, "%s%s", client->base_url.data, path);
    if (body)
        json_print(body, &sent);
    CURLcode code = url.failed || sent.failed ? CURLE_OUT_OF_MEMORY
                                              : transfer(client, method, url.data, sent.data,
                                                         timeout_ms, &received, &out->status);
    bool succeeded = out->status / 100 == 2;
    if (code == CURLE_OK)
        out->body = json_parse(buf_text(&received.text), received.text.size_bytes, &out->fault);
    if (code != CURLE_OK)
        fault_set(&out->fault, FAULT_SYSTEM, "no answer from roomd at %s: %s",
                  client->base_url.data, curl_easy_strerror(code));
    else if (!succeeded)
        explain_status(client, out);
    buf_free(&url);
    buf_free(&sent);
    buf_free(&received.text);
    return succeeded;
}

bool http_client_call(const struct http_client *client, const char *method, const char *path,
                      cJSON *body, int64_t timeout_ms, struct http_reply *out)
{
    return call(client, method, path, body, timeout_ms, NULL, out);
}

bool http_client_stream(const struct http_client *client, const char *path, cJSON *body,
                        const struct http_sink *sink, struct http_reply *out)
{
    return call(client, "POST", path, body, 0, sink, out);
}
