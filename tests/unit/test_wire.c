/* The wire format and the job streams, over real sockets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/version.h"
#include "engine/builtin/stream.h"
#include "engine/protocol/control.h"

static const struct engine_prompt prompts[] = {
    {.text = "a\0b <s>",
     .text_bytes = 7,
     .literals = (struct text_span[]){{0, 1}, {4, 7}},
     .literal_count = 2},
    {.tokens = (int32_t[]){5, 6, 7}, .token_count = 3},
    {.text = "ab",
     .text_bytes = 2,
     .tokens = (int32_t[]){5, 6},
     .token_count = 2,
     .token_places = (uint32_t[]){0, 2},
     .frame = ENGINE_FRAME_NONE},
    {.text = "",
     .suffix = "}",
     .files = &(struct engine_source_file){"a.c", "int a;"},
     .file_count = 1},
};
static const struct engine_job job = {
    .prompts = prompts,
    .prompt_count = COUNT_OF(prompts),
    .choices = 3,
    .max_tokens = -1,
    .sampling = {.temperature = NAN, .top_p = 0.5},
    .has_seed = true,
    .seed = UINT64_MAX,
    .top_logprobs = 20,
    .stops = (const char *const[]){"END", ""},
    .stop_count = 2,
    .biases = (struct engine_bias[]){{9, -100}},
    .bias_count = 1,
    .grammar = "root ::= \"x\"",
};
static const struct engine_logprob logprob = {
    {"\xF0\x9F", 2, -0.5F, 7}, (struct engine_candidate[]){{"a", 1, -1, 8}, {"", 0, NAN, 9}}, 2};
static const struct engine_event events[] = {
    {.kind = ENGINE_EVENT_ACCEPTED, .prompt_tokens = 12},
    {.kind = ENGINE_EVENT_TEXT, .index = 2, .text = {"hi", 2, &logprob, 1, 7}},
    {.kind = ENGINE_EVENT_FINISH, .at_us = 15, .finish = {.reason = ENGINE_FINISH_STOP}},
    {.kind = ENGINE_EVENT_STARTED, .started = {9, 4, {ENGINE_KINSHIP_PARTS, 6, true}, 20}},
    {.kind = ENGINE_EVENT_PROGRESS, .progress = {ENGINE_ACTIVITY_ANSWERS, 5}},
    {.kind = ENGINE_EVENT_VECTOR, .vector = {(float[]){0.6F, 0.8F}, 2}},
    {.kind = ENGINE_EVENT_FAILED, .failed = {FAULT_TOO_LONG, "prompt", "too long"}},
    {.kind = ENGINE_EVENT_DONE},
};
static const struct control_message controls[] = {
    {.kind = CONTROL_HELLO, .version = ROOMD_BUILD},
    {.kind = CONTROL_OPEN,
     .context = 64,
     .options = {.files = {{{.path = "m.gguf"}, {ENGINE_FILE_ADAPTER, "a.gguf", 0.5}}, 2},
                 .pci = "",
                 .kv_type = "q8_0"}},
    {.kind = CONTROL_PLAN, .plan = {{{.context = 4096, .total = {1, 2}}}, 1}},
    {.kind = CONTROL_PROGRESS, .progress = 0.5F},
    {.kind = CONTROL_READY, .model = {.layers = 3, .context = 9}},
    {.kind = CONTROL_DEVICE, .device = {.backend = ENGINE_BACKEND_HIP, .pci = "0000:c5:00.0"}},
    {.kind = CONTROL_MEMORY, .memory = {-1, 7}},
};

/* Reads one message and writes it again. */
typedef enum wire_status echo_fn(struct wire_reader *reader, int fd, struct buf *out);

#define DEFINE_ECHO(name, type, read, put)                                                         \
    static enum wire_status name(struct wire_reader *reader, int fd, struct buf *out)              \
    {                                                                                              \
        struct type message;                                                                       \
        enum wire_status status = read(reader, fd, &message);                                      \
        if (status == WIRE_OK)                                                                     \
            put(out, &message);                                                                    \
        return status;                                                                             \
    }
DEFINE_ECHO(echo_job, engine_job, wire_read_job, wire_put_job)
DEFINE_ECHO(echo_event, engine_event, wire_read_event, wire_put_event)
DEFINE_ECHO(echo_control, control_message, control_read, control_put)

/* A socket that gives these bytes and then its end. */
static int socket_with(const void *data, size_t size_bytes)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(write(ends[0], data, size_bytes), size_bytes);
    close(ends[0]);
    return ends[1];
}

/* Whatever is accepted must come out byte for byte. */
static enum wire_status feed(echo_fn *echo, const void *data, size_t size_bytes)
{
    struct wire_reader reader = {0};
    struct buf again = {0};
    int fd = socket_with(data, size_bytes);
    enum wire_status status = echo(&reader, fd, &again);
    if (status == WIRE_OK) {
        assert_int_equal(again.size_bytes, size_bytes);
        assert_memory_equal(again.data, data, size_bytes);
    }
    close(fd);
    buf_free(&again);
    wire_reader_free(&reader);
    return status;
}

static void check_frame(echo_fn *echo, struct buf *frame)
{
    size_t whole_bytes = frame->size_bytes;
    assert_int_equal(feed(echo, frame->data, whole_bytes), WIRE_OK);
    for (size_t size_bytes = 0; size_bytes < whole_bytes; size_bytes++)
        assert_int_equal(feed(echo, frame->data, size_bytes), WIRE_CLOSED);
    buf_putc(frame, 0);
    for (uint32_t body_bytes = 0; body_bytes + 4 <= frame->size_bytes; body_bytes++) {
        memcpy(frame->data, &body_bytes, 4);
        assert_int_equal(feed(echo, frame->data, body_bytes + 4),
                         body_bytes + 4 == whole_bytes ? WIRE_OK : WIRE_MALFORMED);
    }
    buf_free(frame);
}

static void test_messages_survive_whole_and_fail_cut_or_padded(void **state)
{
    (void)state;
    struct buf frame = {0};
    wire_put_job(&frame, &job);
    check_frame(echo_job, &frame);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        wire_put_event(&frame, &events[i]);
        check_frame(echo_event, &frame);
    }
    for (size_t i = 0; i < COUNT_OF(controls); i++) {
        control_put(&frame, &controls[i]);
        check_frame(echo_control, &frame);
    }
}

static void test_values_out_of_range_are_malformed(void **state)
{
    (void)state;
    const struct engine_prompt past_its_text = {
        .text = "ab", .text_bytes = 2, .literals = &(struct text_span){1, 3}, .literal_count = 1};
    const struct engine_job bad[] = {
        {.task = ENGINE_TASK_COUNT},
        {.choices = ENGINE_CHOICES_MAX + 1},
        {.top_logprobs = ENGINE_TOP_LOGPROBS_MAX + 1},
        {.stops = (const char *const[ENGINE_STOPS_MAX + 1]){0}, .stop_count = ENGINE_STOPS_MAX + 1},
        {.prompts = &past_its_text, .prompt_count = 1},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct buf frame = {0};
        wire_put_job(&frame, &bad[i]);
        assert_int_equal(feed(echo_job, frame.data, frame.size_bytes), WIRE_MALFORMED);
        buf_free(&frame);
    }
    assert_int_equal(feed(echo_job, &(uint32_t){WIRE_FRAME_MAX_BYTES + 1}, 4), WIRE_MALFORMED);
}

static struct engine_stream *open_stream(int submit_fds[2], const struct engine_job *sent)
{
    struct fault fault;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, submit_fds), 0);
    struct engine_stream *stream = engine_stream_through(submit_fds[0], sent, &fault);
    assert_non_null(stream);
    close(submit_fds[0]);
    return stream;
}

static void test_a_large_job_goes_out_and_events_come_back(void **state)
{
    (void)state;
    struct engine_prompt large[] = {{.text = calloc(3 << 20, 1), .text_bytes = 3 << 20},
                                    prompts[1]};
    struct engine_job sent = job;
    sent.prompts = large;
    sent.prompt_count = COUNT_OF(large);
    int submit_fds[2];
    int fd = -1;
    struct engine_stream *stream = open_stream(submit_fds, &sent);
    free((void *)large[0].text);
    assert_int_equal(wire_receive_job_fd(submit_fds[1], &fd), WIRE_OK);

    struct wire_reader reader = {0};
    struct engine_job got;
    struct engine_event event;
    while (wire_read_job(&reader, fd, &got) == WIRE_WAIT)
        assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_WAIT);
    assert_int_equal(got.prompts[0].text_bytes, 3 << 20);
    assert_null(got.prompts[1].text);
    assert_int_equal(got.prompts[1].tokens[2], 7);
    assert_string_equal(got.stops[0], "END");
    assert_true(isnan(got.sampling.temperature) && got.seed == UINT64_MAX && !got.grammar_after);

    struct buf out = {0};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        wire_put_event(&out, &events[i]);
    buf_add(&out, "\1\0\0\0x", 5);
    assert_int_equal(wire_flush(&out, &(size_t){0}, fd), WIRE_OK);
    close(fd);
    for (size_t i = 0; i <= COUNT_OF(events); i++) {
        assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_EVENT);
        assert_int_equal(event.kind, i < COUNT_OF(events) ? events[i].kind : ENGINE_EVENT_FAILED);
    }
    assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_LOST);
    engine_stream_close(stream);
    wire_reader_free(&reader);
    buf_free(&out);
    close(submit_fds[1]);
}

static void test_a_job_still_in_the_door_is_lost_with_the_engine(void **state)
{
    (void)state;
    int submit_fds[2];
    struct engine_event event;
    struct engine_stream *stream = open_stream(submit_fds, &job);
    close(submit_fds[1]);
    assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_LOST);
    engine_stream_close(stream);
}

static void test_a_job_waits_at_a_full_door(void **state)
{
    (void)state;
    int submit_fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, submit_fds), 0);
    while (wire_send_job_fd(submit_fds[0], STDERR_FILENO) == WIRE_OK)
        continue;
    struct fault fault;
    struct engine_event event;
    struct pollfd wanted;
    struct engine_stream *stream = engine_stream_through(submit_fds[0], &job, &fault);
    close(submit_fds[0]);
    assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_WAIT);
    engine_stream_pollfd(stream, &wanted);
    assert_int_equal(poll(&wanted, 1, 0), 0);

    int fd = -1;
    while (wire_receive_job_fd(submit_fds[1], &fd) == WIRE_OK)
        close(fd);
    assert_int_equal(poll(&wanted, 1, 0), 1);
    assert_int_equal(engine_stream_next(stream, &event), ENGINE_STREAM_WAIT);
    assert_int_equal(wire_receive_job_fd(submit_fds[1], &fd), WIRE_OK);
    engine_stream_close(stream);
    close(fd);
    close(submit_fds[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_survive_whole_and_fail_cut_or_padded),
        cmocka_unit_test(test_values_out_of_range_are_malformed),
        cmocka_unit_test(test_a_large_job_goes_out_and_events_come_back),
        cmocka_unit_test(test_a_job_still_in_the_door_is_lost_with_the_engine),
        cmocka_unit_test(test_a_job_waits_at_a_full_door),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
