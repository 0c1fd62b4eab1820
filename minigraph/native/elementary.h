// Elementary functions for generated C. The float ones have no calls and no branches, so that loops around
// them vectorize. Each polynomial is a minimax fit on the stated interval. Doubles use the C library.

#include <math.h>

typedef long long int64;
typedef unsigned short mg_half;

#define MG_INLINE static inline __attribute__((always_inline))
#define MG_JOIN(name, type) name##_##type
#define MG_TYPED(name, type) MG_JOIN(name, type)

// Kernels are compiled without contraction, so that a value computed twice has the same bits.
#if defined(FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define mg_fma(a, b, c) __builtin_fmaf(a, b, c)
#else
#define mg_fma(a, b, c) ((a) * (b) + (c))
#endif

MG_INLINE unsigned mg_bits(float x) { return ((union { float f; unsigned u; }){.f = x}).u; }
MG_INLINE float mg_float(unsigned bits) { return ((union { float f; unsigned u; }){.u = bits}).f; }

MG_INLINE float mg_from_half(mg_half half) {
    const unsigned size = half & 0x7fffu, sign = (half & 0x8000u) << 16;
    const unsigned normal = (size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23);
    return mg_float(sign | (size < 0x400u ? mg_bits((float)(int)size * 0x1p-24f) : normal));
}

MG_INLINE mg_half mg_to_half(float x) {
    const unsigned size = mg_bits(x) & 0x7fffffffu, sign = (mg_bits(x) >> 16) & 0x8000u;
    const unsigned normal = (size - (112u << 23) + 0xfffu + ((size >> 13) & 1)) >> 13;  // ties go to even
    const unsigned tiny = mg_bits(fabsf(x) + 0.5f) - mg_bits(0.5f);  // the addition rounds to units of 2^-24
    return sign | (size > 0x7f800000u ? 0x7e00u : size >= 143u << 23 ? 0x7c00u : size < 113u << 23 ? tiny : normal);
}

// a + b·x + c·x² + d·x³. Its halves do not wait for each other, as the steps of Horner's rule would.
MG_INLINE float mg_cubic(float x, float xx, float a, float b, float c, float d) {
    return mg_fma(mg_fma(d, x, c), xx, mg_fma(b, x, a));
}

// Splits x into n·ln 2 + r, and returns exp(r) - 1. Adding 1.5·2^23 rounds n into a float's low bits.
MG_INLINE float mg_exp_parts(float x, int *n) {
    const float shifted = mg_fma(x, 1.44269504f, 0x1.8p23f), whole = shifted - 0x1.8p23f;
    const float r = mg_fma(whole, -1.42860677e-6f, mg_fma(whole, -0.693145752f, x));
    float p = mg_fma(0.001388251f, r, 0.00836658f);  // |r| <= ln(2)/2
    p = mg_fma(p, r, 0.0416672f);
    p = mg_fma(p, r, 0.16666543f);
    p = mg_fma(p, r, 0.49999997f);
    *n = (int)(mg_bits(shifted) - mg_bits(0x1.8p23f));
    return mg_fma(p, r * r, r);
}

MG_INLINE float mg_two_to(int n) { return mg_float((unsigned)(n + 127) << 23); }

MG_INLINE float mg_exp_float(float x) {
    int n;
    const float p = mg_exp_parts(x, &n);
    const float half = mg_two_to(n >> 1);  // two factors reach subnormal results too
    const float y = mg_fma(p, half, half) * mg_two_to(n - (n >> 1));
    return x < -104 ? 0 : x > 89 ? INFINITY : y;
}

// exp(x) for x <= 0, in half the instructions. The power of two is built 2^32 too large and the polynomial as
// much too small, which reaches subnormal results; at the lower limit the power's bits are all 0.
MG_INLINE float mg_exp_negative_float(float x) {
    const float low = -110.2f, bounded = low > x ? low : x, bias = 0x1.8p23f + 127 + 32;
    const float shifted = mg_fma(bounded, 1.44269504f, bias), whole = shifted - bias;
    const float r = mg_fma(whole, -1.42860677e-6f, mg_fma(whole, -0.693145752f, bounded));
    const float k = 0x1p-32f, rr = r * r;  // |r| <= ln(2)/2
    const float high = mg_cubic(r, rr, 0.49999145f * k, 0.1666764f * k, 0.04189839f * k, 0.008290229f * k);
    return mg_fma(high, rr, mg_fma(0.9999997f * k, r, k)) * mg_float(mg_bits(shifted) << 23);
}

MG_INLINE float mg_expm1_float(float x) {
    int n;
    const float p = mg_exp_parts(x, &n), half = mg_two_to(n - 1);
    const float y = 2 * mg_fma(p, half, half - 0.5f);
    return x < -18 ? -1 : x > 89 ? INFINITY : n == 0 ? p : y;
}

// log(x) + shift·ln 2, for a positive, finite x that is not subnormal.
MG_INLINE float mg_log_scaled(float x, int shift) {
    const unsigned bits = mg_bits(x);
    const int n = (int)(bits - 0x3f3504f3u) >> 23;  // x = 2^n·(1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
    const float f = mg_float(bits - ((unsigned)n << 23)) - 1;
    const float ff = f * f;
    const float low = mg_cubic(f, ff, -0.4999999f, 0.3333395f, -0.25001755f, 0.19962072f);
    const float high = mg_cubic(f, ff, -0.16570508f, 0.14917974f, -0.14307518f, 0.087348364f);
    const float p = mg_fma(high, ff * ff, low);
    return mg_fma((float)(n + shift), 0.69314718f, mg_fma(p, ff, f));
}

MG_INLINE float mg_log_normal_float(float x) { return mg_log_scaled(x, 0); }

MG_INLINE float mg_log_float(float x) {
    const int tiny = x < 0x1p-126f;
    const float y = mg_log_scaled(tiny ? x * 0x1p23f : x, tiny ? -23 : 0);
    return (x > 0) & (x < INFINITY) ? y : x == 0 ? -INFINITY : x < 0 ? NAN : x;
}

MG_INLINE float mg_log1p_float(float x) {
    const float sum = 1 + x, lost = (x - (sum - 1)) / sum;  // what rounding the sum took from its logarithm
    return mg_log_float(sum) + ((sum > 0) & (sum < INFINITY) ? lost : 0);
}

MG_INLINE float mg_log1p_unit_float(float x) {  // 0 <= x <= 1
    const float xx = x * x;
    const float low = mg_cubic(x, xx, -0.4999993f, 0.33330512f, -0.24958587f, 0.196954f);
    const float high = mg_cubic(x, xx, -0.15355395f, 0.10680553f, -0.05766442f, mg_fma(-0.0033184697f, x, 0.020204572f));
    return mg_fma(mg_fma(high, xx * xx, low), xx, x);
}

MG_INLINE float mg_tanh_float(float x) {
    const float grown = mg_expm1_float(2 * fabsf(x));
    return copysignf(fabsf(x) > 10 ? 1 : grown / (grown + 2), x);
}

// exp(x)/2, which is finite a little further than exp(x). Subtracting 1 is exact where it is done.
MG_INLINE float mg_half_exp(float x) { return mg_exp_float(x > 88 ? x - 1 : x) * (x > 88 ? 1.35914091f : 0.5f); }

MG_INLINE float mg_cosh_float(float x) {
    const float half = mg_half_exp(fabsf(x));
    return half + 0.25f / half;
}

MG_INLINE float mg_sinh_float(float x) {
    const float grown = mg_expm1_float(fabsf(x));
    return copysignf(fabsf(x) > 10 ? mg_half_exp(fabsf(x)) : 0.5f * (grown + grown / (grown + 1)), x);
}

// The normal distribution's mass above x >= 0, given x·x/2.
MG_INLINE float mg_normal_tail(float x, float half_square) {
    const float t = 1 / mg_fma(0.3f, x, 1);  // x <= 14.5, beyond which the exponential is 0
    float p = mg_fma(0.0050020106f, t, 0.012911082f);
    p = mg_fma(p, t, -0.11342418f);
    p = mg_fma(p, t, 0.16001554f);
    p = mg_fma(p, t, -0.024243811f);
    p = mg_fma(p, t, 0.11709556f);
    p = mg_fma(p, t, 0.10258117f);
    p = mg_fma(p, t, 0.12041546f);
    p = mg_fma(p, t, 0.11964723f);
    return p * t * mg_exp_negative_float(-half_square);
}

MG_INLINE float mg_normal_cdf_float(float x) {
    const float tail = mg_normal_tail(fabsf(x), 0.5f * x * x);
    return x < 0 ? tail : 1 - tail;
}

MG_INLINE float mg_erf_float(float x) {
    const float s = x * x;
    float p = mg_fma(7.889123e-05f, s, -0.0008020842f);  // |x| <= 1
    p = mg_fma(p, s, 0.0051895357f);
    p = mg_fma(p, s, -0.026854444f);
    p = mg_fma(p, s, 0.112836f);
    p = mg_fma(p, s, -0.37612626f);
    p = mg_fma(p, s, 0.12837917f);
    const float far = copysignf(1 - 2 * mg_normal_tail(1.41421356f * fabsf(x), s), x);
    return s < 1 ? mg_fma(p, x, x) : far;
}

MG_INLINE double mg_normal_cdf_double(double x) { return 0.5 * erfc(-x * 0.70710678118654752); }

// One name for every type, as CUDA C has by overloading.
#define MG_BY_TYPE(x, for_float, for_double) _Generic((x), float: for_float, default: for_double)
#define MG_BY_NUMBER(x, name) _Generic((x), float: name##_float, double: name##_double, default: name##_int64)
#define mg_abs(x) _Generic((x), float: fabsf, double: fabs, default: __builtin_llabs)(x)
#define mg_sqrt(x) MG_BY_TYPE(x, sqrtf, sqrt)(x)
#define mg_floor(x) MG_BY_TYPE(x, floorf, floor)(x)
#define mg_fmod(x, y) MG_BY_TYPE(x, fmodf, fmod)(x, y)
#define mg_pow(x, y) MG_BY_TYPE(x, powf, pow)(x, y)
#define mg_sin(x) MG_BY_TYPE(x, sinf, sin)(x)
#define mg_cos(x) MG_BY_TYPE(x, cosf, cos)(x)
#define mg_rint(x) MG_BY_TYPE(x, rintf, rint)(x)
#define mg_tan(x) MG_BY_TYPE(x, tanf, tan)(x)
#define mg_asin(x) MG_BY_TYPE(x, asinf, asin)(x)
#define mg_acos(x) MG_BY_TYPE(x, acosf, acos)(x)
#define mg_atan(x) MG_BY_TYPE(x, atanf, atan)(x)
#define mg_asinh(x) MG_BY_TYPE(x, asinhf, asinh)(x)
#define mg_acosh(x) MG_BY_TYPE(x, acoshf, acosh)(x)
#define mg_atanh(x) MG_BY_TYPE(x, atanhf, atanh)(x)
#define mg_log2(x) MG_BY_TYPE(x, log2f, log2)(x)
#define mg_log10(x) MG_BY_TYPE(x, log10f, log10)(x)
#define mg_atan2(x, y) MG_BY_TYPE(x, atan2f, atan2)(x, y)
#define mg_hypot(x, y) MG_BY_TYPE(x, hypotf, hypot)(x, y)
#define mg_copysign(x, y) MG_BY_TYPE(x, copysignf, copysign)(x, y)
#define mg_nextafter(x, y) MG_BY_TYPE(x, nextafterf, nextafter)(x, y)
#define mg_exp(x) MG_BY_TYPE(x, mg_exp_float, exp)(x)
#define mg_exp_negative(x) MG_BY_TYPE(x, mg_exp_negative_float, exp)(x)
#define mg_expm1(x) MG_BY_TYPE(x, mg_expm1_float, expm1)(x)
#define mg_log(x) MG_BY_TYPE(x, mg_log_float, log)(x)
#define mg_log_normal(x) MG_BY_TYPE(x, mg_log_normal_float, log)(x)
#define mg_log1p(x) MG_BY_TYPE(x, mg_log1p_float, log1p)(x)
#define mg_log1p_unit(x) MG_BY_TYPE(x, mg_log1p_unit_float, log1p)(x)
#define mg_sinh(x) MG_BY_TYPE(x, mg_sinh_float, sinh)(x)
#define mg_cosh(x) MG_BY_TYPE(x, mg_cosh_float, cosh)(x)
#define mg_tanh(x) MG_BY_TYPE(x, mg_tanh_float, tanh)(x)
#define mg_erf(x) MG_BY_TYPE(x, mg_erf_float, erf)(x)
#define mg_normal_cdf(x) MG_BY_TYPE(x, mg_normal_cdf_float, mg_normal_cdf_double)(x)
#define mg_sigmoid(x) MG_BY_TYPE(x, mg_sigmoid_float, mg_sigmoid_double)(x)
#define mg_tanh_slope(x) MG_BY_TYPE(x, mg_tanh_slope_float, mg_tanh_slope_double)(x)
#define mg_softplus(x) MG_BY_TYPE(x, mg_softplus_float, mg_softplus_double)(x)
#define mg_gelu_tanh(x) MG_BY_TYPE(x, mg_gelu_tanh_float, mg_gelu_tanh_double)(x)
#define mg_remainder(x, y) MG_BY_NUMBER(x, mg_remainder)(x, y)
#define mg_floor_divide(x, y) MG_BY_NUMBER(x, mg_floor_divide)(x, y)

// Every kernel and library routine has this signature. It does one of its tasks, which may run in any order.
#define MG_TASK(name) void name(char *const *p, const int64 *n, int64 task, char *scratch)

MG_INLINE int64 mg_fewer(int64 a, int64 b) { return a < b ? a : b; }
