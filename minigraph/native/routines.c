// The steps that are not generated: matrix products, scatters and scans. routines.py fills in `p` and `n`.

#include <string.h>

// NumPy's own BLAS. Its integers have 32 or 64 bits, depending on how it was built.
static struct {
    void (*sgemm)(void), (*dgemm)(void);
    int (*get_threads)(void);
    void (*set_threads)(int);
    int64 has_wide_integers;
} blas;

void mg_connect_blas(void *const *fields) { memcpy(&blas, fields, sizeof blas); }

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };

typedef struct { int64 transposed, leading, outer_stride, inner_stride; } Operand;
typedef struct {
    int64 is_double, rows, columns, depth;
    int64 outer_batch, inner_batch;
    int64 batch_per_task, rows_per_task, columns_per_task;
    Operand a, b;
} Product;

#define GEMM(function, real, integer)                                                                  \
    ((void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *,    \
               integer, real, void *, integer))function)(                                              \
        ROW_MAJOR, m->a.transposed ? TRANSPOSED : AS_IS, m->b.transposed ? TRANSPOSED : AS_IS, rows,   \
        columns, m->depth, 1, a, m->a.leading, b, m->b.leading, 0, c, m->columns)

// A task is some matrices of the batch, or a band of the rows or columns of one.
MG_TASK(mg_matmul) {
    const Product *m = (const Product *)n;
    const int64 item = m->is_double ? 8 : 4;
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
        const char *a = p[0] + item * (outer * m->a.outer_stride + inner * m->a.inner_stride + a_band);
        const char *b = p[1] + item * (outer * m->b.outer_stride + inner * m->b.inner_stride + b_band);
        char *c = p[2] + item * ((i * m->rows + row) * m->columns + column);
        if (m->is_double && blas.has_wide_integers) GEMM(blas.dgemm, double, int64);
        else if (m->is_double) GEMM(blas.dgemm, double, int);
        else if (blas.has_wide_integers) GEMM(blas.sgemm, float, int64);
        else GEMM(blas.sgemm, float, int);
    }
}

enum { SET, ADD_HALF, ADD_FLOAT, ADD_DOUBLE };

typedef struct { int64 mode, count, row_bytes, tasks, rows_to_clear; } Scatter;

#define ADD_ROW(type, sum) \
    for (int64 j = 0; j < s->row_bytes / (int64)sizeof(type); j++) { \
        const type old = ((type *)to)[j], extra = ((const type *)from)[j]; \
        ((type *)to)[j] = sum; \
    }

// Each destination row belongs to one task, which goes through the sources in order: the same bits every time.
MG_TASK(mg_scatter) {
    const Scatter *s = (const Scatter *)n;
    const int64 *rows = (const int64 *)p[1];
    const int64 share = (s->rows_to_clear + s->tasks - 1) / s->tasks, first = task * share;
    if (first < s->rows_to_clear)
        memset(p[2] + first * s->row_bytes, 0, mg_fewer(share, s->rows_to_clear - first) * s->row_bytes);
    for (int64 i = 0; i < s->count; i++) {
        if (rows[i] < 0 || (s->tasks > 1 && (share ? rows[i] / share : rows[i] % s->tasks) != task)) continue;
        const char *restrict from = p[0] + i * s->row_bytes;
        char *restrict to = p[2] + rows[i] * s->row_bytes;
        if (s->mode == SET) memcpy(to, from, s->row_bytes);
        if (s->mode == ADD_HALF) ADD_ROW(mg_half, mg_to_half(mg_from_half(old) + mg_from_half(extra)))
        if (s->mode == ADD_FLOAT) ADD_ROW(float, old + extra)
        if (s->mode == ADD_DOUBLE) ADD_ROW(double, old + extra)
    }
}

// The scratch memory is a hash table of 2^bits positions, at most half full.
MG_TASK(mg_first_equal) {
    const int64 count = n[0], bits = n[1], *keys = (const int64 *)p[0];
    int64 *first = (int64 *)p[1], *table = (int64 *)scratch;
    memset(table, -1, sizeof(int64) << bits);
    for (int64 i = 0; i < count; i++) {
        int64 at = (unsigned long long)keys[i] * 0x9e3779b97f4a7c15ull >> (64 - bits);
        while (table[at] >= 0 && keys[table[at]] != keys[i]) at = (at + 1) & ((1LL << bits) - 1);
        if (table[at] < 0) table[at] = i;
        first[i] = table[at];
    }
}

// Along the middle axis of (outer, length, inner). The scratch memory holds one row of running sums.
#define CUMSUM(name, type, sum_type)                                                         \
    MG_TASK(name) {                                                                          \
        const int64 outer = n[0], length = n[1], inner = n[2];                               \
        sum_type *sums = (sum_type *)scratch;                                                \
        for (int64 row = 0; row < outer * length; row++) {                                   \
            if (row % length == 0) memset(sums, 0, inner * sizeof(sum_type));                \
            for (int64 j = 0; j < inner; j++)                                                \
                ((type *)p[1])[row * inner + j] = sums[j] += ((type *)p[0])[row * inner + j]; \
        }                                                                                    \
    }

CUMSUM(mg_cumsum_float32, float, double)
CUMSUM(mg_cumsum_float64, double, double)
CUMSUM(mg_cumsum_int64, int64, int64)
