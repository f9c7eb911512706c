#include "server/inference/dialect.h"

#include <string.h>

#include "base/account.h"
#include "server/inference/own_grammar.h"

/* The arguments of past calls are JSON inside strings, which the body's own limits did not see. A
 * render parses them, and then copies the trees. */
static int reserve_for_arguments(const cJSON *messages, struct fault *fault)
{
    size_t all_bytes = 0;
    const cJSON *message = NULL;
    cJSON_ArrayForEach (message, messages) {
        const cJSON *calls = json_get(message, "tool_calls");
        const cJSON *call = NULL;
        cJSON_ArrayForEach (call, calls) {
            const char *text = json_get_text(json_get(call, "function"), "arguments");
            size_t tree_bytes = 0;
            struct fault flaw;
            if (json_check(text, strlen(text), &tree_bytes, &flaw) == 0)
                all_bytes += 2 * tree_bytes;
            else if (flaw.kind == FAULT_TOO_LARGE)
                return fault_set(fault, flaw.kind, "a call's arguments: %s", flaw.message);
        }
    }
    return account_reserve(all_bytes, fault);
}

int dialect_parse(const struct dialect *dialect, const cJSON *body, struct inference *out,
                  struct fault *fault)
{
    inference_init(out, body);
    struct fields root = fields_root(body, fault);
    root.ignored = &out->ignored;
    const char *model = field_string(&root, "model");
    out->model = model ? model : "";
    dialect->parse(&root, out);
    if (json_take_failure())
        return fault_no_memory(fault);
    own_grammar_settle(out, &root);
    if (!fields_ok(&root))
        return -1;
    ignored_add_unread(&out->ignored, body);
    return reserve_for_arguments(out->conversation.messages, fault);
}

static void describe_choice(struct answer *answer, cJSON *list)
{
    const struct dialect *dialect = answer->dialect;
    if (answer->described.choice_count == answer->choice_count) {
        answer->described.list = NULL;
        return;
    }
    const struct choice *choice = &answer->choices[answer->described.choice_count++];
    if (dialect->create_entry) {
        json_attach(list, NULL, dialect->create_entry(choice));
        return;
    }
    cJSON *entry = json_append_object(list);
    dialect->describe(choice, entry);
    answer->described.rows = dialect->rows_name ? json_get(entry, dialect->rows_name) : NULL;
    answer->described.row_count = 0;
}

static void describe_row(struct answer *answer, cJSON *rows)
{
    const struct choice *choice = &answer->choices[answer->described.choice_count - 1];
    if (answer->described.row_count < choice->vector_rows)
        json_attach(rows, NULL, answer->dialect->create_row(choice, answer->described.row_count++));
    else
        answer->described.rows = NULL;
}

static void describe_next(void *owner, cJSON *array)
{
    struct answer *answer = owner;
    if (array == answer->described.list)
        describe_choice(answer, array);
    else if (array == answer->described.rows)
        describe_row(answer, array);
}

void dialect_open_whole(struct answer *answer, struct json_writer *out)
{
    cJSON *body = answer->dialect->whole(answer);
    const char *name = answer->dialect->list_name;
    if (name)
        answer->described.list = *name ? json_get(body, name) : body;
    *out = (struct json_writer){.tree = body, .extend = describe_next, .owner = answer};
}
