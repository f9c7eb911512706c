/* Room for a dry run on a full host, without evicting anything for a model that may not fit after
 * all. Idle models lend what they were promised and do not hold, and take no request meanwhile. */
#include "admission/core/internal.h"

static bool may_lend(const struct core *core, const struct holder *holder,
                     const struct asker *asker)
{
    /* An external engine may be at work of its own, or hold its weights as mapped pages. */
    return room_may_evict(core, holder, asker) && !holder->run.launched->command &&
           !holder->run.borrower && !holder->run.draining && !holder_is_late(holder);
}

static struct holder *next_lender(const struct core *core, const struct asker *asker,
                                  const struct holder *last)
{
    struct holder *next = NULL;
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (may_lend(core, holder, asker) && (!last || room_goes_before(last, holder)) &&
            (!next || room_goes_before(holder, next)))
            next = holder;
    }
    return next;
}

/* Takes from *wanted what the lender can spare, and returns that. */
static struct charge take_part(const struct budget *budget, const struct holder *lender,
                               struct charge *wanted)
{
    struct charge part = ledger_unused(budget, lender);
    for (enum term term = 0; term < TERM_COUNT; term++)
        part.bytes[term] = MIN(part.bytes[term], wanted->bytes[term]);
    charge_add(wanted, &part, -1);
    return part;
}

static bool is_nothing(const struct charge *charge)
{
    bool nothing = true;
    for (enum term term = 0; term < TERM_COUNT; term++)
        nothing &= charge->bytes[term] == 0;
    return nothing;
}

static void call_in(struct holder *lender)
{
    lender->run.borrower = 0;
    lender->run.lent = (struct charge){0};
}

bool dry_run_loan_raise(struct core *core, const struct asker *asker, const struct set_aside *aside,
                        struct verdict *out)
{
    struct budget budget = core_budget(core, false);
    *out = room_as_is(core, asker, aside);
    if (out->outcome != OUTCOME_NO_ROOM)
        return false;
    /* No more than the dry run takes, or a load could be admitted on the rest. */
    struct charge wanted = {0};
    for (enum term term = 0; term < TERM_ALLOCATOR; term++)
        if (budget.terms[term].state == READING_OK)
            wanted.bytes[term] =
                MAX(out->required.bytes[term] - MAX(budget.terms[term].headroom_bytes, 0), 0);
    for (struct holder *lender = NULL; (lender = next_lender(core, asker, lender));) {
        lender->run.lent = take_part(&budget, lender, &wanted);
        /* The serial of the holder that the caller adds next. */
        lender->run.borrower = is_nothing(&lender->run.lent) ? 0 : core->serial + 1;
    }
    *out = room_as_is(core, asker, aside);
    if (out->outcome != OUTCOME_FITS)
        dry_run_loan_review(core);
    return out->outcome == OUTCOME_FITS;
}

bool dry_run_loan_is_owed(const struct core *core, const struct holder *borrower)
{
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_engine(core->holders[i]) &&
            core->holders[i]->run.borrower == borrower->serial)
            return true;
    return false;
}

void dry_run_loan_review(struct core *core)
{
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *lender = core->holders[i];
        if (!holder_is_engine(lender) || !lender->run.borrower)
            continue;
        bool in_use = false;
        for (size_t j = 0; j < core->holder_count; j++)
            in_use |= core->holders[j]->serial == lender->run.borrower &&
                      (holder_is_running(core->holders[j]) ||
                       holder_is_in(core->holders[j], RUN_RELEASING));
        if (!in_use)
            call_in(lender);
    }
}
