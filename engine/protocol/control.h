/* The messages between the daemon and an engine process as a whole. */
#ifndef ENGINE_PROTOCOL_CONTROL_H
#define ENGINE_PROTOCOL_CONTROL_H

#include "engine/protocol/frame.h"

/* Where an engine process finds its sockets. */
enum {
    CONTROL_FD = 3,
    CONTROL_SUBMIT_FD = 4,
};

enum control_kind {
    /* From the engine, first, with its ROOMD_BUILD. Its number and layout never change. */
    CONTROL_HELLO,

    /* To the engine. One of the first four comes first, and says what the process is for. */
    CONTROL_OPEN,            /* options; context, or 0 to plan first */
    CONTROL_OPEN_VOCABULARY, /* options */
    CONTROL_TRY, /* options.backend and .pci; answered by DEVICE, then WORKING if it computes */
    CONTROL_GPU_MEMORY, /* likewise; answered by MEMORY, each time */
    CONTROL_LOAD,       /* context */
    CONTROL_SHED,
    CONTROL_STOP, /* stop_mode */

    /* From the engine. */
    CONTROL_READING, /* until PLAN, a crash is the model file's fault */
    CONTROL_PLAN,
    CONTROL_PROGRESS,
    CONTROL_READY,
    CONTROL_WORKING, /* the work has advanced, or there is none to do */
    CONTROL_BUSY,    /* it has not, but the process is computing: shaders, perhaps */
    CONTROL_SAVING,  /* after STOP: it needs the time for saving */
    CONTROL_FAILED,
    CONTROL_DEVICE,
    CONTROL_MEMORY,
    CONTROL_CUT_OFF, /* at any time, once: it can save no conversation any more */
    CONTROL_KIND_COUNT
};

struct control_message {
    enum control_kind kind;
    int32_t context;
    union {
        const char *version;
        struct engine_options options;
        struct engine_plan plan;
        enum engine_stop_mode stop_mode;
        float progress;
        struct engine_model model;
        struct fault failed;
        struct engine_device device;
        struct engine_memory memory;
    };
};

/* As their likes in frame.h. */
void control_put(struct buf *out, const struct control_message *message);
enum wire_status control_read(struct wire_reader *reader, int fd, struct control_message *out);

#endif
