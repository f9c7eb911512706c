#include "ctl/pull/source.h"

#include <curl/curl.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/util.h"

/* In place. Without memory it stays as it is, and then matches no file. */
static char *unescape(char *text)
{
    char *plain = curl_easy_unescape(NULL, text, 0, NULL);
    if (plain)
        memcpy(text, plain, strlen(plain) + 1);
    curl_free(plain);
    return text;
}

/* Cuts off an address's query and fragment. Returns the file that the query names, or NULL. */
static char *cut_query(char *address)
{
    static const char key[] = "show_file_info=";
    char *query = address + strcspn(address, "?#");
    char *file = strstr(query, key);
    *query = '\0';
    if (!file)
        return NULL;
    file[strcspn(file, "&#")] = '\0';
    return unescape(file + strlen(key));
}

char *source_split(char *source, const char **out_quant)
{
    static const char *const prefixes[] = {"https://", "hf://", "www.", "huggingface.co/",
                                           "hf.co/"};
    const char *whole = source;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncasecmp(source, prefixes[i], strlen(prefixes[i])) == 0)
            source += strlen(prefixes[i]);
    char *rest = source + strcspn(source, ":?#");
    bool is_address = source != whole || strcasestr(source, ".gguf?");
    if (*rest == ':')
        *rest++ = '\0';
    else
        rest = is_address ? cut_query(source) : NULL;
    char *below = strchr(source, '/');
    below = below ? strchr(below + 1, '/') : NULL;
    if (below && (is_named(below, "/tree/main*") || is_named(below, "*.gguf*") || !below[1])) {
        *below++ = '\0';
        if (is_named(below, "*/main") || is_named(below, "*/main/*"))
            below = strcasestr(below, "/main") + strlen("/main");
        rest = rest ? rest : unescape(below + strspn(below, "/"));
    }
    *out_quant = rest && *rest && strcasecmp(rest, "latest") != 0 ? rest : NULL;
    return source;
}
