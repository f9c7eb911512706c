/* A request's one line in the log. */
#ifndef SERVER_RECORDS_LOG_LINE_H
#define SERVER_RECORDS_LOG_LINE_H

#include "base/log.h"
#include "server/records/record.h"

/* For a request that has ended. Never allocates. */
void record_log(const struct record *record, enum log_level level);

#endif
