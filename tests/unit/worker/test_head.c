/* A prediction head inside the generator, against the same head and model computed from nothing.
 * This program's list of sources and its costs take the place of the archive's, so that every step
 * drafts, and guesses are right or wrong as the test wants. */
#include "tests/unit/worker/tiny_generator.h"

#include "engine/worker/draft/head.h"
#include "engine/worker/draft/head_load.h"
#include "engine/worker/generate/draft_cost.h"
#include "engine/worker/generate/sequence.h"
#include "engine/worker/kv/state_file.h"
#include "engine/worker/llama/guard.h"

#define FINE 1e-4F /* one wrong row among fifty moves a logit by more */
/* For Gemma, whose activations come from a table of 16-bit numbers. With batches that differ from
 * run to run, that moves a logit by up to about 0.1. Another token's differ by more than 2. */
#define ROUGH 0.5F

enum {
    SLOTS = 6,
    POOL_CELLS = 1024,
    REQUESTS_MAX = TINY_JOBS_MAX,
    PROMPT_TOKENS = 36,
    RUN_TOKENS_MAX = 160,
    REFERENCE_BATCH = 16,
    WRONG_ONE_IN = 4,
};

static struct request {
    llama_token tokens[RUN_TOKENS_MAX]; /* the prompt, and then the right answer */
    float logits[RUN_TOKENS_MAX][TINY_VOCABULARY], rows[RUN_TOKENS_MAX][TINY_WIDTH];
    int32_t prompt_count, end_count;
    int32_t blind; /* a cell that the head reads with a row of zeros, or 0 */
    int32_t slot, cached, held;
    bool rolled_back, failed, done;
    const struct token_run *run;
} requests[REQUESTS_MAX];

static struct {
    struct cache *cache;
    struct sampler_scratch *scratch;
    struct llama_model *assistant;
    struct llama_context *reference_head;
    struct batch target_batch, head_batch; /* of the references */
    uint64_t random;
    int request_count, running, guesses, most_at_once, proposals_over_gaps, copies_after_rollback;
    bool idle_drafts; /* no step has any */
    bool fails_next;  /* the next answer that drafts may then draw no token */
    int32_t depth;    /* of the drafts */
} rig;

static struct draft_source_ops checked_ops;
const struct draft_source_ops *const draft_sources[DRAFT_SOURCES_MAX] = {&checked_ops};

double draft_cost_of(const struct draft_cost *costs, struct step_size size)
{
    (void)costs;
    return size.draft_tokens && rig.idle_drafts ? 100 : 1;
}

bool draft_cost_needs_plain(const struct draft_cost *costs, struct step_size size)
{
    (void)costs, (void)size;
    return false;
}

void draft_cost_note(struct draft_cost *costs, struct step_size size, int64_t step_us,
                     const int64_t source_us[DRAFT_SOURCES_MAX])
{
    (void)costs, (void)size, (void)step_us, (void)source_us;
}

static int32_t draw(int32_t count)
{
    return (int32_t)(sampler_key(1, rig.random++) % (uint64_t)count);
}

static void compute(struct batch *batch)
{
    struct fault fault;
    if (batch_run_or_fail(batch, &fault))
        fail_msg("%s", fault.message);
}

static void assert_close(const float *got, const float *wanted, float tolerance)
{
    for (int i = 0; i < TINY_VOCABULARY; i++)
        assert_float_equal(got[i], wanted[i], tolerance);
}

static void read_in_reference(const llama_token *tokens, int32_t count)
{
    llama_memory_clear(llama_get_memory(tiny.reference), true);
    for (int32_t at = 0; at < count; at++) {
        batch_add(&rig.target_batch, tokens[at], at, 0, false);
        if (rig.target_batch.count == REFERENCE_BATCH || at == count - 1)
            compute(&rig.target_batch);
    }
}

/* At the requests' temperature only the noise decides, so a guess from any logits is right. */
static void write_answer(struct request *request, const struct draft_sequence *sequence)
{
    for (int32_t at = request->prompt_count; at < request->end_count; at++) {
        sequence->guess(sequence->owner, at, (float[TINY_VOCABULARY]){0}, rig.scratch);
        request->tokens[at] = sequence->run->tokens[at];
    }
    read_in_reference(NULL, 0);
    for (int32_t first = 0; first < request->end_count; first += REFERENCE_BATCH) {
        int32_t end = MIN(first + REFERENCE_BATCH, request->end_count);
        for (int32_t at = first; at < end; at++)
            batch_add(&rig.target_batch, request->tokens[at], at, 0, true);
        compute(&rig.target_batch);
        for (int32_t at = first; at < end; at++) {
            memcpy(request->logits[at], llama_get_logits_ith(tiny.reference, at - first),
                   sizeof *request->logits);
            memcpy(request->rows[at], guard_hidden_row(tiny.reference, at - first),
                   sizeof *request->rows);
        }
    }
}

/* The head's logits for the token at `index`, which follows the run and its guesses so far. */
static const float *reference_guess(const struct request *request, int32_t index)
{
    static const float zeros[TINY_WIDTH];
    const struct token_run *run = request->run;
    int32_t last = run->count - 1;
    if (rig.assistant)
        read_in_reference(run->tokens, last);
    else
        llama_memory_clear(llama_get_memory(rig.reference_head), true);
    for (int32_t at = rig.assistant ? last : 0, output = 0; at < index; at++) {
        const float *row = at > last ? guard_hidden_row(rig.reference_head, output)
                           : at && at != request->blind ? request->rows[at - 1]
                                                        : zeros;
        output = rig.head_batch.count;
        batch_add_with_state(&rig.head_batch, run->tokens[at], row, rig.assistant ? last : at, 0,
                             at >= last);
        if (at >= last || rig.head_batch.count == rig.head_batch.capacity)
            compute(&rig.head_batch);
    }
    return llama_get_logits_ith(rig.reference_head, -1);
}

static void check_guess(void *owner, int32_t index, float *logits, struct sampler_scratch *scratch)
{
    (void)scratch;
    struct request *request = owner;
    if (rig.guesses++ < 8 || !draw(8))
        assert_close(logits, reference_guess(request, index), rig.assistant ? ROUGH : FINE);
    request->run->tokens[index] = request->tokens[index] ^ !draw(WRONG_ONE_IN);
}

static struct request *request_of(const struct draft_part *part)
{
    return &requests[part->sequence.id / ENGINE_CHOICES_MAX];
}

static void ban_every_token(struct request *request, struct sequence *sequence)
{
    struct job *job = sequence->job;
    free(job->biases);
    job->biases = calloc(TINY_VOCABULARY, sizeof *job->biases);
    assert_non_null(job->biases);
    for (job->bias_count = 0; job->bias_count < TINY_VOCABULARY; job->bias_count++)
        job->biases[job->bias_count] = (struct engine_bias){(int32_t)job->bias_count, -INFINITY};
    request->end_count = sequence->run.count;
    request->failed = true;
    rig.fails_next = false;
}

static void propose(void *source, struct draft_part *parts)
{
    int count = 0, runs = 0, late_pairs = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        if (!parts[slot].sequence.run)
            continue;
        bool continues = slot && parts[slot - 1].sequence.run;
        count++;
        runs += !continues;
        late_pairs += continues && runs > 1;
        if (rig.fails_next)
            ban_every_token(request_of(&parts[slot]), parts[slot].sequence.owner);
        parts[slot].sequence.guess = check_guess;
        parts[slot].sequence.owner = request_of(&parts[slot]);
    }
    rig.most_at_once = MAX(rig.most_at_once, count);
    rig.proposals_over_gaps += late_pairs > 0;
    draft_head_ops.propose(source, parts);
}

static void observe(void *source, const struct draft_part *parts)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        const struct draft_part *part = &parts[slot];
        if (!part->sequence.run)
            continue;
        struct request *request = request_of(part);
        if (!request->run) {
            request->cached = part->first;
            write_answer(request, &part->sequence);
        }
        request->run = part->sequence.run;
        request->slot = slot;
        request->held = part->first + part->kept;
        request->rolled_back = rig.cache->slots[slot].rolled_back;
        request->done = request->run->count == request->end_count;
        rig.running -= request->done;
        assert_memory_equal(request->run->tokens, request->tokens,
                            (size_t)request->run->count * sizeof(llama_token));
        if (part->kept && request->held >= request->prompt_count && !request->failed)
            assert_close(llama_get_logits_ith(tiny.context, part->batch_index + part->kept - 1),
                         request->logits[request->held - 1], rig.assistant ? ROUGH : 2e-3F);
    }
    draft_head_ops.observe(source, parts);
}

static void *create(const struct draft_target *target, struct fault *fault)
{
    rig.cache = target->cache;
    rig.scratch = target->scratches;
    return draft_head_ops.create(target, fault);
}

static double chance(const void *source, int32_t slot, int32_t depth)
{
    return depth < rig.depth && draft_head_ops.chance(source, slot, depth) > 0;
}

static struct llama_context *open_head(struct llama_context *target)
{
    struct fault fault;
    struct llama_context *context =
        load_context(&tiny.load, rig.assistant ? rig.assistant : tiny.model,
                     head_context_params(tiny.load.tuning, target), &fault);
    assert_non_null(context);
    return context;
}

static void open_rig(bool gemma, bool split)
{
    memset(&rig, 0, sizeof rig);
    rig.depth = ENGINE_ROLLBACK_TOKENS;
    tiny_write(gemma ? "gemma4" : "hybrid", gemma ? "--only=trunk" : "--mtp=1", "tiny.gguf");
    struct engine_options options = tiny_options(split);
    options.context = split ? TINY_CONTEXT : POOL_CELLS;
    options.parallel = SLOTS;
    options.max_draft = 63;
    options.head = true;
    options.rollback_tokens = ENGINE_ROLLBACK_TOKENS;
    if (gemma) {
        tiny_write("gemma4", "--only=head", "head.gguf");
        options.files.items[options.files.count++] =
            (struct engine_file){.role = ENGINE_FILE_HEAD, .path = "head.gguf"};
    }
    tiny_load(options);
    struct fault fault;
    struct head_load head;
    if (head_prepare(&head, &tiny.load))
        rig.assistant = load_model(&head.load, tiny_keep_loading, &fault);
    rig.reference_head = open_head(tiny.reference);
    guard_give_hidden_rows(tiny.reference, false);
    guard_give_hidden_rows(rig.reference_head, true);
    assert_int_equal(batch_init(&rig.target_batch, tiny.reference, REFERENCE_BATCH, &fault), 0);
    assert_int_equal(batch_init(&rig.head_batch, rig.reference_head, 32, &fault), 0);
    serving_open(open_head(tiny.context));
}

static void close_rig(void)
{
    serving_close();
    batch_free(&rig.target_batch);
    batch_free(&rig.head_batch);
    llama_free(serving.setup.head_context);
    llama_free(rig.reference_head);
    llama_model_free(rig.assistant);
    tiny_close();
}

/* The prompt is the first `shared` tokens of an earlier request, and some of its own. */
static struct request *submit(const struct request *earlier, int32_t shared, int32_t own,
                              int32_t answer_tokens)
{
    struct request *request = memset(&requests[rig.request_count++], 0, sizeof *request);
    request->prompt_count = shared + own;
    request->end_count = request->prompt_count + answer_tokens;
    assert_true(request->end_count <= RUN_TOKENS_MAX);
    for (int32_t at = 0; at < request->prompt_count; at++)
        request->tokens[at] = at < shared ? earlier->tokens[at] : draw(256);
    request->tokens[shared] = 300 + rig.request_count;
    struct engine_prompt prompt = {.text = "x", .text_bytes = 1};
    struct engine_job asked = serving_ask(&prompt, answer_tokens);
    asked.sampling.temperature = 1e9;
    asked.sampling.top_k = asked.sampling.min_p = 0;
    asked.sampling.top_p = 1;
    asked.ignore_eos = true;
    serving_submit(&asked)->prompts[0].run =
        (struct token_run){.tokens = request->tokens, .count = request->prompt_count};
    rig.running++;
    return request;
}

static void run_all(void)
{
    int guesses = rig.guesses = 0;
    while (serving_step())
        guesses = rig.guesses;
    assert_int_equal(rig.running, 0);
    assert_true(guesses > 0);
}

/* Requests come and go. Some begin with all that a running one holds, and so copy its slot. */
static void serve_a_crowd(bool gemma, bool split)
{
    open_rig(gemma, split);
    while (rig.request_count < REQUESTS_MAX) {
        const struct request *source = rig.request_count ? &requests[rig.request_count - 1] : NULL;
        bool may_copy = source && source->held > source->prompt_count && !source->done &&
                        source->held < RUN_TOKENS_MAX / 2 && !source->cached;
        bool arrives = rig.running < SLOTS && !draw(rig.running + 1);
        int32_t shared = may_copy && draw(2) ? source->held : 0;
        rig.copies_after_rollback += arrives && shared && source->rolled_back;
        const struct request *request =
            arrives ? submit(source, shared, shared ? 3 : PROMPT_TOKENS, 4 + draw(60)) : NULL;
        rig.idle_drafts = !draw(8);
        serving_step();
        assert_true(!request || !request->run || request->cached == shared);
    }
    rig.idle_drafts = false;
    run_all();
    assert_true(rig.most_at_once >= 4);
    assert_true(rig.proposals_over_gaps > 0);
    assert_true(gemma || rig.copies_after_rollback > 0);
    close_rig();
}

static void a_crowd_gets_the_texts_and_guesses_that_each_would_alone(void **state)
{
    (void)state;
    serve_a_crowd(false, false);
    serve_a_crowd(false, true);
}

static void so_it_does_from_an_assistant(void **state)
{
    (void)state;
    serve_a_crowd(true, false);
    serve_a_crowd(true, true);
}

static void the_head_keeps_up_with_steps_that_have_no_drafts(void **state)
{
    (void)state;
    open_rig(false, false);
    const struct request *request = submit(NULL, 0, 5, 100);
    for (rig.idle_drafts = true; request->held < 80;)
        serving_step();
    rig.idle_drafts = false;
    run_all();
    close_rig();
}

static void an_answer_that_nears_its_limit_takes_no_drafts_from_another(void **state)
{
    (void)state;
    open_rig(false, false);
    const struct request *longer = submit(NULL, 0, 5, 150);
    for (int32_t answer_tokens = 8; answer_tokens < 12; answer_tokens++) {
        const struct request *shorter = submit(NULL, 0, 5, answer_tokens);
        while (shorter->held < shorter->prompt_count + 1)
            serving_step();
        while (!shorter->done) {
            int before = rig.guesses;
            serving_step();
            assert_int_equal(rig.guesses - before, 2 * ENGINE_ROLLBACK_TOKENS);
        }
    }
    assert_false(longer->done);
    run_all();
    close_rig();
}

static void the_head_goes_back_to_a_checkpoint(void **state)
{
    (void)state;
    open_rig(false, false);
    const struct request *first = submit(NULL, 0, 50, 60);
    run_all();
    struct request *second = submit(first, 47, 20, 12);
    second->blind = 50 - CHECKPOINT_TAIL_TOKENS;
    run_all();
    assert_int_equal(second->cached, second->blind);
    close_rig();
}

/* libllama would agree to take back these last steps of one token each, and leave a wrong state. */
static void a_request_that_parts_near_the_end_rolls_no_earlier_batch_back(void **state)
{
    (void)state;
    for (int32_t back = 1; back <= ENGINE_ROLLBACK_TOKENS; back++) {
        open_rig(false, false);
        const struct request *first = submit(NULL, 0, 50, 12);
        for (rig.idle_drafts = true; serving_step();)
            continue;
        rig.idle_drafts = false;
        const struct request *second = submit(first, first->held - back, 1, 12);
        run_all();
        assert_int_equal(second->cached, 50 - CHECKPOINT_TAIL_TOKENS);
        close_rig();
    }
}

/* Likewise for the whole of a batch, from which nothing was drawn. */
static void an_answer_that_fails_before_its_drafts_leaves_a_right_state(void **state)
{
    (void)state;
    for (int32_t depth = 1; depth <= ENGINE_ROLLBACK_TOKENS; depth++) {
        open_rig(false, false);
        rig.depth = depth;
        const struct request *first = submit(NULL, 0, 50, 40);
        while (first->held < 60)
            serving_step();
        rig.fails_next = true;
        run_all();
        assert_true(first->failed && first->rolled_back);
        const struct request *second = submit(first, first->end_count, 1, 12);
        run_all();
        assert_int_equal(second->cached, first->end_count);
        close_rig();
    }
}

static void the_head_is_saved_with_its_conversation(void **state)
{
    (void)state;
    open_rig(false, false);
    const struct request *first = submit(NULL, 0, 50, 12);
    run_all();
    struct state_file file;
    struct fault fault;
    assert_int_equal(state_file_write(&file, "saved", 1, rig.cache, first->slot, tiny_ignore_work),
                     0);
    cache_truncate(rig.cache, first->slot, 0);
    assert_int_equal(cache_empty(rig.cache, SLOTS - 1, &fault), 0);
    assert_int_equal(state_file_verify(&file, rig.cache, tiny_ignore_work), 0);
    assert_true(state_file_load(&file, rig.cache, SLOTS - 1, first->held));
    state_file_close(&file);
    struct request *second = submit(first, first->held, 20, 12);
    second->blind = first->held;
    run_all();
    assert_int_equal(second->cached, first->held);
    close_rig();
}

int main(int argc, char **argv)
{
    (void)argc;
    tiny_init(argv[0]);
    checked_ops = draft_head_ops;
    checked_ops.create = create;
    checked_ops.observe = observe;
    checked_ops.chance = chance;
    checked_ops.propose = propose;
    const struct CMUnitTest tests[] = {
        sandbox_test(a_crowd_gets_the_texts_and_guesses_that_each_would_alone),
        sandbox_test(so_it_does_from_an_assistant),
        sandbox_test(the_head_keeps_up_with_steps_that_have_no_drafts),
        sandbox_test(an_answer_that_nears_its_limit_takes_no_drafts_from_another),
        sandbox_test(the_head_goes_back_to_a_checkpoint),
        sandbox_test(a_request_that_parts_near_the_end_rolls_no_earlier_batch_back),
        sandbox_test(an_answer_that_fails_before_its_drafts_leaves_a_right_state),
        sandbox_test(the_head_is_saved_with_its_conversation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
