#include "base/libcurl.h"

#include <pthread.h>

#include "base/version.h"

static void start(void)
{
    (void)curl_global_init(CURL_GLOBAL_DEFAULT);
}

CURL *libcurl_open(enum libcurl_route route)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    CURL *curl = curl_easy_init();
    if (!curl)
        return NULL;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "roomd/" ROOMD_VERSION);
    if (route == LIBCURL_PROXIED || curl_easy_setopt(curl, CURLOPT_PROXY, "") == CURLE_OK)
        return curl;
    curl_easy_cleanup(curl);
    return NULL;
}
