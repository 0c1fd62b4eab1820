// The kernels that are not generated: sorts, scatters and scans. routines.py fills in their arguments.
//
// Atomic additions would give different bits from run to run. So a scatter first sorts the positions of its
// sources by destination, and then adds up each destination's sources as a tree of a fixed shape.

#define POINTER(type, i) ((type *)a.pointer(2 * (i)))

// Where in order[low, high) a key belongs: before the keys that equal it, or after them.
MG_INLINE int64 mg_place_of(const int64 *keys, const int64 *order, int64 low, int64 high, int64 key, bool after) {
    while (low < high) {
        const int64 middle = (low + high) / 2;
        if (keys[order[middle]] < key || (after && keys[order[middle]] == key)) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Sorts each run of positions by counting how many belong before each one. Equal keys keep their order.
// The keys lie in rows of `length`, and no run crosses from one row to the next.
MG_KERNEL(mg_sort_runs, 256, 7) {
    const int64 *keys = POINTER(int64, 0), count = a.at[4], length = a.at[5], run = a.at[6];
    MG_EACH(i, count) {
        const int64 start = i - i % length % run, row_end = i - i % length + length, key = keys[i];
        int64 place = start;
        for (int64 j = start; j < start + run && j < row_end; j++) place += keys[j] < key || (keys[j] == key && j < i);
        POINTER(int64, 1)[place] = i;
    }
}

// Merges pairs of sorted runs. Each element finds its own place by a binary search in the other run.
MG_KERNEL(mg_merge_runs, 256, 9) {
    const int64 *keys = POINTER(int64, 0), *order = POINTER(int64, 1), count = a.at[6], length = a.at[7], run = a.at[8];
    MG_EACH(i, count) {
        const int64 start = i - i % length % (2 * run), row_end = i - i % length + length, key = keys[order[i]];
        const int64 middle = mg_min(start + run, row_end), end = mg_min(middle + run, row_end);
        const int64 found = i < middle ? mg_place_of(keys, order, middle, end, key, false)
                                       : mg_place_of(keys, order, start, middle, key, true);
        POINTER(int64, 2)[i + found - middle] = order[i];
    }
}

// The first `kept` of each row's sorted positions, counted from the start of that row.
MG_KERNEL(mg_keep_first, 256, 7) {
    const int64 length = a.at[5], kept = a.at[6];
    MG_EACH(i, a.at[4] * kept) POINTER(int64, 1)[i] = POINTER(int64, 0)[i / kept * length + i % kept] % length;
}

MG_KERNEL(mg_first_equal, 256, 7) {
    const int64 *keys = POINTER(int64, 0), *order = POINTER(int64, 1), count = a.at[6];
    MG_EACH(i, count) POINTER(int64, 2)[i] = order[mg_place_of(keys, order, 0, count, keys[i], false)];
}

MG_KERNEL(mg_clear, 256, 3) {
    MG_EACH(i, a.at[2]) POINTER(int, 0)[i] = 0;
}

MG_KERNEL(mg_copy, 256, 5) {
    MG_EACH(i, a.at[4]) POINTER(int, 1)[i] = POINTER(int, 0)[i];
}

// One round of a scatter. In the first, `span` is 1, and the items are the values in sorted order. One thread adds up
// each row's items within a group of 32. If the row began in an earlier group, the sum is carried: it becomes an item
// of the next round, whose span is 32 times as long. Otherwise it goes into the table.
// Pointers: the status, the values, their rows, the table, the sorted positions and the carried sums. If the values
// are weighted, which of them to take and their weights follow.
template <class T, int COUNT, class Combine> MG_INLINE void mg_scatter(const mg_arguments<COUNT> &a, Combine combine) {
    const T *values = POINTER(T, 1);
    const int64 *rows = POINTER(int64, 2), *order = POINTER(int64, 4);
    const int64 count = a.at[COUNT - 3], width = a.at[COUNT - 2], span = a.at[COUNT - 1], group = 32 * span;
    T *const carried = POINTER(T, 5);
    if (POINTER(mg_status, 0)->failed) return;
    MG_EACH(i, (count + span - 1) / span * width) {
        const int64 first = i / width * span, column = i % width, row = rows[order[first]];
        const auto in_row = [&](int64 j) { return j >= 0 && j < count && rows[order[j]] == row; };
        const auto is_item = [&](int64 j) { return in_row(j) && (span == 1 || in_row(j - 1)); };
        const auto item = [&](int64 j) -> T {
            if (span > 1) return carried[j / 32 * width + column];
            if constexpr (COUNT == 15) return values[order[j] * width + column];
            else return POINTER(T, 7)[order[j]] * values[POINTER(int64, 6)[order[j]] * width + column];
        };
        if (row < 0 || !is_item(first) || (first % group && is_item(first - span))) continue;
        T *const target = POINTER(T, 3) + row * width + column;
        const bool is_carried = first % group == 0 && in_row(first - 1);
        T so_far = is_carried ? item(first) : combine(*target, item(first));
        for (int64 j = first + span; j % group && in_row(j); j += span) so_far = combine(so_far, item(j));
        *(is_carried ? carried + first / 32 * width + column : target) = so_far;
    }
}

MG_KERNEL(mg_scatter_sum_float32, 256, 15) { mg_scatter<float>(a, mg_by_sum()); }
MG_KERNEL(mg_scatter_sum_float64, 256, 15) { mg_scatter<double>(a, mg_by_sum()); }
MG_KERNEL(mg_scatter_sum_int64, 256, 15) { mg_scatter<int64>(a, mg_by_sum()); }
MG_KERNEL(mg_scatter_max_float32, 256, 15) { mg_scatter<float>(a, mg_by_max()); }
MG_KERNEL(mg_scatter_max_float64, 256, 15) { mg_scatter<double>(a, mg_by_max()); }
MG_KERNEL(mg_scatter_max_int64, 256, 15) { mg_scatter<int64>(a, mg_by_max()); }
MG_KERNEL(mg_scatter_weigh_float32, 256, 19) { mg_scatter<float>(a, mg_by_sum()); }
MG_KERNEL(mg_scatter_weigh_float64, 256, 19) { mg_scatter<double>(a, mg_by_sum()); }
MG_KERNEL(mg_scatter_sum_bfloat16, 256, 15) {
    mg_scatter<mg_bfloat>(a, [](mg_bfloat x, mg_bfloat y) { return mg_to_bfloat(mg_from_bfloat(x) + mg_from_bfloat(y)); });
}
#ifdef MG_USES_HALF
MG_KERNEL(mg_scatter_sum_float16, 256, 15) {
    mg_scatter<mg_half>(a, [](mg_half x, mg_half y) { return mg_to_half(mg_from_half(x) + mg_from_half(y)); });
}
#endif

// For distinct rows that are overwritten. The width counts units of T.
template <class T> MG_INLINE void mg_scatter_set(const mg_arguments<10> &a) {
    const int64 *rows = POINTER(int64, 2), count = a.at[8], width = a.at[9];
    if (POINTER(mg_status, 0)->failed) return;
    MG_EACH(i, count * width) {
        if (rows[i / width] >= 0) POINTER(T, 3)[rows[i / width] * width + i % width] = POINTER(T, 1)[i];
    }
}

MG_KERNEL(mg_scatter_set_2, 256, 10) { mg_scatter_set<short>(a); }
MG_KERNEL(mg_scatter_set_4, 256, 10) { mg_scatter_set<int>(a); }
MG_KERNEL(mg_scatter_set_8, 256, 10) { mg_scatter_set<int64>(a); }

// Along the middle axis of (outer, length, inner). Each line is shared by `team` threads: each sums its own
// stretch, and then goes over it again, starting from the sum of the stretches before it.
template <class T, class Sum> MG_INLINE void mg_cumsum(const mg_arguments<8> &a) {
    __shared__ Sum of_stretch[256];
    const int64 lines = a.at[4], length = a.at[5], inner = a.at[6], team = a.at[7];
    const int64 member = threadIdx.x % team, stretch = (length + team - 1) / team;
    for (int64 block = blockIdx.x; block * 256 < lines * team; block += gridDim.x) {
        const int64 line = (block * 256 + threadIdx.x) / team, start = line / inner * length * inner + line % inner;
        const int64 end = line >= lines ? 0 : (member + 1) * stretch < length ? (member + 1) * stretch : length;
        Sum sum = 0;
        for (int64 i = member * stretch; team > 1 && i < end; i++) sum += POINTER(T, 0)[start + i * inner];
        of_stretch[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int64 before = member; before > 0; before--) sum += of_stretch[threadIdx.x - before];
        for (int64 i = member * stretch; i < end; i++) POINTER(T, 1)[start + i * inner] = sum += POINTER(T, 0)[start + i * inner];
        __syncthreads();
    }
}

MG_KERNEL(mg_cumsum_float32, 256, 8) { mg_cumsum<float, double>(a); }
MG_KERNEL(mg_cumsum_float64, 256, 8) { mg_cumsum<double, double>(a); }
MG_KERNEL(mg_cumsum_int64, 256, 8) { mg_cumsum<int64, int64>(a); }
