/* There is no syntax tree: a repeated piece is read again for each of its copies. */
#include "server/chat/schema/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "base/text.h"
#include "base/util.h"

enum {
    GROUP_DEPTH_MAX = 32,
    LOOK_DEPTH_MAX = 4,
    PATTERN_MAX_BYTES = 4096,
    WORK_MAX = 200000,
    NO_CHARACTER = -1,
};

struct regex_reader {
    struct nfa *nfa;
    const char *at;
    int depth, look_depth;
    bool failed, has_conditions;
    /* By position in the pattern, so that copies share their ranges. */
    const char *pattern;
    uint16_t ranges_at[PATTERN_MAX_BYTES + 1]; /* first range + 1, or 0 */
    int range_end;
    uint32_t categories; /* of the set being read */
};

/* A part of the automaton. The `next` of its last state is still to be set. */
struct piece {
    int first, last;
};

static int add_state(struct regex_reader *reader, enum nfa_kind kind)
{
    struct nfa *nfa = reader->nfa;
    reader->failed |= nfa->state_count == NFA_STATES_MAX;
    if (reader->failed)
        return NFA_STATES_MAX - 1;
    nfa->states[nfa->state_count] = (struct nfa_state){.kind = kind, .next = -1, .other = -1};
    return nfa->state_count++;
}

static struct piece single(struct regex_reader *reader, enum nfa_kind kind)
{
    int state = add_state(reader, kind);
    return (struct piece){state, state};
}

static struct piece join(struct regex_reader *reader, struct piece a, struct piece b)
{
    if (!reader->failed)
        reader->nfa->states[a.last].next = b.first;
    return (struct piece){a.first, b.last};
}

/* A state that goes on to `target`, and to whatever is joined to it. */
static struct piece fork_to(struct regex_reader *reader, int target)
{
    struct piece fork = single(reader, NFA_FORK);
    if (!reader->failed)
        reader->nfa->states[fork.first].other = target;
    return fork;
}

static struct piece any_number_of(struct regex_reader *reader, struct piece piece)
{
    struct piece loop = fork_to(reader, piece.first);
    join(reader, piece, loop);
    return loop;
}

static bool takes(struct regex_reader *reader, const char *text)
{
    bool found = text_starts_with(reader->at, text);
    reader->at += found ? strlen(text) : 0;
    return found;
}

static void add_range(struct regex_reader *reader, uint32_t first, uint32_t last)
{
    reader->failed |= reader->range_end == NFA_RANGES_MAX || first > last;
    if (!reader->failed)
        reader->nfa->ranges[reader->range_end++] = (struct character_range){first, last};
}

/* \d, \w and \s, and in capitals their opposites. */
static bool add_shorthand(struct regex_reader *reader, char letter)
{
    static const struct character_range digit[] = {{'0', '9'}, {0}};
    static const struct character_range word[] = {
        {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0}};
    static const struct character_range space[] = {{'\t', '\r'},
                                                   {' ', ' '},
                                                   {0xA0, 0xA0},
                                                   {0x1680, 0x1680},
                                                   {0x2000, 0x200A},
                                                   {0x2028, 0x2029},
                                                   {0x202F, 0x202F},
                                                   {0x205F, 0x205F},
                                                   {0x3000, 0x3000},
                                                   {0xFEFF, 0xFEFF},
                                                   {0}};
    static const struct character_range *const sets[] = {digit, word, space};
    static const char letters[] = "dwsDWS";
    const char *found = letter ? strchr(letters, letter) : NULL;
    if (!found)
        return false;
    bool opposite = found - letters >= 3;
    uint32_t gap_start = 0;
    for (const struct character_range *range = sets[(found - letters) % 3]; range->last; range++) {
        add_range(reader, opposite ? gap_start : range->first,
                  opposite ? range->first - 1 : range->last);
        gap_start = range->last + 1;
    }
    if (opposite)
        add_range(reader, gap_start, LAST_CHARACTER);
    return true;
}

static int32_t read_hex(struct regex_reader *reader, size_t count)
{
    char digits[5] = "";
    reader->failed |= strspn(reader->at, "0123456789abcdefABCDEF") < count;
    if (reader->failed)
        return 0;
    memcpy(digits, reader->at, count);
    reader->at += count;
    return (int32_t)strtol(digits, NULL, 16);
}

/* After \u. Two surrogates are one character. */
static int32_t read_code(struct regex_reader *reader)
{
    int32_t code = read_hex(reader, 4);
    const char *after = reader->at;
    int32_t low = (code & 0xFC00) == 0xD800 && takes(reader, "\\u") ? read_hex(reader, 4) : 0;
    if ((low & 0xFC00) == 0xDC00)
        return 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    reader->at = after;
    return code;
}

/* After \p{ or, for the `opposite`, \P{. */
static void read_category(struct regex_reader *reader, bool opposite)
{
    char name[32];
    size_t size_bytes = strcspn(reader->at, "}");
    (void)snprintf(name, sizeof name, "%.*s", (int)size_bytes, reader->at);
    reader->at += size_bytes;
    uint32_t bits = uc_general_category_byname(name).bitmask;
    reader->failed |= !bits || !takes(reader, "}");
    reader->categories |= opposite ? ~bits : bits;
}

/* One character, or NO_CHARACTER after adding the ranges of a shorthand or a category. */
static int32_t read_character(struct regex_reader *reader)
{
    static const char letters[] = "nrtfv";
    if (takes(reader, "\\x"))
        return read_hex(reader, 2);
    if (takes(reader, "\\u"))
        return read_code(reader);
    if (takes(reader, "\\p{") || takes(reader, "\\P{")) {
        read_category(reader, reader->at[-2] == 'P');
        return NO_CHARACTER;
    }
    if (takes(reader, "\\") && isalnum((unsigned char)*reader->at)) {
        char letter = *reader->at++;
        const char *control = strchr(letters, letter);
        if (control)
            return "\n\r\t\f\v"[control - letters];
        reader->failed |= !add_shorthand(reader, letter);
        return NO_CHARACTER;
    }
    ucs4_t character = 0;
    const uint8_t *end = u8_next(&character, (const uint8_t *)reader->at);
    reader->failed |= !end;
    if (end)
        reader->at = (const char *)end;
    return (int32_t)character;
}

static void read_set_item(struct regex_reader *reader, bool in_class)
{
    int32_t first = read_character(reader);
    if (first == NO_CHARACTER)
        return;
    int32_t last = first;
    if (in_class && strncmp(reader->at, "-]", 2) != 0 && takes(reader, "-"))
        last = read_character(reader);
    if (last == NO_CHARACTER) /* as in [_-\w], where the hyphen stands for itself */
        add_range(reader, '-', '-');
    add_range(reader, (uint32_t)first, (uint32_t)(last == NO_CHARACTER ? first : last));
}

static struct piece read_set(struct regex_reader *reader)
{
    struct nfa *nfa = reader->nfa;
    uint16_t *known = &reader->ranges_at[reader->at - reader->pattern];
    if (!*known)
        *known = (uint16_t)(nfa->range_count + 1);
    struct character_set set = {.first_range = (uint16_t)(*known - 1)};
    reader->range_end = set.first_range;
    reader->categories = 0;
    if (takes(reader, ".")) {
        set.negated = true;
        add_range(reader, '\n', '\n');
        add_range(reader, '\r', '\r');
        add_range(reader, 0x2028, 0x2029);
    } else if (takes(reader, "[")) {
        set.negated = takes(reader, "^");
        while (!reader->failed && !takes(reader, "]"))
            read_set_item(reader, true);
    } else {
        read_set_item(reader, false);
    }
    set.range_count = (uint16_t)(reader->range_end - set.first_range);
    set.categories = reader->categories;
    nfa->has_categories |= set.categories != 0;
    nfa->range_count = MAX(nfa->range_count, reader->range_end);
    nfa->work += set.range_count;
    struct piece piece = single(reader, NFA_CHARACTER);
    if (!reader->failed)
        nfa->states[piece.first].set = set;
    return piece;
}

static struct piece read_alternatives(struct regex_reader *reader);

static struct piece read_group(struct regex_reader *reader)
{
    if (!takes(reader, "?:") && (takes(reader, "?<") || takes(reader, "?P<"))) {
        while (isalnum((unsigned char)*reader->at) || *reader->at == '_')
            reader->at++;
        reader->failed |= !takes(reader, ">");
    }
    reader->failed |= ++reader->depth > GROUP_DEPTH_MAX;
    struct piece piece = read_alternatives(reader);
    reader->depth--;
    reader->failed |= !takes(reader, ")");
    return piece;
}

static struct piece any_text(struct regex_reader *reader)
{
    struct piece any = single(reader, NFA_CHARACTER);
    if (!reader->failed)
        reader->nfa->states[any.first].set.negated = true;
    return any_number_of(reader, any);
}

static struct piece condition(struct regex_reader *reader, enum nfa_kind kind, bool negated,
                              int other)
{
    struct piece piece = single(reader, kind);
    reader->has_conditions = true;
    if (!reader->failed) {
        reader->nfa->states[piece.first].set.negated = negated;
        reader->nfa->states[piece.first].other = other;
    }
    return piece;
}

/* After the = or ! of a lookahead or lookbehind. */
static struct piece read_look(struct regex_reader *reader, enum nfa_kind kind)
{
    bool negated = reader->at[-1] == '!';
    struct piece found = single(reader, NFA_FOUND);
    struct piece inner = single(reader, NFA_FORK);
    reader->failed |= ++reader->look_depth > LOOK_DEPTH_MAX;
    if (kind == NFA_LOOKS_BEHIND)
        inner = join(reader, inner, any_text(reader));
    inner = join(reader, join(reader, inner, read_group(reader)), found);
    reader->look_depth--;
    return condition(reader, kind, negated, inner.first);
}

static struct piece read_atom(struct regex_reader *reader)
{
    reader->failed |= ++reader->nfa->work > WORK_MAX || strchr("*+?", *reader->at);
    if (reader->failed)
        return single(reader, NFA_FORK);
    if (takes(reader, "^") || takes(reader, "\\A"))
        return single(reader, NFA_AT_START);
    if (takes(reader, "$") || takes(reader, "\\Z") || takes(reader, "\\z"))
        return single(reader, NFA_AT_END);
    if (takes(reader, "\\b") || takes(reader, "\\B"))
        return condition(reader, NFA_AT_WORD_EDGE, reader->at[-1] == 'B', -1);
    if (takes(reader, "(?=") || takes(reader, "(?!"))
        return read_look(reader, NFA_LOOKS_AHEAD);
    if (takes(reader, "(?<=") || takes(reader, "(?<!"))
        return read_look(reader, NFA_LOOKS_BEHIND);
    return takes(reader, "(") ? read_group(reader) : read_set(reader);
}

/* *max is -1 for no limit. False if no quantifier comes next. */
static bool read_quantifier(struct regex_reader *reader, long *min, long *max)
{
    char sign = *reader->at;
    if (sign && strchr("*+?", sign)) {
        *min = sign == '+';
        *max = sign == '?' ? 1 : -1;
        reader->at++;
    } else if (sign == '{' && (isdigit((unsigned char)reader->at[1]) || reader->at[1] == ',')) {
        char *end = NULL;
        *min = *max = strtol(reader->at + 1, &end, 10);
        if (*end == ',')
            *max = isdigit((unsigned char)*++end) ? strtol(end, &end, 10) : -1;
        reader->at = end;
        reader->failed |= !takes(reader, "}") || (*max >= 0 && *max < *min);
    } else {
        return false;
    }
    takes(reader, "?"); /* a lazy one finds the same texts */
    return true;
}

static struct piece read_repeated(struct regex_reader *reader)
{
    const char *atom_at = reader->at;
    struct piece copy = read_atom(reader);
    long min = 0;
    long max = 0;
    if (!read_quantifier(reader, &min, &max))
        return copy;
    const char *end_at = reader->at;
    struct piece whole = single(reader, NFA_FORK);
    struct piece after = single(reader, NFA_FORK);
    for (long turn = 0; !reader->failed && (max < 0 ? turn <= min : turn < max); turn++) {
        if (turn > 0) {
            reader->at = atom_at;
            copy = read_atom(reader);
        }
        if (turn >= min && max < 0)
            copy = any_number_of(reader, copy);
        else if (turn >= min)
            copy = join(reader, fork_to(reader, after.first), copy);
        whole = join(reader, whole, copy);
    }
    reader->at = end_at;
    return join(reader, whole, after);
}

static struct piece read_sequence(struct regex_reader *reader)
{
    struct piece piece = single(reader, NFA_FORK);
    while (!reader->failed && !strchr("|)", *reader->at))
        piece = join(reader, piece, read_repeated(reader));
    return piece;
}

static struct piece read_alternatives(struct regex_reader *reader)
{
    struct piece piece = read_sequence(reader);
    while (!reader->failed && takes(reader, "|")) {
        struct piece other = join(reader, fork_to(reader, piece.first), read_sequence(reader));
        struct piece after = single(reader, NFA_FORK);
        join(reader, piece, after);
        piece = join(reader, other, after);
    }
    return piece;
}

static void add_expression(struct regex_reader *reader, struct piece piece, bool negative)
{
    struct nfa *nfa = reader->nfa;
    piece = join(reader, piece, any_text(reader));
    piece = join(reader, piece, single(reader, NFA_FOUND));
    reader->failed |= nfa->expression_count == NFA_EXPRESSIONS_MAX;
    if (reader->failed)
        return;
    nfa->expressions[nfa->expression_count].start = piece.first;
    nfa->expressions[nfa->expression_count].found = piece.last;
    nfa->expressions[nfa->expression_count++].negative = negative;
}

static void read_pattern(struct regex_reader *reader, bool negative)
{
    struct piece before = any_text(reader);
    add_expression(reader, join(reader, before, read_alternatives(reader)), negative);
    /* A grammar takes conditions to hold, which would make the opposite too narrow. */
    reader->failed |= negative && reader->has_conditions;
}

/* A lookahead right after the opening ^ is one more expression that must, or must not, match. A
 * grammar can enforce that. */
static void read_leading_looks(struct regex_reader *reader)
{
    reader->at++;
    while (!reader->failed && (takes(reader, "(?=") || takes(reader, "(?!"))) {
        bool must_not = reader->at[-1] == '!';
        reader->has_conditions = false;
        add_expression(reader, read_group(reader), must_not);
        reader->failed |= must_not && reader->has_conditions;
    }
    add_expression(reader, read_sequence(reader), false);
}

void nfa_clear(struct nfa *nfa)
{
    nfa->state_count = nfa->range_count = nfa->expression_count = 0;
    nfa->has_categories = false;
    nfa->work = 0;
}

static bool try_reading(struct nfa *nfa, const char *pattern, bool negative, bool leading_looks)
{
    const int counts[] = {nfa->state_count, nfa->range_count, nfa->expression_count};
    struct regex_reader reader = {.nfa = nfa, .at = pattern, .pattern = pattern};
    if (leading_looks)
        read_leading_looks(&reader);
    else
        read_pattern(&reader, negative);
    if (!reader.failed && !*reader.at)
        return true;
    nfa->state_count = counts[0];
    nfa->range_count = counts[1];
    nfa->expression_count = counts[2];
    return false;
}

bool nfa_add(struct nfa *nfa, const char *pattern, bool negative)
{
    if (strnlen(pattern, PATTERN_MAX_BYTES) == PATTERN_MAX_BYTES)
        return false;
    bool leads = text_starts_with(pattern, "^(?=") || text_starts_with(pattern, "^(?!");
    return (leads && !negative && try_reading(nfa, pattern, false, true)) ||
           try_reading(nfa, pattern, negative, false);
}

bool nfa_set_has(const struct nfa *nfa, struct character_set set, uint32_t character)
{
    const struct character_range *ranges = nfa->ranges + set.first_range;
    for (size_t i = 0; i < set.range_count; i++)
        if (character >= ranges[i].first && character <= ranges[i].last)
            return !set.negated;
    return set.negated !=
           (set.categories && uc_is_general_category_withtable(character, set.categories));
}
