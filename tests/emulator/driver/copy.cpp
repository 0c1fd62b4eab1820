// Copies and fills. Whether one waits depends on the kind of host memory, as with the real driver.
#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace emulator;

namespace {

constexpr CUmemorytype device = CU_MEMORYTYPE_DEVICE, pinned = CU_MEMORYTYPE_HOST;

void *pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

void submit_copy(Stream &stream, CUmemorytype to_type, void *to, CUmemorytype from_type, const void *from,
                 size_t size, uint64_t *counter) {
    auto check = [=](CUresult status) {
        require_inside(to_type, to, size, status);
        require_inside(from_type, from, size, status);
    };
    check(CUDA_ERROR_INVALID_VALUE);
    submit(stream, [=] {
        check(CUDA_ERROR_ILLEGAL_ADDRESS);  // again, as a graph can outlive its memory
        memmove(to, from, size);
        *counter += size;
    });
}

void copy_to_device(void *to, const void *from, size_t size, Stream &stream) {
    uint64_t *counter = &emulator_counters.bytes_to_device;
    if (find_allocation(from)) return submit_copy(stream, device, to, pinned, from, size, counter);

    // Pageable memory is read now, into a staging buffer. It reaches the device later.
    forbid_in_capture(stream, "a copy from pageable memory");
    require_inside(device, to, size, CUDA_ERROR_INVALID_VALUE);
    submit(stream, [=, staged = std::string(static_cast<const char *>(from), size)] {
        memcpy(to, staged.data(), size);
        *counter += size;
    });
}

void copy_to_host(void *to, const void *from, size_t size, Stream &stream) {
    uint64_t *counter = &emulator_counters.bytes_to_host;
    if (find_allocation(to)) return submit_copy(stream, pinned, to, device, from, size, counter);

    // A copy to pageable memory is complete when the call returns.
    forbid_in_capture(stream, "a copy to pageable memory");
    require_inside(device, from, size, CUDA_ERROR_INVALID_VALUE);
    submit(stream, [=] {
        memcpy(to, from, size);
        *counter += size;
    });
    wait_for(stream.end());
}

template <class T>
CUresult fill(CUdeviceptr address, T value, size_t count, CUstream stream) {
    return api([&] {
        current_context();
        require(address % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE);
        T *start = static_cast<T *>(pointer(address));
        require_inside(device, start, count * sizeof(T), CUDA_ERROR_INVALID_VALUE);
        submit(find_stream(stream), [=] {
            require_inside(device, start, count * sizeof(T), CUDA_ERROR_ILLEGAL_ADDRESS);
            std::fill_n(start, count, value);
        });
    });
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return api([&] {
        current_context();
        copy_to_device(pointer(to), from, size, find_stream(stream));
    });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return api([&] {
        current_context();
        copy_to_host(to, pointer(from), size, find_stream(stream));
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return api([&] {
        current_context();
        submit_copy(find_stream(stream), device, pointer(to), device, pointer(from), size,
                    &emulator_counters.bytes_on_device);
    });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    return api([&] {
        Stream &stream = current_context()->default_stream;
        submit(stream, [] {});  // so that the wait covers the blocking streams too
        wait_for(stream.end());
        copy_to_device(pointer(to), from, size, stream);
        // From pageable memory even this call returns once the data is staged, so work on a
        // non-blocking stream can overtake it.
        if (find_allocation(from)) wait_for(stream.end());
    });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    return api([&] {
        Stream &stream = current_context()->default_stream;
        copy_to_host(to, pointer(from), size, stream);
        wait_for(stream.end());
    });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

// Despite their names, these do not wait: they only use the default stream.
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return cuMemcpyDtoDAsync(to, from, size, nullptr);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
    return fill(to, value, count, nullptr);
}
CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
    return fill(to, value, count, nullptr);
}
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return fill(to, value, count, nullptr); }
