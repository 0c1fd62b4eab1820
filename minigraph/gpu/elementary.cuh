// The elementary functions that ops' kernels call. CUDA overloads each for float and double.

typedef long long int64;

#define MG_INLINE static __device__ __forceinline__
#define MG_TYPED(name, type) name

#ifdef MG_USES_HALF  // this header is slow to compile
#include <cuda_fp16.h>
typedef unsigned short mg_half;
MG_INLINE float mg_from_half(mg_half bits) { return __half2float(__ushort_as_half(bits)); }
MG_INLINE mg_half mg_to_half(float x) { return __half_as_ushort(__float2half_rn(x)); }
#endif

#define mg_sqrt sqrt
#define mg_floor floor
#define mg_fmod fmod
#define mg_pow pow
#define mg_sin sin
#define mg_cos cos
#define mg_rint rint
#define mg_tan tan
#define mg_asin asin
#define mg_acos acos
#define mg_atan atan
#define mg_asinh asinh
#define mg_acosh acosh
#define mg_atanh atanh
#define mg_log2 log2
#define mg_log10 log10
#define mg_atan2 atan2
#define mg_hypot hypot
#define mg_copysign copysign
#define mg_nextafter nextafter
#define mg_exp exp
#define mg_exp_negative exp
#define mg_expm1 expm1
#define mg_log log
#define mg_log_normal log
#define mg_log1p log1p
#define mg_log1p_unit log1p
#define mg_sinh sinh
#define mg_cosh cosh
#define mg_tanh tanh
#define mg_erf erf

MG_INLINE float mg_abs(float x) { return fabsf(x); }
MG_INLINE double mg_abs(double x) { return fabs(x); }
MG_INLINE int mg_abs(int x) { return x < 0 ? 0u - x : x; }
MG_INLINE int64 mg_abs(int64 x) { return x < 0 ? 0ull - x : x; }

template <class T> MG_INLINE T mg_normal_cdf(T x) { return erfc(x * (T)-0.70710678118654752) / 2; }

MG_INLINE int64 mg_remainder(int64 x, int64 y);
MG_INLINE int64 mg_floor_divide(int64 x, int64 y);
MG_INLINE int mg_remainder(int x, int y) { return mg_remainder((int64)x, (int64)y); }
MG_INLINE int mg_floor_divide(int x, int y) { return mg_floor_divide((int64)x, (int64)y); }
