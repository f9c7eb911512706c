#include "engine/worker/text/line_limit.h"

#include "base/clock.h"

enum line_verdict line_limit_take(struct line_limit *limit, char byte)
{
    if (limit->in_indent && limit->indent < limit->least_indent) {
        if (byte != ' ' && byte != '\t')
            return LINE_ENDS_BEFORE;
        limit->indent++;
    }
    if (byte != '\n')
        return LINE_GOES_ON;
    limit->in_indent = true;
    limit->indent = 0;
    return limit->deadline_ms && clock_now_ms() >= limit->deadline_ms ? LINE_ENDS_AFTER
                                                                      : LINE_GOES_ON;
}
