/* The table of llama-server's flags, against the table of settings. */
#include <string.h>

#include "config/llama_flags.h"
#include "config/setting_lookup.h"
#include "tests/support/sandbox.h"

static void each_row_names_a_setting_or_says_why_not(void **state)
{
    (void)state;
    for (const struct llama_flag *row = llama_flags; row < llama_flags + llama_flag_count; row++) {
        struct fault fault;
        assert_true(!row->key != !row->remark);
        if (row->key && !setting_find(row->key, false, &fault))
            fail_msg("%s: %s", row->names, fault.message);
    }
}

static void each_name_finds_its_own_row(void **state)
{
    (void)state;
    for (const struct llama_flag *row = llama_flags; row < llama_flags + llama_flag_count; row++) {
        char names[512];
        COPY_TEXT(names, row->names);
        for (char *rest = names, *name; (name = strsep(&rest, " "));)
            assert_ptr_equal(llama_flag_find(name), row);
    }
    assert_null(llama_flag_find(""));
    assert_null(llama_flag_find("--ctx"));
    assert_null(llama_flag_find("-m --model"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_names_a_setting_or_says_why_not),
        cmocka_unit_test(each_name_finds_its_own_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
