/* Tries the template's own names that speak of thinking, and compares the prompts. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/chat/template/controls.h"
#include "server/chat/template/variables.h"

#define NONSENSE "Zqx"
#define QUESTION "Zqa"

enum {
    NAMES_MAX = 48, /* real templates have up to about 20 */
    ATTEMPTS_MAX = 3,
};

struct trier {
    const struct jinja_template *template;
    const char *source;
    unsigned quirks;
    cJSON *messages;
    char names[NAMES_MAX][CONTROL_NAME_BYTES];
    size_t name_count;
    struct controls found;
    struct fault fault; /* of the last render */
};

/* All that is compared of a prompt. */
struct tried_prompt {
    bool rendered;
    bool echoes; /* it shows NONSENSE */
    uint64_t hash, cue_hash;
};

static bool mentions(const char *name, const char *const *words)
{
    for (; *words; words++)
        if (strcasestr(name, *words))
            return true;
    return false;
}

#define MENTIONS(name, ...) mentions(name, (const char *const[]){__VA_ARGS__, NULL})

static bool is_negative(const char *name)
{
    return MENTIONS(name, "no_think", "nothink", "no_reason", "non_", "disable", "skip");
}

static void note_name(struct trier *trier, const char *start, size_t size_bytes, bool slashed)
{
    char *name = trier->names[trier->name_count];
    (void)snprintf(name, CONTROL_NAME_BYTES, "%s%.*s", slashed ? "/" : "", (int)size_bytes, start);
    for (size_t i = 0; i < trier->name_count; i++)
        if (strcmp(trier->names[i], name) == 0)
            return;
    trier->name_count +=
        MENTIONS(name, "think", "reason", "effort") && (!slashed || is_negative(name));
}

/* Any word may be a variable, or after a slash a command. One that is neither changes nothing. */
static void collect_names(struct trier *trier)
{
    for (const char *at = trier->source; *at && trier->name_count < NAMES_MAX;) {
        size_t size_bytes = 0;
        while (isalnum((unsigned char)at[size_bytes]) || at[size_bytes] == '_')
            size_bytes++;
        if (islower((unsigned char)*at) && size_bytes + 1 < CONTROL_NAME_BYTES)
            note_name(trier, at, size_bytes, at > trier->source && at[-1] == '/');
        at += MAX(size_bytes, 1);
    }
}

static struct tried_prompt render(struct trier *trier, const struct conversation *conversation)
{
    static const struct prompt_template tokens = {.bos_token = "<s>", .eos_token = "</s>"};
    /* After a limit or a failed allocation nothing more can be learnt. */
    if (trier->fault.kind == FAULT_NO_MEMORY || trier->fault.kind == FAULT_TOO_LARGE)
        return (struct tried_prompt){0};
    cJSON *variables = variables_build(&tokens, conversation, trier->quirks, true);
    struct jinja_output output = {0};
    if (variables)
        jinja_render(trier->template, variables, &output, &trier->fault);
    else
        fault_no_memory(&trier->fault);
    struct tried_prompt outcome = {0};
    if (output.text) {
        const char *cue = strstr(output.text, QUESTION);
        outcome = (struct tried_prompt){true, strstr(output.text, NONSENSE) != NULL,
                                        XXH3_64bits(output.text, output.size_bytes),
                                        cue ? XXH3_64bits(cue, strlen(cue)) : 0};
    }
    cJSON_Delete(variables);
    free(output.text);
    free(output.from_client);
    return outcome;
}

/* With one variable set to `value`, which it takes over. `thinks` turns on the switches found. */
static struct tried_prompt try_value(struct trier *trier, const char *name, cJSON *value,
                                     bool thinks)
{
    struct conversation conversation = {.messages = trier->messages, .must_think = thinks};
    cJSON *kwargs = controls_apply(&trier->found, &conversation);
    if (!cJSON_AddItemToObjectCS(kwargs, name, value)) {
        cJSON_Delete(value);
        fault_no_memory(&trier->fault);
    }
    struct tried_prompt outcome = render(trier, &conversation);
    cJSON_Delete(kwargs);
    return outcome;
}

static struct tried_prompt try_word(struct trier *trier, const char *name, const char *word,
                                    bool thinks)
{
    return try_value(trier, name, cJSON_CreateStringReference(word), thinks);
}

static bool differ(struct tried_prompt one, struct tried_prompt other)
{
    return one.rendered && other.rendered && one.hash != other.hash;
}

static void find_budget(struct trier *trier, const char *name)
{
    if (differ(try_value(trier, name, cJSON_CreateNumber(0), false),
               try_value(trier, name, cJSON_CreateNumber(4096), false)))
        COPY_TEXT(trier->found.budget_variable, name);
}

static void find_switch(struct trier *trier, const char *name)
{
    static const char *const pairs[][2] = {
        {"enabled", "disabled"}, {"on", "off"}, {"thinking", "chat"}, {"think", "no_think"}};
    struct controls *found = &trier->found;
    if (found->switch_count == CONTROL_SWITCHES_MAX ||
        try_word(trier, name, NONSENSE, false).echoes)
        return;
    struct thinking_switch control = {.inverted = is_negative(name)};
    bool switches = differ(try_value(trier, name, cJSON_CreateTrue(), false),
                           try_value(trier, name, cJSON_CreateFalse(), false));
    for (size_t i = 0; !switches && i < COUNT_OF(pairs); i++) {
        control.on = pairs[i][control.inverted];
        control.off = pairs[i][!control.inverted];
        switches = differ(try_word(trier, name, control.on, false),
                          try_word(trier, name, control.off, false));
    }
    COPY_TEXT(control.variable, name);
    if (switches)
        found->switches[found->switch_count++] = control;
}

/* Any system message changes the prompt, so only the start of the answer counts. */
static void find_command(struct trier *trier, const char *word)
{
    struct conversation conversation = {.messages = trier->messages, .system_command = NONSENSE};
    struct tried_prompt plain = render(trier, &conversation);
    conversation.system_command = word;
    struct tried_prompt told = render(trier, &conversation);
    if (plain.rendered && told.rendered && plain.cue_hash != told.cue_hash)
        COPY_TEXT(trier->found.off_command, word);
}

static bool is_quoted(const char *source, const char *word)
{
    for (const char *at = source; (at = strstr(at, word)); at++)
        if (at > source && strchr("'\"", at[-1]) && at[strlen(word)] == at[-1])
            return true;
    return false;
}

/* A template refuses the words that it does not know, prints them, or treats them all alike. In the
 * last two cases, the words that it names are its own. */
static bool takes_word(const struct trier *trier, const char *word, struct tried_prompt with,
                       struct tried_prompt unknown)
{
    if (!with.rendered || !unknown.rendered)
        return with.rendered;
    if (!unknown.echoes && with.hash != unknown.hash)
        return true;
    return effort_parse(word) != EFFORT_NONE && is_quoted(trier->source, word);
}

static void find_efforts(struct trier *trier, const char *name)
{
    static const char *const off_words[] = {"none", "no_think", "off"};
    const unsigned usual = 1U << EFFORT_LOW | 1U << EFFORT_MEDIUM | 1U << EFFORT_HIGH;
    struct tried_prompt unknown = try_word(trier, name, NONSENSE, true);
    if (unknown.echoes && !MENTIONS(name, "effort", "strength", "level"))
        return;
    unsigned taken = unknown.echoes ? usual : 0, refused = 0, as_unknown = 0;
    bool matters = false;
    for (enum effort effort = EFFORT_MINIMAL; effort < EFFORT_COUNT; effort++) {
        struct tried_prompt with = try_word(trier, name, effort_name(effort), true);
        taken |= (unsigned)takes_word(trier, effort_name(effort), with, unknown) << effort;
        refused |= (unsigned)!with.rendered << effort;
        as_unknown |= (unsigned)(with.rendered && with.hash == unknown.hash) << effort;
        matters |= with.rendered && with.hash != unknown.hash;
    }
    if (!matters)
        return;
    /* What it does for all other words is an effort too, though it may have no name. */
    if (as_unknown && !(taken & as_unknown))
        taken |= 1U << effort_nearest(EFFORT_MEDIUM, as_unknown);
    struct controls *found = &trier->found;
    for (size_t i = 0; i < COUNT_OF(off_words) && !found->no_effort; i++) {
        struct tried_prompt with = try_word(trier, name, off_words[i], true);
        if (takes_word(trier, off_words[i], with, unknown))
            found->no_effort = off_words[i];
        refused |= (unsigned)(i == 0 && !with.rendered) << EFFORT_NONE;
    }
    found->efforts = taken | (unsigned)(found->no_effort != NULL) << EFFORT_NONE;
    found->refused_efforts = refused;
    COPY_TEXT(found->effort_variable, name);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

/* Efforts come last, since they may count only while thinking is on. */
static void try_names(struct trier *trier)
{
    qsort(trier->names, trier->name_count, sizeof *trier->names, compare_names);
    for (size_t i = 0; i < trier->name_count; i++) {
        const char *name = trier->names[i];
        if (*name != '/' && MENTIONS(name, "budget"))
            find_budget(trier, name);
        else if (*name != '/' && !MENTIONS(name, "effort"))
            find_switch(trier, name);
    }
    for (size_t i = 0; i < trier->name_count; i++) {
        const char *name = trier->names[i];
        if (*name == '/' && is_negative(name) && !trier->found.switch_count)
            find_command(trier, name);
        else if (*name != '/' && !trier->found.efforts)
            find_efforts(trier, name);
    }
}

int controls_find(const struct jinja_template *template, const char *source, unsigned quirks,
                  struct controls *out, struct fault *fault)
{
    static const char messages[] = "[{\"role\":\"user\",\"content\":\"" QUESTION "\"}]";
    struct trier trier = {.template = template, .source = source, .quirks = quirks};
    trier.messages = json_parse(messages, strlen(messages), &trier.fault);
    collect_names(&trier);
    /* A template may print the time, which would look like the effect of a variable. */
    struct conversation plain = {.messages = trier.messages};
    for (int i = 0; i < ATTEMPTS_MAX && trier.messages && trier.name_count; i++) {
        struct tried_prompt before = render(&trier, &plain);
        try_names(&trier);
        if (!differ(before, render(&trier, &plain)))
            break;
        trier.found = (struct controls){0};
    }
    cJSON_Delete(trier.messages);
    if (trier.fault.kind == FAULT_NO_MEMORY)
        return fault_no_memory(fault);
    *out = trier.found;
    return 0;
}
