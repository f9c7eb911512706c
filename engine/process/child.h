/* One roomd-engine process, as the thread that started it sees it: messages, output and exit. */
#ifndef ENGINE_PROCESS_CHILD_H
#define ENGINE_PROCESS_CHILD_H

#include "engine/process/log_clues.h"
#include "engine/process/output_lines.h"
#include "engine/protocol/control.h"

struct child {
    const char *name; /* for the log */
    pid_t pid;
    int control_fd, output_fd;
    struct wire_reader reader;
    struct buf outbox;
    size_t sent_bytes;
    bool greeted;

    struct output_lines output;
    struct log_clues clues;
    int64_t last_clue_ms;

    int64_t ending_since_ms; /* when it hung up or was killed, or 0 */
    bool exited;
    int wait_status;
    int64_t peak_rss_bytes; /* once exited; 0 if unknown */
};

/* The child must not move afterwards. `submit_fd` may be -1. After a failure there is nothing to
 * close. */
int child_start(struct child *child, const char *name, const char *const *environment,
                int submit_fd, struct fault *fault);
/* Never blocks: child_wait sends what is left. */
void child_send(struct child *child, const struct control_message *message);

enum child_news {
    CHILD_MESSAGE, /* valid until the next call */
    CHILD_WOKEN,   /* `wake_fd` is readable */
    CHILD_LATE,    /* the deadline has passed */
    CHILD_FAILED,  /* out->failed says why; it has been killed, and sends nothing more */
    CHILD_EXITED,
};

/* `wake_fd` may be -1. */
enum child_news child_wait(struct child *child, int wake_fd, int64_t deadline_ms,
                           struct control_message *out);

/* Sends SIGKILL to its process group, and ignores its messages from then on. */
void child_kill(struct child *child);
/* Kills it and waits for that, until `deadline_ms`. True once it is gone. */
bool child_end(struct child *child, int64_t deadline_ms);
/* Words an exit that the child did not announce. Only an error can explain one, so this takes its
 * last warning out of the clues. */
void child_describe_exit(struct child *child, struct fault *out);
void child_close(struct child *child);

#endif
