// Runs a whole plan, loops and all, in one call from Python, with the GIL released. structs.py fills in the structs.

// The few functions of Python's stable ABI that are needed. Taking their addresses spares users Python.h.
typedef struct { void *data; void *other_fields[15]; } PythonBuffer;
static struct {
    void *(*list_item)(void *list, long index);
    int (*get_buffer)(void *object, PythonBuffer *buffer, int flags);
    void (*release_buffer)(PythonBuffer *buffer);
    void *(*release_gil)(void);
    void (*take_gil)(void *state);
    void *(*call)(void *function, const char *format, ...);
    void (*drop)(void *object);
    int (*handle_signals)(void);
} python;

void mg_connect_python(void *const *functions) { memcpy(&python, functions, sizeof python); }

enum { DONE = 0, CHECK_FAILED = 1, PYTHON_ERROR = -1 };
enum { COUNTED, WHILE, IF, UNLESS };
enum { SIGNAL_NANOSECONDS = 20000000 };  // how often a loop lets Python see a Ctrl-C
enum { MAX_BLAS_CALLERS = 64 };          // NumPy's OpenBLAS is built for this many threads

// All memory is reached through slots, which hold addresses.
typedef struct { int64 slot, offset; } Pointer;

// A kernel or routine, or a call of Python, or a body.
typedef struct {
    Task *task;
    int64 tasks;
    const int64 *sizes;
    const Pointer *pointers;
    int64 pointer_count, python_call;
    struct Body *body;
    int64 nanoseconds;
} Launch;

// As in compiler/plan.py.
typedef struct { int64 slot; Pointer outer; int64 stride; } Window;
typedef struct { int64 now_slot, next_slot; Pointer first, last, spare; int64 bytes; } Relay;

typedef struct Body {
    int64 step;  // the one that is running, or -1. After an error it tells Python where that happened.
    Launch *launches;
    int64 launch_count, runs, length, reverse;
    Pointer predicate;
    const Window *windows;
    int64 window_count;
    const Relay *relays;
    int64 relay_count;
} Body;

typedef struct {
    int64 is_timed;
    Body *main;
    char **slots;  // first those of this run's feeds and results
    int64 array_count, workspace_slot, scratch_slot, scratch_bytes, threads, uses_blas;
    int64 *finished;  // counts the runs that have succeeded
} Program;

typedef struct { const Program *program; void *host, *thread_state; int64 next_signals; } Run;

static char *address_of(const Run *run, Pointer pointer) { return run->program->slots[pointer.slot] + pointer.offset; }

static void leave_python(Run *run) {
    run->thread_state = python.release_gil();
    if (run->program->uses_blas) borrow_blas();
}

static void enter_python(Run *run) {
    if (run->program->uses_blas) return_blas();
    python.take_gil(run->thread_state);
}

static int call_python(Run *run, int64 number) {
    enter_python(run);
    void *result = python.call(run->host, "L", number);
    python.drop(result);
    leave_python(run);
    return result ? DONE : PYTHON_ERROR;
}

// Loops come before any write to a variable, so one may end at any step.
static int handle_signals(Run *run) {
    const int64 now = nanoseconds();
    if (!run->next_signals) run->next_signals = now + SIGNAL_NANOSECONDS;
    if (now < run->next_signals) return DONE;
    enter_python(run);
    const int raised = python.handle_signals();
    leave_python(run);
    run->next_signals = 0;
    return raised ? PYTHON_ERROR : DONE;
}

static int run_body(Run *run, Body *body);

static int run_launches(Run *run, const Body *body) {
    const Program *program = run->program;
    const int64 threads = program->uses_blas ? mg_fewer(program->threads, MAX_BLAS_CALLERS) : program->threads;
    const Crew crew = {threads, program->slots[program->scratch_slot], program->scratch_bytes};
    for (Launch *launch = body->launches; launch < body->launches + body->launch_count; launch++) {
        const int64 start = program->is_timed ? nanoseconds() : 0;
        int status;
        if (launch->task) {
            char *p[launch->pointer_count + 1];
            for (int64 j = 0; j < launch->pointer_count; j++) p[j] = address_of(run, launch->pointers[j]);
            run_tasks(launch->task, p, launch->sizes, launch->tasks, &crew);
            // A check raises this flag. Nothing runs after it, so no state changes.
            status = *(int *)program->slots[program->workspace_slot] ? CHECK_FAILED : DONE;
        } else {
            status = launch->body ? run_body(run, launch->body) : call_python(run, launch->python_call);
        }
        if (program->is_timed) launch->nanoseconds += nanoseconds() - start;
        if (status != DONE) return status;
    }
    return DONE;
}

static int run_body(Run *run, Body *body) {
    char **slots = run->program->slots;
    const Relay *const relays = body->relays, *const end = relays + body->relay_count;
    const int is_branch = body->runs == IF || body->runs == UNLESS;
    const int64 length = is_branch ? (*address_of(run, body->predicate) != 0) == (body->runs == IF) : body->length;
    for (const Relay *relay = relays; relay < end; relay++) slots[relay->now_slot] = address_of(run, relay->first);

    for (int64 done = 0; body->runs == WHILE ? *slots[relays[0].now_slot] : done < length; done++) {
        body->step = body->reverse ? length - 1 - done : done;
        for (const Window *window = body->windows; window < body->windows + body->window_count; window++)
            slots[window->slot] = address_of(run, window->outer) + body->step * window->stride;
        for (const Relay *relay = relays; relay < end; relay++)
            slots[relay->next_slot] = address_of(run, (length - done) & 1 ? relay->last : relay->spare);
        int status = run_launches(run, body);
        if (status == DONE && done) status = handle_signals(run);
        if (status != DONE) return status;
        for (const Relay *relay = relays; relay < end; relay++) slots[relay->now_slot] = slots[relay->next_slot];
    }

    body->step = -1;
    for (const Relay *relay = relays; relay < end; relay++) {
        char *last = address_of(run, relay->last);
        if (slots[relay->now_slot] != last && relay->bytes) memcpy(last, slots[relay->now_slot], relay->bytes);
    }
    return DONE;
}

// `arrays` is a list of this run's feeds and results. `host` is called with the number of each op that Python runs.
int mg_run(const Program *program, void *arrays, void *host) {
    for (int64 i = 0; i < program->array_count; i++) {
        PythonBuffer buffer;  // the list keeps the memory alive after this is released
        if (python.get_buffer(python.list_item(arrays, i), &buffer, 0) != 0) return PYTHON_ERROR;
        program->slots[i] = buffer.data;
        python.release_buffer(&buffer);
    }
    *(int *)program->slots[program->workspace_slot] = 0;
    Run run = {program, host};
    leave_python(&run);
    const int status = run_launches(&run, program->main);
    *program->finished += status == DONE;
    enter_python(&run);
    return status;
}
