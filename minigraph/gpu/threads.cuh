// How kernels get their arguments, and how threads work together.

// Every argument is a 64-bit integer, so the host's format cannot disagree with a kernel's signature.
template <int COUNT> struct mg_arguments { int64 at[COUNT]; };

#define MG_KERNEL(name, threads, count) \
    extern "C" __global__ void __launch_bounds__(threads) name(const mg_arguments<count> a)

// One block at a time is enough for this kind. Otherwise the compiler spills registers to fit more blocks.
#define MG_HEAVY_KERNEL(name, threads, count) \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const mg_arguments<count> a)

// A pointer takes two arguments. Feeds and results move between runs, while a CUDA graph freezes its arguments.
// So they come as an entry of a table and an offset; all other memory comes as 0 and an address.
template <class T> MG_INLINE T *mg_pointer(int64 entry, int64 offset) {
    const int64 address = (entry ? *(const int64 *)entry : 0) + offset;
    return (T *)__cvta_global_to_generic(address);  // tells the compiler that this is no shared memory
}

// Neighbouring elements that are loaded or stored in one instruction, of up to 128 bits.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) mg_pack { T at[COUNT]; };

template <int BYTES> struct mg_unit { typedef uint4 type; };
template <> struct mg_unit<8> { typedef uint2 type; };
template <> struct mg_unit<4> { typedef unsigned type; };
template <> struct mg_unit<2> { typedef unsigned short type; };

// In a map, the compiler sometimes splits a plain store up again. This one stays whole, but no load can overtake it.
template <class Pack> MG_INLINE void mg_store_whole(void *target, const Pack &pack) {
    typedef typename mg_unit<sizeof(Pack)>::type Unit;
    Unit units[sizeof(Pack) / sizeof(Unit)];
    memcpy(units, &pack, sizeof(Pack));
#pragma unroll
    for (int i = 0; i < sizeof(Pack) / sizeof(Unit); i++) __stwb((Unit *)target + i, units[i]);
}

#define MG_COMBINER(name) \
    struct mg_by_##name { template <class T> __device__ T operator()(T a, T b) const { return mg_##name(a, b); } };
MG_COMBINER(sum)
MG_COMBINER(prod)
MG_COMBINER(max)
MG_COMBINER(min)
MG_COMBINER(fmax)

// A kernel's reductions all use this one array, since shared memory is scarce.
template <int COUNT> MG_INLINE void *mg_shared_slots() {
    __shared__ int64 slots[COUNT];
    return slots;
}

// Combines the values of each TEAM neighbouring threads in a fixed order, and gives all of them the result.
// Every thread of the block must call it.
template <int TEAM, class T, class Combine> MG_INLINE T mg_team_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = (TEAM < 32 ? TEAM : 32) / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, distance));
    if constexpr (TEAM > 32) {
        T *const of_warp = (T *)mg_shared_slots<32>();
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
        __syncthreads();
        const T *of_team = of_warp + threadIdx.x / TEAM * (TEAM / 32);
        value = mg_team_reduce<TEAM / 32>(of_team[threadIdx.x % (TEAM / 32)], combine);
        __syncthreads();  // before the next reduction overwrites it
    }
    return value;
}

// The same for teams whose threads are a warp apart, as when each lane of a warp has its own row.
template <int TEAM, class T, class Combine> MG_INLINE T mg_spread_reduce(T value, Combine combine) {
    T *const of_thread = (T *)mg_shared_slots<TEAM * 32>();
    of_thread[threadIdx.x] = value;
    __syncthreads();
    value = of_thread[threadIdx.x % 32];
    for (int member = 1; member < TEAM; member++) value = combine(value, of_thread[member * 32 + threadIdx.x % 32]);
    __syncthreads();
    return value;
}

#define MG_EACH(i, count) \
    for (int64 i = (int64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64)gridDim.x * blockDim.x)
