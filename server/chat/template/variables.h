/* Everything that a template is given. */
#ifndef SERVER_CHAT_TEMPLATE_VARIABLES_H
#define SERVER_CHAT_TEMPLATE_VARIABLES_H

#include "server/chat/template/prompt.h"
#include "server/chat/template/quirks.h"

/* `cue` is add_generation_prompt. The result borrows from the arguments; NULL if memory runs out.
 */
cJSON *variables_build(const struct prompt_template *template,
                       const struct conversation *conversation, unsigned quirks, bool cue);

#endif
