#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/json_writer.h"

static cJSON *build(void)
{
    static const char text[] =
        "{\"a\\\"\":[1,[],{},null,\"x\\n\"],\"deep\":[[[[[[[[[[{\"k\":[2,3]}]]]"
        "]]]]]]],\"list\":[],\"last\":{\"b\":true}}";
    cJSON *tree = cJSON_Parse(text);
    json_attach(tree, "raw", cJSON_CreateRaw("[1.50,2.50,3.50,4.50]"));
    json_add_text(tree, "empty", "");
    json_add_text(tree, "long",
                  "\x01\x02\x03\x04 caf\xC3\xA9, \"quoted\" and \\ more than a piece");
    json_attach(tree, "borrowed", cJSON_CreateObjectReference(NULL));
    return tree;
}

static void count_to_three(void *owner, cJSON *list)
{
    int *count = owner;
    if (*count < 3 && list->string && strcmp(list->string, "list") == 0)
        json_add_int(list, NULL, ++*count);
}

static void test_pieces_of_any_size_join_to_the_whole(void **state)
{
    (void)state;
    cJSON *filled = build();
    for (int count = 0; count < 3;)
        count_to_three(&count, cJSON_GetObjectItem(filled, "list"));
    struct buf whole = {0};
    json_print(filled, &whole);
    for (size_t piece_bytes = 1; piece_bytes <= whole.size_bytes; piece_bytes++) {
        int count = 0;
        struct json_writer writer = {.tree = build(), .extend = count_to_three, .owner = &count};
        struct buf joined = {0};
        for (bool more = true; more;) {
            struct buf piece = {0};
            more = json_writer_next(&writer, &piece, piece_bytes);
            assert_in_range(piece.size_bytes, 1, piece_bytes + 20);
            buf_puts(&joined, piece.data);
            buf_free(&piece);
        }
        assert_string_equal(joined.data, whole.data);
        buf_free(&joined);
    }
    buf_free(&whole);
}

static void test_a_tree_that_was_never_built_fails(void **state)
{
    (void)state;
    struct buf out = {0};
    assert_false(json_writer_next(&(struct json_writer){0}, &out, 100));
    assert_true(out.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pieces_of_any_size_join_to_the_whole),
        cmocka_unit_test(test_a_tree_that_was_never_built_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
