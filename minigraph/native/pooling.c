// 2 × 2 max pooling of float32 images of even height and width. Other pooling uses generated kernels.
//
// Image rows are too short for vectors. So a stretch of rows is read as one long row, with a window at every
// second element. The windows that begin on odd rows are computed too, and dropped.

typedef struct { int64 rows, width, rows_at_once, rows_per_task; } Pooling;  // rows count the result's

MG_INLINE float larger(float a, float b) { return (b > a) | (b != b) ? b : a; }

// Pointers: images, result.
MG_TASK(mg_max_pool) {
    const Pooling *s = (const Pooling *)n;
    const int64 width = s->width, end = mg_fewer((task + 1) * s->rows_per_task, s->rows);
    float *restrict peaks = (float *)scratch;
    for (int64 row = task * s->rows_per_task; row < end; row += s->rows_at_once) {
        const int64 rows = mg_fewer(s->rows_at_once, end - row);
        const float *restrict top = (const float *)p[0] + 2 * row * width, *restrict bottom = top + width;
#pragma omp simd
        for (int64 i = 0; i < rows * width - width / 2; i++)
            peaks[i] = larger(larger(top[2 * i], bottom[2 * i]), larger(top[2 * i + 1], bottom[2 * i + 1]));
        copy_planes((float *)p[1] + row * width / 2, 0, width / 2, peaks, 0, width, 1, rows, width / 2);
    }
}

// Pointers: images, the gradient by the result, and the gradient by the images. Tied maxima share it.
MG_TASK(mg_max_pool_gradient) {
    const Pooling *s = (const Pooling *)n;
    const int64 width = s->width, end = mg_fewer((task + 1) * s->rows_per_task, s->rows);
    float *restrict spread = take_zeros(&scratch, 4 * s->rows_at_once * width);  // stays 0 for the dropped windows
    float *restrict below = (float *)scratch;
    for (int64 row = task * s->rows_per_task; row < end; row += s->rows_at_once) {
        const int64 rows = mg_fewer(s->rows_at_once, end - row), windows = rows * width - width / 2;
        const float *restrict top = (const float *)p[0] + 2 * row * width, *restrict bottom = top + width;
        float *restrict result = (float *)p[2] + 2 * row * width;
        copy_planes(spread, 0, width, (const float *)p[1] + row * width / 2, 0, width / 2, 1, rows, width / 2);
#pragma omp simd
        for (int64 i = 0; i < windows; i++) {
            const float a = top[2 * i], b = top[2 * i + 1], c = bottom[2 * i], d = bottom[2 * i + 1];
            const float peak = larger(larger(a, b), larger(c, d));
            const float at_a = (a == peak) | (a != a), at_b = (b == peak) | (b != b);
            const float at_c = (c == peak) | (c != c), at_d = (d == peak) | (d != d);
            const float share = spread[i] / (at_a + at_b + at_c + at_d);
            result[2 * i] = at_a ? share : 0, result[2 * i + 1] = at_b ? share : 0;
            below[2 * i] = at_c ? share : 0, below[2 * i + 1] = at_d ? share : 0;
        }
        copy_planes(result + width, 0, 2 * width, below, 0, 2 * width, 1, rows, width);
    }
}
