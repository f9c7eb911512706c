/* The files under GPU_DOUBLE. These calls go straight to the kernel, past the replaced ones. */
#ifndef TESTS_DOUBLES_GPU_TREE_H
#define TESTS_DOUBLES_GPU_TREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GPU_PCI "0000:c5:00.0"
#define GPU_FOLDER "sys/devices/pci0000:00/" GPU_PCI
#define GPU_NODE "sys/class/kfd/kfd/topology/nodes/1"

/* An absolute path without links, or NULL if the double is off. */
const char *tree_root(void);
/* What follows the root in `path`, from its slash on, or NULL if it is not in the tree. */
const char *tree_suffix(const char *path);

/* `name` is relative to the root, unless it is absolute. The descriptor closes on exec. */
int tree_open(const char *name, int flags);
void tree_close(int fd);
/* `out` is "" after a failure. */
bool tree_read(const char *name, char *out, size_t out_bytes);
/* The number after `label` in a file, or with "" its first; 0 if there is none. */
int64_t tree_number(const char *name, const char *label);
/* Replaces the file in one step. */
void tree_write_number(const char *name, int64_t number);

#endif
