/* A thread for one read that may block in the kernel for ever, so that its owner need not. One
 * thread owns a reader. */
#ifndef ADMISSION_COUNTERS_READER_H
#define ADMISSION_COUNTERS_READER_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Zero-initialise it, and set the first two. Whatever `read` touches is the reader's while it is
 * busy, and the owner's otherwise. */
struct reader {
    void (*read)(void *data);
    void *data;

    bool started; /* its thread */
    bool asked;   /* by the latest reader_ask, and not awaited yet */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool busy, quitting;
};

bool reader_is_busy(struct reader *reader);
/* Begins a read, unless the last is still under way or no thread can be had. */
void reader_ask(struct reader *reader);
/* Whether the latest reader_ask began a read that has ended by the deadline. The result of any
 * other is of an unknown age. */
bool reader_await(struct reader *reader, int64_t deadline_ms);
/* Ends the thread. False if it is still busy at the deadline: it and its data must then stay. */
bool reader_stop(struct reader *reader, int64_t deadline_ms);

#endif
