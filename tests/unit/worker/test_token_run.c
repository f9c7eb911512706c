/* Random runs against a model that spells out each cell. */
#include "tests/support/sandbox.h"

#include "engine/worker/text/token_run.h"

enum {
    CELLS_MAX = 700, /* more than two strides of the comparison */
    ROUNDS = 2000,
    ROW_FLOATS = 2,
};

struct spelled_cell {
    int32_t identity; /* a token, or below 0 for a kind of span */
    int32_t offset;   /* in its span */
    struct batch_place place;
};

struct spelled_run {
    struct token_run run;
    struct spelled_cell cells[CELLS_MAX + 1]; /* the last is a token that would follow */
    const float *rows[CELLS_MAX];
};

/* Neighbours differ in one field, so that each field must tell spans apart. */
static const struct {
    struct media_span span;
    int32_t positions;
} shapes[] = {
    {{.count = 6, .columns = 3}, 3},
    {{.count = 6, .columns = 3, .hash[MEDIA_HASH_BYTES - 1] = 1}, 3},
    {{.count = 6, .columns = 3, .chunk = 1}, 3},
    {{.count = 6, .columns = 2}, 3},
    {{.count = 6}, 6},
    {{.count = 12, .columns = 3}, 4},
    {{.count = 1, .columns = 1}, 1},
};

static const float floats[CELLS_MAX * ROW_FLOATS];

static int32_t below(uint64_t *seed, int32_t limit)
{
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return (int32_t)((*seed >> 33) % (uint64_t)limit);
}

static void add_piece(struct spelled_run *out, uint64_t *seed, int32_t media_one_in)
{
    struct token_run *run = &out->run;
    llama_pos next = out->cells[run->count].place.time;
    if (below(seed, media_one_in)) {
        run->tokens[run->count] = below(seed, 2);
        out->cells[run->count].identity = run->tokens[run->count];
        out->cells[++run->count].place.time = next + 1;
        return;
    }
    int32_t shape = below(seed, COUNT_OF(shapes));
    struct media_span span = shapes[shape].span;
    struct batch_place place = {next, next, next};
    for (int32_t i = 0; i < span.count; i++) {
        out->cells[run->count + i] = (struct spelled_cell){-1 - shape, i, place};
        if (!span.columns)
            place = (struct batch_place){next + i + 1, next + i + 1, next + i + 1};
        else if (++place.x == next + span.columns)
            place = (struct batch_place){next, place.y + 1, next};
    }
    out->rows[run->span_count] = floats + (size_t)run->count * ROW_FLOATS;
    struct fault fault;
    assert_int_equal(token_run_add_media(run, span, &fault), 0);
    out->cells[run->count].place.time = next + shapes[shape].positions;
}

/* Runs of one `family` begin alike. */
static void spell(struct spelled_run *out, uint64_t family, uint64_t own)
{
    struct fault fault;
    memset(out, 0, sizeof *out);
    assert_int_equal(token_run_init(&out->run, CELLS_MAX, &fault), 0);
    out->run.rows = out->rows;
    int32_t media_one_in = 1 << below(&family, 10);
    for (int32_t shared = below(&family, CELLS_MAX - 100); out->run.count < shared;)
        add_piece(out, &family, media_one_in);
    for (int32_t pieces = 1 + below(&own, 5); pieces > 0; pieces--)
        add_piece(out, &own, 2);
}

static int32_t edge_of(const struct spelled_run *spelled, int32_t count)
{
    return count - spelled->cells[count].offset;
}

static void prefixes_and_hashes_follow_the_cells(void **state)
{
    (void)state;
    static struct spelled_run a, b;
    for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
        spell(&a, round, (uint64_t)below(&seed, INT32_MAX));
        spell(&b, round, (uint64_t)below(&seed, INT32_MAX));
        int32_t same = 0, shorter = MIN(a.run.count, b.run.count);
        while (same < shorter && a.cells[same].identity == b.cells[same].identity)
            same++;
        assert_int_equal(token_run_common_prefix(&a.run, &b.run, INT32_MAX), same);
        assert_int_equal(token_run_common_prefix(&b.run, &a.run, INT32_MAX), same);
        int32_t most = below(&seed, same + 1);
        assert_int_equal(token_run_common_prefix(&a.run, &b.run, most), edge_of(&a, most));
        assert_true(token_run_hash(&a.run, most) == token_run_hash(&b.run, most));
        if (same < shorter)
            assert_true(token_run_hash(&a.run, same + 1) != token_run_hash(&b.run, same + 1));

        b.run.namespace_id = 1;
        assert_int_equal(token_run_common_prefix(&a.run, &b.run, INT32_MAX), 0);
        assert_true(token_run_hash(&a.run, most) != token_run_hash(&b.run, most));
        token_run_free(&a.run);
        token_run_free(&b.run);
    }
}

static void a_copy_grows_and_shrinks_to_any_count(void **state)
{
    (void)state;
    static struct spelled_run whole;
    for (uint64_t round = 0, seed = 2; round < ROUNDS; round++) {
        struct token_run copy;
        struct fault fault;
        spell(&whole, round, round);
        whole.run.namespace_id = round;
        assert_int_equal(token_run_init(&copy, CELLS_MAX, &fault), 0);
        for (int turn = 0; turn < 8; turn++) {
            int32_t count = below(&seed, whole.run.count + 1), spans = 0;
            if (count < copy.count)
                token_run_truncate(&copy, count);
            else
                token_run_extend(&copy, &whole.run, count);
            for (int32_t i = 0; i < count; i++)
                spans += whole.cells[i].identity < 0 && !whole.cells[i].offset;
            assert_int_equal(copy.span_count, spans);
            assert_int_equal(token_run_edge(&copy, count), edge_of(&whole, count));
            assert_int_equal(token_run_position_at(&copy, count), whole.cells[count].place.time);
            assert_int_equal(token_run_common_prefix(&copy, &whole.run, INT32_MAX),
                             edge_of(&whole, count));
            assert_true(token_run_hash(&copy, count) == token_run_hash(&whole.run, count));
        }
        token_run_free(&copy);
        token_run_free(&whole.run);
    }
}

static void any_part_is_fed_with_its_rows_and_places(void **state)
{
    (void)state;
    static struct spelled_run whole;
    static struct batch_entry entries[CELLS_MAX];
    for (uint64_t round = 0, seed = 3; round < ROUNDS; round++) {
        spell(&whole, round, round);
        struct batch batch = {.entries = entries, .row_floats = ROW_FLOATS};
        int32_t first = below(&seed, whole.run.count);
        int32_t count = 1 + below(&seed, whole.run.count - first), outputs = below(&seed, count);
        token_run_feed(&whole.run, first, count, outputs, &batch, 0);
        assert_int_equal(batch.count, count);
        for (int32_t i = 0; i < count; i++) {
            const struct spelled_cell *cell = &whole.cells[first + i];
            assert_memory_equal(&entries[i].place, &cell->place, sizeof cell->place);
            assert_int_equal(entries[i].output, i >= count - outputs);
            if (cell->identity < 0)
                assert_ptr_equal(entries[i].row, floats + (size_t)(first + i) * ROW_FLOATS);
            else
                assert_true(!entries[i].row && entries[i].token == cell->identity);
        }
        token_run_free(&whole.run);
    }
}

static void too_many_spans_are_refused(void **state)
{
    (void)state;
    struct token_run run;
    struct fault fault;
    assert_int_equal(token_run_init(&run, TOKEN_RUN_SPANS_MAX + 1, &fault), 0);
    while (token_run_add_media(&run, (struct media_span){.count = 1}, &fault) == 0)
        continue;
    assert_int_equal(run.count, TOKEN_RUN_SPANS_MAX);
    assert_int_equal(fault.kind, FAULT_TOO_LARGE);
    token_run_free(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefixes_and_hashes_follow_the_cells),
        cmocka_unit_test(a_copy_grows_and_shrinks_to_any_count),
        cmocka_unit_test(any_part_is_fed_with_its_rows_and_places),
        cmocka_unit_test(too_many_spans_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
