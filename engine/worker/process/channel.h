/* The engine's end of the control socket. The process ends when the daemon hangs up. */
#ifndef ENGINE_WORKER_PROCESS_CHANNEL_H
#define ENGINE_WORKER_PROCESS_CHANNEL_H

#include "engine/protocol/control.h"

/* Any thread. */
void channel_send(const struct control_message *message);
/* A message that is only its kind. */
void channel_signal(enum control_kind kind);
/* Tells the daemon why, and ends the process. */
_Noreturn void channel_fail(const struct fault *fault);

/* One thread at a time. False once `deadline_ms` has passed. *out is valid until the next call. */
bool channel_receive(int64_t deadline_ms, struct control_message *out);
/* Keeps the last message received valid for good. */
void channel_keep(void);

#endif
