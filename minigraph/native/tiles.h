// The innermost loop of float32 products: a tile of sums that stays in vector registers.

#if defined(__AVX512F__) || defined(__aarch64__)
enum { TILE_VECTORS = 4 };  // these have 32 registers
#else
enum { TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, LOW_TILE_ROWS = 4, TILE_COLUMNS = LANES * TILE_VECTORS };

// c[i][j] = the sum over k of a[i·a_down + k·a_across] · b[k][j], added to c if `adds`.
// b is read in whole vectors. The file that uses this says where its rows start, by defining row_of_b.
typedef struct {
    const float *a, *b;
    float *c;
    int64 a_down, a_across, b_down, c_down, rows, columns, depth, adds;
    const int64 *b_rows;
} Strip;

MG_INLINE int64 row_of_b(const Strip *s, int64 k);

// For the rows from `first` to `end`.
MG_INLINE void multiply_tiles(const Strip *s, int64 first, int64 end, const int height, const int vectors) {
    for (int64 top = first; top < end; top += height) {
        const float *a[TILE_ROWS];  // a tile that overhangs repeats the last row
        Vector sums[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int i = 0; i < height; i++) {
            const int64 row = mg_fewer(top + i, end - 1);
            a[i] = s->a + row * s->a_down;
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] = (Vector){0};
                if (v * LANES % 16 == 0) __builtin_prefetch(s->c + row * s->c_down + v * LANES, 1);
            }
        }
        for (int64 k = 0, across = 0; k < s->depth; k++, across += s->a_across) {
            Vector b[TILE_VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) b[v] = load_once(s->b + row_of_b(s, k) + v * LANES);
            UNROLLED for (int i = 0; i < height; i++)
                UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += a[i][across] * b[v];
        }
        if (top + height <= end && s->columns == vectors * LANES) {
            UNROLLED for (int i = 0; i < height; i++) {
                Vector *c = (Vector *)(s->c + (top + i) * s->c_down);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    if (s->adds) sums[i][v] += c[v];
                    c[v] = sums[i][v];
                }
            }
            continue;
        }
        Vector edge[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) edge[i][v] = sums[i][v];
        for (int64 i = 0; i < mg_fewer(height, end - top); i++) {
            float *c = s->c + (top + i) * s->c_down, *row = (float *)edge[i];
            for (int64 j = 0; s->adds && j < s->columns; j++) row[j] += c[j];
            copy_floats(c, row, s->columns);
        }
    }
}

// For at most TILE_COLUMNS columns.
static __attribute__((noinline)) void multiply_strip(const Strip *strip) {
    const Strip s = *strip;  // a copy that the stores cannot alias
    const int64 vectors = ceil_divide(s.columns, LANES);
    if (vectors == TILE_VECTORS) {  // up to two low tiles end it, so that at most one row is computed in vain
        const int64 even = s.rows + s.rows % 2, high = even - mg_fewer(even, even % 3 * LOW_TILE_ROWS);
        multiply_tiles(&s, 0, mg_fewer(high, s.rows), TILE_ROWS, TILE_VECTORS);
        multiply_tiles(&s, high, s.rows, LOW_TILE_ROWS, TILE_VECTORS);
    } else if (vectors == 1 || TILE_VECTORS == 2) {
        multiply_tiles(&s, 0, s.rows, TILE_ROWS, 1);
    } else if (vectors == 2) {
        multiply_tiles(&s, 0, s.rows, TILE_ROWS, 2);
    } else {
        multiply_tiles(&s, 0, s.rows, TILE_ROWS, TILE_VECTORS - 1);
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
            transpose(panels + j * depth, TILE_COLUMNS, b + j * across, across, mg_fewer(TILE_COLUMNS, columns - j), depth, 1);
        return;
    }
    const int64 whole = columns / TILE_COLUMNS * TILE_COLUMNS;
    for (int64 top = 0; top < depth; top += 8) {  // a few long rows at a time, which the processor fetches ahead
        const int64 end = mg_fewer(top + 8, depth);
        for (int64 j = 0; j < whole; j += TILE_COLUMNS)
            for (int64 k = top; k < end; k++) memcpy(panels + j * depth + k * TILE_COLUMNS, b + k * down + j, 4 * TILE_COLUMNS);
        for (int64 j = whole; j < columns; j += LANES)
            for (int64 k = top; k < end; k++)
                VECTOR_AT(panels + whole * depth + k * TILE_COLUMNS + j - whole) =
                    load_first(b + k * down + j, mg_fewer(LANES, columns - j));
    }
}
