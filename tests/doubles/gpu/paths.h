/* Leads the paths of the GPU's files into the tree, for C programs, shells and their tools. */
#ifndef TESTS_DOUBLES_GPU_PATHS_H
#define TESTS_DOUBLES_GPU_PATHS_H

enum device_file {
    DEVICE_FILE_NONE,
    DEVICE_FILE_KFD,
    DEVICE_FILE_RENDER,
};

enum device_file paths_device_behind(int fd);

#endif
