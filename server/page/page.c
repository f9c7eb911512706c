#include "server/page/page.h"

#include <string.h>

#define SCRIPT "text/javascript; charset=utf-8"

/* clang-format off */
#define FILES(X)                                                                                   \
    X(index, "html", "text/html; charset=utf-8")                                                   \
    X(style, "css", "text/css; charset=utf-8")                                                     \
    X(icon, "svg", "image/svg+xml")                                                                \
    X(main, "js", SCRIPT)                                                                          \
    X(api, "js", SCRIPT)                                                                           \
    X(dom, "js", SCRIPT)                                                                           \
    X(memory, "js", SCRIPT)                                                                        \
    X(models, "js", SCRIPT)                                                                        \
    X(requests, "js", SCRIPT)                                                                      \
    X(prompt, "js", SCRIPT)

/* The assembler reads each file as a string. The Makefile knows that this object depends on them. */
#define EMBED(stem, extension, type)                                                               \
    extern const char page_##stem[];                                                               \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl page_" #stem "\n"                                                              \
            "page_" #stem ": .incbin \"server/page/" #stem "." extension "\"\n"                    \
            ".byte 0\n"                                                                            \
            ".popsection");
#define ENTRY(stem, extension, type) {#stem "." extension, type, page_##stem},
/* clang-format on */

FILES(EMBED)

static const struct {
    const char *name, *type, *text;
} BUILT_IN[] = {FILES(ENTRY)};

EMBED(openapi, "json", NULL)

void handle_openapi(struct exchange *exchange)
{
    exchange_send_file(exchange, "application/json", page_openapi);
}

void handle_page(struct exchange *exchange)
{
    const char *name = exchange->match.id[0] ? exchange->match.id : "index.html";
    for (size_t i = 0; i < COUNT_OF(BUILT_IN); i++) {
        if (strcmp(name, BUILT_IN[i].name) == 0) {
            exchange_send_file(exchange, BUILT_IN[i].type, BUILT_IN[i].text);
            return;
        }
    }
    struct problem problem = {0};
    problem_refuse(&problem, 404, "route_not_found", "the status page has no file %.200s", name);
    exchange_fail(exchange, &problem);
}
