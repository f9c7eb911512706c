/* What every process that holds a model does to itself. */
#ifndef ENGINE_EXPENDABLE_H
#define ENGINE_EXPENDABLE_H

/* Dies with the thread that started it, goes first when memory runs out, and dumps no core. */
void expendable_become(void);

#endif
