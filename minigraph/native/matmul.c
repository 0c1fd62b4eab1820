// Matrix products: by BLAS, or by tiles.h where BLAS's overhead would dominate. routines.py chooses.

// NumPy's own BLAS. Its integers have 32 or 64 bits, depending on how it was built.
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

int mg_vector_lanes(void) { return LANES; }

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
enum { BY_TILES, BY_SGEMM, BY_DGEMM };
enum { PANEL_DEPTH = 512 };

typedef struct { int64 transposed, leading, outer_stride, inner_stride; } Operand;
typedef struct {
    int64 method, adds, rows, columns, depth;
    int64 outer_batch, inner_batch;
    int64 batch_per_task, rows_per_task, columns_per_task;
    Operand a, b;
} Product;

#if defined(__AVX512F__) && (defined(__clang__) || __GNUC__ >= 12)
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31

// Interleaving the first half of the rows with the second, log2(LANES) times, transposes a square.
MG_INLINE void transpose_square(float *to, const float *from, int64 leading) {
    Vector rows[LANES], next[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = *(const Vector *)(from + i * leading);
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], LOW_HALVES);
            next[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
    UNROLLED for (int i = 0; i < LANES; i++) *(Vector *)(to + i * TILE_COLUMNS) = rows[i];
}
#else
MG_INLINE void transpose_square(float *to, const float *from, int64 leading) {
    for (int k = 0; k < LANES; k++)
        for (int j = 0; j < LANES; j++) to[k * TILE_COLUMNS + j] = from[j * leading + k];
}
#endif

// Copies depth × columns of b into rows of TILE_COLUMNS, padded with zeros to whole vectors.
static void pack_panel(float *panel, const float *b, const Operand *form, int64 depth, int64 columns) {
    for (int64 k = 0; columns % LANES && k < depth; k++)
        *(Vector *)(panel + k * TILE_COLUMNS + columns / LANES * LANES) = (Vector){0};
    if (!form->transposed) {
        for (int64 k = 0; k < depth; k++) copy_floats(panel + k * TILE_COLUMNS, b + k * form->leading, columns);
    } else if (depth < LANES || columns < LANES) {
        for (int64 j = 0; j < columns; j++)
            for (int64 k = 0; k < depth; k++) panel[k * TILE_COLUMNS + j] = b[j * form->leading + k];
    } else {  // the last square of each side overlaps the one before
        for (int64 left = 0; left < columns; left += LANES) {
            for (int64 top = 0; top < depth; top += LANES) {
                const int64 j = mg_fewer(left, columns - LANES), k = mg_fewer(top, depth - LANES);
                transpose_square(panel + k * TILE_COLUMNS + j, b + j * form->leading + k, form->leading);
            }
        }
    }
}

static int64 panel_rows[PANEL_DEPTH];

__attribute__((constructor)) static void number_panel_rows(void) {
    for (int k = 0; k < PANEL_DEPTH; k++) panel_rows[k] = k * TILE_COLUMNS;
}

static void by_tiles(const Product *m, const float *a, const float *b, float *c, int64 rows, int64 columns, float *panel) {
    const int64 a_down = m->a.transposed ? 1 : m->a.leading, a_across = m->a.transposed ? m->a.leading : 1;
    const int64 b_down = m->b.transposed ? 1 : m->b.leading, b_across = m->b.transposed ? m->b.leading : 1;
    const int64 panels = (m->depth + PANEL_DEPTH - 1) / PANEL_DEPTH, step = (m->depth + panels - 1) / panels;
    for (int64 k = 0; k < m->depth; k += step) {
        for (int64 j = 0; j < columns; j += TILE_COLUMNS) {
            const Strip strip = {
                .a = a + k * a_across, .b = panel, .c = c + j, .b_rows = panel_rows,
                .a_down = a_down, .a_across = a_across, .c_down = m->columns,
                .rows = rows, .columns = mg_fewer(TILE_COLUMNS, columns - j), .depth = mg_fewer(step, m->depth - k),
                .adds = m->adds || k > 0,
            };
            pack_panel(panel, b + k * b_down + j * b_across, &m->b, strip.depth, strip.columns);
            multiply_strip(&strip);
        }
    }
}

#define GEMM(function, real, integer)                                                                  \
    ((void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *,    \
               integer, real, void *, integer))function)(                                              \
        ROW_MAJOR, m->a.transposed ? TRANSPOSED : AS_IS, m->b.transposed ? TRANSPOSED : AS_IS, rows,   \
        columns, m->depth, 1, a, m->a.leading, b, m->b.leading, m->adds, c, m->columns)

// A task is some matrices of the batch, or a band of the rows or columns of one.
MG_TASK(mg_matmul) {
    const Product *m = (const Product *)n;
    const int64 item = m->method == BY_DGEMM ? 8 : 4;
    const int64 down = (m->rows + m->rows_per_task - 1) / m->rows_per_task;
    const int64 across = (m->columns + m->columns_per_task - 1) / m->columns_per_task;
    const int64 row = task / across % down * m->rows_per_task, column = task % across * m->columns_per_task;
    const int64 rows = mg_fewer(m->rows_per_task, m->rows - row);
    const int64 columns = mg_fewer(m->columns_per_task, m->columns - column);
    const int64 first = task / (across * down) * m->batch_per_task;
    for (int64 i = first; i < mg_fewer(first + m->batch_per_task, m->outer_batch * m->inner_batch); i++) {
        const int64 outer = i / m->inner_batch, inner = i % m->inner_batch;
        const int64 a_band = row * (m->a.transposed ? 1 : m->a.leading);
        const int64 b_band = column * (m->b.transposed ? m->b.leading : 1);
        const void *a = p[0] + item * (outer * m->a.outer_stride + inner * m->a.inner_stride + a_band);
        const void *b = p[1] + item * (outer * m->b.outer_stride + inner * m->b.inner_stride + b_band);
        void *c = p[2] + item * ((i * m->rows + row) * m->columns + column);
        if (m->method == BY_TILES) by_tiles(m, a, b, c, rows, columns, (float *)scratch);
        else if (m->method == BY_DGEMM && blas.has_wide_integers) GEMM(blas.dgemm, double, int64);
        else if (m->method == BY_DGEMM) GEMM(blas.dgemm, double, int);
        else if (blas.has_wide_integers) GEMM(blas.sgemm, float, int64);
        else GEMM(blas.sgemm, float, int);
    }
}
