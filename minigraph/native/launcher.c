// Runs a segment of a plan in one call from Python, with the GIL released.

// The few functions of Python's stable ABI that are needed. Taking their addresses spares users Python.h.
typedef struct { void *data; void *other_fields[15]; } PythonBuffer;
static struct {
    void *(*list_item)(void *list, long index);
    int (*get_buffer)(void *object, PythonBuffer *buffer, int flags);
    void (*release_buffer)(PythonBuffer *buffer);
    void *(*release_gil)(void);
    void (*take_gil)(void *state);
} python;

void mg_connect_python(void *const *functions) { memcpy(&python, functions, sizeof python); }

typedef struct {
    Task *task;
    int64 tasks;
    const int64 *sizes;
    const int64 *places;  // for each pointer: a slot, and an offset in bytes
    int64 pointer_count;
} Launch;

typedef struct {
    const Launch *launches;
    int64 launch_count;
    char **slots;  // the address of each feed and result, then of all that stays in place
    int64 array_count;
    int *failed;  // raised by a check; nothing runs after it, so no state changes
    int64 uses_blas;
    int64 *nanoseconds;  // if not NULL, gets the time of each launch
} Segment;

// `arrays` is a list of this run's feeds and results. Returns whether a check failed, or -1 with a Python error.
int mg_run(const Segment *segment, void *arrays) {
    for (int64 i = 0; i < segment->array_count; i++) {
        PythonBuffer buffer;  // the list keeps the memory alive after this is released
        if (python.get_buffer(python.list_item(arrays, i), &buffer, 0) != 0) return -1;
        segment->slots[i] = buffer.data;
        python.release_buffer(&buffer);
    }
    void *state = python.release_gil();
    // Our threads each call BLAS on their share, so it must not start its own. NumPy gets them back afterwards.
    const int blas_threads = segment->uses_blas && blas.set_threads ? blas.get_threads() : 1;
    if (blas_threads > 1) blas.set_threads(1);

    for (int64 i = 0; i < segment->launch_count && !*segment->failed; i++) {
        const Launch *launch = &segment->launches[i];
        char *p[launch->pointer_count + 1];
        for (int64 j = 0; j < launch->pointer_count; j++)
            p[j] = segment->slots[launch->places[2 * j]] + launch->places[2 * j + 1];
        const int64 start = segment->nanoseconds ? nanoseconds() : 0;
        run_tasks(launch->task, p, launch->sizes, launch->tasks);
        if (segment->nanoseconds) segment->nanoseconds[i] = nanoseconds() - start;
    }

    if (blas_threads > 1) blas.set_threads(blas_threads);
    python.take_gil(state);
    const int failed = *segment->failed;
    *segment->failed = 0;
    return failed;
}
