// NumPy's own BLAS, for float64, and for processors on which our tiles have not been timed.

// Its integers have 32 or 64 bits, depending on how it was built.
static struct {
    void (*sgemm)(void), (*dgemm)(void);
    int (*get_threads)(void);
    void (*set_threads)(int);
    int64 has_wide_integers;
} blas;

void mg_connect_blas(void *const *fields) { memcpy(&blas, fields, sizeof blas); }

// Our threads each call BLAS on their share, so it must not start its own. NumPy gets them back after the last run.
static pthread_mutex_t blas_mutex = PTHREAD_MUTEX_INITIALIZER;
static int blas_borrowers, blas_threads;

static void borrow_blas(void) {
    pthread_mutex_lock(&blas_mutex);
    if (blas_borrowers++ == 0 && blas.set_threads && (blas_threads = blas.get_threads()) > 1) blas.set_threads(1);
    pthread_mutex_unlock(&blas_mutex);
}

static void return_blas(void) {
    pthread_mutex_lock(&blas_mutex);
    if (--blas_borrowers == 0 && blas_threads > 1) blas.set_threads(blas_threads);
    pthread_mutex_unlock(&blas_mutex);
}

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };

#define GEMM(function, real, integer)                                                                  \
    ((void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *,    \
               integer, real, void *, integer))function)(                                              \
        ROW_MAJOR, m->a.transposed ? TRANSPOSED : AS_IS, m->b.transposed ? TRANSPOSED : AS_IS, rows,   \
        columns, m->depth, 1, a, m->a.leading, b, m->b.leading, m->adds, c, m->columns)

static void by_blas(const Product *m, const void *a, const void *b, void *c, int64 rows, int64 columns, char *scratch) {
    if (m->item_bytes == 8 && blas.has_wide_integers) GEMM(blas.dgemm, double, int64);
    else if (m->item_bytes == 8) GEMM(blas.dgemm, double, int);
    else if (blas.has_wide_integers) GEMM(blas.sgemm, float, int64);
    else GEMM(blas.sgemm, float, int);
}

MG_TASK(mg_gemm) { run_product_task(by_blas, p, (const Product *)n, task, scratch); }

int mg_vector_lanes(void) { return LANES; }
