#include "server/chat/template/effort.h"

#include <stdlib.h>
#include <strings.h>

#include "base/util.h"

static const char *const words[EFFORT_COUNT][4] = {
    [EFFORT_NONE] = {"none", "off", "disabled", "no_think"},
    [EFFORT_MINIMAL] = {"minimal", "min"},
    [EFFORT_LOW] = {"low"},
    [EFFORT_MEDIUM] = {"medium"},
    [EFFORT_HIGH] = {"high"},
    [EFFORT_XHIGH] = {"xhigh", "x-high", "extra_high"},
    [EFFORT_MAX] = {"max", "maximum", "ultra"},
};

const char *effort_name(enum effort effort)
{
    return words[effort][0];
}

enum effort effort_parse(const char *word)
{
    for (enum effort effort = 0; word && effort < EFFORT_COUNT; effort++)
        for (size_t i = 0; i < COUNT_OF(words[effort]) && words[effort][i]; i++)
            if (strcasecmp(word, words[effort][i]) == 0)
                return effort;
    return EFFORT_COUNT;
}

enum effort effort_nearest(enum effort wanted, unsigned efforts)
{
    enum effort nearest = wanted;
    int least = EFFORT_COUNT;
    for (enum effort effort = 0; effort < EFFORT_COUNT; effort++) {
        int distance = abs((int)effort - (int)wanted);
        if ((efforts & 1U << effort) && distance <= least) {
            nearest = effort;
            least = distance;
        }
    }
    return nearest;
}
