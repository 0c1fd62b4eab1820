// A stand-in for cuBLAS's matrix products: C = alpha op(A) op(B) + beta C, with column-major matrices.
// The toolkit need not include cuBLAS's headers, so the few constants are repeated here.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "../driver/driver.h"
#include "../include/kernel_interface.h"

using namespace emulator;

extern const int cublas_major;  // `build_driver` links one library for CUDA 12, and one for 13

namespace {

enum Status { success = 0, not_initialized = 1, invalid_value = 7, execution_failed = 13, not_supported = 15 };
enum Transpose { as_stored = 0, transposed = 1, conjugated = 2 };
enum DataType { real_32f = 0, real_64f = 1, real_16f = 2, real_16bf = 14 };
enum ComputeType { compute_32f = 68, compute_64f = 70, compute_32f_fast_tf32 = 77 };
enum MathMode { default_math = 0, disallow_reduced_precision_reduction = 16 };
constexpr int default_algorithm = -1;

struct Handle {
    CUcontext context;
    CUstream stream = nullptr;
    int math_mode = default_math;
};

// Rounds to a fraction of that many bits, with ties to even, and keeps float32's range.
float shortened(float value, int bits) {
    if (!std::isfinite(value)) return value;
    uint32_t word, unit = 1u << (23 - bits);
    memcpy(&word, &value, 4);
    word = (word + unit / 2 - !(word & unit)) & -unit;
    memcpy(&value, &word, 4);
    return value;
}

struct Half {
    unsigned short bits;
    Half(float value) : bits(emulator_to_half(value)) {}
    operator float() const { return emulator_from_half(bits); }
};

struct Bfloat {
    unsigned short bits;
    Bfloat(float value) {
        value = std::isnan(value) ? NAN : shortened(value, 7);
        memcpy(&bits, reinterpret_cast<char *>(&value) + 2, 2);
    }
    operator float() const {
        float value = 0;
        memcpy(reinterpret_cast<char *>(&value) + 2, &bits, 2);
        return value;
    }
};

template <class Body>
Status cublas_api(Handle *handle, Body body) {
    if (!handle) return not_initialized;
    CUresult result = api(body);
    if (result == CUDA_ERROR_INVALID_VALUE) return invalid_value;
    if (result == CUDA_ERROR_NOT_SUPPORTED) return not_supported;
    return result == CUDA_SUCCESS ? success : execution_failed;
}

// A batch of matrices. `rows` and `columns` are those of op(X), the matrix that enters the product.
template <class T>
struct Operand {
    const char *name;
    T *data;
    int transpose, rows, columns;
    long long leading, stride;

    int stored_rows() const { return transpose == as_stored ? rows : columns; }
    int stored_columns() const { return transpose == as_stored ? columns : rows; }

    T &at(int batch, int row, int column) const {
        if (transpose != as_stored) std::swap(row, column);
        return data[batch * stride + column * leading + row];
    }

    void check_layout() const {
        if (transpose < as_stored || transpose > conjugated)
            fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: %d is no operation for %s", transpose, name);
        if (leading < std::max(1, stored_rows()))
            fail(CUDA_ERROR_INVALID_VALUE,
                 "cuBLAS: the leading dimension of %s is %lld, but must be at least %d", name, leading,
                 std::max(1, stored_rows()));
    }

    void check_memory(int batches, CUresult status) const {
        if (reinterpret_cast<uintptr_t>(data) % sizeof(T)) fail(status, "cuBLAS: %s is misaligned", name);
        long long one_matrix = (stored_columns() - 1) * leading + stored_rows(),
                  to_last = (batches - 1) * stride;
        require_inside(CU_MEMORYTYPE_DEVICE, data + std::min(0LL, to_last),
                       (std::abs(to_last) + one_matrix) * sizeof(T), status);
    }
};

// The liberties that cuBLAS may take if it is allowed to. Here it always takes them, so that tests can tell.
struct Liberties {
    bool tf32;          // factors keep 10 bits of their fraction
    bool narrow_parts;  // a sum is rounded to C's type halfway
};

// Elements are of type T, and sums of type Sum. With a depth of 0, A and B are not read.
template <class T, class Sum>
void multiply(Sum alpha, Operand<const T> a, Operand<const T> b, Sum beta, Operand<T> c, int depth, int batches,
              Liberties liberties) {
    auto factor = [&](Sum x) { return liberties.tf32 ? Sum(shortened(x, 10)) : x; };
    std::vector<Sum> packed_a(size_t(c.rows) * depth), sums(c.rows);
    for (int batch = 0; batch < batches; batch++) {
        // A contiguous op(A) lets the compiler vectorise the inner loop.
        for (int k = 0; k < depth; k++)
            for (int row = 0; row < c.rows; row++) packed_a[size_t(k) * c.rows + row] = factor(a.at(batch, row, k));

        for (int column = 0; column < c.columns; column++) {
            std::fill(sums.begin(), sums.end(), Sum(0));
            for (int k = 0; k < depth; k++) {
                if (liberties.narrow_parts && k == depth / 2)
                    for (Sum &sum : sums) sum = T(sum);
                const Sum *a_column = &packed_a[size_t(k) * c.rows];
                Sum of_b = factor(b.at(batch, k, column));
                for (int row = 0; row < c.rows; row++) sums[row] += a_column[row] * of_b;
            }
            for (int row = 0; row < c.rows; row++) {
                T &result = c.at(batch, row, column);
                result = beta == 0 ? alpha * sums[row] : alpha * sums[row] + beta * Sum(result);
            }
        }
    }
}

// The arguments of cublasGemmStridedBatchedEx.
struct Matrix {
    const void *data;
    int type, leading;
    long long stride;
};

struct Product {
    int transpose_a, transpose_b, m, n, k;
    const void *alpha, *beta;
    Matrix a, b, c;
    int batches, compute_type, algorithm;
};

template <class T, class Sum>
Status gemm(Handle *handle, const Product &p) {
    return cublas_api(handle, [&] {
        int m = p.m, n = p.n, k = p.k, batches = p.batches;
        auto alpha = static_cast<const Sum *>(p.alpha), beta = static_cast<const Sum *>(p.beta);
        if (current_context() != handle->context)
            fail(CUDA_ERROR_INVALID_CONTEXT, "cuBLAS: the handle belongs to another device");
        if (std::min({m, n, k, batches}) < 0) fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: a size is negative");
        Operand<const T> a{"A", (const T *)p.a.data, p.transpose_a, m, k, p.a.leading, p.a.stride};
        Operand<const T> b{"B", (const T *)p.b.data, p.transpose_b, k, n, p.b.leading, p.b.stride};
        Operand<T> c{"C", (T *)p.c.data, as_stored, m, n, p.c.leading, p.c.stride};
        a.check_layout();
        b.check_layout();
        c.check_layout();
        if (m == 0 || n == 0 || batches == 0) return;

        for (const Sum *scalar : {alpha, beta}) {
            const Allocation *allocation = find_allocation(scalar);
            if (!scalar || (allocation && allocation->type == CU_MEMORYTYPE_DEVICE))
                fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: alpha and beta must be in host memory");
        }
        int depth = *alpha == 0 ? 0 : k;

        // The real library checks none of what follows: it would fault, or give wrong numbers.
        if ((batches > 1 && c.stride == 0) || (depth > 0 && (c.data == a.data || c.data == b.data)))
            fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: C overlaps an input or itself");
        auto check_memory = [=](CUresult status) {
            c.check_memory(batches, status);
            if (depth == 0) return;
            a.check_memory(batches, status);
            b.check_memory(batches, status);
        };
        check_memory(CUDA_ERROR_INVALID_VALUE);

        Liberties liberties{p.compute_type == compute_32f_fast_tf32, handle->math_mode == default_math};
        Stream &stream = find_stream(handle->stream);
        submit(stream, [=, alpha = *alpha, beta = *beta] {
            check_memory(CUDA_ERROR_ILLEGAL_ADDRESS);  // again, as a graph can outlive its memory
            multiply(alpha, a, b, beta, c, depth, batches, liberties);
        });
        if (!stream.capture) emulator_counters.cublas_calls++;
    });
}

// Of the combinations of types in cuBLAS's manual, those in which A, B and C are alike and sums have 32 bits or more.
Status gemm_of_any_type(Handle *handle, const Product &p) {
    auto is = [&](DataType type, ComputeType compute_type) {
        return p.a.type == type && p.b.type == type && p.c.type == type && p.compute_type == compute_type &&
               p.algorithm == default_algorithm;
    };
    if (is(real_64f, compute_64f)) return gemm<double, double>(handle, p);
    if (is(real_32f, compute_32f) || is(real_32f, compute_32f_fast_tf32)) return gemm<float, float>(handle, p);
    if (is(real_16f, compute_32f)) return gemm<Half, float>(handle, p);
    if (is(real_16bf, compute_32f)) return gemm<Bfloat, float>(handle, p);
    return cublas_api(handle, [&] {
        fail(CUDA_ERROR_NOT_SUPPORTED, "cuBLAS: no product of types %d and %d into %d by compute type %d, algorithm %d",
             p.a.type, p.b.type, p.c.type, p.compute_type, p.algorithm);
    });
}

}  // namespace

extern "C" {

Status cublasGetProperty(int property, int *value) {
    *value = property == 0 ? cublas_major : 0;
    return success;
}

Status cublasCreate_v2(Handle **handle) {
    int driver;
    cuDriverGetVersion(&driver);
    CUresult result = api([&] {
        if (cublas_major > driver / 1000)
            fail(CUDA_ERROR_NOT_INITIALIZED, "cuBLAS %d needs a newer driver", cublas_major);
        forbid_in_any_capture("cublasCreate");  // it allocates
        *handle = new Handle{current_context()};
    });
    return result == CUDA_SUCCESS ? success : not_initialized;
}

Status cublasDestroy_v2(Handle *handle) {
    return cublas_api(handle, [&] {
        forbid_in_any_capture("cublasDestroy");  // it frees
        wait_for_all(handle->context);
        delete handle;
    });
}

Status cublasSetStream_v2(Handle *handle, CUstream stream) {
    return cublas_api(handle, [&] { handle->stream = stream; });
}

Status cublasSetMathMode(Handle *handle, int mode) {
    return cublas_api(handle, [&] {
        if (mode != default_math && mode != disallow_reduced_precision_reduction)
            fail(CUDA_ERROR_NOT_SUPPORTED, "cuBLAS: math mode %d is not emulated", mode);
        handle->math_mode = mode;
    });
}

// The workspace is checked, but never used.
Status cublasSetWorkspace_v2(Handle *handle, char *workspace, size_t size) {
    return cublas_api(handle, [&] {
        if (size == 0) return;
        require_inside(CU_MEMORYTYPE_DEVICE, workspace, size, CUDA_ERROR_INVALID_VALUE);
        // On a GPU, unlike here, the allocation itself would be aligned.
        size_t offset = workspace - find_allocation(workspace)->start;
        if (offset % 256 && reinterpret_cast<uintptr_t>(workspace) % 256)
            fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: the workspace must be aligned to 256 bytes");
    });
}

Status cublasGemmEx(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, const void *alpha,
                    const void *a, int a_type, int lda, const void *b, int b_type, int ldb, const void *beta, void *c,
                    int c_type, int ldc, int compute_type, int algorithm) {
    return gemm_of_any_type(handle, {transpose_a, transpose_b, m, n, k, alpha, beta, {a, a_type, lda, 0},
                                     {b, b_type, ldb, 0}, {c, c_type, ldc, 0}, 1, compute_type, algorithm});
}

Status cublasGemmStridedBatchedEx(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k,
                                  const void *alpha, const void *a, int a_type, int lda, long long stride_a,
                                  const void *b, int b_type, int ldb, long long stride_b, const void *beta, void *c,
                                  int c_type, int ldc, long long stride_c, int batches, int compute_type,
                                  int algorithm) {
    return gemm_of_any_type(handle, {transpose_a, transpose_b, m, n, k, alpha, beta, {a, a_type, lda, stride_a},
                                     {b, b_type, ldb, stride_b}, {c, c_type, ldc, stride_c}, batches, compute_type,
                                     algorithm});
}
}
