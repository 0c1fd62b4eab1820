// Modules and launches. What our nvcc calls a cubin is an ordinary shared library.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "driver.h"
#include "scheduler.h"

using namespace emulator;

struct CUfunc_st {
    CUmodule module;
    std::string name;
    void (*address)();
    const Kernel *kernel;
    unsigned dynamic_shared_limit = 48 << 10;
};

// Never deleted, so that a graph that outlives its module can be told so.
struct CUmod_st {
    CUcontext context;
    void *library;             // null once unloaded
    size_t static_shared = 0;  // of all its kernels together
    std::map<std::string, CUfunc_st> functions;
};

namespace {

// An image comes without its length. The ELF headers give that, and the size of the shared variables.
size_t measure_image(const char *image, size_t *static_shared) {
    require(memcmp(image, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    if (header.e_machine == EM_CUDA)
        fail(CUDA_ERROR_INVALID_IMAGE, "cannot run a cubin made by the real nvcc");
    size_t length = 0;
    for (int i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, image + header.e_phoff + i * sizeof segment, sizeof segment);
        length = std::max<size_t>(length, segment.p_offset + segment.p_filesz);
        if (segment.p_type == PT_TLS) *static_shared = segment.p_memsz;
    }
    return length;
}

// dlopen wants a file, and takes a name that it has seen before to mean the same library.
void *open_image(const char *image, size_t length) {
    const char *folder = getenv("TMPDIR");
    std::string path = std::string(folder && *folder ? folder : P_tmpdir) + "/emulated-module-" +
                       std::to_string(emulator_counters.modules_loaded) + "-XXXXXX";
    int file = mkstemp(path.data());
    if (file < 0) fail(CUDA_ERROR_UNKNOWN, "cannot create %s", path.c_str());
    bool written = write(file, image, length) == ssize_t(length);
    close(file);
    void *library = written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    unlink(path.c_str());
    if (!library)
        fail(CUDA_ERROR_INVALID_IMAGE, "cannot load a module: %s", written ? dlerror() : "disk full");
    return library;
}

// Shared variables are thread-local (see device.h). Looking one up creates this thread's copy of them all.
void *find_static_shared(void *library) {
    void *start = nullptr;
    dlsym(library, "emulator_shared_anchor");
    dlinfo(library, RTLD_DI_TLS_DATA, &start);
    return start;
}

// A launch's own copy of its arguments, laid out as the kernel expects.
struct Arguments {
    alignas(64) char bytes[4096];
    std::vector<void *> addresses;
};

// They come either as an array of pointers, or packed in one buffer that `extra` points to.
std::shared_ptr<Arguments> copy_arguments(CUfunction function, void **pointers, void **extra) {
    auto arguments = std::make_shared<Arguments>();
    size_t size = 0;
    for (const Parameter *parameter = function->kernel->parameters; parameter->size; parameter++) {
        size_t offset = (size + parameter->alignment - 1) / parameter->alignment * parameter->alignment;
        size = offset + parameter->size;
        if (size > sizeof arguments->bytes)
            fail(CUDA_ERROR_INVALID_VALUE, "kernel %s has over 4 KiB of parameters", function->name.c_str());
        if (pointers)
            memcpy(arguments->bytes + offset, pointers[arguments->addresses.size()], parameter->size);
        arguments->addresses.push_back(arguments->bytes + offset);
    }
    if (pointers) return arguments;

    const char *buffer = nullptr;
    size_t given = 0;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<char *>(extra[1]);
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) given = *static_cast<size_t *>(extra[1]);
    }
    if (given != size)
        fail(CUDA_ERROR_INVALID_VALUE, "kernel %s takes %zu bytes of arguments, but was given %zu",
             function->name.c_str(), size, given);
    std::copy_n(buffer, size, arguments->bytes);
    return arguments;
}

void check_shape(CUfunction function, dim3 grid, dim3 block, unsigned dynamic_shared) {
    auto within = [](uint64_t size, uint64_t limit) { return size >= 1 && size <= limit; };
    const char *name = function->name.c_str();
    if (!within(grid.x, 2147483647) || !within(grid.y, 65535) || !within(grid.z, 65535))
        fail(CUDA_ERROR_INVALID_VALUE, "kernel %s: bad grid (%u, %u, %u)", name, grid.x, grid.y, grid.z);
    unsigned limit = std::min(function->kernel->max_threads, max_block_threads);
    if (!within(block.z, 64) || !within(block.y, limit) ||
        !within(uint64_t(block.x) * block.y * block.z, limit))
        fail(CUDA_ERROR_INVALID_VALUE, "kernel %s: bad block (%u, %u, %u); it allows %u threads", name,
             block.x, block.y, block.z, limit);
    if (dynamic_shared > function->dynamic_shared_limit)
        fail(CUDA_ERROR_INVALID_VALUE, "kernel %s: %u bytes of dynamic shared memory; it allows %u", name,
             dynamic_shared, function->dynamic_shared_limit);
}

}  // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return api([&] {
        CUcontext context = current_context();
        auto bytes = static_cast<const char *>(image);
        size_t static_shared = 0, length = measure_image(bytes, &static_shared);
        *module = new CUmod_st{context, open_image(bytes, length), static_shared};
        emulator_counters.modules_loaded++;
    });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    // The logs stay empty.
    for (unsigned i = 0; i < count; i++)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
            options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[i] = nullptr;
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
    return api([&] {
        require(module && module->library, CUDA_ERROR_INVALID_HANDLE);
        wait_for_all(module->context);
        dlclose(module->library);
        module->library = nullptr;
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return api([&] {
        current_context();
        require(module && module->library, CUDA_ERROR_INVALID_HANDLE);
        // Without extern "C" a kernel's name is mangled, and is not found on a GPU either.
        auto address = reinterpret_cast<void (*)()>(dlsym(module->library, name));
        auto kernel =
            static_cast<Kernel *>(dlsym(module->library, ("emulator_kernel_" + std::string(name)).c_str()));
        require(address && kernel, CUDA_ERROR_NOT_FOUND);
        *function = &module->functions.emplace(name, CUfunc_st{module, name, address, kernel}).first->second;
    });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    return api([&] {
        require(function && function->module->library, CUDA_ERROR_INVALID_HANDLE);
        switch (attribute) {
            case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->kernel->max_threads; break;
            case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
                *value = function->dynamic_shared_limit;
                break;
            case CU_FUNC_ATTRIBUTE_PTX_VERSION:
            case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = 90; break;
            // Only the real compiler knows what a kernel uses.
            case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 32; break;
            default: *value = 0;
        }
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    return api([&] {
        if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
        require(unsigned(value) <= max_dynamic_shared, CUDA_ERROR_INVALID_VALUE);
        function->dynamic_shared_limit = value;
    });
}

// PyCUDA calls this before each launch, but passes the shape to cuLaunchKernel as well.
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) {
    return api([&] { current_context(); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_shared,
                        CUstream handle, void **pointers, void **extra) {
    return api([&] {
        CUcontext context = current_context();
        Stream &stream = find_stream(handle);
        require(function && function->module->library, CUDA_ERROR_INVALID_HANDLE);
        CUmodule module = function->module;
        require(module->context == context && stream.context == context, CUDA_ERROR_INVALID_HANDLE);
        dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
        check_shape(function, grid, block, dynamic_shared);

        submit(stream, [=, arguments = copy_arguments(function, pointers, extra)] {
            const char *name = function->name.c_str();
            if (!module->library)
                fail(CUDA_ERROR_LAUNCH_FAILED, "the module of kernel %s was unloaded", name);
            run_grid({name, function->kernel, function->address, arguments->addresses.data(), grid, block,
                      find_static_shared(module->library), module->static_shared, dynamic_shared,
                      reverse_order});
            check_padding(name);
        });
        if (!stream.capture) emulator_counters.kernel_launches++;
    });
}
