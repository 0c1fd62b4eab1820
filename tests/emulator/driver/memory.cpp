// Device and page-locked memory. Each allocation is poisoned and lies between two guard pages:
//
//     | guard | unused | the allocation | padding to 16 bytes | guard |
//
// Ending at the guard catches overruns. The price is an alignment of 16 bytes, where a GPU gives 256.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "driver.h"

using namespace emulator;

namespace {

auto &allocations = *new std::map<const char *, Allocation>;
const size_t page = sysconf(_SC_PAGESIZE);
constexpr size_t alignment = 16;

// Unlike poison, so that writing a NaN or -1 past the end shows too.
constexpr char padding_byte = 0x5a;

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// Large allocations are copy-on-write views of one poisoned file, and cost nothing until written.
bool open_poisoned(char *pages, size_t size) {
    constexpr size_t chunk = 4 << 20;
    if (size < chunk)
        return mprotect(pages, size, PROT_READ | PROT_WRITE) == 0 && memset(pages, poison, size);

    static const int file = [] {
        int created = memfd_create("poison", MFD_CLOEXEC);
        return write(created, std::string(chunk, poison).data(), chunk) == chunk ? created : -1;
    }();
    for (size_t done = 0; done < size; done += chunk) {
        void *mapped = mmap(pages + done, std::min(chunk, size - done), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0);
        if (mapped == MAP_FAILED) return false;
    }
    return true;
}

char *allocate(CUcontext context, CUmemorytype type, size_t size) {
    require(size > 0, CUDA_ERROR_INVALID_VALUE);
    size_t usable = round_up(size, page), reserved = usable + 2 * page;
    void *region = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(region != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    char *pages = static_cast<char *>(region) + page, *guard = pages + usable;
    if (!open_poisoned(pages, usable)) {
        munmap(region, reserved);
        throw Error{CUDA_ERROR_OUT_OF_MEMORY};
    }
    char *start = guard - round_up(size, alignment);
    std::fill(start + size, guard, padding_byte);
    allocations[start] = {context, type, start, size};
    return start;
}

Allocation release(CUmemorytype type, void *start) {
    const Allocation *found = find_allocation(start);
    require(found && found->start == start && found->type == type, CUDA_ERROR_INVALID_VALUE);
    Allocation allocation = *found;
    wait_for_all(allocation.context);

    // The addresses stay reserved, so that a use after free is a fault and never hits a newer allocation.
    char *pages = allocation.start - reinterpret_cast<uintptr_t>(start) % page;
    mmap(pages, round_up(allocation.size, page), PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    allocations.erase(allocation.start);
    return allocation;
}

size_t bytes_free(CUcontext context) {
    return memory_limit() - std::min(memory_limit(), context->bytes_allocated);
}

}  // namespace

size_t emulator::memory_limit() {
    const char *setting = getenv("EMULATOR_MEMORY");
    return setting ? strtoull(setting, nullptr, 10) : size_t(16) << 30;
}

const Allocation *emulator::find_allocation(const void *address) {
    auto byte = static_cast<const char *>(address);
    auto next = allocations.upper_bound(byte);
    if (next == allocations.begin()) return nullptr;
    const Allocation &allocation = std::prev(next)->second;
    return byte < allocation.start + allocation.size ? &allocation : nullptr;
}

void emulator::require_inside(CUmemorytype type, const void *address, size_t size, CUresult status) {
    if (size == 0) return;
    const Allocation *allocation = find_allocation(address);
    if (!allocation || allocation->type != type ||
        size > size_t(allocation->start + allocation->size - static_cast<const char *>(address)))
        fail(status, "the %zu bytes at %p are not inside one %s allocation", size, address,
             type == CU_MEMORYTYPE_DEVICE ? "device" : "page-locked");
}

// A write just past the end does not reach the guard page, but it leaves a mark.
void emulator::check_padding(const char *kernel) {
    for (const auto &[start, allocation] : allocations) {
        char *end = allocation.start + allocation.size;
        char *guard = allocation.start + round_up(allocation.size, alignment);
        if (std::count(end, guard, padding_byte) == guard - end) continue;
        std::fill(end, guard, padding_byte);  // or the next kernel on another device would get the blame
        fail(CUDA_ERROR_ILLEGAL_ADDRESS, "kernel %s wrote past the end of an allocation of %zu bytes", kernel,
             allocation.size);
    }
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return api([&] {
        CUcontext context = current_context();
        forbid_in_any_capture("cuMemAlloc");
        require(size <= bytes_free(context), CUDA_ERROR_OUT_OF_MEMORY);
        *address = reinterpret_cast<CUdeviceptr>(allocate(context, CU_MEMORYTYPE_DEVICE, size));
        context->bytes_allocated += size;
        emulator_counters.allocations++;
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return api([&] {
        current_context();
        forbid_in_any_capture("cuMemFree");
        if (!address) return;
        Allocation allocation = release(CU_MEMORYTYPE_DEVICE, reinterpret_cast<void *>(address));
        allocation.context->bytes_allocated -= allocation.size;
        emulator_counters.frees++;
    });
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned) {
    return api([&] {
        CUcontext context = current_context();
        forbid_in_any_capture("cuMemHostAlloc");
        *address = allocate(context, CU_MEMORYTYPE_HOST, size);
        emulator_counters.host_allocations++;
    });
}

CUresult cuMemAllocHost(void **address, size_t size) { return cuMemHostAlloc(address, size, 0); }

CUresult cuMemFreeHost(void *address) {
    return api([&] {
        current_context();
        forbid_in_any_capture("cuMemFreeHost");
        release(CU_MEMORYTYPE_HOST, address);
    });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device_address, void *address, unsigned) {
    return api([&] {
        current_context();
        require_inside(CU_MEMORYTYPE_HOST, address, 1, CUDA_ERROR_INVALID_VALUE);
        *device_address = reinterpret_cast<CUdeviceptr>(address);
    });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    return api([&] {
        *free = bytes_free(current_context());
        *total = memory_limit();
    });
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    return api([&] {
        current_context();
        const Allocation *allocation = find_allocation(reinterpret_cast<void *>(address));
        require(allocation, CUDA_ERROR_NOT_FOUND);
        if (start) *start = reinterpret_cast<CUdeviceptr>(allocation->start);
        if (size) *size = allocation->size;
    });
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute attribute, CUdeviceptr address) {
    return api([&] {
        const Allocation *allocation = find_allocation(reinterpret_cast<void *>(address));
        require(allocation, CUDA_ERROR_INVALID_VALUE);
        auto give = [&](auto value) { memcpy(result, &value, sizeof value); };
        switch (attribute) {
            case CU_POINTER_ATTRIBUTE_CONTEXT: return give(allocation->context);
            case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(allocation->context->device);
            case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(allocation->type);
            case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(address);
            case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(allocation->start);
            case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(allocation->size);
            default: fail(CUDA_ERROR_NOT_SUPPORTED, "pointer attribute %d is not emulated", attribute);
        }
    });
}
