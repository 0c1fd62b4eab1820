// The innermost loop of float32 products: a tile of sums that stays in vector registers.

#if defined(__AVX512F__) || defined(__aarch64__)
enum { TILE_VECTORS = 4 };  // these have 32 registers
#else
enum { TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, LOW_TILE_ROWS = 4, TILE_COLUMNS = LANES * TILE_VECTORS };

// c[i][j] = the sum over k of a[i·a_down + k·a_across] · b[k][j], added to c if `adds`. One of a's strides is 1.
// b is read in whole vectors. The file that uses this says where its rows start, by defining row_of_b.
typedef struct {
    const float *a, *b;
    float *c;
    int64 a_down, a_across, b_down, c_down, rows, columns, depth, adds;
    const int64 *b_rows;
} Strip;

MG_INLINE int64 row_of_b(const Strip *s, int64 k);

typedef Vector Tile[TILE_ROWS][TILE_VECTORS];

// sum + a·b. Left to choose, gcc often puts it in the register of a factor, and then runs out of registers.
MG_INLINE Vector add_product(Vector sum, float a, Vector b) {
#if defined(__FMA__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a - (Vector){0}), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

MG_INLINE void add_step(Tile sums, const float *const *a, int64 across, const float *from, const int height,
                        const int vectors) {
    Vector b[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) b[v] = load_once(from + v * LANES);
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = add_product(sums[i][v], a[i][across], b[v]);
}

// For the rows from `first` to `end`. With `is_whole`, no tile overhangs, and the loop is worth unrolling.
MG_INLINE void multiply_tiles(const Strip *s, int64 first, int64 end, int64 a_down, int64 a_across, const int height,
                              const int vectors, const int is_whole) {
    for (int64 top = first; top < end; top += height) {
        const float *a[TILE_ROWS];
        Tile sums;
        UNROLLED for (int i = 0; i < height; i++) {
            const int64 row = is_whole ? top + i : mg_fewer(top + i, end - 1);  // an overhang repeats the last row
            a[i] = s->a + row * a_down;
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] = (Vector){0};
                if (v * LANES % 16 == 0) __builtin_prefetch(s->c + row * s->c_down + v * LANES, 1);
            }
        }
        int64 k = 0;
        for (; is_whole && k + 4 <= s->depth; k += 4)
            UNROLLED for (int u = 0; u < 4; u++)
                add_step(sums, a, (k + u) * a_across, s->b + row_of_b(s, k + u), height, vectors);
        for (; k < s->depth; k++) add_step(sums, a, k * a_across, s->b + row_of_b(s, k), height, vectors);
        const int last = is_whole ? LANES : s->columns - (vectors - 1) * LANES;  // lanes in the last vector
        UNROLLED for (int i = 0; i < height; i++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                float *c = s->c + (top + i) * s->c_down + v * LANES;
                if (!is_whole && top + i >= end) continue;
                if (v < vectors - 1 || last == LANES) {
                    if (s->adds) sums[i][v] += VECTOR_AT(c);
                    VECTOR_AT(c) = sums[i][v];
                } else {
                    if (s->adds) sums[i][v] += load_first(c, last);
                    store_first(c, sums[i][v], last);
                }
            }
        }
    }
}

// For at most TILE_COLUMNS columns.
static __attribute__((noinline)) void multiply_strip(const Strip *strip) {
    const Strip s = *strip;  // a copy that the stores cannot alias
    const int64 vectors = ceil_divide(s.columns, LANES);
    if (vectors == TILE_VECTORS) {  // low tiles end it, so that few rows are computed in vain
        const int64 even = s.rows + s.rows % 2, high = even - mg_fewer(even, even % 3 * LOW_TILE_ROWS);
        const int64 whole = s.columns == TILE_COLUMNS ? mg_fewer(high, s.rows / TILE_ROWS * TILE_ROWS) : 0;
        if (s.a_across == 1) multiply_tiles(&s, 0, whole, s.a_down, 1, TILE_ROWS, TILE_VECTORS, 1);
        else multiply_tiles(&s, 0, whole, 1, s.a_across, TILE_ROWS, TILE_VECTORS, 1);
        multiply_tiles(&s, whole, s.rows, s.a_down, s.a_across, LOW_TILE_ROWS, TILE_VECTORS, 0);
    } else if (vectors == 1 || TILE_VECTORS == 2) {
        multiply_tiles(&s, 0, s.rows, s.a_down, s.a_across, TILE_ROWS, 1, 0);
    } else if (vectors == 2) {
        multiply_tiles(&s, 0, s.rows, s.a_down, s.a_across, TILE_ROWS, 2, 0);
    } else {
        multiply_tiles(&s, 0, s.rows, s.a_down, s.a_across, TILE_ROWS, TILE_VECTORS - 1, 0);
    }
}

// For any number of columns, and a piece of a at a time.
static void multiply(Strip whole) {
    enum { PIECE = 96 };
    for (int64 top = 0; top < whole.rows; top += PIECE) {
        for (int64 k = 0; k < whole.depth; k += PIECE) {
            for (int64 j = 0; j < whole.columns; j += TILE_COLUMNS) {
                Strip s = whole;
                s.a += top * s.a_down + k * s.a_across, s.b += k * s.b_down + j, s.c += top * s.c_down + j;
                s.rows = mg_fewer(PIECE, s.rows - top), s.depth = mg_fewer(PIECE, s.depth - k);
                s.columns = mg_fewer(TILE_COLUMNS, s.columns - j), s.adds |= k > 0;
                multiply_strip(&s);
            }
        }
    }
}

// Copies depth × columns of b into panels, one after another, padded with zeros to whole vectors.
static void pack_panels(float *panels, const float *b, int64 down, int64 across, int64 depth, int64 columns) {
    if (across != 1) {
        for (int64 j = 0; j < columns; j += TILE_COLUMNS)
            transpose(panels + j * depth, TILE_COLUMNS, b + j * across, across, mg_fewer(TILE_COLUMNS, columns - j),
                      depth, 1);
        return;
    }
    const int64 whole = columns / TILE_COLUMNS * TILE_COLUMNS;
    for (int64 top = 0; top < depth; top += 8) {  // a few long rows at a time, which the processor fetches ahead
        const int64 end = mg_fewer(top + 8, depth);
        for (int64 j = 0; j < whole; j += TILE_COLUMNS)
            for (int64 k = top; k < end; k++)
                memcpy(panels + j * depth + k * TILE_COLUMNS, b + k * down + j, 4 * TILE_COLUMNS);
        for (int64 j = whole; j < columns; j += LANES)
            for (int64 k = top; k < end; k++)
                VECTOR_AT(panels + whole * depth + k * TILE_COLUMNS + j - whole) =
                    load_first(b + k * down + j, mg_fewer(LANES, columns - j));
    }
}
