#include "server/chat/template/facts.h"

#include <pthread.h>
#include <string.h>
#include <xxhash.h>

#include "server/chat/template/learning.h"
#include "server/chat/template/prompt.h"

#define QUESTION "73519"

/* Far more than the cache of parsed templates holds, so that listing the models does not push out
 * those in use again and again. */
enum {
    REMEMBERED_MAX = 256
};

static struct {
    uint64_t hash;
    struct template_facts facts;
} remembered[REMEMBERED_MAX];
static size_t remembered_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool recall(uint64_t hash, struct template_facts *out)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !found && i < MIN(remembered_count, (size_t)REMEMBERED_MAX); i++) {
        found = remembered[i].hash == hash;
        if (found)
            *out = remembered[i].facts;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void remember(uint64_t hash, const struct template_facts *facts)
{
    pthread_mutex_lock(&lock);
    size_t place = remembered_count++ % REMEMBERED_MAX;
    remembered[place].hash = hash;
    remembered[place].facts = *facts;
    pthread_mutex_unlock(&lock);
}

/* What a wrong download leaves. A page or a configuration may hold the template in escaped form,
 * and so even render. */
static const char *mistaken_file(const char *source)
{
    static const char *const starts[][2] = {
        {"<!doctype html", "it is a web page; download the raw file"},
        {"<html", "it is a web page; download the raw file"},
        {"version https://git-lfs", "it is a Git LFS pointer; download the file itself"},
    };
    source += strspn(source, " \t\r\n");
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncasecmp(source, starts[i][0], strlen(starts[i][0])) == 0)
            return starts[i][1];
    if (*source == '{' && source[1 + strspn(source + 1, " \t\r\n")] == '"' &&
        strstr(source, "\"chat_template\""))
        return "it is JSON; save the text of its \"chat_template\" member as a file";
    return NULL;
}

/* A template that refuses says why to each request, so only silence is a flaw. */
static int check_question(const char *source, struct template_facts *facts, struct fault *fault)
{
    static const char text[] = "[{\"role\":\"user\",\"content\":\"" QUESTION "\"}]";
    cJSON *messages = json_parse(text, strlen(text), fault);
    struct prompt prompt;
    bool rendered = messages && prompt_render(&(struct prompt_template){.source = source},
                                              &(struct conversation){.messages = messages}, &prompt,
                                              fault) == 0;
    cJSON_Delete(messages);
    if (!rendered)
        return fault->kind == FAULT_NO_MEMORY ? -1 : 0;
    if (!strstr(prompt.text, QUESTION))
        facts->flaw = "it leaves the user's text out of the prompt";
    prompt_free(&prompt);
    return 0;
}

static int examine(const char *source, struct template_facts *facts, struct fault *fault)
{
    facts->flaw = mistaken_file(source);
    if (facts->flaw)
        return 0;
    struct known_template *known = known_template_get(source, fault);
    if (!known) {
        COPY_TEXT(facts->error, fault->message);
        text_scrub(facts->error);
        return fault->kind == FAULT_NO_MEMORY ? -1 : 0;
    }
    struct syntax_summary summary = syntax_summarize(known->syntax);
    const char *switch_name = controls_switch_name(&known->controls);
    COPY_TEXT(facts->calls, summary.calls ? summary.calls : "");
    COPY_TEXT(facts->why_no_calls, summary.calls ? "" : summary.why_no_calls);
    COPY_TEXT(facts->thinking_switch, switch_name ? switch_name : "");
    facts->parallel_calls = summary.calls && summary.parallel_calls;
    facts->efforts = known->controls.efforts;
    facts->reasons = summary.reasons || switch_name || facts->efforts;
    known_template_release(known);
    return check_question(source, facts, fault);
}

int template_facts_get(const char *source, struct template_facts *out, struct fault *fault)
{
    source = prompt_source(source);
    uint64_t hash = XXH3_64bits(source, strlen(source));
    if (recall(hash, out))
        return 0;
    struct template_facts facts = {0};
    struct fault trial = {0};
    if (examine(source, &facts, &trial) < 0)
        return fault_no_memory(fault);
    remember(hash, &facts);
    *out = facts;
    return 0;
}

int template_reads_calls_with(const char *source, const cJSON *kwargs, struct fault *fault)
{
    struct known_template *known = known_template_get(prompt_source(source), fault);
    if (!known)
        return -1;
    struct syntax *syntax = template_learn(known, kwargs, fault);
    known_template_release(known);
    int reads = syntax ? syntax_summarize(syntax).calls != NULL : -1;
    syntax_free(syntax);
    return reads;
}
