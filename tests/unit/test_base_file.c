#include <errno.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/file.h"
#include "tests/support/sandbox.h"

static void reads_up_to_a_limit(void **state)
{
    (void)state;
    struct buf content = {0};
    sandbox_write_text("file", "12345");
    assert_int_equal(file_read("file", 5, &content), 0);
    assert_string_equal(content.data, "12345");
    assert_int_equal(file_read("file", 4, &content), -EFBIG);
    assert_int_equal(file_read("/dev/zero", 10000, &content), -EFBIG);
    assert_int_equal(file_read("absent", 5, &content), -ENOENT);
    assert_int_equal(file_read(".", 5, &content), -EISDIR);
    buf_free(&content);
}

static void replaces_privately_and_leaves_no_draft(void **state)
{
    (void)state;
    struct buf content = {0};
    struct stat status;
    sandbox_write_text("folder/file", "the old text");
    assert_int_equal(file_replace("folder/file", "new", 3), 0);
    assert_int_equal(file_read("folder/file", 99, &content), 0);
    assert_string_equal(content.data, "new");
    assert_true(stat("folder/file", &status) == 0 && (status.st_mode & 0777) == 0600);
    assert_int_equal(file_replace("bare", "", 0), 0);
    assert_int_equal(file_replace("absent/file", "new", 3), -ENOENT);
    assert_int_equal(file_replace("folder", "new", 3), -EISDIR);
    glob_t drafts;
    assert_int_equal(glob("folder.*", 0, NULL, &drafts), GLOB_NOMATCH);
    buf_free(&content);
}

static void makes_folders_unless_a_file_is_in_the_way(void **state)
{
    (void)state;
    assert_int_equal(file_make_folders("a/b//c/"), 0);
    assert_int_equal(file_make_folders(sandbox_path("a/b/c")), 0);
    assert_int_equal(file_replace("a/b/c/file", "", 0), 0);
    assert_int_equal(file_make_folders("a/b/c/file"), -ENOTDIR);
    assert_int_equal(file_make_folders("a/b/c/file/d"), -ENOTDIR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(reads_up_to_a_limit),
        sandbox_test(replaces_privately_and_leaves_no_draft),
        sandbox_test(makes_folders_unless_a_file_is_in_the_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
