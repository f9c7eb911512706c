/* The input is what the user asks roomctl pull for, and then the hub's files, a line each. */
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "ctl/pull/choice.h"
#include "ctl/pull/source.h"

static const char HASH[] = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/* A leading "!" leaves the hash out. */
static void add_file(cJSON *files, const char *line)
{
    cJSON *file = json_append_object(files);
    json_add_text(file, "rfilename", line + (*line == '!'));
    cJSON *stored = cJSON_AddObjectToObject(file, "lfs");
    json_add_int(stored, "size", (int64_t)1 << strlen(line) % 44);
    if (*line != '!')
        json_add_text(stored, "sha256", HASH);
}

/* The address of a file's page names that file. */
static void check_address(const char *lead, const char *path, const char *trail)
{
    char *escaped = curl_easy_escape(NULL, path, 0);
    struct buf address = {0};
    buf_printf(&address, "https://hf.co/o/r%s%s%s", lead, escaped, trail);
    const char *quant = NULL;
    if (strcmp(source_split(address.data, &quant), "o/r") != 0 || !quant ||
        strcmp(quant, path) != 0)
        abort();
    buf_free(&address);
    curl_free(escaped);
}

/* It can be checked, and stays visible and beneath the models folder. */
static void check_file(const struct remote_file *file)
{
    const char *path = file->path;
    if (!file->sha256 || file->size_bytes <= 0 || file->stem_bytes < 0 ||
        (size_t)file->stem_bytes >= strlen(path) || strchr(path + file->stem_bytes, '/'))
        abort();
    for (const char *at = path; *at; at++)
        if ((at == path || at[-1] == '/') && (*at == '.' || *at == '/'))
            abort();
}

static void check_choice(const struct file_choice *choice)
{
    const struct remote_file *first = choice->chosen;
    if (first->part_count < 1 || first + first->part_count > choice->files + choice->file_count ||
        first->kind == REMOTE_PROJECTOR)
        abort();
    for (int i = 0; i < first->part_count; i++) {
        check_file(&first[i]);
        if (first[i].part != i + 1 || first[i].stem_bytes != first->stem_bytes ||
            strncmp(first[i].path, first->path, (size_t)first->stem_bytes) != 0)
            abort();
    }
    for (enum remote_kind kind = REMOTE_PROJECTOR; kind <= REMOTE_HEAD; kind++) {
        const struct remote_file *companion = choice_companion(choice, kind);
        if (!companion)
            continue;
        check_file(companion);
        if (companion == first || companion->kind != kind || companion->part_count != 1)
            abort();
    }
    check_address("/blob/main/", first->path, "");
    check_address("/resolve/main/", first->path, "?download=true");
    check_address("?show_file_info=", first->path, "&x=1#y");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    /* An open choice is listed there. */
    static bool is_quiet;
    if (!is_quiet)
        is_quiet = freopen("/dev/null", "w", stdout);
    char *text = strndup((const char *)data, size_bytes), *rest = text;
    /* A copy of its exact size, so that a step past it is noticed. */
    char *source = strdup(strsep(&rest, "\n"));
    cJSON *listing = cJSON_CreateObject();
    for (cJSON *files = cJSON_AddArrayToObject(listing, "siblings"); rest;)
        add_file(files, strsep(&rest, "\n"));
    const char *quant = NULL;
    const char *repository = source_split(source, &quant);
    if (!strstr(text, repository) || (quant && !*quant))
        abort();
    struct file_choice choice;
    struct fault fault;
    if (choice_make(&choice, listing, quant, &fault) == 0)
        check_choice(&choice);
    else if (fault.kind != FAULT_INVALID && fault.kind != FAULT_NOT_FOUND)
        abort();
    free(choice.files);
    cJSON_Delete(listing);
    free(source);
    free(text);
    return 0;
}
