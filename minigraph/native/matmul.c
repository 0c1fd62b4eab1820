// Matrix products in float32.

enum { BY_TILES, BY_PACKED_TILES, BY_ROWS };

// A block of b stays in the second-level cache, while bands of a pass by.
enum { BLOCK_DEPTH = LANES == 16 ? 384 : 256, BLOCK_FLOATS = BLOCK_DEPTH * 256, BAND_ROWS = 24 * TILE_VECTORS };

MG_INLINE int64 row_of_b(const Strip *s, int64 k) { return k * TILE_COLUMNS; }

// The size of each of the fewest equal parts that are at most `most`, in multiples of `unit`.
MG_INLINE int64 even_part(int64 total, int64 most, int64 unit) {
    return ceil_divide(ceil_divide(total, ceil_divide(total, most)), unit) * unit;
}

// In a transposed a, a tile uses a few floats from each of many cache lines. A narrow tile has too little else to do
// while they load, and so has a wide one once each line is on a page of its own.
enum { FAR_APART = TILE_VECTORS == 2 ? 65 : 1024 };

// Puts them side by side. The 3 spare steps keep the tiles from meeting in one set of the cache.
static void pack_band(float *band, const Strip *s) {
    const int64 whole = s->rows / TILE_ROWS * TILE_ROWS;
    for (int64 k = 0; k < s->depth; k++) {
        const float *line = s->a + k * s->a_across;
        for (int64 i = 0; i < s->rows + 15; i += 16) __builtin_prefetch(line + 8 * s->a_across + i);
        for (int64 i = 0; i < whole; i += TILE_ROWS)
            memcpy(band + i * (s->depth + 3) + k * TILE_ROWS, line + i, 4 * TILE_ROWS);
        copy_floats(band + whole * (s->depth + 3) + k * TILE_ROWS, line + whole, s->rows - whole);
    }
}

static void multiply_band(const float *band, Strip s) {
    s.a = band, s.a_across = TILE_ROWS;
    for (int64 left = s.rows; left > 0; left -= TILE_ROWS) {
        s.rows = mg_fewer(TILE_ROWS, left);
        multiply_strip(&s);
        s.a += TILE_ROWS * (s.depth + 3), s.c += TILE_ROWS * s.c_down;
    }
}

static void by_tiles(const Product *m, const float *a, const float *b, float *c, int64 rows, int64 columns,
                     float *block) {
    const int64 deep = even_part(m->depth, BLOCK_DEPTH, LANES);
    const int64 wide = even_part(columns, BLOCK_FLOATS / deep / TILE_COLUMNS * TILE_COLUMNS, TILE_COLUMNS);
    const int is_packed = m->method == BY_PACKED_TILES;
    float *band = block + BLOCK_FLOATS;
    for (int64 left = 0; left < columns; left += wide) {
        const int64 right = mg_fewer(left + wide, columns);
        for (int64 k = 0; k < m->depth; k += deep) {
            Strip s = {.c_down = m->columns, .depth = mg_fewer(deep, m->depth - k), .adds = m->adds || k};
            if (!is_packed)
                pack_panels(block, b + k * down(&m->b) + left * across(&m->b), down(&m->b), across(&m->b), s.depth,
                            right - left);
            for (int64 top = 0; top < rows; top += s.rows) {
                s.rows = rows - top < BAND_ROWS + TILE_ROWS ? rows - top : BAND_ROWS;
                s.a = a + top * down(&m->a) + k * across(&m->a), s.a_down = down(&m->a), s.a_across = across(&m->a);
                const int packs_a = s.a_across >= FAR_APART && right - left > 64;
                if (packs_a) pack_band(band, &s);
                for (int64 j = left; j < right; j += TILE_COLUMNS) {
                    s.b = is_packed ? b + j * m->depth + k * TILE_COLUMNS : block + (j - left) * s.depth;
                    s.c = c + top * m->columns + j, s.columns = mg_fewer(TILE_COLUMNS, right - j);
                    if (packs_a) multiply_band(band, s);
                    else multiply_strip(&s);
                }
            }
        }
    }
}

// A few rows would not repay packing b. So it is read once, along its lines, at the speed of memory.
enum { FEW_ROWS = 4, LINES_AT_ONCE = 8, STRETCH = 4096 };

static void add_lines(float *restrict sums, const float *a, const float *b, int64 line, int64 count, int64 length) {
    if (count < LINES_AT_ONCE) {
        for (int64 k = 0; k < count; k++)
            for (int64 j = 0; j < length; j++) sums[j] += a[k] * b[k * line + j];
        return;
    }
    _Pragma("omp simd") for (int64 j = 0; j < length; j++) {
        float sum = sums[j];
        UNROLLED for (int k = 0; k < LINES_AT_ONCE; k++) sum += a[k] * b[k * line + j];
        sums[j] = sum;
    }
}

static void dot_lines(float *restrict sums, const float *a, const float *b, int64 line, int64 count, int64 length) {
    const float *lines[LINES_AT_ONCE];  // the last one is repeated if there are too few
    Vector dots[LINES_AT_ONCE];
    const int64 whole = length / LANES * LANES;
    UNROLLED for (int j = 0; j < LINES_AT_ONCE; j++) {
        lines[j] = b + mg_fewer(j, count - 1) * line;
        dots[j] = load_first(a + whole, length - whole) * load_first(lines[j] + whole, length - whole);
    }
    for (int64 k = 0; k < whole; k += LANES)
        UNROLLED for (int j = 0; j < LINES_AT_ONCE; j++) dots[j] += VECTOR_AT(a + k) * VECTOR_AT(lines[j] + k);
    for (int64 j = 0; j < count; j++) sums[j] += sum_of_lanes(dots[j]);
}

static void by_rows(const Product *m, const float *a, const float *b, float *c, int64 rows, int64 columns,
                    float *sums) {
    const int64 line = m->b.leading, deep = m->b.transposed ? STRETCH : BLOCK_DEPTH;
    for (int64 left = 0; left < columns; left += STRETCH) {
        const int64 wide = mg_fewer(STRETCH, columns - left);
        for (int64 top = 0; top < m->depth; top += deep) {
            const int64 depth = mg_fewer(deep, m->depth - top);
            const float *from = b + top * down(&m->b) + left * across(&m->b);
            float *own = sums + FEW_ROWS * STRETCH;  // this stretch of a, with its elements side by side
            for (int64 i = 0; i < rows; i++)
                for (int64 k = 0; k < depth; k++) own[i * depth + k] = a[i * down(&m->a) + (top + k) * across(&m->a)];
            memset(sums, 0, 4 * rows * wide);
            for (int64 at = 0, lines = m->b.transposed ? wide : depth; at < lines; at += LINES_AT_ONCE) {
                const int64 count = mg_fewer(LINES_AT_ONCE, lines - at);
                for (int64 i = 0; i < rows; i++) {
                    if (m->b.transposed)
                        dot_lines(sums + i * wide + at, own + i * depth, from + at * line, line, count, depth);
                    else add_lines(sums + i * wide, own + i * depth + at, from + at * line, line, count, wide);
                }
            }
            for (int64 i = 0; i < rows; i++) {
                float *restrict to = c + i * m->columns + left;
                if (m->adds || top > 0) for (int64 j = 0; j < wide; j++) to[j] += sums[i * wide + j];
                else copy_floats(to, sums + i * wide, wide);
            }
        }
    }
}

static void by_method(const Product *m, const void *a, const void *b, void *c, int64 rows, int64 columns,
                      char *scratch) {
    (m->method == BY_ROWS ? by_rows : by_tiles)(m, a, b, c, rows, columns, (float *)scratch);
}

MG_TASK(mg_matmul) { run_product_task(by_method, p, (const Product *)n, task, scratch); }

typedef struct { int64 depth, columns, columns_per_task; Operand b; } Packing;

// Packs all of b, for a loop that multiplies by it in every step.
MG_TASK(mg_pack) {
    const Packing *m = (const Packing *)n;
    const int64 left = task * m->columns_per_task;
    pack_panels((float *)p[1] + left * m->depth, (const float *)p[0] + left * across(&m->b), down(&m->b), across(&m->b),
                m->depth, mg_fewer(m->columns_per_task, m->columns - left));
}
