/* The checksum of a large file, on several threads and in little memory. */
#ifndef ENGINE_WORKER_KV_CHECKSUM_H
#define ENGINE_WORKER_KV_CHECKSUM_H

#include <stdint.h>

/* Sums the XXH3 of each 256 KiB of the first `size_bytes`, seeded with its index. Returns 0 or a
 * negative errno. */
int checksum_file(int fd, int64_t size_bytes, int32_t threads, void (*note_work)(void),
                  uint64_t *out);

#endif
