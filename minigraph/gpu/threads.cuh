// How kernels get their arguments, and how threads work together.

// A pointer takes two arguments. Feeds and results move between runs, while a CUDA graph freezes its arguments.
// So they come as an entry of a table and an offset; all other memory comes as 0 and an address.
struct mg_address {
    int64 address;
    // The conversion tells the compiler that this is no shared memory.
    template <class T> __device__ operator T *() const { return (T *)__cvta_global_to_generic(address); }
};

// Every argument is a 64-bit integer, so the host's format cannot disagree with a kernel's signature.
template <int COUNT> struct mg_arguments {
    int64 at[COUNT];
    __device__ mg_address pointer(int i) const { return {(at[i] ? *(const int64 *)at[i] : 0) + at[i + 1]}; }
};

#define MG_KERNEL(name, threads, count) \
    extern "C" __global__ void __launch_bounds__(threads) name(const mg_arguments<count> a)

// One block at a time is enough for this kind. Otherwise the compiler spills registers to fit more blocks.
#define MG_HEAVY_KERNEL(name, threads, count) \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const mg_arguments<count> a)

#define MG_EACH(i, count) \
    for (int64 i = (int64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64)gridDim.x * blockDim.x)

// One launch may do the same work on several members, such as an optimizer's variables. It is given a table of their
// arguments, of which the last is the member's first block, and the length of that table.
template <int COUNT> MG_INLINE mg_arguments<COUNT> &mg_member(const mg_arguments<2> &a) {
    mg_arguments<COUNT> *members = mg_address{a.at[0]};
    int64 low = 0, high = a.at[1] - 1;
    while (low < high) {
        const int64 middle = (low + high + 1) / 2;
        if (members[middle].at[COUNT - 1] <= blockIdx.x) low = middle;
        else high = middle - 1;
    }
    return members[low];
}

#define MG_EACH_OF_MEMBER(i, count) \
    for (int64 i = (blockIdx.x - first_block) * blockDim.x + threadIdx.x; i < (count); i += blocks * blockDim.x)

// Neighbouring elements that are loaded or stored in one instruction, of up to 128 bits.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) mg_pack { T at[COUNT]; };

template <int COUNT, class T> MG_INLINE mg_pack<T, COUNT> mg_load(const T *from) {
    return *(const mg_pack<T, COUNT> *)from;
}

template <int BYTES> struct mg_unit { typedef uint4 type; };
template <> struct mg_unit<8> { typedef uint2 type; };
template <> struct mg_unit<4> { typedef unsigned type; };
template <> struct mg_unit<2> { typedef unsigned short type; };

// The compiler sometimes splits a plain store up again. This one stays whole.
template <class Pack> MG_INLINE void mg_store(void *target, const Pack &pack) {
    typedef typename mg_unit<sizeof(Pack)>::type Unit;
    Unit units[sizeof(Pack) / sizeof(Unit)];
    memcpy(units, &pack, sizeof(Pack));
#pragma unroll
    for (int i = 0; i < sizeof(Pack) / sizeof(Unit); i++) __stwb((Unit *)target + i, units[i]);
}

// How many elements lie between the last aligned address and this one.
template <int COUNT, class T> MG_INLINE int mg_lead(const T *line) { return (int64)line / sizeof(T) % COUNT; }

template <int COUNT, class T> MG_INLINE bool mg_is_whole(const T *line, int64 start, int64 length) {
    return start >= 0 && start + COUNT <= length && (int64)(line + start) % alignof(mg_pack<T, COUNT>) == 0;
}

// A pack that may hang over an end of its line, or be off the alignment. Then it goes element by element.
template <int COUNT, class T> MG_INLINE mg_pack<T, COUNT> mg_load(const T *line, int64 start, int64 length) {
    if (mg_is_whole<COUNT>(line, start, length)) return mg_load<COUNT>(line + start);
    mg_pack<T, COUNT> pack;
#pragma unroll
    for (int k = 0; k < COUNT; k++) pack.at[k] = start + k >= 0 && start + k < length ? line[start + k] : T();
    return pack;
}

template <class T, int COUNT> MG_INLINE void mg_store(T *line, int64 start, int64 length, const mg_pack<T, COUNT> &pack) {
    if (mg_is_whole<COUNT>(line, start, length)) return mg_store(line + start, pack);
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        if (start + k >= 0 && start + k < length) line[start + k] = pack.at[k];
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

// The same for teams whose members are LANES threads apart, as when each lane of a warp has its own row.
template <int LANES, int TEAM, class T, class Combine> MG_INLINE T mg_spread_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = 16; distance >= LANES; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, distance));
    T *const of_thread = (T *)mg_shared_slots<LANES * TEAM>();
    of_thread[threadIdx.x] = value;
    __syncthreads();
    value = of_thread[threadIdx.x % LANES];
    for (int warp = 1; warp < LANES * TEAM / 32; warp++) value = combine(value, of_thread[warp * 32 + threadIdx.x % LANES]);
    __syncthreads();
    return value;
}

// What all kernels of a step share. A check that fails sets `failed`, and after that no kernel changes a variable.
struct mg_status { int failed; unsigned finished_blocks; };

// The blocks that share a total: all of a launch's, which count themselves in the status, or those of one member.
struct mg_grid {
    unsigned first, blocks, *finished;
    __device__ mg_grid(mg_status *status) : first(0), blocks(gridDim.x), finished(&status->finished_blocks) {}
    __device__ mg_grid(int64 first, int64 blocks, int64 &count) : first(first), blocks(blocks), finished((unsigned *)&count) {}
};

// A total takes three steps. First each block leaves its part.
template <int THREADS, class T, class Term, class Combine>
MG_INLINE void mg_leave_part(T *parts, Term own, Combine combine, mg_grid grid) {
    const T part = mg_team_reduce<THREADS>((T)own, combine);
    if (threadIdx.x == 0) parts[blockIdx.x - grid.first] = part;
}

// Then it counts itself as finished. The count wraps around to 0, ready for the next kernel.
MG_INLINE bool mg_is_last_block(mg_grid grid) {
    __shared__ bool is_last;
    if (threadIdx.x == 0) {
        __threadfence();  // or another block might see the count before the parts
        is_last = atomicInc(grid.finished, grid.blocks - 1) == grid.blocks - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

// The last block joins the parts, in an order that does not depend on which block that is.
template <int THREADS, class T, class Start, class Combine>
MG_INLINE T mg_join_parts(const T *parts, Start identity, Combine combine, mg_grid grid) {
    T value = identity;
    for (int block = threadIdx.x; block < grid.blocks; block += THREADS)
        value = combine(value, (T)((const volatile T *)parts)[block]);  // volatile: not from this processor's cache
    return mg_team_reduce<THREADS>(value, combine);
}
