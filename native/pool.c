/* The thread pool. A job is cut into chunks by its size alone, so a reduction has the same bits for any
   number of threads. Each thread starts on its own share, which keeps its cache warm from one call to the
   next, and then helps with the others'. The caller never waits for a worker that has not begun. */
#include "sot.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define MAX_CHUNKS 256
#define SPIN_NANOSECONDS 200000
#define SELFISH_NANOSECONDS 3000 /* After these, a thread of BLAS that wants the core gets it. */

#if defined(__x86_64__)
#define RELAX() __builtin_ia32_pause()
#else
#define RELAX() __asm__ volatile("yield")
#endif

typedef struct {
    Kernel kernel;
    const int64_t *arguments;
    Chore while_waiting;
    int64_t extent, grain;
    int chunks, shares;
    _Atomic int64_t faults;
    double partials[MAX_CHUNKS][2];
} Job;

int sot_thread_count = 1;

static struct {
    _Alignas(64) _Atomic int next;
} claimed[MAX_CHUNKS];

static _Alignas(64) _Atomic uint64_t generation;
static Job *_Atomic open_job;
static _Alignas(64) _Atomic int helping;
static _Alignas(64) _Atomic int sleeping;
static atomic_flag busy = ATOMIC_FLAG_INIT;
static int workers;
static pthread_mutex_t bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;

static int64_t run_chunk(Job *job, int chunk)
{
    int64_t start = chunk * job->grain;
    return job->kernel(job->arguments, start, Py_MIN(start + job->grain, job->extent), job->partials[chunk]);
}

static int share_start(Job *job, int share)
{
    return share * job->chunks / job->shares;
}

static void work_on(Job *job, int own_share)
{
    int64_t faults = 0;
    for (int i = 0; i < job->shares; i++) {
        int share = (own_share + i) % job->shares, end = share_start(job, share + 1), chunk;
        while ((chunk = atomic_fetch_add(&claimed[share].next, 1)) < end)
            faults |= run_chunk(job, chunk);
    }
    if (faults)
        job->faults |= faults;
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void await_job(uint64_t seen)
{
    for (int64_t start = nanoseconds(), waited = 0; waited < SPIN_NANOSECONDS; waited = nanoseconds() - start) {
        for (int i = 0; i < 64; i++) {
            if (generation != seen)
                return;
            RELAX();
        }
        if (waited > SELFISH_NANOSECONDS)
            sched_yield();
    }
    pthread_mutex_lock(&bed);
    sleeping++;
    while (generation == seen)
        pthread_cond_wait(&alarm_clock, &bed);
    sleeping--;
    pthread_mutex_unlock(&bed);
}

static void *serve(void *number)
{
    for (;;) {
        uint64_t seen = generation;
        helping++;
        Job *job = open_job;
        if (job && (intptr_t)number < job->shares)
            work_on(job, (intptr_t)number);
        helping--;
        await_job(seen);
    }
    return NULL;
}

static void hire(int wanted)
{
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (workers < wanted && pthread_create(&thread, NULL, serve, (void *)(intptr_t)(workers + 1)) == 0) {
        pthread_detach(thread);
        workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void share_out(Job *job)
{
    if (workers < job->shares - 1)
        hire(job->shares - 1);
    for (int share = 0; share < job->shares; share++)
        atomic_store_explicit(&claimed[share].next, share_start(job, share), memory_order_relaxed);
    open_job = job;
    generation++;
    if (sleeping) {
        pthread_mutex_lock(&bed);
        pthread_cond_broadcast(&alarm_clock);
        pthread_mutex_unlock(&bed);
    }
    work_on(job, 0);
    open_job = NULL;
    for (int spins = 0; helping; spins += spins < 4096) {
        if (job->while_waiting)
            job->while_waiting(job->arguments);
        if (spins < 4096)
            RELAX();
        else
            sched_yield();
    }
}

static void run_job(Run *run, Job *job, int64_t grain, int64_t most_chunks)
{
    int64_t grains = (job->extent + grain - 1) / grain, most = Py_MIN(most_chunks, MAX_CHUNKS);
    job->grain = grain * ((grains + most - 1) / most);
    job->chunks = (job->extent + job->grain - 1) / job->grain;
    job->shares = Py_MIN(job->chunks, sot_thread_count);
    job->faults = 0;
    sot_drop_gil(run);
    if (job->shares > 1 && !atomic_flag_test_and_set(&busy)) {
        share_out(job);
        atomic_flag_clear(&busy);
    }
    else
        for (int chunk = 0; chunk < job->chunks; chunk++)
            job->faults |= run_chunk(job, chunk);
}

static void describe(Job *job, Kernel kernel, const int64_t *arguments, int64_t extent, Chore while_waiting)
{
    job->kernel = kernel;
    job->arguments = arguments;
    job->extent = extent;
    job->while_waiting = while_waiting;
}

/* Runs `kernel` over [0, extent) in chunks of a multiple of `grain`, and returns its faults. With
   `combine`, the chunks' results are merged pairwise into `result`. */
int64_t sot_spread(Run *run, Kernel kernel, const int64_t *arguments, int64_t extent, int64_t grain,
                   Combine combine, void *result)
{
    Job job;
    describe(&job, kernel, arguments, extent, NULL);
    run_job(run, &job, grain, combine ? MAX_CHUNKS : 8 * sot_thread_count);
    if (combine) {
        for (int gap = 1; gap < job.chunks; gap *= 2)
            for (int left = 0; left + gap < job.chunks; left += 2 * gap)
                combine(job.partials[left], job.partials[left + gap]);
        memcpy(result, job.partials[0], sizeof job.partials[0]);
    }
    return job.faults;
}

void sot_spread_task(Run *run, Kernel kernel, const int64_t *arguments, int64_t extent, int64_t grain,
                     int chunks_for_each_thread, Chore while_waiting)
{
    Job job;
    describe(&job, kernel, arguments, extent, while_waiting);
    run_job(run, &job, grain, chunks_for_each_thread * sot_thread_count);
}

/* A forked child has none of the workers. */
static void forget_workers(void)
{
    workers = helping = sleeping = 0;
    open_job = NULL;
    atomic_flag_clear(&busy);
    pthread_mutex_init(&bed, NULL);
    pthread_cond_init(&alarm_clock, NULL);
}

int sot_pool_init(void)
{
    return pthread_atfork(NULL, NULL, forget_workers) ? (PyErr_NoMemory(), -1) : 0;
}
