#include <string.h>

#include "server/chat/template/go_template.h"
#include "server/chat/template/prompt.h"
#include "tests/support/sandbox.h"

static const char talk[] =
    "[{\"role\":\"system\",\"content\":\"S\"},{\"role\":\"user\",\"content\":\"U1\"},"
    "{\"role\":\"assistant\",\"content\":\"A1\"},{\"role\":\"user\",\"content\":\"U2\"},"
    "{\"role\":\"user\",\"content\":\"{{U3}}\"}]";

static struct fault fault;

/* Free it only if it has text. */
static struct prompt render(const char *source)
{
    struct buf jinja = {0};
    struct prompt prompt = {0};
    cJSON *messages = json_parse(talk, strlen(talk), &fault);
    if (go_template_translate(source, &jinja, &fault) == 0)
        prompt_render(&(struct prompt_template){jinja.data, "", "", {0}},
                      &(struct conversation){.messages = messages}, &prompt, &fault);
    cJSON_Delete(messages);
    buf_free(&jinja);
    return prompt;
}

static void assert_renders(const char *source, const char *expected)
{
    struct prompt prompt = render(source);
    assert_string_equal(prompt.text ? prompt.text : fault.message, expected);
    prompt_free(&prompt);
}

static void a_template_of_one_turn_is_repeated_and_the_last_left_open(void **state)
{
    (void)state;
    assert_renders("{{ if .System }}<s>{{ .System }}\n{{ end }}<u>{{ .Prompt }}<a>{{ .Response }}"
                   "{{ if .Response }}!{{ end }}<e>\n",
                   "<s>S\n<u>U1<a>A1!<e>\n<u>U2\n\n{{U3}}<a>");
    assert_renders("[I] <<{{ .System }}>> {{ .Prompt }} [/I]",
                   "[I] <<S>> U1 [/I]A1[I] <<>> U2\n\n{{U3}} [/I]");
}

static void a_template_of_messages_sees_them_all(void **state)
{
    (void)state;
    assert_renders("{{- /* a }} note */ -}}\r\n"
                   "{{- if or .System .Tools }}{'{{ $.System }}\\ {%#\n{{ end }}\n"
                   "{{- range .Tools }}{{ toTypeScriptType .Function }}{{ end }}\n"
                   "{{- $asked := -1 }}\n"
                   "{{- range $i, $m := .Messages }}\n"
                   "  {{- $last := eq (len (slice $.Messages $i)) 1 -}}\n"
                   "  {{ if eq .Role \"system\" }}{{ continue }}\n"
                   "  {{- else if eq $m.Role \"tool\" \"user\" }}{{ $asked = $i }}<u>\n"
                   "  {{- else }}<a>{{ end }}\n"
                   "  {{- with .Content }}{{ . }}{{ else }}{{ .Role }}{{ end }}\n"
                   "  {{- if and $last (ne .Role `assistant`) }}{{ \"\\n\" }}<a>{{ end }}\n"
                   "{{- end }} {{ $asked }} {{ (index .Messages 1).Content }}"
                   "{{ len (slice .Messages 1 3) }}{{ if and $.Think (not (gt 1 2)) }}.{{ end }}",
                   "{'S\\ {%#\n<u>U1<a>A1<u>U2\n\n{{U3}}\n<a> 3 U12.");
}

static void the_clients_text_stays_marked_as_theirs(void **state)
{
    (void)state;
    struct prompt prompt = render("<|s|>{{ .System }}<|u|>{{ .Prompt }}<|a|>");
    assert_true(prompt.literal_count >= 3);
    struct text_span first = prompt.literals ? prompt.literals[0] : (struct text_span){0};
    assert_int_equal(first.start_bytes, strlen("<|s|>"));
    assert_int_equal(first.end_bytes, strlen("<|s|>S"));
    prompt_free(&prompt);
}

static void what_cannot_be_restated_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{{ if .Prompt }}", "a block has no 'end'"},
        {"{{ end }}", "belongs to no block"},
        {"{{ .Prompt | html }}", "pipeline"},
        {"{{ \"open }}", "a string has no end"},
        {"{{ .Prompt", "does not end"},
        {"{{ ((((((((((((((((((((1", "nested too deeply"},
        {"{{ printf \"%q\" .Prompt }}", "lacks the function printf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(render(cases[i][0]).text);
        assert_contains(fault.message, cases[i][1]);
    }
}

int main(void)
{
    json_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_template_of_one_turn_is_repeated_and_the_last_left_open),
        cmocka_unit_test(a_template_of_messages_sees_them_all),
        cmocka_unit_test(the_clients_text_stays_marked_as_theirs),
        cmocka_unit_test(what_cannot_be_restated_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
