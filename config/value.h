/* From a setting's text to its field. */
#ifndef CONFIG_VALUE_H
#define CONFIG_VALUE_H

#include "base/arena.h"
#include "config/setting_lookup.h"

/* Checks `text` and stores it in `owner`, the struct of the setting's scope. A list grows, into a
 * new array. A relative path starts from `folder`, or from the working directory if that is NULL.
 */
int value_store(const struct setting *setting, void *owner, const char *text, const char *folder,
                struct arena *arena, struct fault *fault);

/* These two are for a whole number, a text or a list of texts. */
bool value_is_same(const struct setting *setting, const void *owner, const void *other);
int value_take_from(const struct setting *setting, void *owner, const void *from,
                    struct arena *arena, struct fault *fault);

/* Empties the setting's field if it is a list. */
void value_clear_list(const struct setting *setting, void *owner);

/* Appends the absolute form of a path that may start with "~/". `folder` is as above. */
int value_resolve_path(const char *text, const char *folder, struct buf *out, struct fault *fault);

/* Cuts `characters` from both ends, in place. */
char *value_trim(char *text, const char *characters);

#endif
