/* count_cores ROOT CPU...: the default thread count on the machine that ROOT describes. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/worker/llama/cores.h"

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (int i = 2; i < argc; i++)
        CPU_SET(strtol(argv[i], NULL, 10), &allowed);
    return argc < 2 || printf("%d\n", cores_usable(argv[1], &allowed)) < 0;
}
