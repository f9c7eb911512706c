/* API keys as people store them: one to a line, with blank lines and # comments. The daemon and
 * roomctl both read them here. No fault quotes a key. */
#ifndef BASE_API_KEYS_H
#define BASE_API_KEYS_H

#include "base/buf.h"
#include "base/fault.h"

enum {
    KEY_MAX_BYTES = 512
};

/* Padded with zeros, so that comparing takes the same time whatever the keys' lengths. */
struct key {
    char text[KEY_MAX_BYTES + 1];
};

/* Copies `text` without the spaces at its end. False if that is empty or too long. */
bool key_set(struct key *key, const char *text);

/* Fills `out` with one struct key or more. The caller frees it either way. */
int api_keys_read(const char *path, struct buf *out, struct fault *fault);
/* The same from a variable. One that is unset or empty gives no key. */
int api_keys_from_environment(const char *name, struct buf *out, struct fault *fault);

#endif
