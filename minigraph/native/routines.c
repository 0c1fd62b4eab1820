// Scatters, sorts and scans. routines.py fills in `p` and `n`.

#include <string.h>

enum { SET, ADD_HALF, ADD_BFLOAT, ADD_FLOAT, ADD_DOUBLE, ADD_INT, MAX_FLOAT, MAX_DOUBLE, MAX_INT, WEIGH_FLOAT, WEIGH_DOUBLE };

typedef struct { int64 mode, sources, row_bytes, tasks, rows_to_clear; } Scatter;

#define INTO_ROW(type, combined) \
    for (int64 j = 0; j < s->row_bytes / (int64)sizeof(type); j++) { \
        const type old = ((type *)to)[j], extra = ((const type *)from)[j]; \
        ((type *)to)[j] = combined; \
    } \
    break

// Each destination row belongs to one task, which goes through the sources in order: the same bits every time.
// The pointers are the values and their rows; for a maximum, the rows to start from; for a weighted sum, which values
// to take and their weights; and last the result.
MG_TASK(mg_scatter) {
    const Scatter *s = (const Scatter *)n;
    const int is_weighted = s->mode >= WEIGH_FLOAT, is_max = s->mode >= MAX_FLOAT && !is_weighted;
    char *const table = p[2 + is_max + 2 * is_weighted];
    const int64 *rows = (const int64 *)p[1];
    const int64 share = (s->rows_to_clear + s->tasks - 1) / s->tasks, first = task * share;
    if (first < s->rows_to_clear) {
        const int64 start = first * s->row_bytes, bytes = mg_fewer(share, s->rows_to_clear - first) * s->row_bytes;
        if (is_max) memcpy(table + start, p[2] + start, bytes);
        else memset(table + start, 0, bytes);
    }
    for (int64 i = 0; i < s->sources; i++) {
        const int is_own = share ? rows[i] >= first && rows[i] < first + share : rows[i] >= 0 && rows[i] % s->tasks == task;
        if (!is_own) continue;
        const char *restrict from = p[0] + (is_weighted ? ((const int64 *)p[2])[i] : i) * s->row_bytes;
        char *restrict to = table + rows[i] * s->row_bytes;
        switch (s->mode) {
        case SET: memcpy(to, from, s->row_bytes); break;
        case ADD_HALF: INTO_ROW(mg_half, mg_to_half(mg_from_half(old) + mg_from_half(extra)));
        case ADD_BFLOAT: INTO_ROW(mg_bfloat, mg_to_bfloat(mg_from_bfloat(old) + mg_from_bfloat(extra)));
        case ADD_FLOAT: INTO_ROW(float, old + extra);
        case ADD_DOUBLE: INTO_ROW(double, old + extra);
        case ADD_INT: INTO_ROW(int64, old + extra);
        case MAX_FLOAT: INTO_ROW(float, mg_max(old, extra));
        case MAX_DOUBLE: INTO_ROW(double, mg_max(old, extra));
        case MAX_INT: INTO_ROW(int64, mg_max(old, extra));
        case WEIGH_FLOAT: INTO_ROW(float, old + ((const float *)p[3])[i] * extra);
        case WEIGH_DOUBLE: INTO_ROW(double, old + ((const double *)p[3])[i] * extra);
        }
    }
}

typedef struct { int64 rows, length, kept, rows_per_task; } Sort;
typedef struct { int64 key, position; } Entry;

// A merge sort. A merge stops after `kept` entries, so the few smallest of many take little more than one pass.
MG_TASK(mg_smallest_first) {
    const Sort *s = (const Sort *)n;
    const int64 length = s->length, kept = s->kept;
    for (int64 row = task * s->rows_per_task; row < mg_fewer(s->rows, (task + 1) * s->rows_per_task); row++) {
        Entry *from = (Entry *)scratch, *to = from + length;
        for (int64 i = 0; i < length; i++) from[i] = (Entry){((const int64 *)p[0])[row * length + i], i};
        for (int64 run = 1; run < length; run *= 2) {
            for (int64 start = 0; start < length; start += 2 * run) {
                const int64 middle = mg_fewer(start + run, length), end = mg_fewer(middle + run, length);
                const Entry *left = from + start, *right = from + middle;
                Entry *out = to + start, *const full = to + mg_fewer(end, start + kept);
                while (out < full && left < from + middle && right < from + end) {
                    const int takes_right = right->key < left->key;  // no branch, which would be mispredicted
                    *out++ = *(takes_right ? right : left);
                    right += takes_right, left += !takes_right;
                }
                memcpy(out, left < from + middle ? left : right, (full - out) * sizeof(Entry));
            }
            Entry *const merged = to;
            to = from, from = merged;
        }
        for (int64 i = 0; i < kept; i++) ((int64 *)p[1])[row * kept + i] = from[i].position;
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
