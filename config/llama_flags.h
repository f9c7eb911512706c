/* llama-server's flags, and what stands for each in roomd. `roomctl import` translates by this
 * table, and roomd explains by it a flag that it does not have. */
#ifndef CONFIG_LLAMA_FLAGS_H
#define CONFIG_LLAMA_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

struct llama_flag {
    const char *names;  /* separated by spaces, old and new */
    const char *key;    /* roomd's setting, or NULL */
    const char *value;  /* that a flag without a value gives the setting, or NULL */
    const char *remark; /* where there is no key: what roomd does instead */
    bool needless;      /* nothing is lost without it */
};

extern const struct llama_flag llama_flags[];
extern const size_t llama_flag_count;

/* `name` has its dashes. As in llama-server, '_' may stand for '-'. NULL if it is not known. */
const struct llama_flag *llama_flag_find(const char *name);

#endif
