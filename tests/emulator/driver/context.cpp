// Initialisation, devices and contexts.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "driver.h"

using namespace emulator;

namespace {

// Here and elsewhere, state is never destroyed: Python may call the driver at any moment of its exit.
auto &contexts = *new std::vector<CUcontext>;
std::mutex driver_mutex;
std::atomic<bool> initialised, forked;

// An array, as a vector might be destroyed before PyCUDA's own clean-up at the end of a thread.
constexpr int max_depth = 256;
thread_local CUcontext context_stack[max_depth];
thread_local int depth;

CUcontext primary_context(CUdevice device) {
    require(device >= 0 && size_t(device) < contexts.size(), CUDA_ERROR_INVALID_DEVICE);
    return contexts[device];
}

// An H100's limits, but few multiprocessors, which keeps grids that are sized by them small.
int attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 0;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 2;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
        case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY: return 64 << 10;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY: return 1;
        default:
            require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE);
            return 0;
    }
}

}  // namespace

Counters emulator::emulator_counters;

std::unique_lock<std::mutex> emulator::enter() {
    require(initialised && !forked, CUDA_ERROR_NOT_INITIALIZED);
    return std::unique_lock(driver_mutex);
}

CUcontext emulator::current_context() {
    require(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    CUcontext context = context_stack[depth - 1];
    require(!context->fault, context->fault);
    return context;
}

CUresult cuInit(unsigned flags) {
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    std::lock_guard lock(driver_mutex);
    if (initialised) return CUDA_SUCCESS;

    const char *setting = getenv("EMULATOR_DEVICES");
    int count = setting ? atoi(setting) : 1;
    if (count <= 0) return CUDA_ERROR_NO_DEVICE;
    for (int device = 0; device < count; device++) contexts.push_back(new CUctx_st{device});

    // A child forked after this point can never use CUDA.
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    // cuda-pathfinder prefers NVIDIA's wheel, if installed, to any cuBLAS but one that is already loaded.
    dlopen("libcublas.so.13", RTLD_NOW);
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    const char *setting = getenv("EMULATOR_DRIVER_VERSION");
    *version = setting ? atoi(setting) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    return api([&] { *count = contexts.size(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return api([&] { *device = primary_context(ordinal)->device; });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return api([&] {
        primary_context(device);
        snprintf(name, size, "CUDA emulator (not a GPU)");
    });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return api([&] {
        primary_context(device);
        *value = attribute_value(attribute);
    });
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
    return api([&] {
        primary_context(device);
        *major = attribute_value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        *minor = attribute_value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    return api([&] {
        primary_context(device);
        *bytes = memory_limit();
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return api([&] { *context = primary_context(device); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return api([&] { primary_context(device); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return api([&] {
        require(context && depth < max_depth, CUDA_ERROR_INVALID_VALUE);
        context_stack[depth++] = context;
    });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    return api([&] {
        require(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
        depth--;
        if (context) *context = context_stack[depth];
    });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return api([&] {
        if (depth > 0) depth--;
        if (context) context_stack[depth++] = context;
    });
}

// PyCUDA calls this when it drops even a primary context, and expects it to pop.
CUresult cuCtxDetach(CUcontext) { return cuCtxSetCurrent(nullptr); }

CUresult cuCtxGetCurrent(CUcontext *context) {
    return api([&] { *context = depth > 0 ? context_stack[depth - 1] : nullptr; });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return api([&] { *device = current_context()->device; });
}

CUresult cuCtxSynchronize() {
    return api([&] {
        CUcontext context = current_context();
        for (Stream *stream : context->streams) forbid_in_capture(*stream, "cuCtxSynchronize");
        wait_for_all(context);
    });
}
