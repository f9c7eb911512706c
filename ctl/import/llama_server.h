/* From llama-server's flags to settings. */
#ifndef CTL_IMPORT_LLAMA_SERVER_H
#define CTL_IMPORT_LLAMA_SERVER_H

#include "base/json.h"
#include "ctl/import/command_line.h"

/* Fills a model's section from a command for which command_line_find_flags is not 0, and from an
 * array of NAME=value, which may be NULL. A proxy stood before this server, so the flags about its
 * address and its log are not needed. */
void llama_server_translate(struct conf_section *model, const struct command_line *line,
                            const cJSON *environment);

/* Fills the draft from the command line of one llama-server, with or without the program. */
int llama_server_import(struct conf_draft *draft, const struct command_line *line,
                        struct fault *fault);

#endif
