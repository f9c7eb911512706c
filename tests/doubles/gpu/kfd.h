/* The requests that HSA makes of /dev/kfd. double/kfd_minor is the version that it is told. */
#ifndef TESTS_DOUBLES_GPU_KFD_H
#define TESTS_DOUBLES_GPU_KFD_H

/* Returns 0 or an errno. */
int kfd_answer(unsigned long request, void *argument);

#endif
