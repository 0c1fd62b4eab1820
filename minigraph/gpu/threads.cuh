// How kernels get their arguments, and how threads work together.

// Every argument is a 64-bit integer, so the host's format cannot disagree with a kernel's signature.
template <int COUNT> struct mg_arguments { int64 at[COUNT]; };

#define MG_KERNEL(name, threads, count) \
    extern "C" __global__ void __launch_bounds__(threads) name(const mg_arguments<count> a)

// A pointer takes two arguments. Feeds and results move between runs, while a CUDA graph freezes its arguments.
// So they come as an entry of a table and an offset; all other memory comes as 0 and an address.
template <class T> MG_INLINE T *mg_pointer(int64 entry, int64 offset) {
    return (T *)((entry ? *(const int64 *)entry : 0) + offset);
}

// Neighbouring elements that are loaded or stored in one instruction, of up to 128 bits.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) mg_pack { T at[COUNT]; };

#define MG_COMBINER(name) \
    struct mg_by_##name { template <class T> __device__ T operator()(T a, T b) const { return mg_##name(a, b); } };
MG_COMBINER(sum)
MG_COMBINER(prod)
MG_COMBINER(max)
MG_COMBINER(min)
MG_COMBINER(peak)

// Combines the values of each TEAM neighbouring threads in a fixed order, and gives all of them the result.
// Every thread of the block must call it. A team wider than a warp is the whole block.
template <int TEAM, class T, class Combine> MG_INLINE T mg_team_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = (TEAM < 32 ? TEAM : 32) / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, distance));
    if constexpr (TEAM > 32) {
        __shared__ T of_warp[TEAM / 32];
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
        __syncthreads();
        value = mg_team_reduce<TEAM / 32>(of_warp[threadIdx.x % (TEAM / 32)], combine);
        __syncthreads();  // before the next reduction overwrites it
    }
    return value;
}

// The same for teams whose threads are a warp apart, as when each lane of a warp has its own row.
template <int TEAM, class T, class Combine> MG_INLINE T mg_spread_reduce(T value, Combine combine) {
    __shared__ T of_thread[TEAM * 32];
    of_thread[threadIdx.x] = value;
    __syncthreads();
    value = of_thread[threadIdx.x % 32];
    for (int member = 1; member < TEAM; member++) value = combine(value, of_thread[member * 32 + threadIdx.x % 32]);
    __syncthreads();
    return value;
}

#define MG_EACH(i, count) \
    for (int64 i = (int64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64)gridDim.x * blockDim.x)
