/* The generator's steps on prompts with pictures, as a source of drafts sees them. This program's
 * list of sources takes the place of the archive's. */
#include "tests/unit/worker/tiny_generator.h"

#include "engine/worker/draft/ngram.h"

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
} requests[REQUESTS_MAX];

static struct {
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
    serving_open(NULL);
}

static void close_rig(void)
{
    serving_close();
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
    struct engine_prompt prompt = {.text = "x", .text_bytes = 1};
    struct engine_job asked = serving_ask(&prompt, ANSWER_TOKENS);
    asked.sampling.temperature = 0;
    /* Too small to change a logit, but the history is read. */
    asked.sampling.presence_penalty = 1e-30;
    serving_submit(&asked)->prompts[0].run = request->prompt.run;
    return request;
}

static void run_all(void)
{
    while (serving_step())
        continue;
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
