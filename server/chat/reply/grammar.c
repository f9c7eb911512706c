#include "server/chat/reply/rules.h"

int rules_build_grammar(struct reply_rules *rules, struct fault *fault)
{
    const struct conversation *conversation = rules->conversation;
    if (conversation->format != ANSWER_TEXT ||
        (rules->calls && conversation->tool_choice != TOOL_CHOICE_AUTO))
        return fault_invalid(fault, "response_format", "constrained answers are not supported");
    return 0;
}
