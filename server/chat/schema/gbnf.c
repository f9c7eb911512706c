#include "server/chat/schema/gbnf.h"

#include <inttypes.h>
#include <string.h>
#include <unistr.h>

#include "base/text.h"

bool gbnf_failed(const struct gbnf *gbnf)
{
    return gbnf->too_large || gbnf->no_memory;
}

bool gbnf_spend(struct gbnf *gbnf, int64_t steps)
{
    gbnf->work += steps;
    gbnf->too_large |= gbnf->work > GBNF_WORK_MAX || gbnf->text.size_bytes > GBNF_MAX_BYTES ||
                       gbnf->rule_count + gbnf->repeated_rules > GBNF_RULES_MAX;
    return !gbnf_failed(gbnf);
}

bool gbnf_has_room(const struct gbnf *gbnf, int percent)
{
    return gbnf->work < (int64_t)GBNF_WORK_MAX / 100 * percent &&
           (int64_t)gbnf->text.size_bytes < (int64_t)GBNF_MAX_BYTES / 100 * percent &&
           gbnf->rule_count + gbnf->repeated_rules < (int64_t)GBNF_RULES_MAX / 100 * percent;
}

int gbnf_remember(struct gbnf *gbnf, struct buf *key, int (*make)(struct gbnf *, const void *),
                  const void *data)
{
    int known = gbnf->remembered.count;
    int entry = key->failed ? -1 : table_add(&gbnf->remembered, key->data, key->size_bytes);
    gbnf->no_memory |= entry < 0;
    bool proceed = gbnf_spend(gbnf, 64 + (int64_t)key->size_bytes);
    buf_free(key);
    if (!proceed)
        return GBNF_NEVER;
    if (entry >= known) {
        int rule = make(gbnf, data); /* which may move the entries */
        gbnf->remembered.entries[entry].value = rule;
    }
    return gbnf->remembered.entries[entry].value;
}

int gbnf_reserve(struct gbnf *gbnf, int count)
{
    if (!gbnf_spend(gbnf, count))
        return 1;
    gbnf->rule_count += count;
    return gbnf->rule_count - count + 1;
}

void gbnf_define(struct gbnf *gbnf, int rule, struct buf *body)
{
    if (gbnf_spend(gbnf, 1))
        buf_printf(&gbnf->text, "r%d ::= %s\n", rule, buf_text(body));
    gbnf->no_memory |= body->failed || gbnf->text.failed;
    buf_free(body);
}

int gbnf_rule(struct gbnf *gbnf, struct buf *body)
{
    gbnf->no_memory |= body->failed;
    int rule = GBNF_NEVER;
    if (body->size_bytes > 0 && gbnf_spend(gbnf, 64 + (int64_t)body->size_bytes)) {
        int entry = table_add(&gbnf->bodies, body->data, body->size_bytes);
        gbnf->no_memory |= entry < 0;
        rule = entry < 0 ? GBNF_NEVER : gbnf->bodies.entries[entry].value;
        if (entry >= 0 && rule == GBNF_NEVER) {
            rule = gbnf->bodies.entries[entry].value = gbnf_reserve(gbnf, 1);
            gbnf_define(gbnf, rule, body);
        }
    }
    buf_free(body);
    return rule;
}

int gbnf_rulef(struct gbnf *gbnf, const char *format, ...)
{
    struct buf body = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&body, format, args);
    va_end(args);
    return gbnf_rule(gbnf, &body);
}

int gbnf_empty(struct gbnf *gbnf)
{
    return gbnf_rulef(gbnf, "\"\"");
}

static int counted(struct gbnf *gbnf, int rule, int64_t min, int64_t max)
{
    if (max == 0)
        return gbnf_empty(gbnf);
    int before = gbnf->rule_count;
    int result = gbnf_rulef(gbnf, "r%d{%" PRId64 ",%" PRId64 "}", rule, min, max);
    if (gbnf->rule_count > before)
        gbnf->repeated_rules += max;
    return result;
}

/* Each turn is spelled out when the grammar is compiled, so large counts go in blocks. */
int gbnf_repeat(struct gbnf *gbnf, int rule, int64_t min, int64_t max)
{
    const int64_t step = GBNF_COUNT_STEP;
    if (max != GBNF_UNBOUNDED && max < min)
        return GBNF_NEVER;
    if (rule == GBNF_NEVER)
        return min == 0 ? gbnf_empty(gbnf) : GBNF_NEVER;
    if (max == GBNF_UNBOUNDED && min == 0)
        return gbnf_rulef(gbnf, "r%d*", rule);
    if (max != GBNF_UNBOUNDED && max <= step)
        return counted(gbnf, rule, min, max);
    if (min > 0 && min != max) {
        int first = gbnf_repeat(gbnf, rule, min, min);
        int rest = gbnf_repeat(gbnf, rule, 0, max == GBNF_UNBOUNDED ? max : max - min);
        return gbnf_rulef(gbnf, "r%d r%d", first, rest);
    }
    int block = counted(gbnf, rule, step, step);
    int all_blocks = gbnf_repeat(gbnf, block, max / step, max / step);
    int remainder = counted(gbnf, rule, min % step, max % step);
    if (min == max)
        return gbnf_rulef(gbnf, "r%d r%d", all_blocks, remainder);
    int fewer_blocks = gbnf_repeat(gbnf, block, 0, max / step - 1);
    int part_block = counted(gbnf, rule, 0, step - 1);
    return gbnf_rulef(gbnf, "r%d r%d | r%d r%d", all_blocks, remainder, fewer_blocks, part_block);
}

struct watch {
    const char *const *markers;
    size_t count;
    struct table states; /* each is the start of a marker that the text ends with */
};

/* The state after text that ends with `tail`, or -1 if that completes a marker. */
static int state_after(struct gbnf *gbnf, struct watch *watch, const char *tail)
{
    const char *longest = NULL;
    for (const char *suffix = tail; *suffix; suffix++) {
        for (size_t i = 0; i < watch->count; i++) {
            if (strcmp(watch->markers[i], suffix) == 0)
                return -1;
            if (!longest && text_starts_with(watch->markers[i], suffix))
                longest = suffix;
        }
    }
    int state = longest ? table_add(&watch->states, longest, strlen(longest) + 1) : 0;
    gbnf->no_memory |= state < 0;
    return state;
}

static void define_watch_state(struct gbnf *gbnf, struct watch *watch, int first_rule, int state)
{
    struct buf body = {0};
    struct buf seen = {0};
    struct buf special = {0};
    buf_puts(&body, "\"\"");
    for (size_t i = 0; i < watch->count; i++) {
        ucs4_t character = 0;
        const uint8_t *at = (const uint8_t *)watch->markers[i];
        for (const uint8_t *end; (end = u8_next(&character, at)); at = end) {
            char tail[256];
            (void)snprintf(tail, sizeof tail, "%s%.*s",
                           (const char *)table_key(&watch->states, state), (int)(end - at), at);
            int next = state_after(gbnf, watch, tail);
            if (next == 0 || memmem(buf_text(&seen), seen.size_bytes, at, (size_t)(end - at)))
                continue;
            buf_add(&seen, at, (size_t)(end - at));
            gbnf_range(&special, character, character);
            if (next > 0) {
                gbnf_or(&body);
                gbnf_literal(&body, (const char *)at, (size_t)(end - at));
                buf_printf(&body, "r%d", first_rule + next);
            }
        }
    }
    buf_printf(&body, " | [^\\x00%s] r%d", buf_text(&special), first_rule);
    gbnf->no_memory |= seen.failed || special.failed;
    gbnf_define(gbnf, first_rule + state, &body);
    buf_free(&seen);
    buf_free(&special);
}

int gbnf_text_without(struct gbnf *gbnf, const char *const *markers, size_t count)
{
    struct watch watch = {.markers = markers, .count = count};
    gbnf->no_memory |= table_add(&watch.states, "", 1) < 0;
    int first_rule = gbnf_reserve(gbnf, 1);
    for (int state = 0; state < watch.states.count && !gbnf_failed(gbnf); state++)
        define_watch_state(gbnf, &watch, first_rule, state);
    gbnf_reserve(gbnf, watch.states.count - 1);
    table_free(&watch.states);
    return first_rule;
}

void gbnf_or(struct buf *body)
{
    if (body->size_bytes > 0)
        buf_puts(body, " | ");
}

void gbnf_or_rule(struct buf *body, int rule)
{
    if (rule == GBNF_NEVER)
        return;
    gbnf_or(body);
    buf_printf(body, "r%d", rule);
}

void gbnf_literal(struct buf *body, const char *text, size_t size_bytes)
{
    buf_putc(body, '"');
    for (size_t i = 0; i < size_bytes; i++) {
        if (text[i] == '"' || text[i] == '\\')
            buf_putc(body, '\\');
        if ((unsigned char)text[i] < ' ')
            buf_printf(body, "\\x%02X", (unsigned)text[i]);
        else
            buf_putc(body, text[i]);
    }
    buf_puts(body, "\" ");
}

static void class_character(struct buf *body, uint32_t character)
{
    buf_printf(body, character < 0x80 ? "\\x%02X" : "\\U%08X", character);
}

void gbnf_range(struct buf *body, uint32_t first, uint32_t last)
{
    class_character(body, first);
    if (last > first) {
        buf_putc(body, '-');
        class_character(body, last);
    }
}

char *gbnf_finish(struct gbnf *gbnf, int root, const char *param, struct fault *fault)
{
    gbnf_spend(gbnf, 0);
    if (gbnf->too_large) {
        fault_invalid(fault, param,
                      "the schema is too large or too complex: its grammar may have %d rules and "
                      "%d bytes. Use fewer properties, choices or patterns",
                      GBNF_RULES_MAX, GBNF_MAX_BYTES);
        return NULL;
    }
    buf_printf(&gbnf->text, "root ::= r%d\n", root);
    char *text = gbnf->no_memory ? NULL : buf_take(&gbnf->text);
    if (!text)
        fault_no_memory(fault);
    return text;
}

void gbnf_free(struct gbnf *gbnf)
{
    buf_free(&gbnf->text);
    table_free(&gbnf->bodies);
    table_free(&gbnf->remembered);
}
