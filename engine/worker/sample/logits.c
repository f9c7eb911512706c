#include "engine/worker/sample/logits.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

/* The function that picks a clone runs before ThreadSanitizer is ready for it. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum {
    LANES = 8,
    BLOCK = 4 * LANES,
    SUM_BLOCK = 1024, /* summed in floats; the blocks are summed in a double */
};

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ints __attribute__((vector_size(LANES * sizeof(float))));
typedef uint64_t words __attribute__((vector_size(LANES * sizeof(float))));

/* The start of the first block from `at` on that has a logit above `bar`, or is not whole. */
VECTORISED static int32_t skip_blocks(const float *logits, int32_t at, int32_t count, float bar)
{
    for (; at + BLOCK <= count; at += BLOCK) {
        ints above = {0};
#pragma GCC unroll 4
        for (int i = 0; i < BLOCK; i += LANES) {
            floats values;
            memcpy(&values, logits + at + i, sizeof values);
            above |= values > bar;
        }
        words any = (words)above;
        if (any[0] | any[1] | any[2] | any[3])
            break;
    }
    return at;
}

static bool ranks_below(llama_token_data a, llama_token_data b)
{
    return a.logit < b.logit || (a.logit == b.logit && a.id > b.id);
}

/* The heaps here have their smallest candidate first. */
static void sift_down(llama_token_data *heap, size_t count, size_t at)
{
    llama_token_data moving = heap[at];
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && ranks_below(heap[child + 1], heap[child]);
        if (!ranks_below(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(llama_token_data *heap, size_t count)
{
    for (size_t at = count / 2; at-- > 0;)
        sift_down(heap, count, at);
}

static void move_smallest_last(llama_token_data *heap, size_t count)
{
    llama_token_data smallest = heap[0];
    heap[0] = heap[count - 1];
    sift_down(heap, count - 1, 0);
    heap[count - 1] = smallest;
}

size_t logits_top(const float *logits, int32_t count, size_t wanted, llama_token_data *out)
{
    size_t found = 0;
    int32_t at = 0;
    for (; at < count && found < wanted; at++)
        if (logits[at] > -INFINITY)
            out[found++] = (llama_token_data){at, logits[at], 0};
    make_heap(out, found);
    while (found && at < count) {
        at = skip_blocks(logits, at, count, out[0].logit);
        for (int32_t end = MIN(at + BLOCK, count); at < end; at++) {
            if (logits[at] > out[0].logit) {
                out[0] = (llama_token_data){at, logits[at], 0};
                sift_down(out, found, 0);
            }
        }
    }
    return found;
}

size_t logits_from(const float *logits, int32_t count, float least, llama_token_data *out)
{
    float bar = nextafterf(least, -INFINITY);
    size_t found = 0;
    for (int32_t at = 0; at < count;) {
        at = skip_blocks(logits, at, count, bar);
        for (int32_t end = MIN(at + BLOCK, count); at < end; at++)
            if (logits[at] > bar)
                out[found++] = (llama_token_data){at, logits[at], 0};
    }
    return found;
}

/* exp(x) = 2^n exp(r), with n whole and r small enough for six terms of its series to give a
 * relative error under 3e-6. `count` is a multiple of LANES. */
VECTORISED static float sum_block(const float *logits, int32_t count, float largest)
{
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the low bits */
    floats sums = {0};
    for (int32_t at = 0; at < count; at += LANES) {
        floats x;
        memcpy(&x, logits + at, sizeof x);
        x -= largest;
        ints counted = x > -80.0F;
        x = (floats)((ints)x & counted);
        floats rounded = x * (float)M_LOG2E + rounder;
        floats r = x - (rounded - rounder) * (float)M_LN2;
        floats series =
            1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120)))));
        floats power = (floats)((((ints)rounded + 127) & 0xFF) << 23);
        sums += (floats)((ints)(series * power) & counted);
    }
    float sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += sums[i];
    return sum;
}

double logits_mass(const float *logits, int32_t count, float largest)
{
    double mass = 0;
    int32_t whole = count - count % LANES;
    for (int32_t at = 0; at < whole; at += SUM_BLOCK)
        mass += sum_block(logits + at, MIN(SUM_BLOCK, whole - at), largest);
    for (int32_t at = whole; at < count; at++)
        mass += logits[at] > -INFINITY ? expf(logits[at] - largest) : 0;
    return mass;
}

size_t logits_keep_mass(llama_token_data *candidates, size_t count, double mass)
{
    double kept = 0;
    for (size_t i = 0; i < count; i++)
        kept += candidates[i].p;
    make_heap(candidates, count);
    for (; count > 1 && kept - candidates[0].p >= mass; count--) {
        kept -= candidates[0].p;
        move_smallest_last(candidates, count);
    }
    return count;
}

void logits_sort(llama_token_data *candidates, size_t count)
{
    make_heap(candidates, count);
    for (; count > 1; count--)
        move_smallest_last(candidates, count);
}
