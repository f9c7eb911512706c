#include "server/inference/attachments.h"

#include <gnutls/crypto.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    NUMBER_DIGITS = 4,
    MARK_BYTES = sizeof((struct attachments *)0)->stem - 1 + NUMBER_DIGITS,
    REASON_BYTES = 128,
};

struct attachment {
    bool is_media; /* and not a document or a video */
    struct engine_media media;
    const char *base64; /* NULL if the part only says where its data is */
    size_t gap_bytes;
    char mark[MARK_BYTES + 1];
    char reason[REASON_BYTES]; /* why it is left out, or "" */
};

bool attachments_has_type(const char *type)
{
    static const char *const WORDS[] = {"image", "audio", "video", "file", "document"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (strstr(type, WORDS[i]))
            return true;
    return false;
}

/* Every API has a list of messages with roles, and only Responses has results without one. */
static bool is_in_newest_user_message(const struct fields *part)
{
    if (cJSON_IsString(part->object) && !part->parent->parent) /* beside a lone prompt */
        return true;
    const cJSON *message = part->parent->object;
    if (strcmp(json_get_text(message, "role"), "user") != 0)
        return false;
    for (message = message->next; message; message = message->next) {
        const char *role = json_get_text(message, "role");
        if (!strcmp(role, "user") || !strcmp(role, "tool") || json_get(message, "output"))
            return false;
    }
    return true;
}

/* The data itself tells its format, and the projector decides how closely to look. */
static void pass_over_hints(const struct fields *owner)
{
    static const char *const FORMATS[] = {"format", "media_type", "mime_type", "mimeType"};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        field_item(owner, FORMATS[i]);
    if (strcmp(json_get_text(owner->object, "detail"), "auto") == 0)
        field_item(owner, "detail");
}

static const char *inline_data(const struct fields *part)
{
    static const char *const HOLDERS[] = {"image_url", "audio_url", "input_audio", "source"};
    const cJSON *holder = NULL;
    for (size_t i = 0; !holder && i < COUNT_OF(HOLDERS); i++)
        holder = field_item(part, HOLDERS[i]);
    struct fields inner = {.object = holder ? holder : part->object};
    pass_over_hints(part);
    pass_over_hints(&inner);
    const char *data = cJSON_GetStringValue(
        cJSON_IsString(part->object) ? part->object : field_item(&inner, "data"));
    field_item(&inner, "url");
    const char *url = cJSON_IsString(holder) ? holder->valuestring : json_get_text(holder, "url");
    if (data && strncasecmp(data, "data:", 5) != 0)
        return data;
    url = data ? data : url;
    const char *comma = strncasecmp(url, "data:", 5) == 0 ? strchr(url, ',') : NULL;
    return comma ? comma + 1 : NULL;
}

/* The part's name, as a refusal gives it. */
static const char *param_of(struct attachments *attachments, const struct fields *part)
{
    struct fault named = {0};
    struct fields copy = *part;
    copy.fault = &named;
    fields_refuse(&copy, NULL, "is an attachment");
    return arena_text(&attachments->arena, named.param);
}

const char *attachments_add(struct attachments *attachments, const struct fields *part,
                            size_t gap_bytes)
{
    if (attachments->count == ENGINE_MEDIA_MAX) {
        fields_refuse(part, NULL, "passes the limit of %d images and files in one request",
                      ENGINE_MEDIA_MAX);
        return "";
    }
    if (!attachments->items) {
        attachments->items = (struct attachment **)arena_take(
            &attachments->arena, ENGINE_MEDIA_MAX * sizeof(struct attachment *));
        text_random_hex(stpcpy(attachments->stem, "mark"), sizeof attachments->stem - 4);
    }
    struct attachment *item = arena_take(&attachments->arena, sizeof *item);
    const char *param = param_of(attachments, part);
    if (!attachments->items || !item || !param) {
        fields_no_memory(part);
        return "";
    }
    const char *type = cJSON_IsString(part->object) ? "image" : json_get_text(part->object, "type");
    *item = (struct attachment){
        .is_media = strstr(type, "image") || strstr(type, "audio"),
        .media = {.kind = strstr(type, "audio") ? MEDIA_AUDIO : MEDIA_IMAGE,
                  .param = param,
                  .settled = !is_in_newest_user_message(part)},
        .base64 = inline_data(part),
        .gap_bytes = gap_bytes,
    };
    (void)snprintf(item->mark, sizeof item->mark, "%s%0*u", attachments->stem, NUMBER_DIGITS,
                   (unsigned)attachments->count % ENGINE_MEDIA_MAX);
    attachments->items[attachments->count++] = item;
    return item->mark;
}

/* The next mark in `text`, or NULL. */
static const char *find_mark(const struct attachments *attachments, const char *text,
                             struct attachment **out)
{
    for (; (text = strstr(text, attachments->stem)); text++) {
        char digits[NUMBER_DIGITS + 1];
        COPY_TEXT(digits, text + MARK_BYTES - NUMBER_DIGITS);
        size_t index = strtoul(digits, NULL, 10);
        if (index < attachments->count && text_starts_with(text, attachments->items[index]->mark)) {
            *out = attachments->items[index];
            return text;
        }
    }
    return NULL;
}

static int refuse_kind(struct attachment *item, const char *model, unsigned modalities,
                       struct fault *fault)
{
    const char *param = item->media.param;
    const char *plural = item->media.kind == MEDIA_IMAGE ? "images" : "audio";
    if (modalities == MODALITY_TEXT)
        COPY_TEXT(item->reason, "this model reads only text");
    else
        COPY_TEXT(item->reason, "this model cannot read it");
    if (!item->is_media)
        return fault_invalid(fault, param,
                             "'%s' is a file or a video, which roomd does not read: send its "
                             "text, or pictures of it",
                             param);
    return fault_invalid(fault, param,
                         "'%s' cannot be read: '%s' takes no %s. If the model has a projector for "
                         "that, put the mmproj file beside it, or name it in the `mmproj` setting",
                         param, model, plural);
}

static int refuse_data(struct attachment *item, const char *advice, struct fault *fault)
{
    return fault_invalid(fault, item->media.param, "'%s' cannot be read: %s%s", item->media.param,
                         item->reason, advice);
}

/* Sets its reason with every FAULT_INVALID. */
static int decode(struct attachments *attachments, struct attachment *item, const char *model,
                  unsigned modalities, struct fault *fault)
{
    struct engine_media *media = &item->media;
    if (!item->is_media ||
        !(modalities & (media->kind == MEDIA_IMAGE ? MODALITY_IMAGE : MODALITY_AUDIO)))
        return refuse_kind(item, model, modalities, fault);
    if (!item->base64) {
        COPY_TEXT(item->reason, "it is a URL or a file's id, and the server fetches nothing");
        return refuse_data(item, ". Send the data itself, as in data:image/png;base64,...", fault);
    }
    size_t room_bytes = strlen(item->base64) / 4 * 3 + 3;
    unsigned char *data = arena_take(&attachments->arena, room_bytes);
    if (!data)
        return fault_no_memory(fault);
    int size_bytes = b64_pton(item->base64, data, room_bytes);
    if (size_bytes < 0) {
        COPY_TEXT(item->reason, "its data is not valid base64");
        return refuse_data(item, "", fault);
    }
    media->data = (const char *)data;
    media->size_bytes = (size_t)size_bytes;
    if (!media_format(media->kind, media->data, media->size_bytes)) {
        (void)snprintf(item->reason, sizeof item->reason, "its format is not %s",
                       media_formats_text(media->kind));
        return refuse_data(item, "", fault);
    }
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, data, media->size_bytes, media->hash) < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot compute a SHA-256");
    return 0;
}

/* A note stays a paragraph of its own. Media touch their text, as models were trained. */
static void rewrite(const struct attachments *attachments, const char *text, struct buf *out)
{
    struct attachment *item = NULL;
    for (const char *mark; (mark = find_mark(attachments, text, &item));) {
        size_t gap_bytes = *item->reason ? 0 : item->gap_bytes;
        const char *end = mark;
        while (end > text && (size_t)(mark - end) < gap_bytes && end[-1] == '\n')
            end--;
        buf_add(out, text, (size_t)(end - text));
        if (*item->reason)
            buf_printf(out, MEDIA_NOTE_FORMAT,
                       item->is_media ? media_noun(item->media.kind) : "Attachment", item->reason);
        else
            buf_puts(out, item->mark);
        text = mark + MARK_BYTES;
        text += MIN(strspn(text, "\n"), gap_bytes);
    }
    buf_puts(out, text);
}

int attachments_settle(struct attachments *attachments, cJSON *messages, const char *model,
                       unsigned modalities, struct fault *fault)
{
    if (!attachments->count)
        return 0;
    for (size_t i = 0; i < attachments->count; i++) {
        struct attachment *item = attachments->items[i];
        struct fault flaw;
        if (decode(attachments, item, model, modalities, &flaw) < 0 &&
            (flaw.kind != FAULT_INVALID || !item->media.settled)) {
            *fault = flaw;
            return -1;
        }
    }
    cJSON *message = NULL;
    cJSON_ArrayForEach (message, messages) {
        const char *text = json_get_text(message, "content");
        if (!strstr(text, attachments->stem))
            continue;
        struct buf settled = {0};
        rewrite(attachments, text, &settled);
        cJSON_DeleteItemFromObjectCaseSensitive(message, "content");
        json_add_text(message, "content", buf_text(&settled));
        bool failed = settled.failed;
        buf_free(&settled);
        if (json_take_failure() || failed)
            return fault_no_memory(fault);
    }
    return 0;
}

int attachments_place(struct attachments *attachments, struct engine_prompt *prompt,
                      struct fault *fault)
{
    if (!attachments->count)
        return 0;
    struct attachment *item = NULL;
    size_t count = 0;
    for (const char *at = prompt->text; (at = find_mark(attachments, at, &item)); at += MARK_BYTES)
        count++;
    if (count > ENGINE_MEDIA_MAX)
        return fault_invalid(fault, "messages", "the chat template writes more than %d images",
                             ENGINE_MEDIA_MAX);
    struct engine_media *media = arena_take(&attachments->arena, (count + 1) * sizeof *media);
    if (!media)
        return fault_no_memory(fault);
    prompt->media = media;
    prompt->media_count = count;
    for (const char *at = prompt->text; (at = find_mark(attachments, at, &item));
         at += MARK_BYTES) {
        uint32_t start_bytes = (uint32_t)(at - prompt->text);
        *media = item->media;
        media++->mark = (struct text_span){start_bytes, start_bytes + MARK_BYTES};
    }
    return 0;
}

void attachments_free(struct attachments *attachments)
{
    arena_free(&attachments->arena);
}
