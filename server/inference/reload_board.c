#include "server/inference/reload_board.h"

#include <signal.h>
#include <unistd.h>

int64_t reload_board_ask(struct reload_board *board)
{
    pthread_mutex_lock(&board->lock);
    int64_t number = board->begun + 1;
    pthread_mutex_unlock(&board->lock);
    kill(getpid(), SIGHUP);
    return number;
}

bool reload_board_read(struct reload_board *board, int64_t number, struct reload_outcome *out)
{
    pthread_mutex_lock(&board->lock);
    bool ended = board->ended >= number;
    if (ended)
        *out = board->last;
    pthread_mutex_unlock(&board->lock);
    return ended;
}

void reload_board_begin(struct reload_board *board)
{
    pthread_mutex_lock(&board->lock);
    board->begun++;
    pthread_mutex_unlock(&board->lock);
}

void reload_board_end(struct reload_board *board, const struct reload_outcome *outcome)
{
    pthread_mutex_lock(&board->lock);
    board->ended = board->begun;
    board->last = *outcome;
    pthread_mutex_unlock(&board->lock);
}

void reload_board_close(struct reload_board *board)
{
    pthread_mutex_lock(&board->lock);
    board->ended = INT64_MAX;
    fault_set(&board->last.fault, FAULT_STOPPING, "roomd is stopping, so it does not reload");
    pthread_mutex_unlock(&board->lock);
}
