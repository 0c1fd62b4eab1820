// One pool of threads for kernels and matrix products alike, since two pools would fight for the cores.
//
// Each thread starts on its own share of the tasks, so that it meets the data it last touched, and then helps
// with the others' shares. The caller never waits for a thread that has not started, so a busy machine costs
// only the cores that it takes. While one run has the pool, another does its tasks on its own thread.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_THREADS = 256, SPIN_NANOSECONDS = 200000 };

typedef MG_TASK(Task);

// How many threads a run may use, the scratch memory of its own thread, and how much each needs.
typedef struct { int64 threads; char *scratch; int64 scratch_bytes; } Crew;

typedef struct {
    _Alignas(128) _Atomic int64 range;  // the tasks left in this share: first << 32 | end
    _Alignas(128) char *scratch;
    int64 scratch_bytes;
} Worker;

static Worker workers[MAX_THREADS];
static _Atomic int thread_count = 1;
static int started = 1;
static atomic_flag is_taken = ATOMIC_FLAG_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static _Alignas(128) _Atomic int sleepers;
static _Alignas(128) _Atomic int64 unfinished;
static _Alignas(128) struct { _Atomic int64 number; Task *task; char *const *p; const int64 *n; } job;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// The owner takes from the front of a share, and helpers from its back. Returns -1 if it is empty.
static int64 claim(Worker *share, int is_owner) {
    int64 range = atomic_load(&share->range);
    while (range >> 32 < (range & 0xffffffff)) {
        if (atomic_compare_exchange_weak(&share->range, &range, is_owner ? range + (1LL << 32) : range - 1))
            return is_owner ? range >> 32 : (range & 0xffffffff) - 1;
    }
    return -1;
}

// `job` is only read while holding a task, and it cannot change before that task is counted as finished.
static void work(int me) {
    const int count = thread_count;
    int64 finished = 0;
    for (int i = 0; i < count; i++) {
        for (int64 task; (task = claim(&workers[(me + i) % count], i == 0)) >= 0; finished++)
            job.task(job.p, job.n, task, workers[me].scratch);
    }
    if (finished) atomic_fetch_sub(&unfinished, finished);
}

// Spin briefly, because the next job usually follows at once, and then sleep.
static void wait_for_job(int me, int64 last) {
    const int64 deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (int spins = 1; me < thread_count; spins++) {
        if (job.number != last) return;
        relax();
        if (spins % 64 == 0 && nanoseconds() > deadline) break;
    }
    pthread_mutex_lock(&mutex);
    sleepers++;
    while (job.number == last || me >= thread_count) pthread_cond_wait(&wake, &mutex);
    sleepers--;
    pthread_mutex_unlock(&mutex);
}

static void *worker_main(void *argument) {
    const int me = (int)((Worker *)argument - workers);
    for (;;) {
        const int64 number = job.number;
        work(me);
        wait_for_job(me, number);
    }
    return NULL;
}

static void start_threads(void) {
    sigset_t all, before;  // signals such as Ctrl-C belong to Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; started < thread_count; started++) {
        // If the system refuses a thread, the others take its share.
        if (pthread_create(&thread, NULL, worker_main, &workers[started]) == 0) pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// For the run that has the pool, between jobs, when no thread uses its scratch memory. Returns 0 if memory runs out.
static int equip(const Crew *crew, int count) {
    for (Worker *worker = workers + 1; worker < workers + (count > started ? count : started); worker++) {
        if (worker->scratch_bytes < crew->scratch_bytes) {
            const int64 bytes = (crew->scratch_bytes + 4095) / 4096 * 4096;
            free(worker->scratch);
            worker->scratch = aligned_alloc(4096, bytes);
            worker->scratch_bytes = worker->scratch ? bytes : 0;
            if (!worker->scratch) return 0;
        }
    }
    workers[0].scratch = crew->scratch;
    if (thread_count != count) thread_count = count;
    if (started < count) start_threads();
    return 1;
}

static void run_tasks(Task *task, char *const *p, const int64 *n, int64 tasks, const Crew *crew) {
    const int count = mg_fewer(crew->threads, MAX_THREADS);
    const int has_pool = tasks > 1 && count > 1 && !atomic_flag_test_and_set(&is_taken);
    if (!has_pool || !equip(crew, count)) {
        if (has_pool) atomic_flag_clear(&is_taken);
        for (int64 i = 0; i < tasks; i++) task(p, n, i, crew->scratch);
        return;
    }
    job.task = task, job.p = p, job.n = n;
    unfinished = tasks;
    for (int i = 0; i < count; i++) workers[i].range = (tasks * i / count) << 32 | tasks * (i + 1) / count;
    job.number++;
    if (sleepers) {
        pthread_mutex_lock(&mutex);
        pthread_cond_broadcast(&wake);
        pthread_mutex_unlock(&mutex);
    }
    work(0);
    for (int spins = 0; unfinished; spins++) {
        if (spins < 2000) relax();
        else sched_yield();  // the last task's thread may be waiting for this very core
    }
    atomic_flag_clear(&is_taken);
}

// A forked child has none of the threads, so it starts its own.
static void forget_threads(void) {
    started = 1, sleepers = 0;
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&wake, NULL);
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, forget_threads); }
