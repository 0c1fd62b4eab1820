// A stand-in for cuBLAS's matrix products: C = alpha op(A) op(B) + beta C, with column-major matrices.
// The toolkit need not include cuBLAS's headers, so the few constants are repeated here.
#include <algorithm>

#include "../driver/driver.h"

using namespace emulator;

namespace {

enum Status { success = 0, not_initialized = 1, invalid_value = 7, execution_failed = 13 };
enum Transpose { as_stored = 0, transposed = 1, conjugated = 2 };

struct Handle {
    CUcontext context;
    CUstream stream = nullptr;
};

template <class Body>
Status cublas_api(Handle *handle, Body body) {
    if (!handle) return not_initialized;
    CUresult result = api(body);
    if (result == CUDA_ERROR_INVALID_VALUE) return invalid_value;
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

// With a depth of 0, A and B are not read.
template <class T>
void multiply(T alpha, Operand<const T> a, Operand<const T> b, T beta, Operand<T> c, int depth, int batches) {
    std::vector<T> packed_a(size_t(c.rows) * depth), sums(c.rows);
    for (int batch = 0; batch < batches; batch++) {
        // A contiguous op(A) lets the compiler vectorise the inner loop.
        for (int k = 0; k < depth; k++)
            for (int row = 0; row < c.rows; row++) packed_a[size_t(k) * c.rows + row] = a.at(batch, row, k);

        for (int column = 0; column < c.columns; column++) {
            std::fill(sums.begin(), sums.end(), T(0));
            for (int k = 0; k < depth; k++) {
                const T *a_column = &packed_a[size_t(k) * c.rows];
                T factor = b.at(batch, k, column);
                for (int row = 0; row < c.rows; row++) sums[row] += a_column[row] * factor;
            }
            for (int row = 0; row < c.rows; row++) {
                T &result = c.at(batch, row, column);
                result = beta == 0 ? alpha * sums[row] : alpha * sums[row] + beta * result;
            }
        }
    }
}

template <class T>
Status gemm(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, const T *alpha,
            const T *a_data, int lda, long long stride_a, const T *b_data, int ldb, long long stride_b,
            const T *beta, T *c_data, int ldc, long long stride_c, int batches) {
    return cublas_api(handle, [&] {
        if (current_context() != handle->context)
            fail(CUDA_ERROR_INVALID_CONTEXT, "cuBLAS: the handle belongs to another device");
        if (std::min({m, n, k, batches}) < 0) fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: a size is negative");
        Operand<const T> a{"A", a_data, transpose_a, m, k, lda, stride_a};
        Operand<const T> b{"B", b_data, transpose_b, k, n, ldb, stride_b};
        Operand<T> c{"C", c_data, as_stored, m, n, ldc, stride_c};
        a.check_layout();
        b.check_layout();
        c.check_layout();
        if (m == 0 || n == 0 || batches == 0) return;

        for (const T *scalar : {alpha, beta}) {
            const Allocation *allocation = find_allocation(scalar);
            if (!scalar || (allocation && allocation->type == CU_MEMORYTYPE_DEVICE))
                fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: alpha and beta must be in host memory");
        }
        int depth = *alpha == 0 ? 0 : k;

        // The real library checks none of what follows: it would fault, or give wrong numbers.
        if ((batches > 1 && stride_c == 0) || (depth > 0 && (c_data == a_data || c_data == b_data)))
            fail(CUDA_ERROR_INVALID_VALUE, "cuBLAS: C overlaps an input or itself");
        auto check_memory = [=](CUresult status) {
            c.check_memory(batches, status);
            if (depth == 0) return;
            a.check_memory(batches, status);
            b.check_memory(batches, status);
        };
        check_memory(CUDA_ERROR_INVALID_VALUE);

        Stream &stream = find_stream(handle->stream);
        submit(stream, [=, alpha = *alpha, beta = *beta] {
            check_memory(CUDA_ERROR_ILLEGAL_ADDRESS);  // again, as a graph can outlive its memory
            multiply(alpha, a, b, beta, c, depth, batches);
        });
        if (!stream.capture) emulator_counters.cublas_calls++;
    });
}

}  // namespace

extern "C" {

Status cublasCreate_v2(Handle **handle) {
    CUresult result = api([&] {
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

#define DEFINE_GEMMS(plain, batched, T)                                                                      \
    Status plain(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, const T *alpha,      \
                 const T *a, int lda, const T *b, int ldb, const T *beta, T *c, int ldc) {                   \
        return gemm(handle, transpose_a, transpose_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, \
                    1);                                                                                      \
    }                                                                                                        \
    Status batched(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k, const T *alpha,    \
                   const T *a, int lda, long long stride_a, const T *b, int ldb, long long stride_b,         \
                   const T *beta, T *c, int ldc, long long stride_c, int batches) {                          \
        return gemm(handle, transpose_a, transpose_b, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b,    \
                    beta, c, ldc, stride_c, batches);                                                        \
    }

DEFINE_GEMMS(cublasSgemm_v2, cublasSgemmStridedBatched, float)
DEFINE_GEMMS(cublasDgemm_v2, cublasDgemmStridedBatched, double)
}
