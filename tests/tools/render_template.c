/* Answers each line of JSON on stdin with one on stdout, from a thread with a 1 MiB stack.
 *
 *   {"template", "variables"}                  runs the Jinja interpreter alone
 *   {"template", "messages", "tools", ...}     runs prompt_render, "repeat" times
 *
 * An answer has "text" and "literals" (byte ranges), or "error"; and "cpu_us" and "peak_kib". */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/units.h"
#include "server/chat/jinja/jinja.h"
#include "server/chat/template/prompt.h"

static void add_span(cJSON *spans, size_t start, size_t end)
{
    json_attach(spans, NULL, cJSON_CreateIntArray((int[]){(int)start, (int)end}, 2));
}

static int run_jinja(const cJSON *request, cJSON *answer, struct fault *fault)
{
    const char *source = json_get_string(request, "template");
    struct jinja_template *template = jinja_parse(source, strlen(source), fault);
    struct jinja_output out;
    int result =
        template ? jinja_render(template, json_get(request, "variables"), &out, fault) : -1;
    jinja_free(template);
    if (result < 0)
        return -1;
    json_add_text(answer, "text", out.text);
    cJSON *spans = cJSON_AddArrayToObject(answer, "literals");
    for (size_t start = 0, end = 0; start < out.size_bytes; start = end) {
        while (end < out.size_bytes && out.from_client[end] == out.from_client[start])
            end++;
        if (out.from_client[start])
            add_span(spans, start, end);
    }
    free(out.text);
    free(out.from_client);
    return 0;
}

static int run_prompt(const cJSON *request, cJSON *answer, struct fault *fault)
{
    struct prompt_template template = {json_get_string(request, "template"), "<s>", "</s>", {0}};
    struct conversation conversation = {
        .messages = json_get(request, "messages"),
        .tools = json_get(request, "tools"),
        .tool_choice = json_get(request, "no_calls") ? TOOL_CHOICE_NONE : TOOL_CHOICE_AUTO,
        .template_kwargs = json_get(request, "kwargs"),
        .reasoning_effort = json_get_string(request, "reasoning_effort"),
        .continue_last = cJSON_IsTrue(json_get(request, "continue_last")),
    };
    int64_t repeat = 1;
    json_to_int(json_get(request, "repeat"), &repeat);
    struct prompt prompt = {0};
    do {
        prompt_free(&prompt);
        if (prompt_render(&template, &conversation, &prompt, fault) < 0)
            return -1;
    } while (--repeat > 0);
    json_add_text(answer, "text", prompt.text);
    cJSON *spans = cJSON_AddArrayToObject(answer, "literals");
    for (size_t i = 0; i < prompt.literal_count; i++)
        add_span(spans, prompt.literals[i].start_bytes, prompt.literals[i].end_bytes);
    prompt_free(&prompt);
    return 0;
}

/* Not ru_maxrss, which starts at the parent's size. */
static int64_t peak_kib(void)
{
    struct buf status = {0};
    file_read("/proc/self/status", MIB, &status);
    const char *field = strstr(buf_text(&status), "VmHWM:");
    int64_t size_kib = field ? strtoll(field + strlen("VmHWM:"), NULL, 10) : -1;
    buf_free(&status);
    return size_kib;
}

static void answer_line(const char *line, size_t size_bytes)
{
    struct fault fault;
    cJSON *request = json_parse(line, size_bytes, &fault);
    cJSON *answer = cJSON_CreateObject();
    clock_t start = clock();
    if (!request ||
        (json_get(request, "variables") ? run_jinja : run_prompt)(request, answer, &fault) < 0)
        json_add_text(answer, "error", fault.message);
    json_add_int(answer, "cpu_us", clock() - start);
    json_add_int(answer, "peak_kib", peak_kib());
    cJSON_Delete(request);
    struct buf out = {0};
    json_print(answer, &out);
    puts(buf_text(&out));
    (void)fflush(stdout);
    buf_free(&out);
}

static void *serve(void *unused)
{
    char *line = NULL;
    size_t capacity_bytes = 0;
    for (ssize_t size_bytes; (size_bytes = getline(&line, &capacity_bytes, stdin)) > 0;)
        answer_line(line, (size_t)size_bytes);
    free(line);
    return unused;
}

int main(void)
{
    json_init();
    pthread_attr_t attributes;
    pthread_t thread;
    size_t stack_bytes = MIB;
#ifdef __SANITIZE_THREAD__
    stack_bytes += MIB; /* ThreadSanitizer keeps its own state there */
#endif
    return pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, stack_bytes) ||
           pthread_create(&thread, &attributes, serve, NULL) || pthread_join(thread, NULL);
}
