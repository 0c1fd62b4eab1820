// The innermost loop of float32 products and convolutions: a tile of sums that stays in vector registers.

#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16, TILE_VECTORS = 4 };
#elif defined(__AVX__)
enum { LANES = 8, TILE_VECTORS = 2 };
#elif defined(__aarch64__)
enum { LANES = 4, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, TILE_COLUMNS = LANES * TILE_VECTORS };

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define UNROLLED _Pragma("GCC unroll 16")

// Left alone, gcc reads the memory again for each use.
MG_INLINE Vector load_once(const float *from) { return *(const volatile Vector *)from; }

// Copies fewer floats than a call of memcpy would repay.
MG_INLINE void copy_floats(float *restrict to, const float *restrict from, int64 count) {
    if (count >= LANES) {
        for (int64 j = 0; j < count - LANES; j += LANES) *(Vector *)(to + j) = *(const Vector *)(from + j);
        *(Vector *)(to + count - LANES) = *(const Vector *)(from + count - LANES);
        return;
    }
    UNROLLED for (int part = LANES / 2; part; part /= 2) {
        if (count & part) memcpy(to, from, 4 * part), to += part, from += part;
    }
}

// c[i][j] = the sum over k of a[i·a_down + k·a_across] · b[b_rows[k] + j], added to c if `adds`.
// b is read in whole vectors, beyond `columns`.
typedef struct {
    const float *a, *b;
    float *c;
    const int64 *b_rows;
    int64 a_down, a_across, c_down, rows, columns, depth, adds;
} Strip;

MG_INLINE void multiply_tiles(const Strip *s, const int vectors) {
    for (int64 top = 0; top < s->rows; top += TILE_ROWS) {
        const float *a[TILE_ROWS];  // a tile that overhangs repeats the last row
        Vector sums[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
            a[i] = s->a + mg_fewer(top + i, s->rows - 1) * s->a_down;
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (Vector){0};
        }
        for (int64 k = 0, across = 0; k < s->depth; k++, across += s->a_across) {
            Vector b[TILE_VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) b[v] = load_once(s->b + s->b_rows[k] + v * LANES);
            UNROLLED for (int i = 0; i < TILE_ROWS; i++)
                UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += a[i][across] * b[v];
        }
        if (top + TILE_ROWS <= s->rows && s->columns == vectors * LANES) {
            UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
                Vector *c = (Vector *)(s->c + (top + i) * s->c_down);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    if (s->adds) sums[i][v] += c[v];
                    c[v] = sums[i][v];
                }
            }
            continue;
        }
        Vector edge[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int i = 0; i < TILE_ROWS; i++)
            UNROLLED for (int v = 0; v < vectors; v++) edge[i][v] = sums[i][v];
        for (int64 i = 0; i < mg_fewer(TILE_ROWS, s->rows - top); i++) {
            float *c = s->c + (top + i) * s->c_down, *row = (float *)edge[i];
            for (int64 j = 0; s->adds && j < s->columns; j++) row[j] += c[j];
            copy_floats(c, row, s->columns);
        }
    }
}

// For at most TILE_COLUMNS columns.
static __attribute__((noinline)) void multiply_strip(const Strip *strip) {
    const Strip s = *strip;  // a copy that the stores cannot alias
    const int64 vectors = (s.columns + LANES - 1) / LANES;
    if (vectors == 1) multiply_tiles(&s, 1);
    else if (vectors == 2 || TILE_VECTORS == 2) multiply_tiles(&s, 2);
    else if (vectors == 3) multiply_tiles(&s, TILE_VECTORS - 1);
    else multiply_tiles(&s, TILE_VECTORS);
}
