// Scatters and scans. routines.py fills in `p` and `n`.

#include <string.h>

enum { SET, ADD_HALF, ADD_FLOAT, ADD_DOUBLE };

typedef struct { int64 mode, sources, row_bytes, tasks, rows_to_clear; } Scatter;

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
    for (int64 i = 0; i < s->sources; i++) {
        if (rows[i] < 0 || (s->tasks > 1 && (share ? rows[i] / share : rows[i] % s->tasks) != task)) continue;
        const char *restrict from = p[0] + i * s->row_bytes;
        char *restrict to = p[2] + rows[i] * s->row_bytes;
        if (s->mode == SET) memcpy(to, from, s->row_bytes);
        if (s->mode == ADD_HALF) ADD_ROW(mg_half, mg_to_half(mg_from_half(old) + mg_from_half(extra)))
        if (s->mode == ADD_FLOAT) ADD_ROW(float, old + extra)
        if (s->mode == ADD_DOUBLE) ADD_ROW(double, old + extra)
    }
}

typedef struct { int64 length, bits; } Keys;

// The scratch memory is a hash table of 2^bits positions, at most half full.
MG_TASK(mg_first_equal) {
    const int64 count = ((const Keys *)n)->length, bits = ((const Keys *)n)->bits, *keys = (const int64 *)p[0];
    int64 *first = (int64 *)p[1], *table = (int64 *)scratch;
    memset(table, -1, sizeof(int64) << bits);
    for (int64 i = 0; i < count; i++) {
        int64 at = (unsigned long long)keys[i] * 0x9e3779b97f4a7c15ull >> (64 - bits);
        while (table[at] >= 0 && keys[table[at]] != keys[i]) at = (at + 1) & ((1LL << bits) - 1);
        if (table[at] < 0) table[at] = i;
        first[i] = table[at];
    }
}

typedef struct { int64 outer, length, inner; } Lines;

// Along the middle axis of (outer, length, inner). The scratch memory holds one row of running sums.
#define CUMSUM(name, type, sum_type)                                                         \
    MG_TASK(name) {                                                                          \
        const Lines *lines = (const Lines *)n;                                               \
        const int64 outer = lines->outer, length = lines->length, inner = lines->inner;      \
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
