#include "server/chat/schema/spelling.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

enum {
    FIRST_PAIRED = 0x10000, /* from here on, an escape is a pair of surrogates */
    FLAT_WORDS_MAX = 4,
    WORD_DEPTH_MAX = 100,
    UNMERGED_BRANCHES_MAX = 24,
    /* In a longer list, only what must be escaped is: other escapes would double the alternatives.
     */
    ESCAPED_WORDS_MAX = 256,
};

struct characters {
    const struct character_range *ranges;
    size_t count;
};

/* Those of the ranges that reach into [first, last]. */
static struct characters within(struct characters set, uint32_t first, uint32_t last)
{
    while (set.count > 0 && set.ranges->last < first)
        set = (struct characters){set.ranges + 1, set.count - 1};
    while (set.count > 0 && set.ranges[set.count - 1].first > last)
        set.count--;
    return set;
}

/* The last `digits` hex digits of the set's codes that start as `base` does. */
static int hex_rule(struct gbnf *gbnf, struct characters set, uint32_t base, int digits)
{
    uint32_t last = base + (UINT32_C(1) << 4 * digits) - 1;
    gbnf_spend(gbnf, (int64_t)set.count);
    set = within(set, base, last);
    if (set.count == 0)
        return GBNF_NEVER;
    if (digits == 0)
        return gbnf_empty(gbnf);
    if (set.ranges->first <= base && set.ranges->last >= last)
        return gbnf_rulef(gbnf, "[0-9a-fA-F]{%d}", digits);
    int rests[16];
    for (uint32_t digit = 0; digit < 16; digit++)
        rests[digit] = hex_rule(gbnf, set, base + (digit << 4 * (digits - 1)), digits - 1);
    struct buf body = {0};
    for (unsigned digit = 0; digit < 16; digit++) {
        int rest = rests[digit];
        if (rest == GBNF_NEVER)
            continue;
        gbnf_or(&body);
        buf_putc(&body, '[');
        for (unsigned same = digit; same < 16; same++) {
            if (rests[same] != rest)
                continue;
            buf_printf(&body, same < 10 ? "%x" : "%x%X", same, same);
            rests[same] = GBNF_NEVER;
        }
        buf_printf(&body, "] r%d", rest);
    }
    return gbnf_rule(gbnf, &body);
}

static int code_rule(struct gbnf *gbnf, uint32_t first, uint32_t last)
{
    return hex_rule(gbnf, (struct characters){&(struct character_range){first, last}, 1}, 0, 4);
}

static void add_pairs(struct gbnf *gbnf, struct buf *body, struct character_range range)
{
    uint32_t last = range.last - FIRST_PAIRED;
    for (uint32_t from = MAX(range.first, FIRST_PAIRED) - FIRST_PAIRED, to; from <= last;
         from = to + 1) {
        bool whole_blocks = from % 1024 == 0 && last - from >= 1023;
        to = whole_blocks ? (last + 1) / 1024 * 1024 - 1 : MIN(from | 1023, last);
        int high = code_rule(gbnf, 0xD800 + from / 1024, 0xD800 + to / 1024);
        int low = code_rule(gbnf, 0xDC00 + from % 1024, 0xDC00 + to % 1024);
        gbnf_or(body);
        buf_printf(body, "\"u\" r%d \"\\\\u\" r%d", high, low);
    }
}

/* What may follow a backslash. */
static int escapes_rule(struct gbnf *gbnf, struct characters set)
{
    static const char escaped[] = "\"\\/\b\f\n\r\t";
    static const char letters[] = "\"\\/bfnrt";
    struct buf body = {0};
    for (size_t i = 0; escaped[i]; i++) {
        if (within(set, (uint32_t)escaped[i], (uint32_t)escaped[i]).count == 0)
            continue;
        gbnf_or(&body);
        gbnf_literal(&body, &letters[i], 1);
    }
    int code = hex_rule(gbnf, set, 0, 4);
    if (code != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "\"u\" r%d", code);
    }
    set = within(set, FIRST_PAIRED, LAST_CHARACTER);
    for (size_t i = 0; i < set.count; i++)
        add_pairs(gbnf, &body, set.ranges[i]);
    return gbnf_rule(gbnf, &body);
}

static bool needs_escape(uint32_t character)
{
    return character < ' ' || character == '"' || character == '\\';
}

/* Whether some writer of JSON escapes it. Where no character may be, the backslash is refused,
 * and the model writes the same character plainly. */
static bool may_be_escaped(uint32_t character)
{
    return character >= 0x7F || needs_escape(character) || strchr("/<>&'=+`", (int)character);
}

static void add_plain(struct buf *class, struct character_range range, bool raw)
{
    static const struct character_range plain[] = {{' ', '!'}, {'#', '['}, {']', LAST_CHARACTER}};
    if (raw)
        gbnf_range(class, range.first, range.last);
    for (size_t i = 0; !raw && i < COUNT_OF(plain); i++)
        if (range.first <= plain[i].last && range.last >= plain[i].first)
            gbnf_range(class, MAX(range.first, plain[i].first), MIN(range.last, plain[i].last));
}

int spelling_characters(struct gbnf *gbnf, const struct character_range *ranges, size_t count,
                        bool raw)
{
    struct buf body = {0};
    struct buf class = {0};
    bool escapes = false;
    for (size_t i = 0; i < count; i++) {
        add_plain(&class, ranges[i], raw);
        for (uint32_t at = ranges[i].first; !raw && !escapes && at <= ranges[i].last; at++)
            escapes = may_be_escaped(at);
    }
    if (class.size_bytes > 0)
        buf_printf(&body, "[%s]", class.data);
    body.failed |= class.failed;
    buf_free(&class);
    if (escapes) {
        gbnf_or(&body);
        buf_printf(&body, "\"\\\\\" r%d", escapes_rule(gbnf, (struct characters){ranges, count}));
    }
    return gbnf_rule(gbnf, &body);
}

enum escapes {
    ESCAPES_NONE,
    ESCAPES_NEEDED,
    ESCAPES_USUAL,
};

static bool is_escaped(uint32_t character, enum escapes escapes)
{
    return escapes == ESCAPES_USUAL ? may_be_escaped(character)
                                    : escapes == ESCAPES_NEEDED && needs_escape(character);
}

static void add_text(struct gbnf *gbnf, struct buf *body, const char *text, size_t size_bytes,
                     enum escapes escapes)
{
    const char *plain = text;
    const char *end = text + size_bytes;
    while (escapes != ESCAPES_NONE && text < end && gbnf_spend(gbnf, 1)) {
        ucs4_t character = 0;
        int width = u8_mbtouc(&character, (const uint8_t *)text, (size_t)(end - text));
        if (is_escaped(character, escapes)) {
            struct character_range range = {character, character};
            if (text > plain)
                gbnf_literal(body, plain, (size_t)(text - plain));
            buf_printf(body, "r%d ", spelling_characters(gbnf, &range, 1, false));
            plain = text + width;
        }
        text += width;
    }
    if (plain < end || size_bytes == 0)
        gbnf_literal(body, plain, (size_t)(end - plain));
}

void spelling_add_text(struct gbnf *gbnf, struct buf *body, const char *text, bool raw)
{
    add_text(gbnf, body, text, strlen(text), raw ? ESCAPES_NONE : ESCAPES_USUAL);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct word *)a)->text, ((const struct word *)b)->text);
}

/* In whole characters. */
static size_t common_bytes(const char *a, const char *b)
{
    size_t size_bytes = 0;
    while (a[size_bytes] && a[size_bytes] == b[size_bytes])
        size_bytes++;
    while (size_bytes > 0 && ((unsigned char)a[size_bytes] & 0xC0) == 0x80)
        size_bytes--;
    return size_bytes;
}

/* One alternative among words: the text that some of them share, and the rule for the rest. */
struct word_branch {
    const char *text;
    size_t size_bytes;
    int rest;
    ucs4_t first;
    size_t first_bytes; /* 0 unless `first` can stand in a class */
};

static struct word_branch branch_of(const char *text, size_t size_bytes, int rest,
                                    enum escapes escapes)
{
    struct word_branch branch = {.text = text, .size_bytes = size_bytes, .rest = rest};
    int width = size_bytes ? u8_mbtoucr(&branch.first, (const uint8_t *)text, size_bytes) : 0;
    if (width > 0 && !is_escaped(branch.first, escapes))
        branch.first_bytes = (size_t)width;
    return branch;
}

static int compare_endings(const struct word_branch *a, const struct word_branch *b)
{
    size_t a_bytes = a->size_bytes - a->first_bytes, b_bytes = b->size_bytes - b->first_bytes;
    if (a->rest != b->rest)
        return a->rest < b->rest ? -1 : 1;
    if (a_bytes != b_bytes)
        return a_bytes < b_bytes ? -1 : 1;
    return memcmp(a->text + a->first_bytes, b->text + b->first_bytes, a_bytes);
}

static int by_ending(const void *left, const void *right)
{
    const struct word_branch *a = left, *b = right;
    int order = compare_endings(a, b);
    return order ? order : (a->first > b->first) - (a->first < b->first);
}

static void add_first_characters(struct buf *body, const struct word_branch *branches, size_t count)
{
    buf_putc(body, '[');
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && branches[end].first <= branches[end - 1].first + 1)
            end++;
        gbnf_range(body, branches[first].first, branches[end - 1].first);
    }
    buf_puts(body, "] ");
}

/* A script with thousands of letters would open as many alternatives, so those that differ only
 * in their first character become one. */
static int branches_rule(struct gbnf *gbnf, struct word_branch *branches, size_t count,
                         enum escapes escapes)
{
    bool merges = count > UNMERGED_BRANCHES_MAX;
    if (merges)
        qsort(branches, count, sizeof *branches, by_ending);
    struct buf body = {0};
    for (size_t first = 0, end = 1; first < count; first = end++) {
        const struct word_branch *branch = &branches[first];
        while (merges && end < count && branch->first_bytes && branches[end].first_bytes &&
               compare_endings(branch, &branches[end]) == 0)
            end++;
        size_t class_bytes = end - first > 1 ? branch->first_bytes : 0;
        gbnf_or(&body);
        if (class_bytes)
            add_first_characters(&body, branch, end - first);
        add_text(gbnf, &body, branch->text + class_bytes, branch->size_bytes - class_bytes,
                 escapes);
        if (branch->rest != GBNF_NEVER)
            buf_printf(&body, "r%d", branch->rest);
    }
    return gbnf_rule(gbnf, &body);
}

/* The words, less the first `done_bytes`, which they share. */
static int endings_rule(struct gbnf *gbnf, const struct word *words, size_t count,
                        size_t done_bytes, enum escapes escapes, int depth)
{
    bool groups = count > FLAT_WORDS_MAX && depth < WORD_DEPTH_MAX;
    struct buf branches = {0};
    for (size_t first = 0, end = 1; first < count && gbnf_spend(gbnf, 10); first = end++) {
        const char *text = words[first].text + done_bytes;
        size_t shared_bytes = strlen(text);
        for (size_t common = 0; groups && end < count; end++) {
            common = common_bytes(text, words[end].text + done_bytes);
            if (common == 0)
                break;
            shared_bytes = common;
        }
        int rest = end - first == 1 ? words[first].rest
                                    : endings_rule(gbnf, words + first, end - first,
                                                   done_bytes + shared_bytes, escapes, depth + 1);
        struct word_branch branch = branch_of(text, shared_bytes, rest, escapes);
        buf_add(&branches, &branch, sizeof branch);
    }
    gbnf->no_memory |= branches.failed;
    int rule = gbnf_failed(gbnf)
                   ? GBNF_NEVER
                   : branches_rule(gbnf, (void *)branches.data,
                                   branches.size_bytes / sizeof(struct word_branch), escapes);
    buf_free(&branches);
    return rule;
}

int spelling_words(struct gbnf *gbnf, struct word *words, size_t count, bool raw)
{
    if (count == 0 || !gbnf_spend(gbnf, 50 * (int64_t)count))
        return GBNF_NEVER;
    qsort(words, count, sizeof *words, by_text);
    enum escapes escapes = count > ESCAPED_WORDS_MAX ? ESCAPES_NEEDED : ESCAPES_USUAL;
    return endings_rule(gbnf, words, count, 0, raw ? ESCAPES_NONE : escapes, 0);
}
