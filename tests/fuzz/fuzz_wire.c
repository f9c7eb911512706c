/* Any bytes, as a frame of each kind: no crash, and what is accepted can be written again. */
#include <stdlib.h>

#include "engine/protocol/control.h"

static struct wire_reader reader_with(const uint8_t *data, size_t size_bytes)
{
    struct wire_reader reader = {0};
    buf_add(&reader.input, &(uint32_t){(uint32_t)size_bytes}, sizeof(uint32_t));
    buf_add(&reader.input, data, size_bytes);
    return reader;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct wire_reader reader = reader_with(data, size_bytes);
    struct buf again = {0};
    struct engine_job job;
    struct engine_event event;
    struct control_message control;
    if (wire_read_job(&reader, -1, &job) == WIRE_OK) {
        wire_put_job(&again, &job);
        if (again.size_bytes > reader.input.size_bytes)
            abort();
    }
    reader.taken_bytes = 0;
    if (wire_read_event(&reader, -1, &event) == WIRE_OK)
        wire_put_event(&again, &event);
    reader.taken_bytes = 0;
    if (control_read(&reader, -1, &control) == WIRE_OK)
        control_put(&again, &control);
    buf_free(&again);
    wire_reader_free(&reader);
    return 0;
}
