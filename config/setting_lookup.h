/* The table of settings. A new setting is one row in table.c and one field in config.h. Then run
 * `make settings`, which writes the row into config/roomd.conf and docs/configuration.md. Never
 * edit those rows by hand; after a merge conflict in them, take either side and run it again. */
#ifndef CONFIG_SETTING_LOOKUP_H
#define CONFIG_SETTING_LOOKUP_H

#include <stdbool.h>
#include <stddef.h>

#include "base/buf.h"
#include "base/fault.h"

enum setting_type {
    SETTING_BOOL,     /* bool */
    SETTING_INT,      /* int32_t */
    SETTING_REAL,     /* double */
    SETTING_WHOLE,    /* double, without a fraction */
    SETTING_SIZE,     /* int64_t bytes */
    SETTING_DURATION, /* int64_t milliseconds */
    SETTING_CHOICE,   /* this and the rest: char *, or struct text_list for a list */
    SETTING_TEXT,
    SETTING_PATH,
};

enum setting_scope {
    SCOPE_DAEMON,    /* [roomd] or a flag; a field of struct config */
    SCOPE_MODEL,     /* anywhere; a field of struct model_settings */
    SCOPE_ONE_MODEL, /* only [model NAME] */
};

enum setting_list {
    LIST_NONE,
    LIST_COMMAS,    /* repeated or comma-separated; replaces the list of a weaker source */
    LIST_LINES,     /* as above, but a comma is part of the value */
    LIST_VARIABLES, /* repeated NAME=value; replaces only the same NAME */
    LIST_WORDS,     /* a command line; a repeat goes on with it */
};

/* Checks a text and appends its one canonical spelling to `out`. */
typedef int setting_check(const char *text, struct buf *out, struct fault *fault);

struct setting {
    const char *key;
    enum setting_scope scope;
    size_t offset;
    enum setting_type type;
    const char *initial; /* the default, as a user would write it */
    const char *help;
    double min, max;  /* in the field's unit. A size or a duration has only a min */
    const char *word; /* accepted in place of a number; stores `word_value` */
    double word_value;
    const char *other_word; /* likewise, where there is a `word` */
    double other_word_value;
    const char *choices; /* "a, b, c" */
    enum setting_list list;
    setting_check *check;
    bool may_be_gguf;    /* a text that is a path if it ends in .gguf */
    bool is_prompt_text; /* may well start with '#', which must not pass for a comment */
    bool needs_restart;  /* a reload leaves it as it is */
};

extern const struct setting settings_table[];
extern const size_t settings_count;

/* Whether `name` is `key`, whatever its letter case and with '-' or ' ' for '_'. */
bool setting_key_matches(const char *key, const char *name);

/* NULL, with a fault that suggests the nearest key, if there is none. */
const struct setting *setting_find(const char *name, bool as_flag, struct fault *fault);

/* If `name`, with its dashes, is one of llama-server's flags, fills the fault with what stands for
 * it in roomd. */
bool setting_explain_llama_flag(const char *name, struct fault *fault);

struct flag_text {
    char text[48];
};

/* "--memory-limit" */
struct flag_text setting_flag(const char *key);

#endif
