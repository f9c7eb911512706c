#include "server/chat/jinja/jinja.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "server/chat/jinja/eval.h"

enum {
    SOURCE_MAX_BYTES = MIB,
    INPUT_BYTES_PER_VALUE = 16, /* what a JSON value adds to the limits, beside its text */
    STEPS_PER_MESSAGE_PAIR = 32,
    PAIRED_MESSAGES_MAX = 4096,
};

struct jinja_template {
    struct object *objects;
    const struct node *nodes;
};

struct parsing {
    const char *source;
    size_t size_bytes;
    struct jinja_template *template;
};

static void parse(struct vm *vm, void *context)
{
    struct parsing *parsing = context;
    if (parsing->size_bytes > SOURCE_MAX_BYTES)
        vm_fail_limit(vm, "1 MiB size");
    const struct node *nodes = parse_template(vm, parsing->source, parsing->size_bytes);
    struct object *room = heap_alloc(vm, OBJECT_BYTES, sizeof *room, sizeof *parsing->template);
    parsing->template = (struct jinja_template *)(room + 1);
    *parsing->template = (struct jinja_template){.objects = vm->objects, .nodes = nodes};
    /* Leave renders no reason to write: nothing to mark, count or append to. */
    for (struct object *object = vm->objects; object; object = object->next) {
        object->marked = true;
        if (object->kind == OBJECT_STR) {
            str_length(vm, (struct str *)object);
            ((struct str *)object)->store = NULL;
        }
    }
}

struct jinja_template *jinja_parse(const char *source, size_t size_bytes, struct fault *fault)
{
    struct vm vm;
    struct parsing parsing = {.source = source, .size_bytes = size_bytes};
    if (vm_run(&vm, 0, parse, &parsing, fault) == 0)
        return parsing.template;
    heap_free(vm.objects);
    return NULL;
}

void jinja_free(struct jinja_template *template)
{
    if (template)
        heap_free(template->objects);
}

static size_t measure(const cJSON *item)
{
    size_t size_bytes = INPUT_BYTES_PER_VALUE + (item->string ? strlen(item->string) : 0) +
                        (item->valuestring ? strlen(item->valuestring) : 0);
    for (const cJSON *child = item->child; child; child = child->next)
        size_bytes += measure(child);
    return size_bytes;
}

static struct value import_text(struct vm *vm, const char *text, bool from_client)
{
    struct str *str = str_borrow(vm, text);
    str->from_client = from_client;
    return STR(str);
}

/* It prints as the client wrote it, so that a model reads back its own calls unchanged. */
static struct value import_number(struct vm *vm, const cJSON *item)
{
    const char *text = item->valuestring;
    double number = item->valuedouble;
    if (!text)
        return fabs(number) < 0x1p63 && number == floor(number) ? INT(number) : FLOAT(number);
    char *end = NULL;
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (!*end && errno == 0)
        return INT(integer);
    struct value value = FLOAT(number);
    value.written_at = (uint32_t)vm->numbers.size_bytes + 1;
    buf_add(&vm->numbers, text, strlen(text) + 1);
    if (vm->numbers.failed)
        vm_fail_no_memory(vm);
    return value;
}

static struct value import(struct vm *vm, const cJSON *item)
{
    vm_descend(vm);
    if (cJSON_IsString(item) || cJSON_IsRaw(item))
        return import_text(vm, item->valuestring, cJSON_IsString(item));
    if (cJSON_IsObject(item)) {
        struct dict *dict = dict_new(vm, NULL);
        for (const cJSON *child = item->child; child; child = child->next)
            dict_set(vm, dict, import_text(vm, child->string, true), import(vm, child));
        return DICT(dict);
    }
    if (cJSON_IsArray(item)) {
        struct seq *list = seq_new(vm);
        for (const cJSON *child = item->child; child; child = child->next)
            seq_add(vm, list, import(vm, child));
        return SEQ(T_LIST, list);
    }
    if (cJSON_IsNumber(item))
        return import_number(vm, item);
    return cJSON_IsBool(item) ? BOOL(cJSON_IsTrue(item)) : NONE;
}

struct rendering {
    const struct jinja_template *template;
    const cJSON *variables;
    struct jinja_watch watch;
    struct jinja_output *out;
};

static void render(struct vm *vm, void *context)
{
    const struct rendering *rendering = context;
    /* Some real templates scan the whole conversation once for each message. */
    int64_t paired = cJSON_GetArraySize(json_get(rendering->variables, "messages"));
    paired = MIN(paired, PAIRED_MESSAGES_MAX);
    vm->spare_steps += STEPS_PER_MESSAGE_PAIR * paired * paired;
    vm->watch = rendering->watch;

    struct dict *scope = execute_scope(vm, import(vm, rendering->variables).dict);
    struct str *text = heap_pin(vm, str_new(vm));
    execute_nodes(vm, scope, rendering->template->nodes, text);

    size_t size_bytes = text->size_bytes;
    struct jinja_output out = {malloc(size_bytes + 1), malloc(size_bytes + 1), size_bytes};
    if (!out.text || !out.from_client) {
        free(out.text);
        free(out.from_client);
        vm_fail_no_memory(vm);
    }
    memcpy(out.text, text->data, size_bytes);
    out.text[size_bytes] = '\0';
    if (text->origin)
        memcpy(out.from_client, text->origin, size_bytes);
    *rendering->out = out;
}

int jinja_render_watched(const struct jinja_template *template, const cJSON *variables,
                         struct jinja_watch watch, struct jinja_output *out, struct fault *fault)
{
    struct vm vm;
    struct rendering rendering = {template, variables, watch, out};
    int result = vm_run(&vm, measure(variables), render, &rendering, fault);
    heap_free(vm.objects);
    buf_free(&vm.numbers);
    return result;
}

int jinja_render(const struct jinja_template *template, const cJSON *variables,
                 struct jinja_output *out, struct fault *fault)
{
    return jinja_render_watched(template, variables, (struct jinja_watch){0}, out, fault);
}
