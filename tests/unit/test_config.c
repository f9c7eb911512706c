#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/units.h"
#include "config/config.h"
#include "config/setting_lookup.h"
#include "tests/support/sandbox.h"

#define FLAGS(...) ((char *[]){"roomd", __VA_ARGS__, NULL})
#define WITH_FILE(...) FLAGS("--config", "etc/r.conf", __VA_ARGS__)

static struct config *config;
static enum config_action action;
static struct fault fault;

static bool try_flags(char *const *argv)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    config_unref(config);
    fault = (struct fault){0};
    config = config_load(argc, argv, &action, &fault);
    return config != NULL;
}

static bool try_file(const char *text)
{
    sandbox_write_text("etc/r.conf", text);
    return try_flags(WITH_FILE(NULL));
}

#define assert_loads(attempt) assert_string_equal((attempt) ? "" : fault.message, "")

static void assert_list(const struct text_list *list, const char *expected)
{
    struct buf joined = {0};
    for (size_t i = 0; i < list->count; i++)
        buf_printf(&joined, "%s%s", i ? "|" : "", list->items[i]);
    assert_null(list->items[list->count]);
    assert_string_equal(buf_text(&joined), expected);
    buf_free(&joined);
}

static void defaults(void **state)
{
    (void)state;
    assert_loads(try_flags(FLAGS(NULL)));
    assert_int_equal(action, CONFIG_RUN);
    assert_list(&config->listen, "127.0.0.1:8151");
    assert_list(&config->models, sandbox_path("models"));
    assert_list(&config->cors_origins, "");
    assert_string_equal(config->file, "");
    assert_string_equal(config->defaults.path, "");
    assert_int_equal(config->gpu_reserve_bytes, GIB);
    assert_int_equal(config->host_reserve_bytes, -1);
    assert_int_equal(config->memory_limit_bytes, -1);
    assert_int_equal(config->defaults.parallel, 0);
    assert_int_equal(config->defaults.max_wait_ms, -1);
    assert_true(isnan(config->defaults.sampling.temperature));
}

static void state_dir_follows_the_environment(void **state)
{
    (void)state;
    static const char *const steps[][3] = {
        {"XDG_STATE_HOME", "relative", "/home/u/.local/state/roomd"},
        {"XDG_STATE_HOME", "/xdg", "/xdg/roomd"},
        {"STATE_DIRECTORY", "/var/lib/roomd:/other", "/var/lib/roomd"},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        setenv(steps[i][0], steps[i][1], true);
        assert_loads(try_flags(FLAGS(NULL)));
        assert_string_equal(config->state_dir, steps[i][2]);
    }
    assert_loads(try_flags(FLAGS("--state-dir", "~/s/")));
    assert_string_equal(config->state_dir, "/home/u/s");
}

static void flags_in_every_form(void **state)
{
    (void)state;
    assert_loads(try_flags(FLAGS(
        "--pinned", "--context=32k", "--preload", "yes", "--priority", "-5", "--allow_keyless=true",
        "--listen", "0", "--listen=[0::1],0.0.0.0", "--gpu", "C5:00.0", "--parallel=2",
        "--parallel=3", "--check-config", "--flash-attention", "false", "--cors-origins",
        "HTTPS://A.lan:443/, http://b:3000", "--allowed-hosts", "Box.lan:8151,[::1]:80")));
    assert_int_equal(action, CONFIG_CHECK);
    assert_true(config->defaults.pinned && config->defaults.preload);
    assert_int_equal(config->defaults.context, 32768);
    assert_int_equal(config->defaults.priority, -5);
    assert_int_equal(config->defaults.parallel, 3);
    assert_string_equal(config->defaults.flash_attention, "off");
    assert_string_equal(config->gpu, "0000:c5:00.0");
    assert_list(&config->listen, "127.0.0.1:0|[::1]:8151|0.0.0.0:8151");
    assert_list(&config->cors_origins, "https://a.lan|http://b:3000");
    assert_list(&config->allowed_hosts, "box.lan|[::1]");
    assert_loads(try_flags(FLAGS("--nonsense", "--help")));
    assert_int_equal(action, CONFIG_HELP);
    assert_loads(try_flags(FLAGS("--version")));
    assert_int_equal(action, CONFIG_VERSION);
}

static void bad_flags_are_named(void **state)
{
    (void)state;
    static char *const cases[][2] = {
        {"--memory-limt=1G", "unknown flag '--memory-limt'; did you mean '--memory-limit'?"},
        {"--context", "--context: it needs a value"},
        {"--max-queue=1001", "--max-queue: 1001 is out of range: use 1 to 1000"},
        {"--alias=a", "--alias: it is about one model"},
        {"-c", "'-c' is llama-server's flag: roomd's is --context. `roomctl import"},
        {"--ctx_size=8192", "'--ctx-size' is llama-server's flag: roomd's is --context."},
        {"--model", "roomd's is --models with the file's folder"},
        {"-md", "roomd's is draft_model, under [model NAME]"},
        {"--reranking", "roomd's is --pooling rank."},
        {"--jinja", "leave it out, as roomd always uses"},
        {"--api-key=secret", "'--api-key' is llama-server's flag: put the keys in a file"},
        {"-C", "roomd has no setting for it"},
        {"-ctx", "unexpected argument '-ctx'"},
        {"model.gguf", "unexpected argument 'model.gguf'"},
        {"--config", "--config takes one file"},
        {"--config=gone.conf", "gone.conf: No such file"},
        {"--config=/dev/zero", "at most 1 MiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(try_flags(FLAGS(cases[i][0])));
        assert_contains(fault.message, cases[i][1]);
    }
}

static void flags_beat_sections_which_beat_roomd(void **state)
{
    (void)state;
    assert_loads(try_file("[model a]\ncontext=100\nparallel=2\nenvironment=B=3\nenvironment=C=4\n"
                          "[model empty]\n"
                          "[roomd]\ncontext=200\nmodels=x\nmodels=/y\n"
                          "environment=A=1\nenvironment=B=2\n"));
    assert_int_equal(config->section_count, 2);
    assert_int_equal(config->sections[0].context, 100);
    assert_int_equal(config->sections[1].context, 200);
    assert_list(&config->sections[0].environment, "A=1|B=3|C=4");
    assert_list(&config->sections[1].environment, "A=1|B=2");
    assert_int_equal(config->models.count, 2);
    assert_string_equal(config->models.items[0], sandbox_path("etc/x"));

    assert_loads(try_flags(WITH_FILE("--context", "300", "--models", "./z", "--environment=A=9")));
    assert_int_equal(config->defaults.context, 300);
    assert_int_equal(config->sections[0].context, 300);
    assert_int_equal(config->sections[0].parallel, 2);
    assert_list(&config->sections[0].environment, "B=3|C=4|A=9");
    assert_list(&config->models, sandbox_path("z"));
}

static void files_as_people_save_them(void **state)
{
    (void)state;
    static const char *const files[] = {
        "[roomd]\nmemory_limit = 1.5GiB\n[model My M]\nalias = a, b\nkv_type = q8_0\n",
        "\xEF\xBB\xBF[roomd]\r\nmemory_limit=1.5G\r\n[model My M]\r\nalias=a,b\r\nkv_type=q8_0",
        "memory_limit=1536M\r[model My M]\ralias=a\ralias=b\rkv_type=q8_0\r",
        "[ RoomD ]\n  Memory-Limit = 1.5 gb\n\t[MODEL  My M]\n  Alias: a, b,\n  KV_TYPE = Q8_0 \n",
        "memory_limit = \"1.5 GB\"\n[model \"My M\"]\nalias = \"a\", \"b\"\nkv_type = “q8_0”\n",
        "# caf\xE9\nmemory_limit=1.5G;x\n[model My M] # [x]\nalias=a,b #x\nkv_type='q8_0' ; it's\n",
        "config_version=1\nmemory_limit=1.5\u00A0G\n[model My M]\nalias=a,\u00A0b\nkv_type=q8_0\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_loads(try_file(files[i]));
        assert_int_equal(config->memory_limit_bytes, 1536 * MIB);
        assert_string_equal(config->sections[0].name, "My M");
        assert_string_equal(config->sections[0].kv_type, "q8_0");
        assert_list(&config->sections[0].alias, "a|b");
    }
}

static void free_text_stays_whole(void **state)
{
    (void)state;
    assert_loads(try_file("models = /my models/C# a;b, c #2 ; a comment\nmodels = \"/a ; b\" # c\n"
                          "models = ~/m\nchat_template_kwargs = {\"a\": \"\\\" # \"} # c\n"));
    assert_list(&config->models, "/my models/C# a;b, c #2|/a ; b|/home/u/m");
    assert_string_equal(config->defaults.chat_template_kwargs, "{\"a\": \"\\\" # \"}");

    char text[8192];
    snprintf(text, sizeof text, "#%03000d\n[model %0255d]\npath = /%03000d\n", 1, 2, 3);
    assert_loads(try_file(text));
    assert_int_equal(strlen(config->sections[0].name), 255);
    assert_int_equal(strlen(config->sections[0].path), 3001);
}

static void mistakes_name_file_line_and_key(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\r\n\r\ncontxt = 1", "3: unknown setting 'contxt'; did you mean 'context'?"},
        {"ctx-size = 1", "1: unknown setting 'ctx-size'; did you mean 'context'?"},
        {"temp = 1", "1: unknown setting 'temp'; did you mean 'temperature'?"},
        {"zzzzzzzzz = 1", "1: unknown setting 'zzzzzzzzz'; 'roomd --help'"},
        {"memory_limit = 1,5 GB", "1: memory_limit: '1,5 GB' has a comma"},
        {"temperature = 0,7", "1: temperature: '0,7' has a comma"},
        {"temperature = nan", "1: temperature: 'nan' is not a number"},
        {"stop = ###", "1: stop: '#' starts a comment: put the text in quotes"},
        {"max_tokens = 0", "1: max_tokens: 0 is out of range"},
        {"reasoning_effort = lots", "1: reasoning_effort: 'lots' is not one of auto, none"},
        {"[model x]\ncommand = x ${PORT}\nhost_bytes = 1G\nstop = END",
         "4: stop: an external engine gets each request as it came"},
        {"context = 8.000", "1: context: '8.000' is not a whole number"},
        {"context = 0x10", "1: context: '0x10' is not a whole number"},
        {"context =", "1: context: it has no value"},
        {"listen = ,", "1: listen: it has no value"},
        {"heartbeat = 0", "1: heartbeat: it must be more than 0"},
        {"max_pause = 1ms", "1: max_pause: it must be at least 10ms"},
        {"peer_timeout = 500ms", "1: peer_timeout: it must be at least 1000ms"},
        {"pinned = maybe", "1: pinned: 'maybe' is not true or false"},
        {"pinned", "1: 'pinned' is not 'key = value'"},
        {"backend = rocm", "1: backend: 'rocm' is not one of auto, hip"},
        {"models = \"/a", "1: models: it starts with a quote"},
        {"models = ~other/m", "1: models: only ~/ is expanded"},
        {"models = /caf\xE9", "1: this line is not UTF-8"},
        {"context=1\ncontext=2", "2: context: it is already set on line 1"},
        {"path = a.gguf", "1: path: it belongs under [model NAME]"},
        {"alias = a", "1: alias: it belongs under [model NAME]"},
        {"[model a]\nlisten = 1", "2: listen: it belongs under [roomd]"},
        {"[model a]\n[model A]", "2: [model A] is already on line 1"},
        {"[server]", "1: unknown section [server]"},
        {"[model]", "1: unknown section [model]"},
        {"[model a", "1: a section's line must end with ']'"},
        {"[model a]\nalias=x\n[model b]\nalias=X", "4: alias: 'X' already names [model a]"},
        {"[model a]\nalias=b\n[model b]", "2: alias: 'b' already names [model b]"},
        {"min_context=9\n[model a]\ncontext=8", "1: min_context: 9 is more than context"},
        {"batch_size=8\nubatch_size=9", "2: ubatch_size: 9 is more than batch_size"},
        {"listen = 127.0.0.1:65536", "1: listen: '127.0.0.1:65536' is not an IP address"},
        {"listen = http://127.0.0.1", "1: listen: 'http://127.0.0.1' is not an IP address"},
        {"listen = [::]:1", "1: listen: [::]:1 is beyond loopback: set api_key_file"},
        {"cors_origins = a.lan", "1: cors_origins: 'a.lan' is not an origin"},
        {"allowed_hosts = http://a", "1: allowed_hosts: 'http://a' is not a host name"},
        {"gpu = 0", "1: gpu: '0' is not a PCI address"},
        {"environment = A", "1: environment: write it as NAME=value"},
        {"chat_template_kwargs = {a}", "1: chat_template_kwargs: invalid JSON"},
        {"chat_template_kwargs = []", "1: chat_template_kwargs: it must be a JSON object"},
        {"chat_template = gone.jinja", "1: chat_template: cannot read"},
        {"api_key_file = /", "1: api_key_file: cannot read '/': Is a directory"},
        {"config_version = 2\nnovel = 1", "1: config_version: 2 is for a newer roomd"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(try_file(cases[i][0]));
        char expected[256];
        snprintf(expected, sizeof expected, "etc/r.conf:%s", cases[i][1]);
        assert_contains(fault.message, expected);
        assert_int_equal(fault.kind, FAULT_INVALID);
    }
    sandbox_write("etc/r.conf", "\xFF\xFE[\0r\0", 6);
    assert_false(try_flags(WITH_FILE(NULL)));
    assert_contains(fault.message, "is UTF-16 or not text: save it as UTF-8");
}

static void a_garbled_file_loads_or_names_its_line(void **state)
{
    (void)state;
    static const char marks[] = "\"'[]=:;#,\\ \n\r~k0\xC2\xA0";
    unsigned seed = 1;
    for (int round = 0; round < 500; round++) {
        char text[] = "listen=[::1]:1, 2\nmodels='~/a' # b\n[model \"x\"] ;c\nalias=a,b\n"
                      "context=8k\nenvironment=A=\"b\\\"\"\n[model y]\nmin_context=2\n";
        for (int i = 0; i < 3; i++)
            text[rand_r(&seed) % (sizeof text - 1)] = marks[rand_r(&seed) % (sizeof marks - 1)];
        if (!try_file(text))
            assert_contains(fault.message, "etc/r.conf:");
    }
}

static void the_sample_loads_and_the_help_names_every_setting(void **state)
{
    (void)state;
    assert_loads(try_flags(FLAGS("--config", "config/roomd.conf")));
    static char help[32768];
    FILE *out = fmemopen(help, sizeof help, "w");
    config_print_help(out);
    fclose(out);

    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++)
        assert_contains(help,
                        row->scope == SCOPE_ONE_MODEL ? row->key : setting_flag(row->key).text);
}

int main(void)
{
    setenv("HOME", "/home/u", true);
    unsetenv("STATE_DIRECTORY");
    const struct CMUnitTest tests[] = {
        sandbox_test(defaults),
        sandbox_test(state_dir_follows_the_environment),
        sandbox_test(flags_in_every_form),
        sandbox_test(bad_flags_are_named),
        sandbox_test(flags_beat_sections_which_beat_roomd),
        sandbox_test(files_as_people_save_them),
        sandbox_test(free_text_stays_whole),
        sandbox_test(mistakes_name_file_line_and_key),
        sandbox_test(a_garbled_file_loads_or_names_its_line),
        cmocka_unit_test(the_sample_loads_and_the_help_names_every_setting),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    config_unref(config);
    return failed;
}
