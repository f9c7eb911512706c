/* What only C can check: threads that share templates, and allocations that fail. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "server/chat/template/prompt.h"

static const char request[] =
    "[{\"role\":\"system\",\"content\":\"S\"},{\"role\":\"developer\",\"content\":\"D\"},"
    "{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[{\"id\":\"a\",\"function\":"
    "{\"name\":\"f\",\"arguments\":\"{\\\"k\\\":1}\"}}]},"
    "{\"role\":\"tool\",\"tool_call_id\":\"a\",\"content\":\"R\"}]";

static struct conversation conversation;

/* Each `number` makes a template of its own. Returns the fault's kind; wrong text is INVALID. */
static enum fault_kind render(long number)
{
    char source[256];
    char expected[64];
    snprintf(
        source, sizeof source,
        "{{ 'n' + '%ld' }}{%% for m in messages %%}|{{ m.content }}{%% for c in m.tool_calls %%}"
        "{{ c.function.arguments | tojson }}{%% endfor %%}{%% endfor %%}",
        number);
    snprintf(expected, sizeof expected, "n%ld|S\n\nD||{\"k\": 1}|R", number);
    struct prompt prompt;
    struct fault fault;
    if (prompt_render(&(struct prompt_template){source, "", "", {0}}, &conversation, &prompt,
                      &fault) < 0)
        return fault.kind;
    bool right = strcmp(prompt.text, expected) == 0;
    prompt_free(&prompt);
    return right ? FAULT_NONE : FAULT_INVALID;
}

static void *render_many(void *failures)
{
    for (long i = 0; i < 200; i++)
        *(int *)failures += render(i % 3 ? i % 2 : i % 29) != FAULT_NONE;
    return NULL;
}

static void test_threads_share_and_evict_templates(void **state)
{
    (void)state;
    pthread_t threads[4];
    int failures[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_many, &failures[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(failures[i], 0);
    }
}

/* A sanitizer brings its own allocator. */
#ifdef __has_feature
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED (__SANITIZE_ADDRESS__ + __SANITIZE_THREAD__)
#endif

#if !SANITIZED
void *__libc_realloc(void *old, size_t size_bytes);
void *__libc_calloc(size_t count, size_t size_bytes);

/* The allocation that finds this at 0 fails. */
static _Thread_local volatile long allocations_left = -1;

void *realloc(void *ptr, size_t size)
{
    return allocations_left-- == 0 ? NULL : __libc_realloc(ptr, size);
}

void *malloc(size_t size)
{
    return allocations_left-- == 0 ? NULL : __libc_realloc(NULL, size);
}

void *calloc(size_t nmemb, size_t size)
{
    return allocations_left-- == 0 ? NULL : __libc_calloc(nmemb, size);
}

/* The first sweep goes through parsing and the trial renders, each time of a new template, and the
 * second through a cached use. The C library gets over some failures by itself. */
static void test_any_failed_allocation_fails_only_that_render(void **state)
{
    (void)state;
    long number = 100000;
    for (int sweep = 0; sweep < 2; sweep++) {
        long refused = 0;
        bool one_failed = true;
        for (long succeeding = 0; one_failed; succeeding++) {
            number += sweep == 0;
            allocations_left = succeeding;
            enum fault_kind kind = render(number);
            one_failed = allocations_left < 0;
            allocations_left = -1;
            assert_true(kind == FAULT_NONE || (one_failed && kind == FAULT_NO_MEMORY));
            refused += kind == FAULT_NO_MEMORY;
            assert_int_equal(render(number), FAULT_NONE);
        }
        assert_true(refused > 50);
    }
}
#endif

int main(void)
{
    struct fault fault;
    json_init();
    cJSON *messages = json_parse(request, strlen(request), &fault);
    conversation.messages = messages;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_threads_share_and_evict_templates),
#if !SANITIZED
        cmocka_unit_test(test_any_failed_allocation_fails_only_that_render),
#endif
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    cJSON_Delete(messages);
    return failed;
}
