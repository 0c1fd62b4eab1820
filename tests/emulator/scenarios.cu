// Kernels for scenarios.py. The real nvcc must accept them too.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
constexpr unsigned all_lanes = 0xffffffffu;

__device__ __forceinline__ long long global_index() {
    return blockIdx.x * (long long)blockDim.x + threadIdx.x;
}

KERNEL __launch_bounds__(2 * (64 + 64), 2) increment(float *__restrict__ x, long long count) {
    long long i = global_index();
    if (i < count) x[i] += 1;
}

// Faults.

KERNEL broadcast(float *out, int writer, int with_barrier) {
    __shared__ float value;
    if (threadIdx.x == writer) value = 7;
    if (with_barrier) __syncthreads();
    out[threadIdx.x] = value;
}

KERNEL read_at(float *x, long long i) { x[0] = x[i]; }

KERNEL write_at(float *x, long long i) { x[i] = 0; }

KERNEL load_vector_at(float *x, long long i) {
    float4 loaded = *reinterpret_cast<const float4 *>(x + i);
    x[0] = loaded.x + loaded.w;
}

struct __align__(16) Pack {
    float items[4];
};

KERNEL store_pack_at(float *x, long long i) { *reinterpret_cast<Pack *>(x + i) = Pack{{1, 2, 3, 4}}; }

KERNEL write_shared_at(float *x, long long i) {
    __shared__ alignas(16) float table[8];
    table[i] = 1;
    x[0] = table[0];
}

KERNEL write_dynamic_shared_at(float *x, long long i) {
    extern __shared__ float buffer[];
    buffer[i] = 1;
}

KERNEL split_barrier(float *x, long long split) {
    if (threadIdx.x < split) __syncthreads();
    else __syncthreads();
}

KERNEL split_shuffle(float *x, long long split) {
    if (threadIdx.x < split) x[0] = __shfl_xor_sync(all_lanes, 1.0f, 1);
    __syncthreads();
}

// The language.

template <class T, class Combine>
__device__ T reduce_block(T value, Combine combine) {
    __shared__ T partial[32];
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(all_lanes, value, step));
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : T(0);
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_down_sync(all_lanes, value, step));
    return __shfl_sync(all_lanes, value, 0);
}

struct Matrix {
    long long rows, columns;
};

// One block for each row. The last block to finish adds up the rows' sums.
#define DEFINE_SUM(T)                                                                           \
    KERNEL __launch_bounds__(1024) sum_##T(const T *x, Matrix shape, T *sums, unsigned *done) { \
        T sum = 0;                                                                              \
        for (long long i = threadIdx.x; i < shape.columns; i += blockDim.x)                     \
            sum += __ldg(x + blockIdx.x * shape.columns + i);                                   \
        sum = reduce_block(sum, [](T a, T b) { return a + b; });                                \
        if (threadIdx.x != 0) return;                                                           \
        sums[blockIdx.x] = sum;                                                                 \
        __threadfence();                                                                        \
        if (atomicInc(done, gridDim.x - 1) != gridDim.x - 1) return;                            \
        sums[shape.rows] = 0;                                                                   \
        for (int row = 0; row < shape.rows; row++) atomicAdd(sums + shape.rows, sums[row]);     \
    }
DEFINE_SUM(float)
DEFINE_SUM(double)

template <class T>
__device__ void flip_in_shared(T *x) {
    extern __shared__ __align__(16) unsigned char bytes[];
    T *copy = reinterpret_cast<T *>(bytes);
    copy[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = copy[blockDim.x - 1 - threadIdx.x];
}

KERNEL flip(float *x) { flip_in_shared(x); }

KERNEL record_order(int *order, int *count) { order[atomicAdd(count, 1)] = global_index(); }

KERNEL widen(const __half *x, float *out) { out[global_index()] = __half2float(x[global_index()]); }

KERNEL narrow(const float *x, unsigned short *out) {
    out[global_index()] = __half_as_ushort(__float2half_rn(x[global_index()]));
}

KERNEL arithmetic(float *x) {
    float a = x[0], b = x[1];
    static_assert(sizeof(exp(a) + log(a) + log1p(a) + expm1(a) + tanh(a) + erf(a) + erfc(a) + pow(a, b) +
                         sqrt(a) + rsqrt(a) + fma(a, a, b) + floor(a) + fmod(a, b) + fabs(a) + min(a, b)) ==
                  sizeof(float));
    x[0] = a * a - b;
    x[1] = fma(a, a, -b);
    x[2] = max(2.0f, __int_as_float(0x7fffffff));
    x[3] = __umulhi(1u << 31, 6);
    x[4] = erf(0.5f) + exp(1.0f);
    x[5] = exp(a) * pow(a, b) + log1p(double(a));
}
