// Vectors of floats, as wide as the processor's registers.

#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#define EACH_LANE(f, d) FOUR_LANES(f, 0, d), FOUR_LANES(f, 4, d), FOUR_LANES(f, 8, d), FOUR_LANES(f, 12, d)
#elif defined(__AVX__)
enum { LANES = 8 };
#define EACH_LANE(f, d) FOUR_LANES(f, 0, d), FOUR_LANES(f, 4, d)
#else
enum { LANES = 4 };
#define EACH_LANE(f, d) FOUR_LANES(f, 0, d)
#endif
#define FOUR_LANES(f, j, d) f(j, d), f((j + 1), d), f((j + 2), d), f((j + 3), d)
#define LANE_NUMBER(j, d) j

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Integers __attribute__((vector_size(4 * LANES)));

#define UNROLLED _Pragma("GCC unroll 16")
#define VECTOR_AT(address) (*(Vector *)(address))

MG_INLINE int64 ceil_divide(int64 a, int64 b) { return (a + b - 1) / b; }
MG_INLINE int64 whole_vectors(int64 floats) { return ceil_divide(floats, LANES) * LANES; }

// Takes the next part of the scratch memory. The routine's Python file adds up the same sizes.
static float *take_floats(char **scratch, int64 count) {
    float *part = (float *)*scratch;
    *scratch += (4 * count + 63) / 64 * 64;
    return part;
}

// Left alone, gcc reads the memory again for each use.
MG_INLINE Vector load_once(const float *from) { return *(const volatile Vector *)from; }

// Copies fewer floats than a call of memcpy would repay.
MG_INLINE void copy_floats(float *restrict to, const float *restrict from, int64 count) {
    if (count >= LANES) {
        for (int64 j = 0; j < count - LANES; j += LANES) VECTOR_AT(to + j) = VECTOR_AT(from + j);
        VECTOR_AT(to + count - LANES) = VECTOR_AT(from + count - LANES);
        return;
    }
    UNROLLED for (int part = LANES / 2; part; part /= 2) {
        if (count & part) memcpy(to, from, 4 * part), to += part, from += part;
    }
}

// The first `count` lanes, and zeros in the others, whose memory is not touched.
MG_INLINE Vector load_first(const float *from, int count) {
#if defined(__AVX512F__)
    return __builtin_ia32_loadups512_mask(from, (Vector){0}, (1u << count) - 1);
#elif defined(__AVX__)
    return __builtin_ia32_maskloadps256((const void *)from, (Integers){EACH_LANE(LANE_NUMBER, 0)} < count);
#else
    Vector lanes = {0};
    copy_floats((float *)&lanes, from, count);
    return lanes;
#endif
}

MG_INLINE void store_first(float *to, Vector lanes, int count) {
#if defined(__AVX512F__)
    __builtin_ia32_storeups512_mask(to, lanes, (1u << count) - 1);
#else
    copy_floats(to, (const float *)&lanes, count);  // some processors' masked stores are very slow
#endif
}

MG_INLINE float sum_of_lanes(Vector lanes) {
    float each[LANES];
    VECTOR_AT(each) = lanes;
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        UNROLLED for (int j = 0; j < half; j++) each[j] += each[j + half];
    return each[0];
}

#if defined(__clang__)
#define SHUFFLE(a, b, lane, d) __builtin_shufflevector(a, b, EACH_LANE(lane, d))
#else
#define SHUFFLE(a, b, lane, d) __builtin_shuffle(a, b, (Integers){EACH_LANE(lane, d)})
#endif
#define UPPER_LANE(j, d) (j & d ? LANES + j - d : j)
#define LOWER_LANE(j, d) (j & d ? LANES + j : j + d)

// Swaps the two d × d blocks that lie off the diagonal in each square of twice that size.
#define SWAP_BLOCKS(rows, d)                                                    \
    UNROLLED for (int i = 0; i < LANES; i++) {                                  \
        if (!(i & d) && d < LANES) {                                            \
            const Vector upper = rows[i], lower = rows[(i + d) % LANES];        \
            rows[i] = SHUFFLE(upper, lower, UPPER_LANE, d % LANES);             \
            rows[(i + d) % LANES] = SHUFFLE(upper, lower, LOWER_LANE, d % LANES); \
        }                                                                       \
    }

MG_INLINE void transpose_square(float *to, int64 to_line, const float *from, int64 from_line, int height, int width,
                                int stored) {
    Vector rows[LANES];
    UNROLLED for (int i = 0; i < LANES; i++, from += from_line)
        rows[i] = i >= height ? (Vector){0} : width == LANES ? VECTOR_AT(from) : load_first(from, width);
    SWAP_BLOCKS(rows, 8) SWAP_BLOCKS(rows, 4) SWAP_BLOCKS(rows, 2) SWAP_BLOCKS(rows, 1)
    UNROLLED for (int j = 0; j < LANES; j++, to += to_line) {
        if (j < width && stored == LANES) VECTOR_AT(to) = rows[j];
        else if (j < width) store_first(to, rows[j], stored);
    }
}

// to[j][i] = from[i][j]. If `pads`, zeros fill each line of `to` up to whole vectors.
static __attribute__((noinline, unused)) void transpose(float *to, int64 to_line, const float *from, int64 from_line,
                                                int64 height, int64 width, int pads) {
    for (int64 i = 0; i < height; i += LANES) {
        for (int64 j = 0; j < width; j += LANES) {
            float *target = to + j * to_line + i;
            const float *source = from + i * from_line + j;
            const int tall = mg_fewer(LANES, height - i), wide = mg_fewer(LANES, width - j);
            if (tall == LANES && wide == LANES)
                transpose_square(target, to_line, source, from_line, LANES, LANES, LANES);
            else transpose_square(target, to_line, source, from_line, tall, wide, pads ? LANES : tall);
        }
    }
}
