// Functions that ops' kernels call, in text that is valid both as C and as CUDA C.
// A backend first defines MG_INLINE, MG_TYPED, and the elementary functions such as mg_exp.

// How reductions combine two values. max and min keep a NaN; fmax and fmin skip it.
#define mg_sum(a, b) ((a) + (b))
#define mg_prod(a, b) ((a) * (b))
#define mg_max(a, b) ((((b) > (a)) | ((b) != (b))) ? (b) : (a))
#define mg_min(a, b) ((((b) < (a)) | ((b) != (b))) ? (b) : (a))
#define mg_fmax(a, b) ((b) > (a) ? (b) : (a))
#define mg_fmin(a, b) ((b) < (a) ? (b) : (a))

// Integer division as in NumPy: it rounds down, and dividing by 0 gives 0 rather than a trap.
MG_INLINE int64 MG_TYPED(mg_remainder, int64)(int64 x, int64 y) {
    const int64 rest = y == 0 || y == -1 ? 0 : x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

MG_INLINE int64 MG_TYPED(mg_floor_divide, int64)(int64 x, int64 y) {
    if (y == 0 || y == -1) return y * x;
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

// A float that rounds to the same float16 as x does. If it is inexact its last bit is set, so it is never a false tie.
MG_INLINE float mg_round_to_odd(double x) {
    union { float number; int bits; } rounded = {(float)x};
    const int outwards = (mg_abs(x) > mg_abs(rounded.number)) - (mg_abs(x) < mg_abs(rounded.number));
    rounded.bits += rounded.bits & 1 ? 0 : outwards;
    return rounded.number;
}

// A bfloat16 is the upper half of a float.
typedef unsigned short mg_bfloat;

MG_INLINE float mg_from_bfloat(mg_bfloat upper) {
    union { unsigned bits; float number; } whole = {(unsigned)upper << 16};
    return whole.number;
}

MG_INLINE mg_bfloat mg_to_bfloat(float x) {
    union { float number; unsigned bits; } whole = {x};
    return x != x ? 0x7fc0u : (whole.bits + 0x7fffu + ((whole.bits >> 16) & 1)) >> 16;  // ties go to even
}

// Integers that are in the order of the numbers. Both zeros get one key, and NaN comes last.
MG_INLINE int64 mg_sort_key(double x) {
    union { double number; int64 bits; } size = {mg_abs(x)};
    return x != x ? 0x7ff8000000000000LL : x < 0 ? -size.bits : size.bits;
}

// Spreads every input bit over all output bits, one to one (the finalizer of MurmurHash3).
MG_INLINE unsigned mg_mix(unsigned bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16);
}

// 24 random bits for each pair of an element's position and a step's counter.
MG_INLINE int mg_random_bits(int64 position, int64 counter) {
    const unsigned key = mg_mix((unsigned)counter ^ mg_mix((unsigned)(counter >> 32)));
    const unsigned bits = mg_mix((unsigned)position ^ key) + mg_mix(key + (unsigned)(counter >> 32));
    return mg_mix(bits + (unsigned)(position >> 32)) >> 8;
}

// The rest is compiled twice, with `real` as float and as double.
#ifdef real

MG_INLINE real MG_TYPED(mg_sigmoid, real)(real x) {
    const real small = mg_exp_negative(-mg_abs(x));  // cannot overflow
    const real share = 1 / (1 + small);
    return (x >= 0 ? 1 : small) * share;
}

MG_INLINE real MG_TYPED(mg_tanh_slope, real)(real x) {
    const real small = mg_exp_negative(-2 * mg_abs(x));
    return 4 * small / ((1 + small) * (1 + small));
}

MG_INLINE real MG_TYPED(mg_softplus, real)(real x) {
    return (x > 0 ? x : 0) + mg_log1p_unit(mg_exp_negative(-mg_abs(x)));
}

// 0.5·(1 + tanh(u)) is sigmoid(2u), which does not cancel for negative u.
MG_INLINE real MG_TYPED(mg_gelu_tanh, real)(real x) {
    return x < -40 ? 0 : x * MG_TYPED(mg_sigmoid, real)(x * ((real)1.5957691216057308 + (real)0.07135481627260025 * x * x));
}

MG_INLINE real MG_TYPED(mg_remainder, real)(real x, real y) {
    const real rest = mg_fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

MG_INLINE real MG_TYPED(mg_floor_divide, real)(real x, real y) {
    const real rest = mg_fmod(x, y);
    const real nearly = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));  // a whole number, but for rounding
    return y == 0 ? x / y : mg_floor(nearly) + (nearly - mg_floor(nearly) > (real)0.5);
}

#endif
