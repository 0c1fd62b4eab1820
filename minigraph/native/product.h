// What a matrix product's routines are told. products.py chooses the method, and divides the work.

typedef struct { int64 transposed, leading, outer_stride, inner_stride; } Operand;
typedef struct {
    int64 item_bytes, method, adds, rows, columns, depth;
    int64 outer_batch, inner_batch;
    int64 batch_per_task, rows_per_task, columns_per_task;
    Operand a, b;
} Product;

MG_INLINE int64 down(const Operand *x) { return x->transposed ? 1 : x->leading; }
MG_INLINE int64 across(const Operand *x) { return x->transposed ? x->leading : 1; }

typedef void Multiply(const Product *m, const void *a, const void *b, void *c, int64 rows, int64 columns,
                      char *scratch);

// A task is some matrices of the batch, or a rectangle of one.
MG_INLINE void run_product_task(Multiply *multiply, char *const *p, const Product *m, int64 task, char *scratch) {
    const int64 item = m->item_bytes;
    const int64 tall = ceil_divide(m->rows, m->rows_per_task), wide = ceil_divide(m->columns, m->columns_per_task);
    const int64 row = task / wide % tall * m->rows_per_task, column = task % wide * m->columns_per_task;
    const int64 rows = mg_fewer(m->rows_per_task, m->rows - row);
    const int64 columns = mg_fewer(m->columns_per_task, m->columns - column);
    const int64 first = task / (wide * tall) * m->batch_per_task;
    for (int64 i = first; i < mg_fewer(first + m->batch_per_task, m->outer_batch * m->inner_batch); i++) {
        const int64 outer = i / m->inner_batch, inner = i % m->inner_batch;
        const void *a = p[0] + item * (outer * m->a.outer_stride + inner * m->a.inner_stride + row * down(&m->a));
        const void *b = p[1] + item * (outer * m->b.outer_stride + inner * m->b.inner_stride + column * across(&m->b));
        void *c = p[2] + item * ((i * m->rows + row) * m->columns + column);
        multiply(m, a, b, c, rows, columns, scratch);
    }
}
