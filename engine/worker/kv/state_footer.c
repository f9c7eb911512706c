#include "engine/worker/kv/state_footer.h"

#include <string.h>
#include <xxhash.h>

#include "base/util.h"
#include "engine/worker/text/token_run.h"

enum {
    VERSION = 2
};

static const char MAGIC[12] = "roomd state";

int64_t state_footer_offset(const struct state_file_footer *footer, size_t section)
{
    int64_t offset = 0;
    for (size_t i = 0; i < section; i++)
        offset += footer->section_bytes[i];
    return offset;
}

static uint64_t hash_of(const struct state_file_footer *footer)
{
    return XXH3_64bits(footer, offsetof(struct state_file_footer, footer_hash));
}

void state_footer_seal(struct state_file_footer *footer)
{
    footer->footer_hash = hash_of(footer);
    memcpy(footer->magic, MAGIC, sizeof footer->magic);
    footer->version = VERSION;
}

static bool fills(const struct state_file_footer *footer, int64_t body_bytes)
{
    for (size_t i = 0; i < STATE_FILE_SECTION_COUNT; i++) {
        if (footer->section_bytes[i] < 0 || footer->section_bytes[i] > body_bytes)
            return false;
        body_bytes -= footer->section_bytes[i];
    }
    return body_bytes == 0;
}

static bool has_sound_run(const struct state_file_footer *footer)
{
    int64_t count = footer->token_count;
    return footer->section_bytes[STATE_FILE_TOKENS] == count * (int64_t)sizeof(llama_token) &&
           footer->section_bytes[STATE_FILE_SPANS] <=
               MIN(count, TOKEN_RUN_SPANS_MAX) * (int64_t)sizeof(struct media_span);
}

bool state_footer_is_sound(const struct state_file_footer *footer, uint64_t key, int64_t body_bytes)
{
    return !memcmp(footer->magic, MAGIC, sizeof footer->magic) && footer->version == VERSION &&
           footer->footer_hash == hash_of(footer) && footer->key == key &&
           fills(footer, body_bytes) && has_sound_run(footer);
}
