/* The one scale that every client's and every template's words for reasoning effort map to. */
#ifndef SERVER_CHAT_TEMPLATE_EFFORT_H
#define SERVER_CHAT_TEMPLATE_EFFORT_H

/* A set of these is an `unsigned` with the bit 1 << effort for each. */
enum effort {
    EFFORT_NONE,
    EFFORT_MINIMAL,
    EFFORT_LOW,
    EFFORT_MEDIUM,
    EFFORT_HIGH,
    EFFORT_XHIGH,
    EFFORT_MAX,
    EFFORT_COUNT
};

const char *effort_name(enum effort effort);
/* In any letter case, synonyms included. EFFORT_COUNT for NULL or an unknown word. */
enum effort effort_parse(const char *word);
/* Of a set that is not empty. Of two that are as near, the higher. */
enum effort effort_nearest(enum effort wanted, unsigned efforts);

#endif
