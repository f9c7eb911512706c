/* An engine that opens only a model's vocabulary, to tokenize. It starts no backend. */
#include <malloc.h>

#include "engine/protocol/vocabulary.h"
#include "engine/worker/control_thread.h"
#include "engine/worker/jobs/reader.h"
#include "engine/worker/llama/load.h"
#include "engine/worker/process/channel.h"
#include "engine/worker/roles.h"

_Static_assert(JOB_READER_PLANNED_BYTES + EVENT_WRITER_PLANNED_BYTES + 32 * MIB <=
                   VOCABULARY_BASE_BYTES,
               "its need covers the queues, and the process itself");

int role_vocabulary(const struct engine_options *options, struct fault *fault)
{
    struct serve_setup setup = {
        .options = options, .submit_fd = CONTROL_SUBMIT_FD, .note_work = control_thread_note_work};
    if (control_thread_start(fault) < 0)
        return -1;
    struct llama_model *model = load_vocabulary(options, fault);
    if (!model)
        return -1;
    malloc_trim(0); /* the parsed header */
    struct serve *serve = serve_create_for_vocabulary(model, &setup, fault);
    if (!serve)
        return -1;
    control_thread_serve(serve, false);
    channel_send(
        &(struct control_message){.kind = CONTROL_READY, .model.task = ENGINE_TASK_COUNT_TOKENS});
    return serve_run(serve, fault);
}
