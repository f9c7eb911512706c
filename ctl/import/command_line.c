#include "ctl/import/command_line.h"

#include <fnmatch.h>
#include <string.h>

#include "base/argv.h"
#include "base/text.h"

#define SPACES " \t\r\n"

/* Rewrites it as the one line that argv_split reads. llama-swap runs no shell, so a | or & there is
 * only a character. */
static void unfold(const char *text, struct buf *out)
{
    char quote = 0;
    for (const char *at = text; *at; at++) {
        bool starts_word = at == text || strchr(SPACES, at[-1]);
        size_t blank_bytes = strspn(at + 1, " \t\r");
        if (*at == '\\' && quote != '\'' && strchr("\n", at[1 + blank_bytes])) {
            at += blank_bytes;
        } else if (*at == '\\' && quote != '\'') {
            buf_add(out, at++, 2);
        } else if (quote || *at == '"' || *at == '\'') {
            quote = (char)(!quote ? *at : *at == quote ? 0 : quote);
            buf_putc(out, *at);
        } else if (*at == '#' && starts_word) {
            at += strcspn(at, "\n") - 1;
        } else {
            buf_puts(out, strchr("|&<>`;", *at) ? "\\" : "");
            buf_add(out, strchr(SPACES, *at) ? " " : at, 1);
        }
    }
}

static int split_once(struct conf_draft *draft, const char *text, struct command_line *out,
                      struct fault *fault)
{
    struct buf line = {0};
    struct buf words = {0};
    unfold(text, &line);
    int result = line.failed ? fault_no_memory(fault) : argv_split(buf_text(&line), &words, fault);
    out->count = 0;
    for (size_t at = 0; result == 0 && at < words.size_bytes; at += strlen(words.data + at) + 1) {
        if (out->count == COMMAND_WORDS_MAX)
            result =
                fault_set(fault, FAULT_INVALID, "it has more than %d words", COMMAND_WORDS_MAX);
        else
            out->words[out->count++] = draft_format(draft, "%s", words.data + at);
    }
    out->words[out->count] = NULL;
    buf_free(&line);
    buf_free(&words);
    return result == 0 && !out->count ? fault_set(fault, FAULT_INVALID, "it is empty") : result;
}

int command_line_split(struct conf_draft *draft, const char *text, struct command_line *out,
                       struct fault *fault)
{
    if (split_once(draft, text, out, fault) < 0)
        return -1;
    struct command_line inner;
    struct fault ignored;
    if (out->count == 3 && fnmatch("*sh", out->words[0], 0) == 0 &&
        fnmatch("-*c", out->words[1], 0) == 0 &&
        split_once(draft, out->words[2], &inner, &ignored) == 0 && command_line_find_flags(&inner))
        *out = inner;
    return 0;
}

static bool is_one_of(const char *word, const char *one, const char *other)
{
    return strcmp(word, one) == 0 || strcmp(word, other) == 0;
}

static bool is_container(const struct command_line *line)
{
    for (size_t i = 0; i < line->count; i++)
        if (is_one_of(basename(line->words[i]), "docker", "podman"))
            return true;
    return false;
}

/* Also a fork or a numbered build, but not a container that is named after it. */
static bool is_program(const char *word)
{
    const char *name = basename(word);
    return *word != '-' && !strpbrk(name, ":= ") && fnmatch("*llama[-_]server*", name, 0) == 0 &&
           fnmatch("*.sh", name, 0) != 0;
}

/* llama.cpp's own images start the server by themselves. */
static bool is_image(const char *word)
{
    return !strchr("-/.~", *word) && !strchr(word, '=') &&
           (strstr(word, "llama.cpp:") || strstr(word, "llama-server:"));
}

size_t command_line_find_flags(const struct command_line *line)
{
    size_t start = 0;
    bool in_container = is_container(line);
    for (size_t i = 0; i < line->count; i++) {
        const char *word = line->words[i];
        bool is_label = i && (is_one_of(line->words[i - 1], "--name", "--entrypoint") ||
                              is_one_of(line->words[i - 1], "-c", "--container"));
        if (start && *word == '-' && word[1] != '\0' && strcmp(word, "--") != 0)
            break;
        if (!is_label && (is_program(word) || (in_container && is_image(word))))
            start = i + 1;
    }
    return start;
}

const char *command_line_host_path(struct conf_draft *draft, const struct command_line *line,
                                   size_t count, const char *path)
{
    const char *found = path;
    size_t longest_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const char *volume = line->words[i];
        if (text_starts_with(volume, "--volume="))
            volume += strlen("--volume=");
        else if (!i || !is_one_of(line->words[i - 1], "-v", "--volume"))
            continue;
        const char *colon = strchr(volume, ':');
        size_t inner_bytes = colon ? strcspn(colon + 1, ":") : 0;
        inner_bytes -= inner_bytes && colon[inner_bytes] == '/';
        if (inner_bytes <= longest_bytes || strncmp(path, colon + 1, inner_bytes) != 0 ||
            !strchr("/:", path[inner_bytes]))
            continue;
        longest_bytes = inner_bytes;
        found = draft_format(draft, "%.*s%s", (int)(colon - volume), volume, path + inner_bytes);
    }
    return found;
}

const char *command_line_join(struct conf_draft *draft, const struct command_line *line,
                              size_t first)
{
    struct buf text = {0};
    for (size_t i = first; i < line->count; i++) {
        const char *word = line->words[i];
        const char *quote = *word && !strpbrk(word, SPACES "\"'\\|&<>`#;") ? "" : "'";
        buf_printf(&text, "%s%s", i > first ? " " : "", quote);
        for (; *word; word++) {
            if (*word == '\'')
                buf_puts(&text, "'\\''");
            else
                buf_putc(&text, *word);
        }
        buf_puts(&text, quote);
    }
    draft->failed |= text.failed;
    const char *joined = draft_format(draft, "%s", buf_text(&text));
    buf_free(&text);
    return joined;
}

bool word_is_variable(const char *word)
{
    size_t name_bytes = strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return name_bytes && word[name_bytes] == '=';
}
