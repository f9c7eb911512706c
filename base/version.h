#ifndef BASE_VERSION_H
#define BASE_VERSION_H

#define ROOMD_VERSION "0.1.0"

/* The version and a hash of the sources, which the Makefile writes. What one build has worked out
 * or said, such as a plan or a message to an engine, means nothing to another. */
extern const char ROOMD_BUILD[];

#endif
