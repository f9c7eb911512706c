#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/jinja/syntax.h"

/* Reads `least` to `most` digits. */
static ucs4_t read_code(struct lexer *lexer, int base, size_t least, size_t most)
{
    const char *text = lexer->source->data + lexer->at;
    char digits[9] = "";
    size_t count = 0;
    for (; count < most && (base == 16 ? isxdigit((unsigned char)text[count])
                                       : text[count] >= '0' && text[count] <= '7');
         count++)
        digits[count] = text[count];
    if (count < least)
        vm_fail(lexer->vm, "an escape in a string is cut short");
    lexer->at += count;
    return (ucs4_t)strtoul(digits, NULL, base);
}

/* lexer->at is just past the backslash. */
static void read_escape(struct lexer *lexer, struct str *out)
{
    static const char *const meanings[] = {
        ['\n'] = "",  ['\\'] = "\\", ['\''] = "'", ['"'] = "\"", ['a'] = "\a", ['b'] = "\b",
        ['f'] = "\f", ['n'] = "\n",  ['r'] = "\r", ['t'] = "\t", ['v'] = "\v",
    };
    static const uint8_t hex_digits[] = {['x'] = 2, ['u'] = 4, ['U'] = 8};
    unsigned char letter = (unsigned char)lexer->source->data[lexer->at];
    if (letter < COUNT_OF(meanings) && meanings[letter]) {
        lexer->at++;
        str_puts(lexer->vm, out, meanings[letter]);
    } else if (letter < sizeof hex_digits && hex_digits[letter]) {
        lexer->at++;
        str_add_char(lexer->vm, out, read_code(lexer, 16, hex_digits[letter], hex_digits[letter]),
                     false);
    } else if (letter >= '0' && letter <= '7') {
        str_add_char(lexer->vm, out, read_code(lexer, 8, 1, 3), false);
    } else if (letter == 'N') {
        vm_fail(lexer->vm, "the escape \\N is not supported");
    } else {
        str_puts(lexer->vm, out, "\\");
    }
}

struct value lexer_string(struct lexer *lexer)
{
    const struct str *source = lexer->source;
    char quote = source->data[lexer->at++];
    struct str *out = str_new(lexer->vm);
    for (size_t start = lexer->at; lexer->at < source->size_bytes;) {
        char byte = source->data[lexer->at++];
        if (byte != quote && byte != '\\')
            continue;
        str_add_part(lexer->vm, out, source, start, lexer->at - 1);
        if (byte == quote)
            return STR(out);
        read_escape(lexer, out);
        start = lexer->at;
    }
    vm_fail(lexer->vm, "a string is not closed");
}

/* Passes digits, which single underscores may separate. */
static const char *skip_digits(const char *text, int (*is_digit)(int))
{
    while (is_digit((unsigned char)text[text[0] == '_']))
        text += text[0] == '_' ? 2 : 1;
    return text;
}

static const char *skip_fraction(const char *text)
{
    if (text[0] == '.' && isdigit((unsigned char)text[1]))
        text = skip_digits(text + 1, isdigit);
    if (text[0] != 'e' && text[0] != 'E')
        return text;
    const char *exponent = text + 1 + (text[1] == '+' || text[1] == '-');
    return isdigit((unsigned char)*exponent) ? skip_digits(exponent, isdigit) : text;
}

struct value lexer_number(struct lexer *lexer)
{
    static const uint8_t bases[] = {['b'] = 2, ['o'] = 8, ['x'] = 16};
    const char *start = lexer->source->data + lexer->at;
    size_t prefix = (size_t)tolower((unsigned char)start[1]);
    int base = start[0] == '0' && prefix < sizeof bases && bases[prefix] ? bases[prefix] : 10;
    if (base != 10)
        start += 2;
    const char *whole_end = skip_digits(start, base == 16 ? isxdigit : isdigit);
    /* In `row.0.1` the numbers are indexes. */
    const char *end = base == 10 && start[-1] != '.' ? skip_fraction(whole_end) : whole_end;
    lexer->at = (size_t)(end - lexer->source->data);

    char digits[128] = "";
    if ((size_t)(end - start) >= sizeof digits)
        vm_fail(lexer->vm, "a number is too long");
    for (size_t count = 0; start < end; start++)
        if (*start != '_')
            digits[count++] = *start;
    if (end != whole_end)
        return FLOAT(strtod(digits, NULL));
    char *rest;
    errno = 0;
    long long number = strtoll(digits, &rest, base);
    if (errno || *rest || rest == digits)
        vm_fail(lexer->vm, "'%s' is not a 64-bit integer", digits);
    return INT(number);
}
