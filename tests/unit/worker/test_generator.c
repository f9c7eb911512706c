/* The generator's steps on prompts with pictures, as a source of drafts sees them. This program's
 * list of sources takes the place of the archive's. */
#include "tests/unit/worker/tiny_model.h"

#include <sys/socket.h>

#include "engine/worker/draft/ngram.h"
#include "engine/worker/generate/generator.h"
#include "engine/worker/sample/defaults.h"

enum {
    ANSWER_TOKENS = 12,
    REQUESTS_MAX = 4,
    WRONG_EVERY = 5,
};

/* By order of arrival. */
static struct request {
    struct tiny_prompt prompt; /* its tokens go on with the right answer */
    int32_t cached, observed;  /* the first cell that was observed, and the next that must be */
    int32_t answered, steps_in_pictures;
    int fd;
} requests[REQUESTS_MAX];

static struct {
    struct vocab vocab;
    struct job_rules rules;
    struct serve_setup setup;
    struct event_writer *writer;
    struct generator *generator;
    struct job_list arrived;
    atomic_bool stopping;
    _Atomic int64_t queued_bytes;
    int request_count, slot_count;
    int most_proposed_at_once, right_drafts, wrong_drafts;
} rig;

static struct request *request_of(const struct draft_part *part)
{
    return &requests[part->sequence.id / ENGINE_CHOICES_MAX];
}

static bool applies(const struct serve_setup *setup)
{
    return setup != NULL;
}

static void *create(const struct draft_target *target, struct fault *fault)
{
    (void)fault;
    rig.slot_count = target->cache->slot_count;
    return &rig;
}

static void destroy(void *source)
{
    (void)source;
}

static void observe_part(const struct draft_part *part)
{
    struct request *request = request_of(part);
    const struct token_run *run = part->sequence.run;
    if (!request->observed)
        request->observed = request->cached = part->first;
    assert_int_equal(part->first, request->observed);
    int32_t end = request->observed += part->kept;
    request->steps_in_pictures += token_run_edge(run, end) != end;
    request->answered = run->count - part->sequence.prompt_count;
    assert_memory_equal(run->tokens, request->prompt.tokens,
                        (size_t)run->count * sizeof *run->tokens);
    if (part->kept && request->answered && end == run->count - 1)
        assert_true(
            tiny_agree(llama_get_logits_ith(tiny.context, part->batch_index + part->kept - 1),
                       tiny_logits(run, end, PICTURE_COLUMNS)));
}

static void observe(void *source, const struct draft_part *parts)
{
    (void)source;
    for (int slot = 0; slot < rig.slot_count; slot++)
        if (parts[slot].sequence.run)
            observe_part(&parts[slot]);
}

static void offer(void *source, const struct draft_part *parts)
{
    (void)source, (void)parts;
}

static double chance(const void *source, int32_t slot, int32_t depth)
{
    (void)source, (void)slot, (void)depth;
    return 0.99;
}

static void propose(void *source, struct draft_part *parts)
{
    (void)source;
    int proposed = 0;
    for (const struct draft_part *part = parts; part < parts + rig.slot_count; part++) {
        const struct token_run *run = part->sequence.run;
        for (int32_t i = 0; run && i < part->drafts; i++) {
            int32_t at = run->count + i;
            bool wrong = (at - part->sequence.prompt_count) % WRONG_EVERY == WRONG_EVERY - 1;
            run->tokens[at] = request_of(part)->prompt.tokens[at] ^ wrong;
        }
        proposed += run != NULL;
    }
    rig.most_proposed_at_once = MAX(rig.most_proposed_at_once, proposed);
}

static void note_outcome(void *source, int32_t slot, int32_t drafts, int32_t right)
{
    (void)source, (void)slot;
    rig.right_drafts += right;
    rig.wrong_drafts += drafts - right;
}

static const struct draft_source_ops knowing_ops = {
    .applies = applies,
    .create = create,
    .destroy = destroy,
    .observe = observe,
    .offer = offer,
    .chance = chance,
    .propose = propose,
    .accept = note_outcome,
};

const struct draft_source_ops *const draft_sources[DRAFT_SOURCES_MAX] = {&draft_ngram_ops,
                                                                         &knowing_ops};

static void open_rig(const char *kind, bool split)
{
    tiny_open(kind, split);
    memset(&rig, 0, sizeof rig);
    memset(requests, 0, sizeof requests);
    TAILQ_INIT(&rig.arrived);
    struct fault fault;
    assert_int_equal(vocab_init(&rig.vocab, llama_model_get_vocab(tiny.model), &fault), 0);
    rig.rules = (struct job_rules){.model = tiny.model,
                                   .vocab = &rig.vocab,
                                   .target = {"tiny", ENGINE_TASK_GENERATE, TINY_VOCABULARY},
                                   .sequence_tokens = TINY_CONTEXT,
                                   .sampling = sampling_defaults(tiny.model)};
    rig.setup = (struct serve_setup){
        .context = tiny.context, .options = &tiny.options, .sequence_tokens = TINY_CONTEXT};
    rig.writer = event_writer_create(&fault);
    rig.generator = generator_create(&rig.setup, &rig.rules, &fault);
    assert_true(rig.writer && rig.generator);
}

static void close_rig(void)
{
    generator_free(rig.generator);
    event_writer_free(rig.writer);
    for (int i = 0; i < rig.request_count; i++)
        close(requests[i].fd);
    vocab_free(&rig.vocab);
    tiny_close();
}

static void write_answer(struct token_run *run)
{
    for (int32_t at = run->count; at < run->count + ANSWER_TOKENS; at++) {
        const float *logits = tiny_logits(run, at, PICTURE_COLUMNS);
        run->tokens[at] = 0;
        for (llama_token token = 1; token < TINY_VOCABULARY; token++)
            if (logits[token] > logits[run->tokens[at]])
                run->tokens[at] = token;
    }
}

static const struct request *submit(const char *layout)
{
    struct request *request = &requests[rig.request_count++];
    tiny_spell(&request->prompt, layout);
    write_answer(&request->prompt.run);
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    request->fd = fds[0];
    struct job *job = malloc(sizeof *job);
    assert_non_null(job);
    *job = (struct job){.outbox = outbox_open(rig.writer, fds[1]),
                        .stopping = &rig.stopping,
                        .queued_bytes = &rig.queued_bytes};
    struct engine_job asked = {.prompts = &(struct engine_prompt){.text = "x", .text_bytes = 1},
                               .prompt_count = 1,
                               .max_tokens = ANSWER_TOKENS,
                               .sampling = sampling_unset(),
                               .top_logprobs = -1};
    asked.sampling.temperature = 0;
    /* Too small to change a logit, but the history is read. */
    asked.sampling.presence_penalty = 1e-30;
    struct fault fault;
    assert_int_equal(job_prepare(job, &asked, &rig.rules, &fault), 0);
    job->prompts[0].run = request->prompt.run;
    TAILQ_INSERT_TAIL(&rig.arrived, job, link);
    return request;
}

static void run_all(void)
{
    struct fault fault = {0};
    for (enum step_result result;
         (result = generator_step(rig.generator, &rig.arrived, &fault)) != STEP_IDLE;)
        if (result != STEP_WORKED)
            fail_msg("%s", fault.message);
    for (int i = 0; i < rig.request_count; i++)
        assert_int_equal(requests[i].answered, ANSWER_TOKENS);
}

static void answer_about_pictures(const char *kind, bool split)
{
    open_rig(kind, split);
    const struct request *first = submit("abcd0efg");
    run_all();
    assert_true(first->steps_in_pictures > 0);
    assert_true(rig.right_drafts > 0 && rig.wrong_drafts > 0);

    const struct request *other = submit("abcd1efg"), *same = submit("abcd0efgh");
    run_all();
    assert_in_range(same->cached, 122, 130);
    assert_in_range(other->cached, 0, 40);
    close_rig();
}

static void pictures_are_paced_cached_and_followed_by_drafts(void **state)
{
    (void)state;
    answer_about_pictures("hybrid", false);
    answer_about_pictures("hybrid", true);
    answer_about_pictures("dense", true);
}

static void a_checkpoint_moves_to_the_start_of_a_last_picture(void **state)
{
    (void)state;
    open_rig("hybrid", false);
    submit("abcd0");
    run_all();
    const struct request *other = submit("abcd1e");
    run_all();
    assert_int_equal(other->cached, 40);
    close_rig();
}

static void one_call_proposes_for_several_sequences(void **state)
{
    (void)state;
    open_rig("dense", false);
    submit("a");
    submit("b");
    run_all();
    assert_int_equal(rig.most_proposed_at_once, 2);
    close_rig();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    const struct CMUnitTest tests[] = {
        sandbox_test(pictures_are_paced_cached_and_followed_by_drafts),
        sandbox_test(a_checkpoint_moves_to_the_start_of_a_last_picture),
        sandbox_test(one_call_proposes_for_several_sequences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
