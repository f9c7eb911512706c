/* A folder for a fuzzer's files. sandbox_enter does not serve: libFuzzer's own paths are relative
 * to the working directory. */
#ifndef TESTS_FUZZ_SCRATCH_FOLDER_H
#define TESTS_FUZZ_SCRATCH_FOLDER_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

/* In memory, where a sync costs nothing. */
static char scratch_folder[] = "/dev/shm/roomd-fuzz-XXXXXX";

static inline int scratch_remove_entry(const char *path, const struct stat *status, int type,
                                       struct FTW *place)
{
    (void)status, (void)type;
    return place->level ? remove(path) : 0;
}

static inline void scratch_empty(void)
{
    if (nftw(scratch_folder, scratch_remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0)
        abort();
}

static inline void scratch_remove(void)
{
    scratch_empty();
    (void)remove(scratch_folder);
}

/* Call it once. A crash leaves the folder as it was. */
static inline void scratch_make(void)
{
    if (!mkdtemp(scratch_folder) || atexit(scratch_remove) != 0)
        abort();
}

#endif
