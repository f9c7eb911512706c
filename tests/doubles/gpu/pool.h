/* The GTT pool, shared by every process that uses one tree.
 *
 * A process's count is KFD's file for it, and stands for as long as the process holds a lock on
 * that file's folder. The tree's mem_info_gtt_used is what other programs hold. Under double/:
 *
 *   allocations   counts the requests for memory
 *   fill_at       just before the request of this number, other programs take all that is free
 *   refuse_from   this request and every later one is refused, though the counters show room
 *   refuse_above  likewise, for a request that would bring the processes' total above these bytes
 */
#ifndef TESTS_DOUBLES_GPU_POOL_H
#define TESTS_DOUBLES_GPU_POOL_H

#include <stdbool.h>
#include <stdint.h>

int64_t pool_total_bytes(void);
int64_t pool_free_bytes(void);
/* By all processes under the double. */
int64_t pool_held_bytes(void);

struct pool_share {
    int64_t held_bytes, peak_bytes;
};

/* Zeros for a process that has no memory, or has ended. */
struct pool_share pool_share_of(int pid);

/* False if it is refused. */
bool pool_take(int64_t size_bytes);
void pool_give_back(int64_t size_bytes);

#endif
