/* A task is a stretch of a graph that the pool's threads run side by side, each chunk with a run of its own.
   Such a run never holds the GIL: what needs Python is asked of the thread that began the task. */
#include "sot.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define CHUNKS_FOR_EACH_THREAD 24 /* Iterations may differ widely in length. */

typedef struct {
    Question *question;
    const void *details;
    int64_t answer;
    atomic_bool is_answered;
} Letter;

struct Task {
    Run *caller;
    TaskBody body;
    const int64_t *captured;
    pthread_t thread;
    bool hears_signals;
    atomic_bool is_abandoned, is_interrupted;
    Letter *_Atomic mail;
};

static bool is_callers_thread(Task *task)
{
    return pthread_equal(pthread_self(), task->thread);
}

static int64_t answer(Task *task, Question *question, const void *details)
{
    int64_t result = question(task->caller, details);
    sot_drop_gil(task->caller);
    sot_take_faults();
    return result;
}

static void read_mail(const int64_t *arguments)
{
    Task *task = (Task *)arguments;
    Letter *letter = task->mail;
    if (letter && is_callers_thread(task)) {
        letter->answer = answer(task, letter->question, letter->details);
        task->mail = NULL;
        letter->is_answered = true;
    }
}

Run *sot_caller_of(Run *run)
{
    return run->task ? run->task->caller : run;
}

int64_t sot_ask_caller(Run *run, Question *question, const void *details)
{
    Task *task = run->task;
    if (!task)
        return question(run, details);
    if (is_callers_thread(task))
        return answer(task, question, details);
    Letter letter = {question, details};
    for (Letter *none = NULL; !atomic_compare_exchange_weak(&task->mail, &none, &letter); none = NULL)
        sched_yield();
    while (!letter.is_answered)
        sched_yield();
    return letter.answer;
}

bool sot_task_should_stop(Task *task)
{
    read_mail((const int64_t *)task);
    if (task->hears_signals && (sot_signal_pending() || sot_error_is_due()))
        task->is_interrupted = true;
    return task->is_interrupted || task->is_abandoned;
}

static int64_t run_chunk(const int64_t *arguments, int64_t start, int64_t stop, void *unused)
{
    Task *task = (Task *)arguments;
    read_mail(arguments);
    if (task->is_abandoned)
        return 0;
    Run run;
    sot_begin_run(&run, task->caller->program, NULL);
    run.task = task;
    run.released = (PyThreadState *)task; /* Only ever compared with NULL. */
    sot_take_faults();
    if (task->body(&run, task->captured, start, stop))
        task->is_abandoned = true;
    sot_release_all(&run);
    return 0;
}

/* A task starts over after a signal, so one that outlasts a timer's period would never end. */
static bool is_interrupted_again(Task *task)
{
    static int64_t interrupted_call = -1;
    bool is_again = task->is_interrupted && interrupted_call == sot_call_number;
    interrupted_call = task->is_interrupted ? sot_call_number : -1;
    return is_again;
}

/* Runs `body` over [0, count) in chunks of at least `grain`. True means that some chunk gave up. */
int64_t sot_run_task(Run *run, TaskBody body, const int64_t *captured, int64_t count, int64_t grain)
{
    Task task = {run, body, captured, pthread_self(), sot_is_main_thread()};
    if (count > 0)
        sot_spread_task(run, run_chunk, (const int64_t *)&task, count, grain, CHUNKS_FOR_EACH_THREAD, read_mail);
    bool is_hopeless = task.hears_signals && is_interrupted_again(&task);
    run->is_misjudged = task.is_abandoned && (!task.is_interrupted || is_hopeless);
    if (task.is_abandoned)
        sot_forget_warnings(run);
    else
        sot_issue_warnings(run);
    return task.is_abandoned;
}
