#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "admission/catalog/keys.h"
#include "base/account.h"
#include "base/buf.h"
#include "base/log.h"
#include "config/setting_lookup.h"
#include "tests/support/sandbox.h"

#define catalog_test(function) cmocka_unit_test_setup_teardown(function, sandbox_enter, leave)

enum {
    TYPE_Q8_0 = 8,
    TENSOR_BYTES = 64 * 2 / 32 * 34
};

static struct engine_device device = {.backend = ENGINE_BACKEND_HIP, .pci = "0000:c5:00.0"};
static struct catalog *catalog;
static struct model_spec *spec;
static struct fault fault;
static struct buf logged;

/* ---- libc's scandir and time, so that a test can count scans, hold one, and age a folder ---- */

static atomic_int folders_read;
static atomic_bool hold_scan;
static sem_t scan_held, scan_freed;
static time_t clock_skew_s;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int scandir(const char *path, struct dirent ***out, int (*keep)(const struct dirent *),
            int (*order)(const struct dirent **, const struct dirent **))
{
    folders_read++;
    if (atomic_exchange(&hold_scan, false)) {
        sem_post(&scan_held);
        sem_wait(&scan_freed);
    }
    return scandirat(AT_FDCWD, path, out, keep, order);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
time_t time(time_t *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += clock_skew_s;
    return out ? (*out = now.tv_sec) : now.tv_sec;
}

/* ---- Model files ---- */

struct shape {
    uint32_t context, part_index, part_count, type;
};

static void put_number(struct buf *out, uint64_t number, size_t size_bytes)
{
    buf_add(out, &number, size_bytes);
}

static void put_string(struct buf *out, const char *text)
{
    put_number(out, strlen(text), 8);
    buf_puts(out, text);
}

static void put_pair(struct buf *out, const char *key, uint32_t number)
{
    put_string(out, key);
    put_number(out, 4, 4);
    put_number(out, number, 4);
}

static struct buf gguf_of(struct shape shape)
{
    struct buf out = {0};
    buf_add(&out, "GGUF\3\0\0\0", 8);
    put_number(&out, 1, 8);
    put_number(&out, 5, 8);
    put_pair(&out, "llama.context_length", shape.context);
    put_pair(&out, "llama.vision.context_length", 7);
    put_pair(&out, "split.no", shape.part_index);
    put_pair(&out, "split.count", shape.part_count);
    put_string(&out, "tokenizer.ggml.tokens");
    buf_add(&out, "\x09\0\0\0\x08\0\0\0", 8);
    put_number(&out, 2, 8);
    put_string(&out, "a");
    put_string(&out, "bc");
    put_string(&out, "weight");
    put_number(&out, 2, 4);
    put_number(&out, 64, 8);
    put_number(&out, 2, 8);
    put_number(&out, shape.type ? shape.type : TYPE_Q8_0, 4);
    put_number(&out, 0, 8);
    for (size_t end = roundup(out.size_bytes, 32) + TENSOR_BYTES; out.size_bytes < end;)
        buf_putc(&out, 0);
    return out;
}

static void write_shape(const char *path, struct shape shape)
{
    struct buf gguf = gguf_of(shape);
    sandbox_write(path, gguf.data, gguf.size_bytes);
    buf_free(&gguf);
}

#define write_model(path, ...) write_shape((path), (struct shape){.context = __VA_ARGS__})

/* ---- The catalog under test ---- */

static void keep_log(enum log_level level, const char *message, const char *const *fields)
{
    (void)level, (void)fields;
    buf_printf(&logged, "%s\n", message);
}

static void open_catalog(const char *settings)
{
    sandbox_write_text("r.conf", settings);
    enum config_action action;
    struct config *config = config_load(
        5, (char *[]){"roomd", "--config", "r.conf", "--state-dir", "s"}, &action, &fault);
    assert_non_null(config);
    catalog_free(catalog);
    catalog = catalog_create(config, &device, &fault);
    assert_non_null(catalog);
    config_unref(config);
}

static int leave(void **state)
{
    account_enter(NULL);
    model_spec_unref(spec);
    catalog_free(catalog);
    buf_free(&logged);
    spec = NULL;
    catalog = NULL;
    clock_skew_s = 0;
    return sandbox_leave(state);
}

/* Sets `spec` and `fault`. */
static enum fault_kind find(const char *name)
{
    model_spec_unref(spec);
    spec = catalog_find(catalog, name, &fault);
    return spec ? FAULT_NONE : fault.kind;
}

/* Tests tell files apart by their trained context. */
static int32_t trained(const char *name)
{
    assert_string_equal(find(name) ? fault.message : "", "");
    return spec ? spec->info.trained_context : -1;
}

static void assert_damaged(const char *name, const char *cause)
{
    for (int round = 0; round < 2; round++) { /* the second answer may be a remembered one */
        assert_int_equal(find(name), FAULT_BAD_FILE);
        assert_contains(fault.message, name);
        assert_contains(fault.message, cause);
    }
}

/* A broken model has a '!' after its id. */
static void assert_ids(const char *expected)
{
    struct catalog_entry *entries = NULL;
    size_t count = 0;
    struct buf ids = {0};
    assert_int_equal(catalog_list(catalog, &entries, &count, &fault), 0);
    for (size_t i = 0; i < count; i++)
        buf_printf(&ids, "%s%s%s", i ? "|" : "", entries[i].id, entries[i].spec ? "" : "!");
    assert_string_equal(buf_text(&ids), expected);
    catalog_list_free(entries, count);
    buf_free(&ids);
}

/* ---- Tests ---- */

static void finds_models_and_nothing_else(void **state)
{
    (void)state;
    static const char *const files[] = {"models/a.gguf",        "models/pub/repo/B.GGUF",
                                        "models/mmproj-a.gguf", "models/c.gguf.part",
                                        "models/._a.gguf",      "models/.trash/d.gguf",
                                        "models/e.gguf",        "models/e.gguf.aria2",
                                        "outside/f.gguf",       "models/g\xFF\n\x1B.gguf",
                                        "secret.gguf",          "models/h.gguf/i.gguf"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        write_model(files[i], 1);
    sandbox_write_text("models/c.gguf", "");
    sandbox_link("models/pub/loop", "..");
    sandbox_link("models/self", "self");
    sandbox_link("models/out", "../outside");
    sandbox_link("models/pub/a.gguf", "../a.gguf");
    open_catalog("models = models\nmodels = outside\nmodels = absent");
    assert_ids("a|B|f|g?  |i");
    assert_int_equal(trained("b"), 1);
    assert_string_equal(spec->id, "B");
    assert_int_equal(find("../secret"), FAULT_NOT_FOUND);
    assert_int_equal(find(sandbox_path("secret.gguf")), FAULT_NOT_FOUND);
    assert_int_equal(find(""), FAULT_NOT_FOUND);
    assert_contains(fault.message, "known models: 'a', 'B', 'f'");
    const char *warning = strstr(buf_text(&logged), "absent': No such file");
    assert_true(warning && !strstr(warning + 1, "absent"));
}

static void prefixes_a_folder_only_on_a_clash(void **state)
{
    (void)state;
    write_model("models/x/v1/m.gguf", 1);
    write_model("models/y/v1/m.gguf", 2);
    write_model("models/z/M.gguf", 3);
    write_model("models/a.GGUF", 4);
    write_model("models/a.gguf", 5);
    write_model("models/b.gguf", 6);
    open_catalog("");
    assert_ids("a|a~2|b|x/v1/m|y/v1/m|z/M");
    assert_int_equal(trained("y/v1/m"), 2);
    assert_int_equal(find("m"), FAULT_NOT_FOUND);
    assert_contains(fault.message, "3 models; name one, such as 'x/v1/m' or 'y/v1/m' or 'z/M'");
    assert_int_equal(find("v1"), FAULT_NOT_FOUND);
    assert_contains(fault.message, "known models: 'x/v1/m', 'y/v1/m', 'a', 'a~2', 'b' and 1 more");
}

static void a_model_keeps_its_id(void **state)
{
    (void)state;
    static const char settings[] = "[model m]\nalias = chat";
    write_model("models/old/m.gguf", 1);
    open_catalog(settings);
    write_model("models/new/m.gguf", 2);
    for (int run = 0; run < 2; run++) {
        assert_ids("m|new/m");
        assert_int_equal(trained("chat"), 1);
        open_catalog(settings);
    }
    assert_int_equal(rename("models/old", "unmounted"), 0);
    assert_ids("new/m");
    open_catalog(settings);
    assert_int_equal(find("m"), FAULT_NOT_FOUND); /* it is not the other one's name now */
    assert_int_equal(rename("unmounted", "models/old"), 0);
    assert_int_equal(trained("chat"), 1);
    assert_int_equal(rename("models/old", "models/moved"), 0);
    assert_ids("m|new/m");
    assert_int_equal(trained("m"), 1);

    open_catalog("[model m]\npath = models/new/m.gguf");
    assert_ids("m|moved/m");
    assert_int_equal(trained("m"), 2);
    sandbox_write_text("s/ids.json", "{\"version\": 1, \"models\": [");
    open_catalog("");
    assert_ids("moved/m|new/m");
    assert_contains(buf_text(&logged), "ids.json, so models of the same name may get other ids");
}

static void resolves_the_spellings_of_other_servers(void **state)
{
    (void)state;
    write_model("models/own/repo-GGUF/r-Q8_0.gguf", 1);
    write_model("models/own/repo-GGUF/r-Q4_K_M.gguf", 2);
    write_model("models/own/repo-GGUF/UD-Q4_K_XL/big-00001-of-00001.gguf", 3);
    write_model("models/models--hub--cached/snapshots/aa/c-BF16.gguf", 4);
    write_model("models/models--hub--cached/snapshots/aa/c-F16.gguf", 5);
    write_model("models/old_cache_o-Q2_K.gguf", 6);
    write_model("elsewhere/far.gguf", 7);
    write_model("models/r-Q8_0:latest.gguf", 8);
    open_catalog("[model coder]\npath = elsewhere/far.gguf\nalias = gpt\n"
                 "[model fast]\npath = models/own/repo-GGUF/r-Q8_0.gguf\n");
    static const char *const cases[][2] = {
        {"own/repo-GGUF:Q8_0", "r-Q8_0"},
        {"hf.co/OWN/repo-gguf:q4_k_xl", "big"},
        {"own/repo-GGUF", "r-Q4_K_M"},
        {"own/repo-GGUF:latest", "r-Q4_K_M"},
        {"own/repo-GGUF:r-Q8_0.gguf", "r-Q8_0"},
        {"hub/cached:F16", "c-F16"},
        {"old/cache", "old_cache_o-Q2_K"},
        {"R-Q4_K_M.GGUF", "r-Q4_K_M"},
        {"repo-GGUF/r-Q8_0.gguf", "r-Q8_0"},
        {"big-00001-of-00001.gguf", "big"},
        {"far.gguf", "coder"},
        {"gpt:latest", "coder"},
        {"r-Q8_0:latest", "r-Q8_0:latest"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(find(cases[i][0]) ? fault.message : spec->id, cases[i][1]);
    assert_int_equal(trained(sandbox_path("elsewhere/far.gguf")), 7);
    static const char *const unknown[] = {"own/repo-GGUF:Q4_K",
                                          "other/repo-GGUF:Q8_0",
                                          "own/repo",
                                          "coder:7b",
                                          "near/far.gguf",
                                          ".gguf",
                                          ":latest",
                                          "/",
                                          "/:"};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        assert_int_equal(find(unknown[i]), FAULT_NOT_FOUND);
    assert_int_equal(find("hub/cached"), FAULT_NOT_FOUND);
    assert_contains(fault.message, "such as 'c-BF16' or 'c-F16'");
    write_model("models/models--hub--cached/snapshots/aa/c-Q4_0.gguf", 9);
    assert_int_equal(trained("hub/cached"), 9);
}

static void follows_the_hugging_face_cache(void **state)
{
    (void)state;
    write_model("models/models--o--r/blobs/1", 1);
    write_model("models/models--o--r/blobs/2", 2);
    sandbox_link("models/models--o--r/snapshots/aa/m.gguf", "../../blobs/1");
    sandbox_link("models/models--o--r/snapshots/aa/older.gguf", "../../blobs/1");
    sandbox_link("models/models--o--r/snapshots/bb/m.gguf", "../../blobs/2");
    sandbox_write_text("models/models--o--r/refs/main", "bb");
    open_catalog("");
    assert_ids("m|older");
    assert_int_equal(trained("m"), 2);
    assert_contains(engine_file_path(&spec->options.files, ENGINE_FILE_WEIGHTS),
                    "/snapshots/bb/m.gguf");
    sandbox_write_text("models/models--o--r/refs/main", "aa\n");
    assert_int_equal(trained("m"), 1);
    write_model("models/models--p--r/snapshots/cc/m.gguf", 3);
    assert_ids("m|older|p/r/m");
    sandbox_write_text("models/models--o--r/refs/main", "bb");
    assert_int_equal(trained("m"), 2);
}

static void a_split_model_is_one_and_needs_every_part(void **state)
{
    (void)state;
    write_model("models/big-00002-of-00003.gguf", 0, .part_index = 1, .part_count = 3);
    open_catalog("");
    assert_ids("big!");
    assert_damaged("big", "big-00001-of-00003.gguf': No such file");
    write_model("models/big-00001-of-00003.gguf", 9, .part_count = 3);
    assert_damaged("big", "part 3 of 3 is missing");
    write_model("models/big-00003-of-00003.gguf", 0, .part_index = 1, .part_count = 3);
    assert_damaged("big", "should be part 3 of 3, but holds part 2");
    write_model("draft", 0, .part_index = 2, .part_count = 3);
    assert_int_equal(rename("draft", "models/big-00003-of-00003.gguf"), 0);
    assert_int_equal(trained("big"), 9);
    assert_int_equal(spec->tensor_bytes, 3 * TENSOR_BYTES);
    assert_int_equal(spec->info.parameters, 3 * 64 * 2);
    assert_string_equal(spec->info.quantization, "Q8_0");
    assert_ids("big");
    write_model("models/renamed.gguf", 9, .part_count = 3);
    assert_damaged("renamed", "must end in '-00001-of-00003.gguf'");
    write_model("models/second.gguf", 0, .part_index = 1, .part_count = 3);
    assert_damaged("second", "holds part 2 of 3, not the first");
}

static void names_the_cause_of_damage(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"models/empty.gguf", "", "is empty"},
        {"models/page.gguf", "<!doctype html>", "a web page"},
        {"models/lfs.gguf", "version https://git-lfs", "Git LFS pointer"},
        {"models/zip.gguf", "PK\3\4", "does not start with 'GGUF'"},
        {"models/future.gguf", "GGUF\4\4\4\4", "unsupported GGUF version"},
    };
    open_catalog("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sandbox_write_text(cases[i][0], cases[i][1]);
        char id[32];
        assert_int_equal(sscanf(cases[i][0], "models/%31[a-z]", id), 1);
        assert_damaged(id, cases[i][2]);
    }
    assert_int_equal(mkfifo("models/fifo.gguf", 0600), 0);
    assert_damaged("fifo", "a pipe, socket or device");
    sandbox_link("models/zero.gguf", "/dev/zero");
    assert_damaged("zero", "a pipe, socket or device");
    sandbox_link("models/dangling.gguf", "gone");
    assert_damaged("dangling", "No such file");
    write_model("models/novel.gguf", 5, .type = 999);
    assert_int_equal(trained("novel"), 5);
}

static void every_cut_is_refused_and_no_garbling_crashes(void **state)
{
    (void)state;
    struct buf gguf = gguf_of((struct shape){.context = 1});
    open_catalog("[model cut]\npath = cut.gguf");
    for (size_t size_bytes = 1; size_bytes < gguf.size_bytes; size_bytes++) {
        sandbox_write("cut.gguf", gguf.data, size_bytes);
        assert_damaged("cut", "is truncated");
    }
    buf_free(&gguf);
    unsigned seed = 1;
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        gguf = gguf_of((struct shape){.context = 1});
        size_t at = rand_r(&seed) % (gguf.size_bytes - TENSOR_BYTES);
        gguf.data[at] = (char)(round % 2 ? 0xFF : rand_r(&seed));
        if (round % 2) /* another size, as timestamps may be too coarse for this loop */
            buf_putc(&gguf, 0);
        sandbox_write("cut.gguf", gguf.data, gguf.size_bytes);
        buf_free(&gguf);
        enum fault_kind kind = find("cut");
        assert_true(kind == FAULT_NONE || kind == FAULT_BAD_FILE);
        refused += kind == FAULT_BAD_FILE;
    }
    assert_in_range(refused, 500, 1900);
}

static void sections_name_models_and_set_their_options(void **state)
{
    (void)state;
    write_model("models/Long.gguf", 131072);
    write_model("models/short.gguf", 2048);
    write_model("models/sub/mine.gguf", 3);
    write_model("elsewhere.bin", 4);
    open_catalog("top_k = 7\nmin_context = 4096\n"
                 "[model long]\nalias = chat, short\ntemperature = 0.5\nkv_layout = split\n"
                 "[model mine]\npath = elsewhere.bin\ncontext = 5000\n"
                 "[model gone]\npath = gone.gguf\n[model shrot]\n");
    assert_ids("gone!|Long|mine|short|sub/mine");
    assert_contains(buf_text(&logged), "[model shrot] has no path and matches nothing");
    assert_contains(buf_text(&logged), "the alias 'short' of [model long] is ignored");
    assert_damaged("gone", "No such file");
    assert_int_equal(trained("mine"), 4);
    assert_int_equal(spec->options.context, 5000);
    assert_int_equal(trained("short"), 2048);
    assert_int_equal(spec->options.context, 2048);
    assert_int_equal(spec->options.min_context, 0);
    assert_int_equal(trained("CHAT"), 131072);

    catalog_free(catalog); /* the spec alone now keeps the config alive */
    catalog = NULL;
    const struct engine_options *options = &spec->options;
    assert_string_equal(spec->id, "Long");
    assert_string_equal(spec->settings->name, "long");
    assert_string_equal(options->kv_type, "f16");
    assert_string_equal(options->pci, device.pci);
    assert_int_equal(options->backend, ENGINE_BACKEND_HIP);
    assert_true(options->context == 32768 && options->min_context == 4096 && options->kv_per_slot);
    assert_true(spec->settings->sampling.temperature == 0.5 && spec->settings->sampling.top_k == 7);
    assert_true(isnan(spec->settings->sampling.top_p));
}

static uint64_t key_with(const char *settings)
{
    open_catalog(settings);
    assert_int_equal(trained("m"), 4096);
    return spec->key;
}

enum change {
    CHANGES_NOTHING,
    CHANGES_LOAD,
    CHANGES_LOAD_AND_STATE,
};

static enum change change_from(const char *before, const char *after)
{
    uint64_t load_key = key_with(before), state_key = spec->options.saving.key;
    bool same_load = key_with(after) == load_key,
         same_state = spec->options.saving.key == state_key;
    assert_true(same_state || !same_load);
    if (same_load)
        return CHANGES_NOTHING;
    return same_state ? CHANGES_LOAD : CHANGES_LOAD_AND_STATE;
}

static bool is_sampling_parameter(const char *key)
{
    for (size_t i = 0; i < sampling_parameter_count; i++)
        if (strcmp(sampling_parameters[i].name, key) == 0)
            return true;
    return false;
}

/* A new model setting fails here until someone has decided which keys it belongs to. */
static void every_setting_is_in_the_keys_that_it_should_be(void **state)
{
    (void)state;
    static const struct {
        const char *key, *value;
        enum change change;
    } known[] = {
        {"kv_layout", "split", CHANGES_LOAD_AND_STATE},
        {"kv_type", "q8_0", CHANGES_LOAD_AND_STATE},
        {"flash_attention", "on", CHANGES_LOAD_AND_STATE},
        {"rope_scaling", "yarn", CHANGES_LOAD_AND_STATE},
        {"rope_freq_base", "9", CHANGES_LOAD_AND_STATE},
        {"rope_freq_scale", "9", CHANGES_LOAD_AND_STATE},
        {"yarn_orig_context", "9", CHANGES_LOAD_AND_STATE},
        {"environment", "A=1", CHANGES_LOAD_AND_STATE},
        {"save_conversations", "off", CHANGES_LOAD_AND_STATE},
        {"context", "9", CHANGES_LOAD},
        {"min_context", "9", CHANGES_LOAD},
        {"parallel", "9", CHANGES_LOAD},
        {"batch_size", "9", CHANGES_LOAD},
        {"ubatch_size", "9", CHANGES_LOAD},
        {"max_pause", "9", CHANGES_LOAD},
        {"threads", "9", CHANGES_LOAD},
        {"threads_batch", "9", CHANGES_LOAD},
        {"load_mode", "direct", CHANGES_LOAD},
        {"pooling", "cls", CHANGES_LOAD},
        {"speculation", "off", CHANGES_LOAD},
        {"max_draft", "9", CHANGES_LOAD},
        {"peers", "http://127.0.0.1:9", CHANGES_LOAD},
        /* These three count only with a projector; test_images.py has that. */
        {"mmproj", "none", CHANGES_NOTHING},
        {"max_image_tokens", "9", CHANGES_NOTHING},
        {"max_image_pixels", "9", CHANGES_NOTHING},
        {"peer_key_file", "models/m.gguf", CHANGES_NOTHING},
        {"peer_timeout", "9", CHANGES_NOTHING},
        {"pinned", "on", CHANGES_NOTHING},
        {"preload", "on", CHANGES_NOTHING},
        {"listed", "off", CHANGES_NOTHING},
        {"idle_ttl", "9", CHANGES_NOTHING},
        {"priority", "9", CHANGES_NOTHING},
        {"max_wait", "9", CHANGES_NOTHING},
        {"chat_template", "models/m.gguf", CHANGES_NOTHING},
        {"chat_template_kwargs", "{}", CHANGES_NOTHING},
        {"system_prompt", "Be brief", CHANGES_NOTHING},
        {"reasoning_effort", "low", CHANGES_NOTHING},
        {"max_tokens", "9", CHANGES_NOTHING},
        {"seed", "9", CHANGES_NOTHING},
        {"truncate", "true", CHANGES_NOTHING},
        {"stop", "END", CHANGES_NOTHING},
    };
    write_model("models/m.gguf", 4096);
    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++) {
        if (row->scope != SCOPE_MODEL)
            continue;
        size_t at = 0;
        while (at < COUNT_OF(known) && strcmp(known[at].key, row->key) != 0)
            at++;
        bool listed = at < COUNT_OF(known);
        if (!listed && !is_sampling_parameter(row->key))
            fail_msg("list '%s' here with the keys that it belongs to", row->key);
        char line[128];
        snprintf(line, sizeof line, "%s = %s", row->key, listed ? known[at].value : "1");
        if (change_from("", line) != (listed ? known[at].change : CHANGES_NOTHING))
            fail_msg("'%s' changes other keys than it should", line);
    }
    assert_int_equal(change_from("kv_layout=split", "kv_layout=split\nparallel=9"),
                     CHANGES_LOAD_AND_STATE);
    assert_int_equal(change_from("", "context=4096"), CHANGES_NOTHING);
    assert_int_equal(
        change_from("environment=A=1\nenvironment=B=2", "environment=B=2\nenvironment=A=1"),
        CHANGES_NOTHING);
    uint64_t key = key_with("");
    COPY_TEXT(device.runtime, "newer");
    assert_int_not_equal(key_with(""), key);
}

/* Each row of the table, and whatever else struct engine_options has been given. */
static void no_engine_option_is_left_out_of_the_key(void **state)
{
    (void)state;
    write_model("models/m.gguf", 4096);
    key_with("");
    const struct model_files files = {0};
    uint64_t key = key_of_load(spec, &files, "");
    struct model_spec changed;
#define OTHER(value) _Generic((value), const char * : "other", default : !(value))
#define OPTION(type, name, keys, value)                                                            \
    changed = *spec;                                                                               \
    changed.options.name = OTHER(changed.options.name);                                            \
    assert_int_not_equal(key_of_load(&changed, &files, ""), key);
#include "engine/protocol/options.def"

    changed = *spec;
    changed.options.smaller_count = 1;
    uint64_t shaped_key = key_of_load(&changed, &files, "");
    assert_int_not_equal(shaped_key, key);
#define FIELD(c_type, type, name)                                                                  \
    changed.options.smaller[0] = (struct engine_shape){.name = 1};                                 \
    assert_int_not_equal(key_of_load(&changed, &files, ""), shaped_key);
    ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD

    struct accounted_for {
        struct engine_files files;
#define OPTION(type, name, keys, value) OPTION_TYPE_##type name;
#include "engine/protocol/options.def"
        struct engine_shape smaller[ENGINE_SMALLER_SHAPES_MAX];
        size_t smaller_count;
        struct engine_saving saving;
        struct engine_sandbox sandbox;
        struct engine_split split;
        const char *lend_address;
    };
    assert_int_equal(sizeof(struct accounted_for), sizeof(struct engine_options));
}

static void each_role_of_file_is_in_its_keys(void **state)
{
    (void)state;
    write_model("models/m.gguf", 4096);
    key_with("");
    const struct model_files alone = {.list.count = 1};
    for (enum engine_file_role role = ENGINE_FILE_PROJECTOR; role < ENGINE_FILE_ROLE_COUNT;
         role++) {
        struct model_files with = {.list = {{{0}, {.role = role}}, 2}};
        struct model_files variants[] = {alone, with, with};
        variants[1].identities[1] = 1;
        variants[2].list.items[1].scale = 0.5;
        for (size_t i = 0; i < COUNT_OF(variants); i++) {
            assert_int_not_equal(key_of_load(spec, &variants[i], ""), key_of_load(spec, &with, ""));
            assert_int_equal(key_of_state(spec, &variants[i], "") == key_of_state(spec, &with, ""),
                             role == ENGINE_FILE_HEAD || role == ENGINE_FILE_DRAFT);
        }
    }
}

static uint64_t key_of(const char *name)
{
    assert_int_equal(trained(name), 4096);
    return spec->key;
}

static void names_for_the_same_files_have_the_same_key(void **state)
{
    (void)state;
    write_model("models/m.gguf", 4096);
    write_model("models/copy.gguf", 4096);
    write_model("models/small.gguf", 4096);
    sandbox_link("models/soft.gguf", "m.gguf");
    assert_int_equal(link("models/m.gguf", "hard.gguf"), 0);
    open_catalog("[model fast]\npath = models/../models/m.gguf\ntemperature = 0\n"
                 "[model hard]\npath = hard.gguf\n[model linked]\npath = models/soft.gguf\n"
                 "[model by-id]\npath = hard.gguf\ndraft_model = small\n"
                 "[model by-path]\npath = hard.gguf\ndraft_model = models/../models/small.gguf\n"
                 "[model plain]\npath = models/m.gguf\n");
    uint64_t key = key_of("plain");
    assert_int_equal(key_of("fast"), key);
    assert_int_equal(key_of("hard"), key);
    assert_int_equal(key_of("linked"), key);
    assert_int_not_equal(key_of("copy"), key);
    uint64_t drafted_key = key_of("by-id");
    assert_int_not_equal(drafted_key, key);
    assert_int_equal(key_of("by-path"), drafted_key);

    assert_int_equal(mkdir("models/sub", 0700), 0);
    assert_int_equal(rename("models/small.gguf", "models/sub/small.gguf"), 0);
    assert_int_equal(key_of("by-id"), drafted_key);
    assert_contains(engine_file_path(&spec->options.files, ENGINE_FILE_DRAFT), "/sub/small.gguf");
}

static void follows_changes_at_once(void **state)
{
    (void)state;
    open_catalog("");
    assert_int_equal(find("m"), FAULT_NOT_FOUND);
    write_model("models/m.gguf", 1);
    struct model_spec *first = catalog_find(catalog, "m", &fault);
    write_model("models/other.gguf", 1);
    assert_int_equal(chmod("models/m.gguf", 0400), 0);
    assert_ids("m|other");
    assert_int_equal(trained("m"), 1);
    assert_ptr_equal(spec, first);

    write_model("models/sub/draft", 2);
    assert_int_equal(rename("models/sub/draft", "models/m.gguf"), 0);
    assert_int_equal(trained("m"), 2);
    assert_int_not_equal(spec->key, first->key);
    model_spec_unref(first);
    assert_int_equal(rename("models/m.gguf", "models/sub/m.gguf"), 0);
    assert_int_equal(trained("m"), 2);
    assert_int_equal(unlink("models/sub/m.gguf"), 0);
    assert_int_equal(find("m"), FAULT_NOT_FOUND);
}

static void unknown_names_rescan_only_after_a_change(void **state)
{
    (void)state;
    write_model("models/sub/m.gguf", 1);
    sandbox_link("models/disk", "../mounted");
    usleep(30000); /* past the kernel's timestamp grain */
    clock_skew_s = 60;
    open_catalog("");
    folders_read = 0;
    for (int i = 0; i < 100; i++)
        assert_int_equal(find("new"), FAULT_NOT_FOUND);
    assert_ids("m");
    assert_int_equal(folders_read, 0);
    write_model("models/sub/new.gguf", 2);
    assert_int_equal(trained("new"), 2);
    write_model("mounted/late.gguf", 3);
    assert_int_equal(trained("late"), 3);
}

static void write_uncharged(const char *path)
{
    struct account_share *share = account_enter(NULL);
    write_model(path, 1);
    account_enter(share);
}

static void a_request_with_no_room_left_fails_no_scan(void **state)
{
    (void)state;
    open_catalog("");
    static struct account_share share;
    account_enter(&share);
    assert_int_equal(account_charge(448 << 20, &fault), 0); /* all that one request may have */

    write_uncharged("models/a.gguf");
    struct catalog_entry *entries = NULL;
    size_t count = 0;
    assert_int_equal(catalog_list(catalog, &entries, &count, &fault), 0);
    assert_int_equal(count, 1);
    assert_non_null(entries[0].spec);
    catalog_list_free(entries, count);

    write_uncharged("models/b.gguf");
    assert_int_equal(trained("b"), 1);
    model_spec_unref(spec);

    write_uncharged("models/c.gguf");
    const struct text_list names = {.items = (char *[]){"c", NULL}, .count = 1};
    spec = catalog_find_default(catalog, &names, ENGINE_TASK_GENERATE, &fault);
    assert_non_null(spec);
    char id[MODEL_ID_BYTES];
    bool is_exact = false;
    assert_int_equal(catalog_identify(catalog, "c.gguf", id, &is_exact, &fault), 0);

    assert_false(account_was_refused());
    assert_null(account_malloc(1));
    account_close();
}

static void *find_unknown(void *out_fault)
{
    return catalog_find(catalog, "unknown", out_fault);
}

static void a_stuck_scan_does_not_block_a_known_model(void **state)
{
    (void)state;
    write_model("models/m.gguf", 1);
    open_catalog("");
    write_model("models/n.gguf", 1);
    hold_scan = true;
    pthread_t thread;
    struct fault other;
    assert_int_equal(pthread_create(&thread, NULL, find_unknown, &other), 0);
    sem_wait(&scan_held);
    assert_int_equal(trained("m"), 1);
    sem_post(&scan_freed);
    pthread_join(thread, NULL);
    assert_int_equal(other.kind, FAULT_NOT_FOUND);
}

static void says_when_a_folder_is_too_deep(void **state)
{
    (void)state;
    write_model("models/1/2/3/4/5/6/7/8/9/10/11/12/near.gguf", 1);
    write_model("models/1/2/3/4/5/6/7/8/9/10/11/12/13/far.gguf", 1);
    open_catalog("");
    assert_ids("near");
    assert_contains(buf_text(&logged), "/13' is more than 12 folders deep");
}

int main(void)
{
    alarm(240); /* a hang is a failure */
    sem_init(&scan_held, false, 0);
    sem_init(&scan_freed, false, 0);
    log_set_sink(keep_log);
    const struct CMUnitTest tests[] = {
        catalog_test(finds_models_and_nothing_else),
        catalog_test(prefixes_a_folder_only_on_a_clash),
        catalog_test(a_model_keeps_its_id),
        catalog_test(resolves_the_spellings_of_other_servers),
        catalog_test(follows_the_hugging_face_cache),
        catalog_test(a_split_model_is_one_and_needs_every_part),
        catalog_test(names_the_cause_of_damage),
        catalog_test(every_cut_is_refused_and_no_garbling_crashes),
        catalog_test(sections_name_models_and_set_their_options),
        catalog_test(every_setting_is_in_the_keys_that_it_should_be),
        catalog_test(no_engine_option_is_left_out_of_the_key),
        catalog_test(each_role_of_file_is_in_its_keys),
        catalog_test(names_for_the_same_files_have_the_same_key),
        catalog_test(follows_changes_at_once),
        catalog_test(unknown_names_rescan_only_after_a_change),
        catalog_test(a_request_with_no_room_left_fails_no_scan),
        catalog_test(a_stuck_scan_does_not_block_a_known_model),
        catalog_test(says_when_a_folder_is_too_deep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
