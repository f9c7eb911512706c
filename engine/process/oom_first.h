/* What every process that holds a model does to itself. */
#ifndef ENGINE_PROCESS_OOM_FIRST_H
#define ENGINE_PROCESS_OOM_FIRST_H

/* Dies with the thread that started it, goes first when memory runs out, and dumps no core. */
void oom_first_become(void);

#endif
