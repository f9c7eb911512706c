/* The one set-up of libcurl, for every HTTP request that roomd and roomctl make. */
#ifndef BASE_LIBCURL_H
#define BASE_LIBCURL_H

#include <curl/curl.h>

enum libcurl_route {
    LIBCURL_DIRECT,  /* the shell's http_proxy is for the internet, and must not see a key */
    LIBCURL_PROXIED, /* as the environment says */
};

/* A handle for curl_easy_cleanup, or NULL without memory. Any thread. */
CURL *libcurl_open(enum libcurl_route route);

#endif
